"""Lays out a template's heap so that its forks copy few pages. docs/reasons.md has what each step gains."""

import ctypes
import gc
import sys
from itertools import pairwise

from .imaging.regions import Region

_LARGEST_SMALL_OBJECT = 512
_SMALL_SIZES = range(16, _LARGEST_SMALL_OBJECT + 1, 16)
_LARGE_SIZES = (*(1 << power for power in range(15, 9, -1)), *range(1016, 23, -16))
# Blocks that follow each other for this many bytes come from fresh memory.
_FRESH_RUN = 12 << 10
# With some allocators they never do.
_MOST_FILLED = 16 << 20
_READ_ONLY, _DATA, _CODE = 1, 3, 5
# About what each of NumPy, pandas and matplotlib takes in small objects, and all three together.
_RESERVED_FOR_A_MODULE, _MOST_RESERVED = 16 << 20, 48 << 20
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20
# Python would unmap an arena that holds no object.
_arena_keepers: list[bytes] = []


def reserve_arenas(modules: int) -> None:
    """Maps Python's arenas side by side, for use_huge_pages. Later, libraries would land between them."""
    blocks = [b""] * (min(modules * _RESERVED_FOR_A_MODULE, _MOST_RESERVED) // _LARGEST_SMALL_OBJECT)
    size = _LARGEST_SMALL_OBJECT - sys.getsizeof(b"")
    for i in range(len(blocks)):  # a list that grew would also land between them
        blocks[i] = bytes(size)
    _arena_keepers.extend(blocks[::1000])


def join_mappings() -> None:
    """Gives a library's read-only parts the rights of the code or data beside them, so that Linux makes them one.

    A fork, an exit and a restore take time for each mapping, and a library has five.
    """
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    with open("/proc/self/maps", "rb") as maps:
        regions = [region for region in map(Region, maps) if region.inode and not region.shared]
    libraries = {region.path for region in regions if region.protection == _CODE}
    for left, right in pairwise(regions):
        is_one_piece = left.end == right.start and left.start - left.offset == right.start - right.offset
        if is_one_piece and left.path == right.path and left.path in libraries:
            if left.protection == _READ_ONLY and right.protection in (_CODE, _DATA):
                protect(left.start, left.end - left.start, right.protection)
            elif left.protection == _CODE and right.protection == _READ_ONLY:
                protect(right.start, right.end - right.start, _CODE)


def fill_gaps() -> None:
    """Takes the places that freed objects left, each of which would draw a new one to another shared page."""
    gc.collect()  # which also gives back the objects that Python keeps for reuse
    # This cache holds names from all over the heap, and a fork would write to each one that it pushes out.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    library, budget = ctypes.PyDLL(None), _MOST_FILLED
    for allocate, sizes in ((library.PyObject_Malloc, _SMALL_SIZES), (library.malloc, _LARGE_SIZES)):
        allocate.restype, allocate.argtypes = ctypes.c_ssize_t, [ctypes.c_size_t]
        for size in sizes:
            last = run = 0
            while run < _FRESH_RUN and budget > 0:
                block = allocate(size)
                # This loop's own numbers may land between two blocks.
                run = run + size if abs(block - last) <= 4 * size else 0
                last, budget = block, budget - size


def use_huge_pages() -> None:
    """Lets a fork copy one entry for each 2 MiB of heap instead of 512. Linux before 6.1 refuses, which is harmless."""
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    wanted = []
    with open("/proc/self/smaps", "rb") as smaps:  # line by line, which leaves no gaps in the heap
        for line in smaps:
            if not line[:1].isupper():
                region = Region(line)
            elif line.startswith(b"Anonymous:") and region.protection == _DATA and not (region.shared or region.inode):
                size = region.end - region.start
                # A region that is mostly untouched would be filled in.
                if size >= _HUGE_PAGE and int(line.split()[1]) << 10 > size * 3 // 4:
                    wanted.append((region.start, size))
    for start, size in wanted:
        advise(start, size, _MADV_COLLAPSE)
