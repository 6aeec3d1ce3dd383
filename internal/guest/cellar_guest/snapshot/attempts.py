"""Pickles in a further fork, and starts over without any variable at which that hangs or crashes.

A fork lacks the kernel's other threads, and a library that waits for them may hold the interpreter's lock.
"""

import mmap
import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress

from .. import read_stat
from ..kernel import saving

_LOOK_SECONDS, _IDLE_LOOKS = 0.1, 10
_DONE = -1


class Progress:
    """What an attempt is doing, in memory that it shares with its parent."""

    def __init__(self) -> None:
        self._words = memoryview(mmap.mmap(-1, 16)).cast("q")

    @property
    def variable(self) -> int:
        return self._words[0]

    @variable.setter
    def variable(self, number: int) -> None:
        self._words[0] = number

    @property
    def is_sending(self) -> bool:
        return bool(self._words[1])

    @is_sending.setter
    def is_sending(self, sending: bool) -> None:
        self._words[1] = sending


def repeat(attempt: Callable[[Progress, dict[int, str]], None]) -> None:
    """`attempt` is told why to leave each variable out, by its number."""
    progress = Progress()
    skipped: dict[int, str] = {}
    while True:
        ended, alive = os.pipe()
        if (pid := saving.bare_fork(signal.SIGCHLD)) <= 0:  # at the limit on processes there is one try
            try:
                attempt(progress, skipped)
                progress.variable = _DONE
            finally:
                os._exit(0)
        os.close(alive)
        has_stalled = _wait(pid, ended, progress)
        os.close(ended)
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        if progress.variable == _DONE or progress.is_sending or progress.variable in skipped:
            return
        skipped[progress.variable] = "pickling it waits for a thread" if has_stalled else "pickling it crashed"


def _wait(pid: int, ended: int, progress: Progress) -> bool:
    poll = select.poll()
    poll.register(ended)
    last, looks = None, 0
    while not poll.poll(_LOOK_SECONDS * 1000):
        with suppress(OSError):
            fields = read_stat(f"/proc/{pid}/stat")
            now = progress.variable, fields[11:13]  # its processor time
            looks = looks + 1 if fields[0] == b"S" and now == last and not progress.is_sending else 0
            last = now
        if looks >= _IDLE_LOOKS:
            return True
    return False
