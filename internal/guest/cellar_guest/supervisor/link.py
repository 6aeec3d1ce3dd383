"""Framed connections that never block, and the calls that share one."""

import errno
import fcntl
import os

from .. import wire
from ..light import Callable, send_fd
from .loop import Callback, Loop

# The ioctls that count a socket's unread bytes, at this end and at the other.
_UNREAD = (0x541B, 0x5411)


class Link:
    """Frames in both directions, to a host or to a kernel."""

    def __init__(
        self, loop: Loop, reader: int, writer: int, on_frame: Callable[[int, int, bytes], None], on_close: Callback
    ) -> None:
        self.closed = False
        self.writer = writer
        self.on_frame = on_frame
        self.on_close = on_close
        self._loop = loop
        self.reader = reader
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._blocked = False
        os.set_blocking(reader, False)
        os.set_blocking(writer, False)
        self.resume()

    def pause(self) -> None:
        if not self.closed:
            self._loop.on_readable(self.reader, None)

    def resume(self) -> None:
        if not self.closed:
            self._loop.on_readable(self.reader, self.read)

    @property
    def backlog(self) -> int:
        return len(self._outgoing)

    def is_quiet(self) -> bool:
        """Says whether each end has read all that the other wrote, and no frame is half sent. Only for Linux."""
        if self._incoming or self._outgoing:
            return False
        return not any(any(fcntl.ioctl(self.reader, request, bytes(4))) for request in _UNREAD)

    def send(self, kind: int, call: int, payload: bytes = b"") -> None:
        if not self._outgoing:
            self._loop.before_waiting.append(self.flush)
        self._outgoing += wire.HEADER.pack(len(payload), kind, call)
        self._outgoing += payload

    def send_file(self, kind: int, fd: int, payload: bytes = b"", call: int = 0) -> None:
        """Sends a frame with a descriptor, or raises."""
        self.flush()
        if self._outgoing or self.closed:
            raise BlockingIOError(errno.EAGAIN, "the kernel does not read")
        send_fd(self.writer, wire.HEADER.pack(len(payload), kind, call), fd)
        self._outgoing += payload
        self.flush()

    def flush(self) -> None:
        if self.closed or not self._outgoing:
            self._outgoing.clear()
            return
        try:
            del self._outgoing[: os.write(self.writer, self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # the reading side will see the end, after any last frames
        if self._outgoing or self._blocked:
            self._blocked = bool(self._outgoing)
            self._loop.on_writable(self.writer, self.flush if self._blocked else None)

    def read(self, receive: Callable[[int, int], bytes] = os.read) -> None:
        if self.closed:
            return
        try:
            data = receive(self.reader, wire.CHUNK)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        incoming = self._incoming
        incoming += data
        while incoming and not self.closed:
            try:
                frame = wire.take_frame(incoming)
            except ValueError:
                data = b""
                break
            if frame is None:
                break
            self.on_frame(*frame)
        if not data and not self.closed:
            self.close()
            self.on_close()

    def drain(self, on_frame: Callable[[int, int, bytes], None]) -> None:
        """Reads what a peer that has ended left in the socket's buffer."""
        self.on_frame, self.on_close = on_frame, _ignore
        for _ in range(8):
            self.read()

    def close(self) -> None:
        if not self.closed:
            self._loop.on_readable(self.reader, None)
            self._loop.on_writable(self.writer, None)
            self.closed = True
            for fd in {self.reader, self.writer}:
                os.close(fd)


def _ignore(*_: bytes) -> None:
    pass


class Call:
    """One request or tunnel on a host's link. Whoever serves it sets the handlers."""

    def __init__(self, link: Link, calls: dict[int, "Call"], number: int) -> None:
        self.credit = wire.WINDOW
        self.on_data: Callable[[bytes], None] = _ignore
        self.on_end: Callback = _ignore
        self.on_credit: Callback = _ignore
        self.on_cancel: Callback = _ignore
        self.link = link
        self._calls = calls
        self.number = number
        calls[number] = self

    def emit(self, kind: int, payload: bytes = b"") -> None:
        if not self.link.closed:  # otherwise no credit would ever come back
            self.credit -= len(payload) + wire.FRAME_COST
            self.link.send(kind, self.number, payload)

    def give_credit(self, amount: int) -> None:
        self.link.send(wire.CREDIT, self.number, wire.COUNT.pack(amount))

    def finish(self, reply: wire.Json | bytes = b"{}") -> None:
        if self._calls.pop(self.number, None) is not None:
            self.link.send(wire.DONE, self.number, reply if isinstance(reply, bytes) else wire.encode(reply))
        # The handlers refer back to this call, and the collector seldom runs here.
        self.on_data = self.on_end = self.on_credit = self.on_cancel = _ignore

    def fail(self, error: OSError) -> None:
        name = errno.errorcode.get(error.errno or 0, "EIO")
        self.finish({"errno": name, "error": error.strerror or str(error)})
