"""Holds the sandbox's processes to the memory limit.

A cgroup cannot do that alone: it also counts files in tmpfs and the pages that
only a standby still holds, so its cap has to lie above the limit.
"""

import os
from time import monotonic

from ..light import signal, suppress
from .loop import Loop

# Checks come often enough that a process filling this many bytes a second stays near the limit.
_FASTEST_GROWTH = 4 << 30
_SHORTEST_WAIT = 0.01
_LONGEST_WAIT = 0.25
# A fork or an exit in the middle of a count makes shared pages count twice, so a sum must be over this often.
_STRIKES = 3


def read_fields(path: str) -> dict[bytes, int]:
    """Reads the counts in a /proc file of "Name: 12 kB" lines; sizes come back in bytes."""
    try:
        with open(path, "rb", buffering=0) as file:
            lines = file.read().split(b"\n")  # a process's name may hold any other break
    except OSError:
        return {}
    wanted = (b"Rss", b"VmRSS", b"Threads", b"Pss", b"Private", b"AnonPages", b"Shmem:")
    rows = (line.split() for line in lines if line.startswith(wanted))
    return {row[0][:-1]: int(row[1]) << (10 if len(row) > 2 else 0) for row in rows}


def _anonymous(status: dict[bytes, int]) -> int:
    return status.get(b"RssAnon", status.get(b"VmRSS", 0))


def disk_in_use(folder: str) -> int:
    info = os.statvfs(folder)
    return (info.f_blocks - info.f_bfree) * info.f_frsize


class Watchdog:
    def __init__(self, loop: Loop, scratch: str) -> None:
        self.limit = 0
        self.kills = 0
        # The process that was killed last, until it is reaped.
        self.victim = 0
        # How many cells and commands are running.
        self.busy = 0
        # The kernels that run no code between cells.
        self.resting: set[int] = set()
        self.standbys: set[int] = set()
        self._loop = loop
        self._scratch = scratch
        self._headroom = 0
        self._strikes = 0
        self._armed = False

    def begin(self) -> None:
        self.busy += 1
        if self.limit and not self._armed:
            self._armed = True
            self._loop.after(self._wait(), self.check)

    def _wait(self) -> float:
        headroom = self._headroom or self.limit
        return min(max(headroom / _FASTEST_GROWTH, _SHORTEST_WAIT), _LONGEST_WAIT)

    def check(self) -> None:
        if not self.limit:
            return
        started = monotonic()
        skipped = self.standbys | {os.getpid(), 1}
        try:
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        except OSError:  # no descriptor is free just now
            self._armed = True
            self._loop.after(_SHORTEST_WAIT, self.check)
            return
        processes = {pid: read_fields(f"/proc/{pid}/status") for pid in pids if pid not in skipped}
        used = self._usage(processes)
        # The last victim's memory takes a moment to come back.
        if used > self.limit and not _anonymous(processes.get(self.victim, {})):
            self.victim = max(
                processes, key=lambda pid: _anonymous(processes[pid]) + processes[pid].get(b"RssShmem", 0)
            )
            self.kills += 1
            with suppress(OSError):
                os.kill(self.victim, signal.SIGKILL)
        self._headroom = max(self.limit - used, 1)
        # A resting kernel with no other thread allocates nothing, so an idle sandbox costs no wake-ups.
        self._armed = self.busy > 0 or any(
            pid not in self.resting or status.get(b"Threads", 1) > 1 for pid, status in processes.items()
        )
        if self._armed:
            self._loop.after(max(self._wait(), 5 * (monotonic() - started)), self.check)

    def _usage(self, processes: dict[int, dict[bytes, int]]) -> int:
        strikes, self._strikes = self._strikes + 1, 0
        sizes = [_anonymous(status) for status in processes.values()]
        shared = max((status.get(b"RssShmem", 0) for status in processes.values()), default=0)
        if shared:  # mapped files are the disk's business, and the rest is memory
            shared = max(0, shared - disk_in_use(self._scratch))
        if sum(sizes) + shared <= self.limit:
            return sum(sizes) + shared
        # Preloaded modules are shared by all sandboxes, and count against none.
        inherited = _anonymous(read_fields("/proc/self/status"))
        largest = max(sizes) - inherited + shared
        if largest > self.limit or len(sizes) == 1:
            return largest
        # Forked workers share most pages with their parent; this slower count splits those fairly.
        total = 0
        for pid, status in processes.items():
            total += read_fields(f"/proc/{pid}/smaps_rollup").get(b"Pss_Anon", _anonymous(status))
        for pid in self.standbys:
            rollup = read_fields(f"/proc/{pid}/smaps_rollup")
            total += max(0, rollup.get(b"Pss_Anon", 0) - rollup.get(b"Private_Dirty", 0))
        if not any(b"RssAnon" in status for status in processes.values()):
            # gVisor cannot split them, but its totals are the sandbox's own, with tmpfs among them.
            whole = read_fields("/proc/meminfo")
            total = min(total, whole.get(b"AnonPages", total) - whole.get(b"Shmem", 0))
        used = max(largest, total - inherited + shared)
        if used > self.limit:
            self._strikes = strikes
        return used if strikes >= _STRIKES else min(used, self.limit)
