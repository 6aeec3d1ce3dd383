"""Pickles what plain pickle only refers to by name: the functions and classes of cells, and modules.

Stored pickles name the functions here that begin with `make_` and `fill_`, so those keep their names and arguments.
"""

import __future__

import abc
import collections
import dataclasses
import enum
import functools
import importlib
import importlib.util
import inspect
import linecache
import marshal
import os
import pickle
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..kernel import source

_CACHED = type(functools.lru_cache(len))
# Python makes these for each class.
_IMPLICIT = frozenset(
    "__dict__ __weakref__ __abstractmethods__ _abc_impl __slotnames__ __annotations__ __annotations_cache__ "
    "__annotate_func__ __annotate__ __firstlineno__ __static_attributes__ __parameters__".split()
)
_AT_CREATION = ("__module__", "__qualname__", "__doc__", "__slots__", "__orig_bases__")
_DATACLASS_MADE = ("__dataclass_fields__", "__dataclass_params__", "__match_args__", "__replace__")
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen", "kw_only")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_FUNCTION_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__")


def is_importable(value: Any) -> bool:
    name = getattr(value, "__module__", None)
    found: object = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    for part in getattr(value, "__qualname__", "?").split("."):
        found = getattr(found, part, None)
    return found is value


def reduce(value: Any) -> Any:
    """Is a pickler's reducer_override."""
    kind = type(value)
    if kind is types.FunctionType:
        return NotImplemented if is_importable(value) else _reduce_function(value)
    if issubclass(kind, type):
        is_ours = value.__module__ == "__main__" or "<locals>" in value.__qualname__
        return _reduce_class(value) if is_ours else NotImplemented
    if issubclass(kind, types.ModuleType):
        return _reduce_module(value)
    if kind is types.CellType:
        try:
            return make_cell, (), [value.cell_contents], None, None, fill_cell
        except ValueError:
            return make_cell, ()
    if kind is property:
        return property, (value.fget, value.fset, value.fdel, value.__doc__)
    if kind is staticmethod or kind is classmethod:
        return kind, (value.__func__,)
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is types.MappingProxyType:
        return make_proxy, (dict(value),)
    if kind is _CACHED and not is_importable(value):
        return make_cached, (value.__wrapped__, value.cache_parameters())
    if kind is typing.TypeVar and not is_importable(value):
        options = {"bound": value.__bound__, "covariant": value.__covariant__, "contravariant": value.__contravariant__}
        return make_type_variable, (value.__name__, value.__constraints__, options)
    return NotImplemented


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: list[object]) -> None:
    cell.cell_contents = contents[0]


def make_proxy(mapping: dict[object, object]) -> object:
    return types.MappingProxyType(mapping)


def make_cached(function: Any, options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(function)


def make_type_variable(name: str, constraints: tuple[type, ...], options: dict[str, Any]) -> object:
    return vars(typing)["TypeVar"](name, *constraints, **options)


# Modules.


def _reduce_module(module: types.ModuleType) -> Any:
    name = module.__name__
    if sys.modules.get(name) is not module:
        raise pickle.PicklingError("it is a module that cannot be imported")
    # `import a.b` binds only `a`.
    inner = [each for each in list(sys.modules) if each.startswith(f"{name}.") and "._" not in each]
    return make_module, (name, inner)


def make_module(name: str, inner: list[str]) -> types.ModuleType:
    module = importlib.import_module(name)
    for each in inner:
        with suppress(Exception):  # another version may lack it
            importlib.import_module(each)
    return module


# Functions.


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)


@functools.cache
def _compile_cell(name: str, futures: int) -> list[types.CodeType]:
    text = "".join(linecache.getlines(name)).removesuffix("\n")
    cell = source.Compiler(futures).compile(text, int(name.removeprefix("<cell ").removesuffix(">")), split=False)
    return [code for part in cell.parts for code in _nested(part)]


def _candidates(cell: str, postponed: bool, name: str, line: int) -> list[types.CodeType]:
    futures = __future__.annotations.compiler_flag * postponed
    return [code for code in _compile_cell(cell, futures) if (code.co_name, code.co_firstlineno) == (name, line)]


def _locate(code: types.CodeType) -> tuple[Any, ...] | None:
    """Says where in a cell's source the code is, for a Python that cannot run it as it is."""
    with suppress(Exception):
        postponed = bool(code.co_flags & __future__.annotations.compiler_flag)
        place = code.co_filename, postponed, code.co_name, code.co_firstlineno
        found = _candidates(*place)
        return place, found.index(code), len(found), _outline(code)
    return None


def _outline(code: types.CodeType) -> tuple[object, ...]:
    """Tells the lambdas of one line apart, in terms that no version of Python changes."""
    return code.co_varnames[: code.co_argcount], frozenset(code.co_names).union(*(c.co_names for c in _nested(code)))


def _source_size(module: str) -> int:
    path = getattr(importlib.import_module(module), "__file__", None)
    return os.stat(path).st_size if path and module != "__main__" else 0


def _reduce_function(function: types.FunctionType) -> Any:
    code, home = function.__code__, function.__globals__.get("__name__", "")
    if getattr(sys.modules.get(home), "__dict__", None) is not function.__globals__:
        raise pickle.PicklingError(f"the function {function.__name__} belongs to no module")
    located = _locate(code) if code.co_filename.startswith("<cell ") else None
    stored = importlib.util.MAGIC_NUMBER, marshal.dumps(code), located
    closure = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
    with suppress(Exception):  # from 3.14 on they are computed only now
        fields["__annotations__"] = function.__annotations__
    return make_function, (stored, home, _source_size(home), closure), fields, None, None, fill_fields


