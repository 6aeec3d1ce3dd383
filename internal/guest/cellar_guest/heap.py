"""Lays out a template's heap so that its forks copy few pages."""

import ctypes
import gc

_LARGEST_SMALL_OBJECT = 512
_SIZE_STEP = 16
_MAX_HOLES = 100_000


def prepare_for_forks() -> None:
    # A collection would write to every object, and so copy every page, in every fork.
    gc.collect()
    gc.freeze()
    _plug_holes()


def _plug_holes() -> None:
    """Uses up the gaps that freed objects left. Each would draw a new object to another shared page."""
    allocate = ctypes.PyDLL(None).PyObject_Malloc
    allocate.restype, allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    for size in range(_SIZE_STEP, _LARGEST_SMALL_OBJECT + 1, _SIZE_STEP):
        previous = in_a_row = 0
        for _ in range(_MAX_HOLES):
            address = allocate(size)
            in_a_row = in_a_row + 1 if address == previous + size else 0
            previous = address
            if in_a_row * size >= 12 << 10:  # only a fresh pool has this long a run
                break
