"""Carries connections from the sandbox to the host's services, and from the host to its ports, unread."""

import errno
import socket
from collections.abc import Callable
from contextlib import suppress

from .. import wire
from .context import Context
from .link import Call
from .loop import Loop
from .streams import Sink, Source

# For each service. Further clients wait in the listener's backlog.
_MAX_TUNNELS = 64
_MAX_DIALS = 256
# A server for "localhost" may have taken either.
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


def listen(context: Context, settings: wire.Json, new_call: Callable[[], Call | None]) -> None:
    """Opens the services that the settings ask for, and adds to them where the kernel finds its functions."""
    already = context.settings
    if already.get("proxy_port"):  # another host may not know that it is open
        settings["proxy_port"] = already["proxy_port"]
    elif port := settings.get("proxy_port"):
        _Tunnels(context.loop, socket.create_server(("127.0.0.1", port)), "proxy", new_call)
    if settings.get("functions"):
        settings["functions_socket"] = f"{context.layer}/functions"
    if settings.get("functions") and not already.get("functions"):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(settings["functions_socket"])
        _Tunnels(context.loop, listener, "functions", new_call)


class _Tunnels:
    def __init__(self, loop: Loop, listener: socket.socket, service: str, new_call: Callable[[], Call | None]) -> None:
        self._loop, self._listener, self._service, self._new_call = loop, listener, service, new_call
        self._count = 0
        listener.listen(1024)
        listener.setblocking(False)
        self._recount(0)

    def _recount(self, change: int) -> None:
        self._count += change
        self._loop.on_readable(self._listener.fileno(), self._accept if self._count < _MAX_TUNNELS else None)

    def _accept(self) -> None:
        try:
            client, _ = self._listener.accept()
        except OSError:
            return
        call = self._new_call()
        if call is None:
            client.close()
            return
        client.setblocking(False)
        if client.family == socket.AF_INET:
            with suppress(OSError):  # macOS refuses once the client has gone
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._recount(1)
        call.emit(wire.OPEN, self._service.encode())
        _Tunnel(self._loop, client, call, lambda: self._recount(-1))


class Dial:
    """Connects a call to a port."""

    count = 0

    def __init__(self, context: Context, call: Call, port: int, hand_over: bool) -> None:
        if port == context.settings.get("proxy_port"):  # which would lend the sandbox's network to a preview's visitors
            raise OSError(errno.EINVAL, f"port {port} is the sandbox's way out: use another")
        if Dial.count >= _MAX_DIALS:
            raise OSError(errno.EAGAIN, f"the sandbox already has {_MAX_DIALS} connections from outside: close some")
        Dial.count += 1
        self._loop, self._call, self._port, self._hand_over = context.loop, call, port, hand_over
        self._untried = list(_LOOPBACKS)
        self._refusal = OSError(errno.ECONNREFUSED, f"nothing listens on port {port} in the sandbox: start its server")
        call.on_cancel = self._give_up
        self._try_next()

    def _try_next(self) -> None:
        while self._untried:
            family, address = self._untried.pop(0)
            try:
                self._socket = socket.socket(family)
            except OSError:
                continue
            self._socket.setblocking(False)
            if self._socket.connect_ex((address, self._port)) in (0, errno.EINPROGRESS):
                self._loop.on_writable(self._socket.fileno(), self._on_answer)
                return
            self._socket.close()
        self._call.fail(self._refusal)
        self._uncount()

    def _on_answer(self) -> None:
        self._loop.on_writable(self._socket.fileno(), None)
        with suppress(OSError):
            # A socket that is given the very port that it asks for connects to itself.
            if self._socket.getpeername() != self._socket.getsockname():
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connect()
                return
        self._socket.close()
        self._try_next()

    def _connect(self) -> None:
        call = self._call
        if self._hand_over:
            with suppress(OSError):  # the link is busy, and a descriptor cannot wait in line
                call.link.send_file(wire.OPEN, self._socket.fileno(), call=call.number)
                self._socket.close()
                call.on_cancel = self._on_host_closed
                return
        call.emit(wire.DATA)
        _Tunnel(self._loop, self._socket, call, self._uncount)

    def _on_host_closed(self) -> None:
        self._call.finish()
        self._uncount()

    def _give_up(self) -> None:
        self._loop.on_writable(self._socket.fileno(), None)
        self._socket.close()
        self._untried.clear()
        self._try_next()

    @staticmethod
    def _uncount() -> None:
        Dial.count -= 1


class _Tunnel:
    def __init__(self, loop: Loop, client: socket.socket, call: Call, on_close: Callable[[], None]) -> None:
        self._client, self._call, self._on_close = client, call, on_close
        self._open_halves = 2
        self._source = Source(loop, client.fileno(), call, self._client_ended, self._close)
        # A peer that stops reading may have sent its answer first.
        self._sink = Sink(loop, client.fileno(), call, self._host_ended, lambda _: self._half_closed())
        call.on_cancel = self._host_closed

    def _client_ended(self) -> None:
        self._call.emit(wire.END)
        self._half_closed()

    def _host_ended(self) -> None:
        with suppress(OSError):
            self._client.shutdown(socket.SHUT_WR)
        self._half_closed()

    def _host_closed(self) -> None:
        # What the host sent last still has to reach the client.
        if not self._source.stopped:
            self._source.stop()
            self._half_closed()
        self._call.on_end()

    def _half_closed(self) -> None:
        self._open_halves -= 1
        if not self._open_halves:
            self._close()

    def _close(self, error: OSError | None = None) -> None:
        self._source.stop()
        self._sink.stop()
        self._client.close()
        if error:
            self._call.fail(error)
        else:
            self._call.finish()
        self._on_close()
