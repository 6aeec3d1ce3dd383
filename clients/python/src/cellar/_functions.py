"""Host functions: Python callables that sandboxed code calls by name."""

from __future__ import annotations

import functools
import inspect
import json
import logging
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._transport import Transport

_MAX_RESULT_BYTES = 4 << 20
_MAX_ERROR_LENGTH = 4096
_JSON_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    Sequence: "array",
    dict: "object",
    Mapping: "object",
}

_log = logging.getLogger("cellar")


class HostFunctions:
    """The functions of one sandbox."""

    def __init__(self, given: Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]) -> None:
        if callable(given):
            raise TypeError("functions is a single function: put it in a list")
        named = list(given.items()) if isinstance(given, Mapping) else [(_name(f), f) for f in given]
        self.declarations = [_declare(name, function) for name, function in named]
        self._by_name = dict(named)

    async def answer(self, transport: Transport, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Makes one call, and returns the body that answers it."""
        function = self._by_name.get(name)
        if function is None:
            return {"error": f"the client that runs this cell was not given a function named {name}"}
        try:
            value = await transport.call(_bind(function, arguments))
            size = len(json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode())
        except Exception as error:
            _log.debug("host function %s failed", name, exc_info=True)
            return {"error": f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]}
        if size > _MAX_RESULT_BYTES:
            return {"error": f"{name} returned {size} bytes of JSON, over the limit of 4 MiB: ask for less"}
        return {"result": value}


def _name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise TypeError(f"{function!r} has no name to be called by: pass functions={{'name': function}}")
    return name


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Leaves out what a partial has bound, such as a credential, so that code cannot replace it."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [p for p in inspect.signature(function).parameters.values() if p.name not in bound]


def _declare(name: str, function: Callable[..., Any]) -> dict[str, Any]:
    parameters = _parameters(function)
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise TypeError(f"host function {name} takes *args or **kwargs: name each of its parameters")
    original = function.func if isinstance(function, functools.partial) else function
    scope = getattr(inspect.unwrap(original), "__globals__", {})
    schema = {
        "type": "object",
        "properties": {p.name: _schema(_resolve(p.annotation, scope)) for p in parameters},
        "required": [p.name for p in parameters if p.default is p.empty],
        "additionalProperties": False,
    }
    return {"name": name, "description": inspect.getdoc(original) or "", "schema": schema}


def _resolve(annotation: object, scope: dict[str, Any]) -> object:
    """Evaluates one annotation, so that a name imported only for type checking spoils no other."""
    try:
        return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), scope)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


def _schema(annotation: object) -> dict[str, Any]:
    """Returns the JSON Schema of a type. A type that JSON lacks accepts any value."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        choices = [{**_schema(type(value)), "enum": [value]} for value in arguments]
        return _union(choices) if all("type" in choice for choice in choices) else {}
    if origin in (typing.Union, types.UnionType):
        return _union([_schema(argument) for argument in arguments])
    kind = "object" if typing.is_typeddict(origin) else _JSON_TYPES.get(origin)
    if kind == "array" and arguments:
        return {"type": kind, "items": _schema(arguments[0])}
    if kind == "object" and len(arguments) == 2:
        return {"type": kind, "additionalProperties": _schema(arguments[1])}
    return {"type": kind} if kind else {}


def _union(choices: list[dict[str, Any]]) -> dict[str, Any]:
    if not all(choices):
        return {}
    # The signature that a model sees is made from "type".
    kinds = [kind for c in choices for kind in (c["type"] if isinstance(c["type"], list) else [c["type"]])]
    return {"type": list(dict.fromkeys(kinds)), "anyOf": choices}


def _bind(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[], Any]:
    # A sandbox that was found by its key may have been declared with other parameters.
    call = inspect.Signature(_parameters(function)).bind_partial()
    if unknown := arguments.keys() - call.signature.parameters.keys():
        raise TypeError(f"there is no parameter {min(unknown)!r}")
    call.arguments.update(arguments)
    call.apply_defaults()
    return functools.partial(function, *call.args, **call.kwargs)
