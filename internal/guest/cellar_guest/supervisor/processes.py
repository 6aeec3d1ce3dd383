"""Finds processes through /proc. Where there is none, it finds none."""

import os
import sys
import time

from .. import UNDER_GVISOR
from ..light import signal, suppress

# Fields of /proc/PID/stat, counted from the one after the name.
_PARENT, _GROUP, _TIMES, _STARTED = 1, 2, slice(11, 15), 19


def _table() -> dict[int, list[bytes]]:
    table = {}
    with suppress(OSError):
        for name in os.listdir("/proc"):
            with suppress(OSError, ValueError), open(f"/proc/{int(name)}/stat", "rb", buffering=0) as file:
                table[int(name)] = file.read().rpartition(b")")[2].split()
    return {pid: fields for pid, fields in table.items() if len(fields) > _STARTED}


def children() -> list[int]:
    return [pid for pid, fields in _table().items() if int(fields[_PARENT]) == os.getpid()]


def cpu_seconds() -> float:
    return sum(int(ticks) for fields in _table().values() for ticks in fields[_TIMES]) / os.sysconf("SC_CLK_TCK")


class PidCounter:
    """Tells which process came last. Start times alone cannot, being in steps of 10 ms."""

    def __init__(self) -> None:
        self._fd = -1
        with suppress(OSError):
            self._fd = os.open("/proc/loadavg", os.O_RDONLY)

    def mark(self) -> bytes:
        if UNDER_GVISOR:  # whose loadavg names no process
            with suppress(OSError):
                return b"%d" % max(int(name) for name in os.listdir("/proc") if name.isdigit())
        return os.pread(self._fd, 128, 0) if self._fd >= 0 else b""


def interrupt_cell(kernel: int, since: float, mark: bytes) -> None:
    """Sends SIGINT to a kernel and to what it started since the mark, sparing servers from earlier cells."""
    table = _table()
    if sys.platform != "linux" or kernel not in table:
        with suppress(OSError):
            os.killpg(kernel, signal.SIGINT)
        return
    since_boot = time.clock_gettime(time.CLOCK_BOOTTIME) - (time.monotonic() - since)
    cell_began = (int(since_boot * os.sysconf("SC_CLK_TCK")), int(mark.split()[-1]) if mark else 0)

    def belongs_to_cell(pid: int) -> bool:
        for _ in table:  # the table is not one instant's, so its parents could form a loop
            if pid == kernel or pid not in table or int(table[pid][_GROUP]) != kernel:
                break
            if pid <= cell_began[1] if UNDER_GVISOR else (int(table[pid][_STARTED]), pid) <= cell_began:
                return False
            pid = int(table[pid][_PARENT])
        return True

    others = [pid for pid in table if pid != kernel and int(table[pid][_GROUP]) == kernel and belongs_to_cell(pid)]
    for pid in (kernel, *others):
        with suppress(OSError):
            os.kill(pid, signal.SIGINT)
