"""Moves bytes between descriptors and calls, no faster than the far end takes them."""

import os
from collections import deque
from collections.abc import Callable

from .. import wire
from .link import Call
from .loop import Callback, Loop

OnError = Callable[[OSError], None]

# Small writes are gathered for this long, so that a print is one frame and a loop of them is few.
_GATHER_SECONDS = 0.002
_GATHER_BYTES = 4096
# Of what is printed between cells, this much of the end is kept for the next one.
_IDLE_BYTES = 256 << 10
# The most that a pipe can hold, so that a process that keeps writing cannot hold up a result.
_PIPE_BYTES = 1 << 20


class Output:
    """The reading end of a kernel's or a command's stdout or stderr."""

    def __init__(self, loop: Loop, kind: int) -> None:
        self._fd, self.writer = os.pipe()
        self._loop = loop
        self._kind = kind
        self._call: Call | None = None
        self._held = bytearray()
        self._cut = 0
        self._paused = False
        os.set_blocking(self._fd, False)
        loop.on_readable(self._fd, self._on_readable)

    def attach(self, call: Call) -> None:
        self._call = call
        if self._held:
            self.resume()

    def detach(self) -> int:
        """Passes on what was written until now, and counts the bytes that were dropped before."""
        self.drain()
        self._call = None
        if self._paused:
            self.resume()
        cut, self._cut = self._cut, 0
        return cut

    def drain(self) -> None:
        while self._read() == wire.CHUNK and len(self._held) < _PIPE_BYTES:
            pass
        self._pass_on()

    def resume(self) -> None:
        self._loop.timers.pop(self.resume, None)
        self._pass_on()
        self._watch(self._call is None or self._call.credit > 0)

    def close(self) -> None:
        if self._fd >= 0:
            self._loop.on_readable(self._fd, None)
            os.close(self._fd)
            self._fd = -1

    def _watch(self, wanted: bool) -> None:
        self._paused = not wanted
        if self._fd >= 0:
            self._loop.on_readable(self._fd, self._on_readable if wanted else None)

    def _read(self) -> int:
        if self._fd < 0:
            return 0
        try:
            data = os.read(self._fd, wire.CHUNK)
        except BlockingIOError:
            return 0
        if not data:
            self.close()
        self._held += data
        return len(data)

    def _on_readable(self) -> None:
        size = self._read()
        if self._call is None and (excess := len(self._held) - _IDLE_BYTES) > 0:
            del self._held[:excess]
            self._cut += excess
        if size >= _GATHER_BYTES:
            self.resume()
        elif size:
            self._watch(False)
            self._loop.after(_GATHER_SECONDS, self.resume)

    def _pass_on(self) -> None:
        if self._held and self._call is not None:
            self._call.emit(self._kind, bytes(self._held))
            self._held.clear()


class Source:
    """Sends all that a descriptor yields as DATA frames."""

    def __init__(self, loop: Loop, fd: int, call: Call, on_end: Callback, on_error: OnError) -> None:
        self._loop, self._fd, self._call, self._on_end, self._on_error = loop, fd, call, on_end, on_error
        self.stopped = False
        call.on_credit = self._resume
        self._resume()

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            self._loop.on_readable(self._fd, None)

    def _resume(self) -> None:
        if not self.stopped:
            self._loop.on_readable(self._fd, self._on_readable if self._call.credit > 0 else None)

    def _on_readable(self) -> None:
        try:
            data = os.read(self._fd, wire.CHUNK)
        except BlockingIOError:
            return
        except OSError as error:
            self.stop()
            self._on_error(error)
            return
        if not data:
            self.stop()
            self._on_end()
            return
        self._call.emit(wire.DATA, data)
        if self._call.credit <= 0:
            self._resume()


class Sink:
    """Writes a call's DATA frames to a descriptor."""

    def __init__(self, loop: Loop, fd: int, call: Call, on_end: Callback, on_error: OnError) -> None:
        self._loop, self._fd, self._call, self._on_end, self._on_error = loop, fd, call, on_end, on_error
        self._pending: deque[bytes] = deque()
        self._owed = 0
        self._ended = False
        self._stopped = False
        call.on_data, call.on_end = self._add, self._end

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._loop.on_writable(self._fd, None)

    def _add(self, data: bytes) -> None:
        if not self._stopped:
            self._pending.append(data)
            self._write()

    def _end(self) -> None:
        self._ended = True
        if not self._stopped:
            self._write()

    def _write(self) -> None:
        pending = self._pending
        try:
            while pending:
                written = os.write(self._fd, pending[0])
                self._owed += written
                if written < len(pending[0]):
                    pending[0] = pending[0][written:]
                else:
                    pending.popleft()
                    self._owed += wire.FRAME_COST
        except BlockingIOError:
            pass
        except OSError as error:
            self.stop()
            self._on_error(error)
            return
        if self._owed >= wire.WINDOW // 4:
            self._call.give_credit(self._owed)
            self._owed = 0
        self._loop.on_writable(self._fd, self._write if pending else None)
        if self._ended and not pending:
            self.stop()
            self._on_end()
