"""Runs one cell or command, streaming if anything listens."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._errors import CellarError, UnreachableError, from_problem
from ._functions import HostFunctions
from ._options import RunOptions, run_body
from ._results import Display, Result, parse_result
from ._server import Server, segment

_log = logging.getLogger("cellar")


async def execute(
    server: Server,
    path: str,
    body: Mapping[str, Any],
    options: RunOptions,
    functions: HostFunctions,
    default_timeout: float,
) -> Result:
    body = {**body, **run_body(options)}
    listening = any(map(options.get, ("on_stdout", "on_stderr", "on_result", "on_clear")))
    if not listening and not functions.declarations:
        running_time = options.get("timeout") or default_timeout
        return parse_result(await server.json("POST", path, body, running_time=running_time))
    return await follow(server, path, body, options, functions)


async def follow(
    server: Server, path: str, body: Mapping[str, Any], options: RunOptions, functions: HostFunctions
) -> Result:
    """Makes a request whose answer is a stream of events, and returns the result that ends it."""
    stream = _Stream(server, options, functions)
    try:
        await server.stream("POST", path, stream.receive, body, accept="text/event-stream")
    finally:
        for cancel in list(stream.open_calls.values()):
            cancel()
    if stream.result is None:
        raise UnreachableError("the server hung up before the result: the code may have run")
    return stream.result


class _Stream:
    def __init__(self, server: Server, options: RunOptions, functions: HostFunctions) -> None:
        self.result: Result | None = None
        self.open_calls: dict[str, Callable[[], object]] = {}
        self._server = server
        self._options = options
        self._functions = functions
        self._events = EventParser()

    async def receive(self, chunk: bytes) -> None:
        for event, line in self._events.feed(chunk):
            if event == "stdout":
                await self._tell(self._options.get("on_stdout"), json.loads(line)["text"])
            elif event == "stderr":
                await self._tell(self._options.get("on_stderr"), json.loads(line)["text"])
            elif event in ("display", "value"):
                shown = json.loads(line)
                display = Display(shown.get("display") or {}, shown.get("display_id"), bool(shown.get("update")))
                await self._tell(self._options.get("on_result"), display)
            elif event == "clear":
                await self._tell(self._options.get("on_clear"))
            elif event == "call":
                await self._start_call(json.loads(line))
            elif event == "result":
                self.result = parse_result(json.loads(line))
            elif event == "error":
                raise from_problem(json.loads(line))

    async def _tell(self, callback: Callable[..., object] | None, *values: object) -> None:
        if callback:
            await self._server.transport.resolve(callback(*values))

    async def _start_call(self, call: Mapping[str, Any]) -> None:
        self.open_calls[call["id"]] = lambda: None
        cancel = await self._server.transport.spawn(self._answer(call))
        if call["id"] in self.open_calls:
            self.open_calls[call["id"]] = cancel

    async def _answer(self, call: Mapping[str, Any]) -> None:
        try:
            body = await self._functions.answer(self._server.transport, call["name"], call.get("arguments") or {})
        finally:
            del self.open_calls[call["id"]]  # cancelling from here on would only cost a connection
        try:
            await self._server.json("POST", "/v1/calls/" + segment(call["id"]), body)
        except CellarError as error:
            if error.code != "not_running":  # the cell ended first, as its result will say
                _log.warning("cannot answer a call to %s: %s", call["name"], error)


class EventParser:
    """Splits the server's events, each of which has one line of data.

    It works on bytes, because text has line breaks that JSON leaves unescaped, such as U+0085.
    """

    def __init__(self) -> None:
        self._partial = bytearray()
        self._event = ""

    def feed(self, chunk: bytes) -> Iterator[tuple[str, bytearray]]:
        self._partial += chunk
        if b"\n" not in chunk:
            return
        *lines, self._partial = self._partial.split(b"\n")
        for line in lines:
            if line.startswith(b"event:"):
                self._event = line[6:].strip().decode()
            elif line.startswith(b"data:"):
                yield self._event, line[5:]
                self._event = ""
