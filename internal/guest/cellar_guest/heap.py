"""Lays out a template's heap so that its forks copy few pages. docs/reasons.md has what each step gains."""

import ctypes
import gc
import sys

from . import immortal
from .imaging.regions import Region
from .light import Callable

_LARGEST_SMALL_OBJECT = 512
_SMALL_SIZES = range(16, _LARGEST_SMALL_OBJECT + 1, 16)
_LARGE_SIZES = (*(1 << power for power in range(15, 9, -1)), *range(1016, 23, -16))
# Blocks that follow each other for this many bytes come from fresh memory.
_FRESH_RUN, _BLOCK_HEADER = 12 << 10, 16
_MOST_FILLED = 2 << 20
_READ = 1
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


def prepare_for_forks(warm_up: Callable[[], None]) -> None:
    """Calls `warm_up` on fresh pages, so that what a first cell makes and drops lies side by side."""
    gc.collect()
    _fill_gaps()
    # It holds names from all over the heap, and a fork would write to each that it pushes out.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    warm_up()
    # A collection would write to every object, and so copy every page, in every fork.
    gc.collect()
    immortal.stop_counting_references()
    gc.freeze()
    _fill_gaps()


def _fill_gaps() -> None:
    """Takes the places that freed objects left, each of which would draw a new one to another shared page."""
    python, libc = ctypes.PyDLL(None), ctypes.CDLL(None)
    allocators = [(python.PyObject_Malloc, _SMALL_SIZES), (libc.malloc, _LARGE_SIZES)]
    for allocate, sizes in allocators:
        allocate.restype, allocate.argtypes = ctypes.c_ssize_t, [ctypes.c_size_t]
        for size in sizes:
            last = run = 0
            for _ in range(_MOST_FILLED // size):
                block = allocate(size)
                run, last = run + 1 if 0 < block - last <= size + _BLOCK_HEADER else 0, block
                if run * size >= _FRESH_RUN:
                    break


def use_huge_pages() -> None:
    """Lets a fork copy one entry for each 2 MiB of heap instead of 512. Linux before 6.1 refuses, which is harmless."""
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    start = size = 0
    wanted = []
    with open("/proc/self/smaps", "rb") as smaps:  # line by line, which leaves no gaps in the heap
        for name, *values in map(bytes.split, smaps):
            if not name.endswith(b":"):
                start, end = (int(address, 16) for address in name.split(b"-"))
                is_heap = values[0] == b"rw-p" and values[3] == b"0"
                size = end - start if is_heap else 0
            # A region that is mostly untouched would be filled in.
            elif name == b"Anonymous:" and size >= _HUGE_PAGE and int(values[0]) << 10 > size * 3 // 4:
                wanted.append((start, size))
    for start, size in wanted:
        advise(start, size, _MADV_COLLAPSE)


def join_mappings() -> None:
    """Gives a library's read-only parts the rights of the code or data beside them, so that Linux makes them one.

    A fork and an exit take time for each mapping, and a library has five. Code in a sandbox can do this itself.
    """
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    with open("/proc/self/maps", "rb") as maps:
        regions = [Region(line) for line in maps]
    for before, region, after in zip(regions[-1:] + regions, regions, regions[1:], strict=False):
        beside = [each.protection for each in (before, after) if each.inode == region.inode]
        if region.inode and not region.shared and region.protection == _READ and beside:
            protect(region.start, region.end - region.start, max(beside))