def make_function(stored: tuple[Any, ...], home: str, size: int, closure: dict[str, types.CellType]) -> object:
    magic, compiled, located = stored
    if _source_size(home) != size:
        raise pickle.UnpicklingError(f"it holds an inner function of {home}, which has changed")
    if magic == importlib.util.MAGIC_NUMBER:
        code = marshal.loads(compiled)
    elif located is None:
        raise pickle.UnpicklingError("it holds a function that no cell defines, compiled for another Python")
    else:
        place, index, count, outline = located
        found = _candidates(*place)
        if len(found) != count or count > 1 and _outline(found[index]) != outline:
            raise pickle.UnpicklingError("this Python compiles its cell differently")
        code = found[index]
    return types.FunctionType(code, vars(sys.modules[home]), closure=tuple(closure[name] for name in code.co_freevars))


def fill_fields(value: object, fields: dict[str, object]) -> None:
    for name, field in fields.items():
        setattr(value, name, field)


# Classes.


def _reduce_class(kind: Any) -> Any:
    own = vars(kind)
    is_slot = inspect.ismemberdescriptor
    members = {name: value for name, value in own.items() if name not in _IMPLICIT and not is_slot(value)}
    body = {name: members.pop(name) for name in _AT_CREATION if name in members} | {"__qualname__": kind.__qualname__}
    if issubclass(kind, enum.Enum):
        return _reduce_enum(kind, body, members)
    if type(kind) not in (type, abc.ABCMeta):
        raise pickle.PicklingError(f"the class {kind.__name__} has the metaclass {type(kind).__name__}")
    if annotations := inspect.get_annotations(kind):
        members["__annotations__"] = annotations
    if kind.__bases__ == (tuple,) and "_fields" in own:
        made = {"__new__", "_make", "_replace", "__replace__", "_asdict", "__getnewargs__", *kind._fields}
        if getattr(own["__repr__"], "__globals__", None) is vars(collections):
            made.add("__repr__")
        members = {name: value for name, value in (body | members).items() if name not in made}
        arguments = kind.__name__, kind._fields, kind.__new__.__defaults__
        return make_named_tuple, arguments, members, None, None, fill_fields
    options = _dataclass_options(kind, members) if "__dataclass_params__" in own else None
    return make_class, (type(kind), kind.__name__, kind.__bases__, body), (members, options), None, None, fill_class


def make_named_tuple(name: str, fields: tuple[str, ...], defaults: tuple[object, ...] | None) -> object:
    return collections.namedtuple(name, fields, rename=True, defaults=defaults)


def _reduce_enum(kind: Any, body: dict[str, object], members: dict[str, object]) -> Any:
    if "__new_member__" in members and not is_importable(members["__new_member__"]):
        if isinstance(members["__new_member__"], types.FunctionType):
            raise pickle.PicklingError(f"the enum {kind.__name__} has its own __new__")
    for name, value in members.items():
        function = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
        if isinstance(function, types.FunctionType) and function.__module__ == kind.__module__:
            body[name] = value
    body |= {name: member.value for name, member in kind.__members__.items()}
    return make_enum, (kind.__name__, kind.__bases__, body)


def make_enum(name: str, bases: tuple[type, ...], body: dict[str, object]) -> type:
    def fill(namespace: dict[str, object]) -> None:
        for key, value in body.items():
            namespace[key] = value

    return types.new_class(name, bases, exec_body=fill)


def _dataclass_options(kind: Any, members: dict[str, object]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Takes what the decorator made out of `members`, since each Python makes that its own way."""
    for name, value in list(members.items()):
        code = getattr(getattr(value, "__wrapped__", value), "__code__", None)
        is_made = name.startswith("__") and code is not None and code.co_filename == "<string>"
        if is_made or name in _DATACLASS_MADE or (name, value is None) == ("__hash__", True):
            del members[name]
    fields = {}
    for field in dataclasses.fields(kind):
        if field.name in inspect.get_annotations(kind):
            given = {name: getattr(field, name) for name in _FIELD_OPTIONS} | {"metadata": dict(field.metadata)}
            fields[field.name] = {name: value for name, value in given.items() if value is not dataclasses.MISSING}
    if "__annotations__" in members:  # each field says by itself whether it takes only a keyword
        annotations = inspect.get_annotations(kind).items()
        members["__annotations__"] = {name: value for name, value in annotations if value is not dataclasses.KW_ONLY}
    return {name: getattr(kind.__dataclass_params__, name, False) for name in _DATACLASS_OPTIONS}, fields


def make_class(metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, object]) -> object:
    # What a cell's hook did for this class is among the variables already.
    ours = {kind for base in bases for kind in base.__mro__ if kind.__module__ == "__main__"}
    hooks = {kind: vars(kind)["__init_subclass__"] for kind in ours if "__init_subclass__" in vars(kind)}
    for kind in hooks:
        del kind.__init_subclass__
    try:
        return metaclass(name, bases, body)
    finally:
        for kind, hook in hooks.items():
            fill_fields(kind, {"__init_subclass__": hook})


def fill_class(kind: type, state: tuple[dict[str, object], Any]) -> None:
    members, options = state
    if "__eq__" in members and options is None:
        members.setdefault("__hash__", None)
    fill_fields(kind, members)
    if options is not None:
        before = {name: value for name, value in vars(kind).items() if name in options[1]}
        fill_fields(kind, {name: dataclasses.field(**given) for name, given in options[1].items()})
        dataclasses.dataclass(**options[0])(kind)
        fill_fields(kind, before)  # slots
    abc.update_abstractmethods(kind)
