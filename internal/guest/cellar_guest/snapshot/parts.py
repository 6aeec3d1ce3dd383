"""Hands parts to the host and fetches them, as the data of one call. The host's wire.Save describes the lines."""

import errno
import os
import select
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import wire
from ..light import receive_fds
from ..supervisor.link import Call
from . import scratch_file, write_all

Content = bytes | bytearray | memoryview
_NAME_LINE = 65
_SIZE_BYTES = 8
_HOST_MILLISECONDS = 300_000


class Stream:
    """A call's data as a stream that blocks. The supervisor does nothing else while it is `exclusive`."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._incoming = bytearray()
        self._is_cancelled = False
        # Descriptors that came with the data.
        self.passed: list[int] = []
        self._takes_files = False
        call.on_data = self._incoming.extend

    @contextmanager
    def exclusive(self, takes_files: bool = False) -> Iterator[None]:
        """Other calls' frames wait until the end, so no cell starts and no file is written."""
        link, held = self._call.link, []
        deliver, self._takes_files = link.on_frame, takes_files

        def hold(kind: int, number: int, payload: bytes) -> None:
            if number == self._call.number and kind != wire.CANCEL:
                deliver(kind, number, payload)
            else:
                self._is_cancelled |= number == self._call.number
                held.append((kind, number, payload))

        # A host that hangs up is dealt with afterwards too.
        on_close, link.on_frame, link.on_close, was_open = link.on_close, hold, lambda: None, not link.closed
        try:
            yield
        finally:
            link.on_frame, link.on_close = deliver, on_close
            while self.passed:
                os.close(self.passed.pop())
            for frame in held if not link.closed else ():
                deliver(*frame)
            if was_open and link.closed:
                on_close()

    def _wait(self) -> None:
        link = self._call.link
        link.flush()
        if self._is_cancelled or link.closed:
            raise OSError(errno.ECANCELED, "the call was cancelled")
        poll = select.poll()
        poll.register(link.reader, select.POLLIN)
        if link.backlog:
            poll.register(link.writer, select.POLLOUT | select.POLLIN * (link.reader == link.writer))
        if not poll.poll(_HOST_MILLISECONDS):
            raise OSError(errno.ETIMEDOUT, "the host did not answer")
        link.read(self._receive if self._takes_files else os.read)

    def _receive(self, fd: int, size: int) -> bytes:
        data, files = receive_fds(fd, size, 1)
        for file in files:
            os.set_inheritable(file, False)
        self.passed += files
        return data

    def write(self, content: Content) -> None:
        view = memoryview(content)
        for start in range(0, len(view), wire.CHUNK):
            while self._call.credit <= 0:
                self._wait()
            self._call.emit(wire.DATA, bytes(view[start : start + wire.CHUNK]))
            self._call.link.flush()

    def pieces(self, size: int) -> Iterator[bytearray]:
        while size:
            while not self._incoming:
                self._wait()
            piece = self._incoming[:size]
            del self._incoming[:size]
            size -= len(piece)
            # The host counts each frame too, and takes no more than a window of credit.
            self._call.give_credit(len(piece) + wire.FRAME_COST * (len(piece) // wire.CHUNK + 2))
            yield piece

    def read(self, size: int) -> bytes:
        return b"".join(self.pieces(size))


class Writer:
    def __init__(self, write: Callable[[Content], object], read: Callable[[int], bytes]) -> None:
        self._write, self._read = write, read
        # All that this save consists of.
        self.names: set[str] = set()

    @classmethod
    def over(cls, connection: socket.socket) -> "Writer":
        return cls(connection.sendall, connection.makefile("rb").read)

    def add(self, content: Content) -> str:
        name = self._send(b"add", content)
        self.names.add(name)
        return name

    def keep(self, name: str) -> None:
        if name not in self.names:
            self._write(b"keep %s\n" % name.encode())
            self.names.add(name)

    def share(self, name: str) -> bool:
        """Takes a part of the template's without sending it, and says whether the host had it."""
        self._write(b"share %s\n" % name.encode())
        if is_there := self._answer() == name:
            self.names.add(name)
        return is_there

    def finish(self, manifest: bytes) -> None:
        self._send(b"manifest", manifest)

    def _send(self, verb: bytes, content: Content) -> str:
        self._write(b"%s %d\n" % (verb, len(content)))
        self._write(content)
        return self._answer()

    def _answer(self) -> str:
        if len(answer := self._read(_NAME_LINE)) != _NAME_LINE:
            raise OSError(errno.ECANCELED, "the call was cancelled")
        return answer[:-1].decode()


class Reader:
    def __init__(self, stream: Stream, mappable: bool) -> None:
        self._stream = stream
        # Whether the host passes the stored files themselves, whose pages all sandboxes then share.
        self.mappable = mappable

    def open(self, name: str) -> int:
        stream = self._stream
        stream.write(b"open %s\n" % name.encode())
        size = int.from_bytes(stream.read(_SIZE_BYTES), "big")
        if self.mappable:
            if not stream.passed:
                raise OSError(errno.EMFILE, "no descriptor is free for a part")
            return stream.passed.pop()
        fd = scratch_file()
        try:
            for piece in stream.pieces(size):
                write_all(fd, piece)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def read(self, name: str) -> bytes:
        with open(self.open(name), "rb") as file:
            file.seek(0)
            return file.read()
