"""All that differs between the blocking and the async client.

The rest of the package is written once, as coroutines that wait only through a Transport.
BlockingTransport never suspends, so `finish` runs those coroutines without an event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import ipaddress
import os
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol, TypeVar

import httpx

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Origin:
    """What a connection pool is good for."""

    url: str
    ssl_context: ssl.SSLContext | None = None

    def client_arguments(self) -> dict[str, Any]:
        url = httpx.URL(self.url)
        # Loading the public authorities takes longer than making a sandbox.
        verify = self.ssl_context or url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return {
            "verify": verify,
            "trust_env": not _is_loopback(url.host),  # a proxy must not see a local server's token
            # No cap: a cell holds one connection while another answers its host function.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=32),
        }


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Transport(Protocol):
    async def send(self, origin: Origin, request: httpx.Request) -> httpx.Response:
        """Returns the response with its body unread. The caller closes it."""

    async def read(self, response: httpx.Response, receive: Callable[[bytes], Awaitable[None]]) -> None: ...

    async def close(self, response: httpx.Response) -> None: ...

    def chunks(self, file: BinaryIO) -> Iterator[bytes] | AsyncIterator[bytes]: ...

    async def call(self, function: Callable[[], Any]) -> Any:
        """Calls a function that may block or be a coroutine function."""

    async def resolve(self, value: object) -> Any:
        """Awaits the value if it is awaitable."""

    async def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Does the work, in the background if possible, and returns a function that cancels it."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through the BlockingTransport."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise AssertionError("the blocking client tried to suspend")


class BlockingTransport:
    def __init__(self) -> None:
        self.clients: dict[Origin, httpx.Client] = {}

    async def send(self, origin: Origin, request: httpx.Request) -> httpx.Response:
        if origin not in self.clients:
            self.clients.setdefault(origin, httpx.Client(**origin.client_arguments()))
        return self.clients[origin].send(request, stream=True)

    async def read(self, response: httpx.Response, receive: Callable[[bytes], Awaitable[None]]) -> None:
        for chunk in response.iter_bytes():
            await receive(chunk)

    async def close(self, response: httpx.Response) -> None:
        response.close()

    def chunks(self, file: BinaryIO) -> Iterator[bytes]:
        return iter(lambda: file.read(_CHUNK_BYTES), b"")

    async def call(self, function: Callable[[], Any]) -> Any:
        return await self.resolve(function())

    async def resolve(self, value: object) -> Any:
        if not inspect.iscoroutine(value):
            return value
        with ThreadPoolExecutor(1) as thread:  # this thread may be inside an event loop
            return thread.submit(contextvars.copy_context().run, asyncio.run, value).result()

    async def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        await work  # on the caller's thread, where its database connections and the like belong
        return lambda: None


class AsyncTransport:
    def __init__(self) -> None:
        # Connections belong to a loop, and a program may run several, in turn or at once.
        self.clients: dict[
            tuple[asyncio.AbstractEventLoop, Origin], tuple[httpx.AsyncClient, AsyncGenerator[None, None]]
        ] = {}

    async def _client(self, origin: Origin) -> httpx.AsyncClient:
        key = (asyncio.get_running_loop(), origin)
        # A loop can go on after closing its generators, as the OpenAI Agents SDK's does.
        if key not in self.clients or self.clients[key][0].is_closed:
            for stale in [other for other in list(self.clients) if other[0].is_closed()]:
                self.clients.pop(stale, None)
            client = httpx.AsyncClient(**origin.client_arguments())
            closer = _close_with_loop(client)
            self.clients[key] = client, closer
            await anext(closer)
        return self.clients[key][0]

    async def send(self, origin: Origin, request: httpx.Request) -> httpx.Response:
        return await (await self._client(origin)).send(request, stream=True)

    async def read(self, response: httpx.Response, receive: Callable[[bytes], Awaitable[None]]) -> None:
        async for chunk in response.aiter_bytes():
            await receive(chunk)

    async def close(self, response: httpx.Response) -> None:
        await response.aclose()

    async def chunks(self, file: BinaryIO) -> AsyncIterator[bytes]:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            yield chunk

    async def call(self, function: Callable[[], Any]) -> Any:
        task = asyncio.ensure_future(self._call(function))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():  # by something that it awaited, and not with the cell
            raise RuntimeError("it was cancelled")
        return task.result()

    async def _call(self, function: Callable[[], Any]) -> Any:
        def call_in_thread() -> Any:
            try:
                return function()
            except StopIteration as stop:  # which a future cannot carry
                raise RuntimeError("it raised StopIteration") from stop

        if inspect.iscoroutinefunction(function):
            return await function()
        return await self.resolve(await asyncio.to_thread(call_in_thread))

    async def resolve(self, value: object) -> Any:
        return await value if inspect.isawaitable(value) else value

    async def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        return asyncio.create_task(work).cancel


async def _close_with_loop(client: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but it does close the generators that are left."""
    async with contextlib.aclosing(client):
        yield


BLOCKING = BlockingTransport()
ASYNC = AsyncTransport()


def _leave_connections_to_parent() -> None:
    BLOCKING.clients.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_connections_to_parent)
