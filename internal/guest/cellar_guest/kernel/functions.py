"""The host's functions, as Python functions. Each call borrows a connection, so threads need no lock."""

import json
import os
import socket
import sys
import types
from collections.abc import Callable
from typing import Any

from ..wire import CHUNK, Json

MODULE = "cellar_host"
_TOOLS = "_cellar_tools"
_MAX_BYTES = 4 << 20
_MAX_IDLE = 8
_idle: list[socket.socket] = []


class HostFunctionError(Exception):
    """A host function failed, or refused its arguments."""

    __module__ = MODULE


def _drop_idle() -> None:
    while _idle:
        _idle.pop().close()


def install(settings: Json) -> dict[str, object]:
    """Returns the names for the cells' namespace. Other modules can import them from cellar_host."""
    names: dict[str, object] = {"HostFunctionError": HostFunctionError}
    for function in settings["functions"]:
        names[function["name"]] = _define(function, settings["functions_socket"], settings["kernel"])
    if callable(tools_host := names.pop(_TOOLS, None)):
        from . import tools

        tools.install(tools_host)
    sys.modules[MODULE] = types.ModuleType(MODULE)
    vars(sys.modules[MODULE]).update(names)
    os.register_at_fork(after_in_child=_drop_idle)
    return names


def _define(function: Json, address: str, kernel: str) -> Callable[..., object]:
    name = function["name"]

    def call(arguments: Json) -> object:
        request = json.dumps({"name": name, "kernel": kernel, "arguments": arguments}, allow_nan=False, default=_plain)
        if len(request) > _MAX_BYTES:
            raise HostFunctionError(f"{name}: the arguments take {len(request)} bytes, over the limit of 4 MiB")
        reply = json.loads(_exchange(address, request.encode() + b"\n"))
        if "error" in reply:
            raise HostFunctionError(f"{name}: {reply['error']}")
        return reply.get("result")

    return declare(MODULE, function, call)


def declare(module: str, function: Json, call: Callable[[Json], object]) -> Callable[..., object]:
    """A real definition gives Python's own errors for bad arguments, and a signature for help()."""
    name, parameters = function["name"], function["parameters"] or []  # the host has checked that these are identifiers
    declared = [each["name"] + ("" if each["required"] else "=...") for each in parameters]
    passed = [f"{each['name']!r}: {each['name']}" for each in parameters]
    more = ["**_more"] if function.get("more") else []
    scope: dict[str, Any] = {
        "__name__": module,
        "__call_host__": lambda given: call({key: value for key, value in given.items() if value is not ...}),
    }
    source = f"def {name}({', '.join(declared + more)}): return __call_host__({{{', '.join(passed + more)}}})"
    exec(compile(source, __file__, "exec"), scope)
    defined: Callable[..., object] = scope[name]
    defined.__doc__ = function["description"]
    defined.__annotations__ = {each["name"]: each["type"] for each in parameters if each["type"]}
    return defined


def _plain(value: object) -> object:
    """Lets dates and NumPy and pandas values through, as loops over a table produce them."""
    if callable(convert := getattr(value, "tolist", None) or getattr(value, "isoformat", None)):
        return convert()
    raise TypeError(f"host functions take only JSON values, not {type(value).__name__}")


def _connect(address: str) -> socket.socket:
    while True:
        try:
            connection = _idle.pop()
        except IndexError:
            break
        try:
            connection.send(b"")  # fails if its host has gone, and another may be there now
            return connection
        except OSError:
            connection.close()
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(True)
    connection.connect(address)
    return connection


def _exchange(address: str, request: bytes) -> bytearray:
    connection = _connect(address)
    reply = bytearray()
    try:
        connection.sendall(request)
        while not reply.endswith(b"\n"):
            if not (data := connection.recv(CHUNK)):
                raise HostFunctionError("the host went away during the call")
            reply += data
    except BaseException:
        connection.close()  # which also tells the host to cancel the call
        raise
    if len(_idle) < _MAX_IDLE:
        _idle.append(connection)
    else:
        connection.close()
    return reply
