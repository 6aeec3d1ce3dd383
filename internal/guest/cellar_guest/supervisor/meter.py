"""Measures the CPU time and the peak memory of a kernel's cells, for a few microseconds each."""

import os
import time

from .. import UNDER_GVISOR
from ..light import suppress
from .memory import read_fields
from .processes import PidCounter, group_cpu_seconds

# A shorter cell has started no process and taken little memory, so figures up to _STALE_SECONDS old will do for it.
_SHORT_SECONDS = 0.002
_STALE_SECONDS = 0.02


def _cpu_seconds(pid: int) -> float:
    try:
        return time.clock_gettime(~pid << 3 | 2)  # Linux's clock for all of a process's threads
    except OSError:
        return 0.0


class Meter:
    def __init__(self, pids: PidCounter) -> None:
        self._pids = pids
        self._pid = 0
        self._began = 0.0
        self._last_pid = b""
        # The CPU time of what the kernel has started, as far as cells have been charged for it.
        self._others = 0.0
        self._has_others = False
        self._size = 0
        self._sized_at = 0.0
        self._high_mark = 0
        self._last: tuple[float, int] | None = None

    def begin(self, pid: int) -> None:
        if pid != self._pid:
            self._pid, self._others, self._has_others, self._sized_at, self._high_mark = pid, 0.0, False, 0.0, 0
        self._began, self._last_pid, self._last = _cpu_seconds(pid), self._pids.mark(), None

    def on_death(self, cpu_seconds: float, peak: int) -> None:
        """Takes the figures for the kernel's whole life."""
        self._last = max(0.0, cpu_seconds - self._began - self._others), peak

    def end(self, started: float) -> tuple[float, int]:
        """Returns a cell's CPU seconds and the kernel's largest size during it."""
        if self._last is not None:
            return self._last
        cpu, now = max(0.0, _cpu_seconds(self._pid) - self._began), time.monotonic()
        is_short = now - started < _SHORT_SECONDS
        if is_short and now - self._sized_at < _STALE_SECONDS:
            return cpu, self._size
        may_have_others = self._has_others or UNDER_GVISOR  # whose mark forgets a process that has ended
        if not is_short and (may_have_others or self._pids.mark().split()[-1:] != self._last_pid.split()[-1:]):
            others, self._has_others = group_cpu_seconds(self._pid)
            cpu, self._others = cpu + max(0.0, others - self._others), others
        self._sized_at = now
        return cpu, self._take_peak()

    def _take_peak(self) -> int:
        status = read_fields(f"/proc/{self._pid}/status")
        self._size, high_mark = status.get(b"VmRSS", 0), status.get(b"VmHWM", 0)
        peak = high_mark if high_mark > self._high_mark else self._size  # otherwise the mark is an earlier cell's
        self._high_mark = high_mark
        if high_mark > self._size + (1 << 20):
            with suppress(OSError):
                fd = os.open(f"/proc/{self._pid}/clear_refs", os.O_WRONLY)
                try:
                    os.write(fd, b"5")  # which lowers the mark to the present size
                    self._high_mark = self._size
                finally:
                    os.close(fd)
        return peak
