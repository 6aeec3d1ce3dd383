"""Gives a command a pseudo-terminal of its own."""

import errno
import fcntl
import os
import signal
import struct
import termios
import warnings
from contextlib import suppress

from .. import wire
from ..kernel.main import set_oom_score
from . import processes
from .loop import Loop
from .output import Outputs
from .spawn import IGNORED_SIGNALS

# Python's termios lacks it before 3.13. Linux and macOS agree on its value.
_IUTF8 = 0x4000


class Terminal:
    def __init__(self, loop: Loop, size: wire.Json) -> None:
        try:
            self.master, slave = os.openpty()
        except OSError as error:
            raise OSError(errno.EAGAIN, f"there is no terminal to be had ({error.strerror})") from None
        try:
            self.resize(size)
            modes = termios.tcgetattr(slave)
            modes[0] |= _IUTF8  # so that a backspace takes a whole character
            termios.tcsetattr(slave, termios.TCSANOW, modes)
            self.outputs = Outputs(loop, (os.dup(self.master), slave))
        except Exception:
            os.close(self.master)
            os.close(slave)
            raise
        self._slave, self._leader = slave, -1

    def resize(self, size: wire.Json) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", size["rows"], size["cols"], 0, 0))

    def spawn(self, command: list[str], env: dict[str, str]) -> int:
        """Runs a program as the leader of a session that this terminal controls, which posix_spawn cannot do."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a preloaded library's threads
            pid = os.fork()
        if pid:
            self._leader = pid
            set_oom_score(1000, pid)
            return pid
        try:
            for fd in range(3):
                os.dup2(self._slave, fd)
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in IGNORED_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            os.execve(command[0], command, env)
        except OSError as error:
            os.write(2, f"the terminal could not start: {error}\n".encode())
        finally:
            os._exit(126)

    def close(self, kill_jobs: bool) -> None:
        os.close(self.master)
        if kill_jobs:  # a shell gives each a process group of its own
            for pid in processes.descendants(set(), ()):
                with suppress(OSError):
                    if os.getsid(pid) == self._leader:
                        os.kill(pid, signal.SIGKILL)
