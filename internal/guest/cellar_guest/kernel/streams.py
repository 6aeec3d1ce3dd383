"""The standard streams, which have to outlast whatever a cell does to them."""

import io
import os
import select
import sys

from .. import UNDER_GVISOR
from ..light import Any, TextIO, signal, suppress
from .channel import channel, copy_high

# The supervisor sends this to wake the kernel from a system call. It is ignored by default.
WAKE_SIGNAL = signal.SIGURG
_write_some = io.FileIO.write


class _Raw(io.FileIO):
    def write(self, data: Any, /) -> int:
        """Writes all of it. A signal cuts a long write short, and a text wrapper would drop the rest."""
        written = _write_some(self, data)
        if type(data) is bytes and written == len(data):
            return written
        rest = memoryview(data).cast("B")[written or 0 :]
        while rest:
            select.select([], [self], [])
            rest = rest[_write_some(self, rest) or 0 :]
        return memoryview(data).nbytes

    def close(self) -> None:
        """Stays open: a cell's own wrapper around sys.stdout.buffer would close it on being replaced."""


class Streams:
    def __init__(self) -> None:
        self.copies = (copy_high(1), copy_high(2))
        self._before: tuple[TextIO, TextIO] = _unbuffered(1), _unbuffered(2)
        sys.stdout, sys.stderr = self._before
        vars(sys).update(__stdout__=sys.stdout, __stderr__=sys.stderr)
        self._gathering: list[io.TextIOWrapper] = []
        signal.signal(WAKE_SIGNAL, self._gather if UNDER_GVISOR else lambda *_: None)

    def _gather(self, *_: object) -> None:
        """Sends what has gathered, and lets writes gather until the next signal or the end of the cell.

        Under gVisor a system call for each write makes a flood take minutes, so a flooding cell is signalled often.
        """
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                if channel.armed and type(stream) is io.TextIOWrapper and type(stream.buffer) is _Raw:
                    if stream not in self._gathering:
                        self._gathering.append(stream)
                    stream.reconfigure(write_through=False)

    def finish(self) -> None:
        flush()
        while self._gathering:
            with suppress(OSError, ValueError):
                self._gathering.pop().reconfigure(write_through=True)

    def prepare(self) -> None:
        """Mends what an earlier cell has closed."""
        for fd, copy in enumerate(self.copies, 1):
            try:
                os.get_inheritable(fd)
            except OSError:
                os.dup2(copy, fd)
        if is_closed(sys.stdout):
            sys.stdout = _unbuffered(1)
        if is_closed(sys.stderr):
            sys.stderr = _unbuffered(2)
        self._before = sys.stdout, sys.stderr

    def undo_redirection(self) -> None:
        """A cell that failed never reached the line that puts them back, and all later output would vanish."""
        flush()
        sys.stdout, sys.stderr = self._before


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:
            continue  # the cell replaced or closed it


def is_closed(stream: object) -> bool:
    try:
        return getattr(stream, "closed", False) is True
    except ValueError:  # detached
        return True


def _unbuffered(fd: int) -> io.TextIOWrapper:
    """Nothing waits in a buffer, so output stays in order with a child's and survives a crash."""
    raw = _Raw(fd, "w", closefd=False)
    raw.name = "<stdout>" if fd == 1 else "<stderr>"
    return io.TextIOWrapper(raw, encoding="utf-8", errors="backslashreplace", write_through=True)
