"""The kernel's connection to its supervisor, and the interrupts that must not tear a frame."""

import _socket
import _thread
import fcntl
import os
import sys
from types import FrameType

from .. import wire
from ..light import suppress

# Flags that the frame which ends a cell carries in place of a call's id.
WORKS_WHILE_IDLE = 1  # tasks or a timer may run code before the next cell
RESTART = 2  # the cell wants a new process

_FD_SPACE = _socket.CMSG_SPACE(4)


def copy_high(fd: int) -> int:
    """Duplicates a descriptor to where code that closes low ones by number will not hit it."""
    if os.sysconf("SC_OPEN_MAX") < 256:  # a soft limit: the host has checked the hard one
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 200)


class Channel:
    def __init__(self) -> None:
        self.pid = 0
        # Whether SIGINT raises KeyboardInterrupt now, and whether one came while it did not.
        self.armed = False
        self.missed = False
        self.passed_fd = -1
        self._buffer = bytearray()
        # How many displays were sent in order, and how many of those the supervisor has taken.
        self._shown = self._taken = 0

    def open(self, fd: int) -> None:
        """Takes over the descriptor."""
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, copy_high(fd))
        os.close(fd)
        self.socket.setblocking(True)  # whatever setdefaulttimeout says
        self.pid = os.getpid()
        self._thread = _thread.get_ident()
        self._lock = _thread.RLock()
        self._buffer.clear()

    @property
    def has_input(self) -> bool:
        return bool(self._buffer)

    def is_own_thread(self) -> bool:
        """Says whether the caller is where cells run, and not another thread or a forked worker."""
        return os.getpid() == self.pid and _thread.get_ident() == self._thread

    def on_interrupt(self, _number: int, _frame: FrameType | None) -> None:
        if self.armed:
            raise KeyboardInterrupt
        self.missed = True

    def receive(self) -> tuple[int, int, bytes]:
        while (frame := wire.take_frame(self._buffer)) is None:
            try:
                data, passed, _, _ = self.socket.recvmsg(wire.CHUNK, _FD_SPACE)
            except OSError as error:
                if error.errno is None:  # raised by a signal handler that a cell left behind
                    raise
                data, passed = b"", []
            if not data:
                os._exit(1)
            if passed:
                self.passed_fd = int.from_bytes(passed[0][2][:4], sys.byteorder)
            self._buffer += data
        return frame

    def is_cancelled(self) -> bool:
        """Says whether a signal that came before the cell began was meant for it."""
        with suppress(BlockingIOError):
            self._buffer += self.socket.recv(wire.HEADER.size, _socket.MSG_DONTWAIT)
        return len(self._buffer) >= wire.HEADER.size and wire.HEADER.unpack_from(self._buffer)[1] == wire.CANCEL

    def send_in_order(self, kind: int, payload: bytes) -> None:
        """Returns once the supervisor has taken the frame. What is printed next could otherwise overtake it."""
        if not self.armed or _thread.get_ident() != self._thread:  # only a running cell may read the socket
            self.send(wire.frame(kind, 0, payload))
            return
        self._shown = number = self._shown + 1
        self.send(wire.frame(kind, number, payload))
        others = b""
        try:
            while self._taken < number:
                frame = self.receive()
                if frame[0] == wire.CREDIT:
                    self._taken = frame[1]
                else:
                    others += wire.frame(*frame)
        finally:
            self._buffer[:0] = others

    def send(self, frames: bytes) -> None:
        armed = self.armed and _thread.get_ident() == self._thread
        if armed:
            self.armed = self.missed = False
        try:
            with self._lock:
                self.socket.sendall(frames)
        finally:
            if armed:
                self.armed = True
        if armed and self.missed:
            raise KeyboardInterrupt


# A process is at most one kernel.
channel = Channel()
