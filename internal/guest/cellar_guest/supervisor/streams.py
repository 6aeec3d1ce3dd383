"""Moves bytes between descriptors and calls, no faster than the far end takes them."""

import os
from collections import deque
from collections.abc import Callable

from .. import wire
from .link import Call
from .loop import Callback, Loop

OnError = Callable[[OSError], None]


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


class Input:
    """Feeds a child from a call, and closes the descriptor once either has had enough."""

    def __init__(self, loop: Loop, fd: int, call: Call) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._sink = Sink(loop, fd, call, self.close, lambda _: self.close())

    def close(self) -> None:
        if self._fd >= 0:
            self._sink.stop()
            os.close(self._fd)
            self._fd = -1
