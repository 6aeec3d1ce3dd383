"""Keeps Python's monotonic clocks steady when Linux's has stepped, as after a restart or on another machine.

Only Python's own functions are corrected. Native code hands its readings back to Linux as deadlines, so it must
see the real clock.
"""

import ctypes
import time
from collections.abc import Callable

_Function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)
_WORD = ctypes.sizeof(ctypes.c_void_p)
_correction = 0
_replacements: list[object] = []


def _nanoseconds(*_: object) -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC) + _correction


def _seconds(*_: object) -> float:
    return _nanoseconds() / 1e9


def make_up_for(step: int) -> None:
    global _correction
    _correction -= step
    if step and not _replacements:
        for name in ("monotonic", "perf_counter"):
            _replace(name, _seconds)
            _replace(f"{name}_ns", _nanoseconds)


def _replace(name: str, function: Callable[..., object]) -> None:
    """Changes what the built-in function calls, since modules and cells hold it under names of their own."""
    built_in = _BUILT_IN[name]
    if type(built_in) is type(len):
        _replacements.append(replacement := _Function(function))
        definition = ctypes.c_size_t.from_address(id(built_in) + object.__basicsize__).value
        ctypes.c_void_p.from_address(definition + _WORD).value = ctypes.cast(replacement, ctypes.c_void_p).value


_BUILT_IN = dict(vars(time))
