"""The module cellar_tools: the tools of the host's MCP servers, as functions. Package codemode is the host's side."""

import base64
import difflib
import importlib.machinery
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from ..wire import Json
from . import functions

MODULE = "cellar_tools"
_MAX_LISTED = 50


class ToolError(functions.HostFunctionError):
    """A tool failed, or the host refused the call."""

    __module__ = MODULE


class Signatures(list[str]):
    """Tools' signatures, which print one on each line."""

    def __repr__(self) -> str:
        return "\n".join(self) or "No tool matches."


def install(host: Callable[..., Any]) -> None:
    def search(query: str = "", limit: int = 10) -> Signatures:
        """Returns the signatures of the tools whose names or descriptions best match the words."""
        return Signatures(host("search", query=query)[:limit])

    def server(name: str) -> types.ModuleType:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in (names := host("names")):
            raise AttributeError(f"there is no server {name!r}: the servers are {', '.join(names)}")
        return importlib.import_module(f"{MODULE}.{name}")

    search.__module__, search.__qualname__ = MODULE, "search"
    module = sys.modules[MODULE] = types.ModuleType(
        MODULE, "Outside tools: SERVER.TOOL(name=value), and search(words)."
    )
    vars(module).update(
        __path__=[],
        __getattr__=server,
        __dir__=lambda: [*host("names"), "search", "ToolError"],
        __spec__=importlib.machinery.ModuleSpec(MODULE, None, is_package=True),
        search=search,
        ToolError=ToolError,
    )
    sys.meta_path.append(_Importer(host))


class _Server(types.ModuleType):
    """Asks the host for a tool when it is first used, so that hundreds of them cost nothing."""

    _host: Callable[..., Any]

    def __getattr__(self, name: str) -> object:
        if name == "__all__":
            return dir(self)
        if name.startswith("_"):
            raise AttributeError(name)
        server = self.__name__.partition(".")[2]
        if name not in (names := dir(self)):
            near = ", ".join(difflib.get_close_matches(name, names, 5, 0.5)) or "see cellar_tools.search()"
            raise AttributeError(f"{server} has no tool {name!r}: {near}")
        tool = _define(self._host, server, self._host("describe", server=server, tool=name))
        setattr(self, name, tool)
        return tool

    def __dir__(self) -> list[str]:
        return list(self._host("names").get(self.__name__.partition(".")[2], []))

    def __repr__(self) -> str:
        found = self._host("search", server=self.__name__.partition(".")[2])
        more = [f"and {len(found) - _MAX_LISTED} more: see cellar_tools.search()"] * (len(found) > _MAX_LISTED)
        return repr(Signatures(found[:_MAX_LISTED] + more))


class _Importer:
    """Makes each server a module, so that `from cellar_tools.SERVER import TOOL` works too."""

    def __init__(self, host: Callable[..., Any]) -> None:
        self._host = host

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, server = name.partition(".")
        if package != MODULE or server not in self._host("names"):
            return None
        return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        server = _Server(spec.name)
        server._host = self._host
        return server

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def _define(host: Callable[..., Any], server: str, tool: Json) -> Callable[..., object]:
    def call(arguments: Json) -> object:
        try:
            result = host("call", server=server, tool=tool["name"], arguments=arguments)
        except functions.HostFunctionError as error:
            raise ToolError(f"{server}.{tool['name']}: {str(error).partition(': ')[2]}") from None
        if "value" in result:
            return result["value"]
        pieces = [_piece(content) for content in result["content"] or []]
        return pieces if len(pieces) > 1 else next(iter(pieces), None)

    return functions.declare(f"{MODULE}.{server}", {**tool, "description": tool["help"]}, call)


def _piece(content: Json) -> object:
    if content["type"] == "text":
        return content["text"]
    for holder, name in (content, "data"), (content.get("resource", {}), "blob"):
        if name in holder:
            holder[name] = base64.b64decode(holder[name])
    return content
