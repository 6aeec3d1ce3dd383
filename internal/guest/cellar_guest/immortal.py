"""Keeps forks from writing to the preloaded objects, which would copy their pages."""

import ctypes
import gc
import sys
import types

# The two words that begin an immortal object. From 3.14 the interpreter goes by a flag in the
# second, and still moves the count now and then, which so needs room on both sides.
_IMMORTAL_COUNT, _IMMORTAL_FLAG = (3 << 30, 1 << 16) if sys.version_info >= (3, 14) else (0xFFFFFFFF, 0)
_KNOWN_LAYOUTS = ((3, 12), (3, 13), (3, 14), (3, 15))
_IMMUTABLE_TYPE = 1 << 8
_CONSTANTS = (bytes, float, frozenset, int, str, tuple)
_CODE = (types.BuiltinFunctionType, types.CellType, types.CodeType, types.ModuleType)


def freeze() -> None:
    gc.collect()
    _stop_counting_references()
    gc.freeze()  # or a collection would write to every object


def _is_code_or_constant(kind: type) -> bool:
    """Says whether one of these may go unfreed. Any other instance might have a finalizer to run."""
    if issubclass(kind, type) or any(kind is plain for plain in _CONSTANTS + _CODE):
        return True
    # Among the types written in C, those with __get__ are functions and properties, Cython's too.
    is_built_in = vars(type)["__flags__"].__get__(kind) & _IMMUTABLE_TYPE  # no metaclass has a say in this
    return bool(is_built_in) and hasattr(kind, "__get__") and kind is not types.MethodType  # which holds an instance


def _stop_counting_references() -> None:
    """Makes modules, classes, functions and constants immortal, so that using one no longer copies its page."""
    if sys.version_info[:2] not in _KNOWN_LAYOUTS or sys.abiflags or sys.maxsize < 1 << 32:
        return
    # All of memory as 32-bit words, in which an object's reference count is at its id / 4.
    words = memoryview((ctypes.c_uint32 * (1 << 46)).from_address(0)).cast("B").cast("I")
    if sys.byteorder != "little" or words[id(None) >> 2] < 1 << 31:
        return

    def make_immortal(value: object) -> None:
        words[id(value) >> 2] = _IMMORTAL_COUNT
        words[(id(value) >> 2) + 1] |= _IMMORTAL_FLAG

    verdicts: dict[int, bool] = {}  # by id, as a metaclass may hash in its own way
    level = gc.get_objects()
    level += gc.get_referents(*level)
    while level:
        deeper: list[object] = []  # what the collector does not know of
        for value in level:
            kind = type(value)
            if (is_safe := verdicts.get(id(kind))) is None:
                is_safe = verdicts[id(kind)] = _is_code_or_constant(kind)
            if is_safe and words[id(value) >> 2] < 1 << 31:
                make_immortal(value)
                if kind is types.CodeType:
                    deeper += (value.co_consts, value.co_names, value.co_name, value.co_qualname)
                elif kind is tuple:
                    deeper += value
                elif kind is types.ModuleType:
                    make_immortal(vars(value))
                    deeper += vars(value)
        level = deeper
