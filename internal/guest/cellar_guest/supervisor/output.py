"""Captures what kernels and commands print, at their descriptors."""

import os
import select

from .. import wire
from .link import Call
from .loop import Loop

# Small writes are gathered for this long, so that a print is one frame and a loop of them is few.
_GATHER_SECONDS = 0.002
_GATHER_BYTES = 4096
# Of what is printed between cells, this much of the end is kept for the next one.
_IDLE_BYTES = 256 << 10
# The most that a pipe can hold, so that a process that keeps writing cannot hold up a result.
_PIPE_BYTES = 1 << 20


class Outputs:
    """The reading ends of a kernel's or a command's stdout and stderr, or of the terminal that stands for both."""

    def __init__(self, loop: Loop, terminal: tuple[int, int] | None = None) -> None:
        stdout = _Pipe(loop, wire.STDOUT, terminal)
        try:
            self._pipes = (stdout,) if terminal else (stdout, _Pipe(loop, wire.STDERR))
        except OSError:
            os.close(stdout.writer)  # the other end then closes by itself
            raise
        self.writers = [pipe.writer for pipe in self._pipes]
        self._poll = select.poll()
        for pipe in self._pipes:
            self._poll.register(pipe.fd, select.POLLIN)

    def attach(self, call: Call) -> None:
        for pipe in self._pipes:
            pipe.call = call
            if pipe.held:
                pipe.resume()

    def drain(self) -> None:
        """Passes on what was written until now."""
        readable = self._poll.poll(0)  # far cheaper than two reads that find nothing
        for pipe in self._pipes:
            if readable or pipe.held:
                pipe.drain()

    def detach(self) -> int:
        """Drains the pipes, and counts the bytes that were dropped before the call began."""
        self.drain()
        cut = 0
        for pipe in self._pipes:
            cut += pipe.cut
            pipe.call, pipe.cut = None, 0
            if pipe.paused:
                pipe.resume()
        return cut

    def resume(self) -> None:
        for pipe in self._pipes:
            pipe.resume()

    def close_writers(self) -> None:
        """Each pipe then closes by itself, after the last process that holds it."""
        for fd in self.writers:
            os.close(fd)


class _Pipe:
    def __init__(self, loop: Loop, kind: int, terminal: tuple[int, int] | None = None) -> None:
        self.fd, self.writer = terminal or os.pipe()
        # A read of less has emptied it. A terminal gives a line or two at a time.
        self._full_read = 1 if terminal else wire.CHUNK
        self._loop = loop
        self._kind = kind
        self.call: Call | None = None
        self.held = bytearray()
        self.cut = 0
        self.paused = False
        os.set_blocking(self.fd, False)
        loop.on_readable(self.fd, self._on_readable)

    def drain(self) -> None:
        while self._read() >= self._full_read and len(self.held) < _PIPE_BYTES:
            pass
        self._pass_on()

    def resume(self) -> None:
        self._loop.timers.pop(self.resume, None)
        self._pass_on()
        self._watch(self.call is None or self.call.credit > 0)

    def _close(self) -> None:
        if self.fd >= 0:
            self._loop.on_readable(self.fd, None)
            os.close(self.fd)
            self.fd = -1

    def _watch(self, wanted: bool) -> None:
        self.paused = not wanted
        if self.fd >= 0:
            self._loop.on_readable(self.fd, self._on_readable if wanted else None)

    def _read(self) -> int:
        if self.fd < 0:
            return 0
        try:
            data = os.read(self.fd, wire.CHUNK)
        except BlockingIOError:
            return 0
        except OSError:  # which is how a terminal ends
            data = b""
        if not data:
            self._close()
        self.held += data
        return len(data)

    def _on_readable(self) -> None:
        size = self._read()
        if self.call is None and (excess := len(self.held) - _IDLE_BYTES) > 0:
            del self.held[:excess]
            self.cut += excess
        if size >= min(_GATHER_BYTES, self._full_read):
            self.resume()
        elif size:
            self._watch(False)
            self._loop.after(_GATHER_SECONDS, self.resume)

    def _pass_on(self) -> None:
        if self.held and self.call is not None:
            self.call.emit(self._kind, bytes(self.held))
            self.held.clear()
