"""Lays out a template's heap so that its forks copy few pages. docs/reasons.md has what each step gains."""

import ctypes
import gc
import sys
import types

_LARGEST_SMALL_OBJECT = 512
# About what each of NumPy, pandas and matplotlib takes in small objects, and all three together.
_RESERVED_FOR_A_MODULE, _MOST_RESERVED = 16 << 20, 48 << 20
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20
# The two words that begin an immortal object. From 3.14 the interpreter goes by a flag in the
# second, and still moves the count now and then, which so needs room on both sides.
_IMMORTAL_COUNT, _IMMORTAL_FLAG = (3 << 30, 1 << 16) if sys.version_info >= (3, 14) else (0xFFFFFFFF, 0)
_KNOWN_LAYOUTS = ((3, 12), (3, 13), (3, 14), (3, 15))
# Nothing can tell that one of these is never freed. An instance of a class might have a finalizer to run.
_WITHOUT_FINALIZER = frozenset(
    {bytes, classmethod, float, frozenset, int, property, staticmethod, str, tuple}
    | {types.BuiltinFunctionType, types.CellType, types.CodeType, types.FunctionType, types.ModuleType}
    | {types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType}
    | {types.MethodDescriptorType, types.WrapperDescriptorType}
)
# Python would unmap an arena that holds no object.
_arena_keepers: list[bytes] = []


def reserve_arenas(modules: int) -> None:
    """Maps Python's arenas side by side, for use_huge_pages. Later, libraries would land between them."""
    blocks = [b""] * (min(modules * _RESERVED_FOR_A_MODULE, _MOST_RESERVED) // _LARGEST_SMALL_OBJECT)
    size = _LARGEST_SMALL_OBJECT - sys.getsizeof(b"")
    for i in range(len(blocks)):  # a list that grew would also land between them
        blocks[i] = bytes(size)
    _arena_keepers.extend(blocks[::1000])


def prepare_for_forks() -> None:
    # A collection would write to every object, and so copy every page, in every fork.
    gc.collect()
    if sys.version_info[:2] in _KNOWN_LAYOUTS and not sys.abiflags and sys.maxsize > 1 << 32:
        _stop_counting_references()
    gc.freeze()


def _stop_counting_references() -> None:
    """Makes modules, classes, functions and constants immortal, so that using one no longer copies its page."""
    # All of memory as 32-bit words, in which an object's reference count is at its id / 4.
    words = memoryview((ctypes.c_uint32 * (1 << 46)).from_address(0)).cast("B").cast("I")
    if sys.byteorder != "little" or words[id(None) >> 2] < 1 << 31:
        return

    def make_immortal(value: object) -> None:
        words[id(value) >> 2] = _IMMORTAL_COUNT
        words[(id(value) >> 2) + 1] |= _IMMORTAL_FLAG

    level = gc.get_objects()
    level += gc.get_referents(*level)
    while level:
        deeper: list[object] = []  # what the collector does not know of
        for value in level:
            kind = type(value)
            is_safe = issubclass(kind, type) or type(kind) is type and kind in _WITHOUT_FINALIZER
            if is_safe and words[id(value) >> 2] < 1 << 31:
                make_immortal(value)
                if kind is types.CodeType:
                    deeper += (value.co_consts, value.co_names)
                elif kind is tuple:
                    deeper += value
                elif kind is types.ModuleType:
                    make_immortal(vars(value))
                    deeper += vars(value)
        level = deeper


def use_huge_pages() -> None:
    """Lets a fork copy one entry for each 2 MiB of heap instead of 512. Linux before 6.1 refuses, which is harmless."""
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    start = size = 0
    with open("/proc/self/smaps", "rb") as smaps:
        lines = smaps.readlines()
    for name, *values in map(bytes.split, lines):
        if not name.endswith(b":"):
            start, end = (int(address, 16) for address in name.split(b"-"))
            is_heap = values[0] == b"rw-p" and values[3] == b"0"
            size = end - start if is_heap else 0
        # A region that is mostly untouched would be filled in.
        elif name == b"Anonymous:" and size >= _HUGE_PAGE and int(values[0]) << 10 > size * 3 // 4:
            advise(start, size, _MADV_COLLAPSE)
