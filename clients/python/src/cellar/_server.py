"""Finds the server, and makes requests of it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx

from . import _private
from ._errors import CellarError, UnreachableError, from_problem
from ._options import ServerOptions
from ._transport import Origin, Transport

_SHORTEST_SECRET = 8
_CONNECT_SECONDS = 10
# For the server to answer, on top of a cell's timeout: it may be building an environment, or the
# cell may be queued behind others.
_PATIENCE_SECONDS = 600
_LONGEST_SOCKET_WAIT = 2_000_000  # seconds; a system refuses more


class Server:
    def __init__(self, transport: Transport, origin: Origin, token: str) -> None:
        self.transport = transport
        self._origin = origin
        self._token = token

    @classmethod
    async def find(cls, transport: Transport, options: ServerOptions) -> Server:
        """Returns the server that the options name, and starts it if it is private."""
        packages, flags = (
            _strings("packages", options.get("packages")),
            _strings("flags", options.get("flags")),
        )
        if state_dir := options.get("state_dir"):
            flags = (*flags, f"--state-dir={os.path.abspath(state_dir)}")
        url = _url(options)
        if url is None and options.get("token"):
            raise ValueError("a token is for a shared server: pass url= too, or set CELLAR_URL")
        if url is None:
            flags = (*(f"--with={package}" for package in packages), *flags)
            private = _private.find(flags) or await transport.call(lambda: _private.start(flags))
            return cls(transport, Origin(private.url), private.token)
        if packages or flags:
            raise ValueError(
                "state_dir, packages and flags set up a private server, but url or CELLAR_URL names a shared one: "
                "leave them out, and pick one of its environments with environment="
            )
        return cls(transport, Origin(_check_url(url), options.get("ssl_context")), _token(options))

    @classmethod
    async def find_all(cls, transport: Transport, options: ServerOptions) -> list[Server]:
        """Returns the servers to look in: every private one, unless the options single one out."""
        named = _url(options) is not None or any(map(options.get, ("token", "packages", "state_dir", "flags")))
        servers = [] if named else [cls(transport, Origin(each.url), each.token) for each in _private.running()]
        return servers or [await cls.find(transport, options)]

    async def json(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        query: Mapping[str, str | int] | None = None,
        running_time: float = 0,
    ) -> Any:
        """Makes a request whose answer is JSON or empty."""
        answer = await self.bytes(method, path, body, query=query, running_time=running_time)
        try:
            return json.loads(answer) if answer else None
        except ValueError:
            raise CellarError(f"{self._origin.url} did not answer with JSON: check the URL") from None

    async def bytes(self, method: str, path: str, body: Mapping[str, Any] | None = None, **more: Any) -> bytearray:
        answer = bytearray()
        await self.stream(method, path, _appender(answer), body, **more)
        return answer

    async def stream(
        self,
        method: str,
        path: str,
        receive: Callable[[Any], Awaitable[None]],
        body: Mapping[str, Any] | None = None,
        *,
        upload: BinaryIO | None = None,
        query: Mapping[str, str | int] | None = None,
        accept: str = "*/*",
        running_time: float = 0,
    ) -> None:
        """Makes a request and passes on the answer as it comes. Nothing is retried: code may have run."""
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept}
        content: Any = None
        if upload is not None:
            headers["Content-Type"], content = "application/octet-stream", self.transport.chunks(upload)
        elif body is not None:
            headers["Content-Type"], content = "application/json", _encode(body)
        timeout = httpx.Timeout(min(_PATIENCE_SECONDS + running_time, _LONGEST_SOCKET_WAIT), connect=_CONNECT_SECONDS)
        request = httpx.Request(
            method,
            self._origin.url + path,
            params=query,
            headers=headers,
            content=content,
            extensions={"timeout": timeout.as_dict()},
        )
        try:
            response = await self.transport.send(self._origin, request)
            try:
                if not response.is_success:
                    raise await self._refusal(response)
                await self.transport.read(response, receive)
            finally:
                await self.transport.close(response)  # hanging up is what interrupts a cell
        except httpx.TransportError as error:
            if _raised_by_callback(error, request):
                raise
            raise UnreachableError(
                f"no answer from {self._origin.url}: {str(error) or type(error).__name__}; "
                "check that the server is running"
            ) from error

    async def _refusal(self, response: httpx.Response) -> CellarError:
        answer = bytearray()
        await self.transport.read(response, _appender(answer))
        text = answer.decode(errors="replace")
        if len(self._token) >= _SHORTEST_SECRET:  # a proxy may quote the request
            text = text.replace(self._token, "[token]")
        if response.headers.get("Content-Type", "").startswith("application/problem+json"):
            with contextlib.suppress(ValueError, AttributeError):  # it is no JSON object
                return from_problem(json.loads(text), response.headers.get("Retry-After", ""))
        kind = UnreachableError if response.is_server_error else CellarError
        return kind(
            f"{self._origin.url} answered {response.status_code} {text[:200]!r}, "
            "which is not from Cellar: check the URL and any proxy"
        )


def _raised_by_callback(error: httpx.TransportError, request: httpx.Request) -> bool:
    try:
        return error.request is not request
    except RuntimeError:  # it has no request
        return False


def _appender(buffer: bytearray) -> Callable[[bytes], Awaitable[None]]:
    async def append(chunk: bytes) -> None:
        buffer.extend(chunk)

    return append


def _encode(body: Mapping[str, Any]) -> bytes:
    # A model can write half of a surrogate pair, which then goes as its JSON escape.
    text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def _url(options: ServerOptions) -> str | None:
    url = options.get("url")
    return os.environ.get("CELLAR_URL") or None if url is None else url


def _strings(name: str, values: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError(f"{name} is a string: give a list, such as {values.split()!r}")
    return tuple(os.fspath(value) for value in values or ())


def _check_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise ValueError("the server's URL is malformed: write it like http://127.0.0.1:8700")
    return text.rstrip("/")


def _token(options: ServerOptions) -> str:
    token = (options.get("token") or os.environ.get("CELLAR_TOKEN", "")).strip()
    if not token or not token.isascii() or not token.isprintable():
        raise ValueError("the server's token is missing or malformed: pass token=, or set CELLAR_TOKEN")
    return token


def segment(name: str) -> str:
    """Escapes a name for a URL, where "." and ".." would otherwise lead to another route."""
    if not name:
        raise ValueError("a path, id or name is empty: give one")
    return quote(name, safe="") if name.strip(".") else "%2E" * len(name)


def guest_path(path: str | os.PathLike[str]) -> str:
    return path if isinstance(path, str) else os.fspath(path).replace(os.sep, "/")


def file_route(path: str | os.PathLike[str], kind: str = "files") -> str:
    name = guest_path(path)
    plain = not {"", ".", ".."} & set(name.split("/"))
    route = f"/{kind}/" + (quote(name) if plain else segment(name))
    return route[:-1] + "%7A" if route.endswith("z") else route  # Cloud Run keeps some such paths for itself
