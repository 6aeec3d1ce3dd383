"""Holds the sandbox's processes to the memory limit.

A cgroup cannot do that alone: it also counts files in tmpfs and the pages that
only a standby still holds, so its cap has to lie above the limit.
"""

import os
from time import monotonic

from ..light import Callable, signal, suppress
from .loop import Loop
from .processes import is_dead, is_fork, is_worker

# Checks come often enough that a process filling this many bytes a second stays near the limit.
_FASTEST_GROWTH = 4 << 30
_SHORTEST_WAIT = 0.01
_LONGEST_WAIT = 0.25
_STRICT_WAIT = 0.002
# Young code is looked at sooner, to see the size of processes that do not last.
_FIRST_WAIT = 0.02
# Code has this long to notice by itself that a worker has died.
_WORKER_SECONDS = 0.2
# A fork or an exit in the middle of a count makes shared pages count twice, so a sum must be over this often.
_STRIKES = 3


def read_fields(path: str) -> dict[bytes, int]:
    """Reads the counts in a /proc file of "Name: 12 kB" lines; sizes come back in bytes."""
    try:
        with open(path, "rb", buffering=0) as file:
            lines = file.read().split(b"\n")  # a process's name may hold any other break
    except OSError:
        return {}
    wanted = (b"Rss", b"VmRSS", b"VmHWM", b"Threads", b"Pss", b"Private", b"AnonPages", b"Shmem:")
    rows = (line.split() for line in lines if line.startswith(wanted))
    return {row[0][:-1]: int(row[1]) << (10 if len(row) > 2 else 0) for row in rows}


def _anonymous(status: dict[bytes, int]) -> int:
    return status.get(b"RssAnon", status.get(b"VmRSS", 0))


def _inherited() -> int:
    """The size of the preloaded modules, which all sandboxes share, and which count against none."""
    return _anonymous(read_fields("/proc/self/status"))


def disk_in_use(folder: str) -> int:
    info = os.statvfs(folder)
    return (info.f_blocks - info.f_bfree) * info.f_frsize


class Watch:
    """What the watchdog has seen of one cell's or command's process group."""

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.interrupt = interrupt
        # The largest process besides the leader, and the most that any had mapped from files.
        self.peak = 0
        self.mapped = 0
        self.ended_for_memory = False

    def end(self) -> None:
        self.ended_for_memory = True
        self.interrupt()


class Watchdog:
    def __init__(self, loop: Loop, scratch: str) -> None:
        self.limit = 0
        self.strict = False
        # By the group's leader.
        self.watches: dict[int, Watch] = {}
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
        self._began = 0.0

    def begin(self) -> None:
        self.busy += 1
        if self.limit:
            self._began = monotonic()
            due = self._began + self._wait(0)
            if self._loop.timers.get(self.check, due) >= due:
                self._loop.timers[self.check] = due

    def _wait(self, age: float) -> float:
        if self.strict:
            return _STRICT_WAIT if self.busy else _SHORTEST_WAIT
        headroom = self._headroom or self.limit
        return min(max(headroom / _FASTEST_GROWTH, _SHORTEST_WAIT), max(age / 4, _FIRST_WAIT), _LONGEST_WAIT)

    def forget(self, leader: int) -> None:
        if watch := self.watches.pop(leader, None):
            self._loop.timers.pop(watch.end, None)

    def went_over(self, watch: Watch, peak: int) -> bool:
        """Judges a command that has ended by its peak, which is never below the size of its parent."""
        if not self.strict or peak - watch.mapped <= self.limit:
            return False
        return peak > read_fields("/proc/self/status").get(b"VmHWM", 0)

    def check(self) -> None:
        if not self.limit:
            return
        started = monotonic()
        skipped = self.standbys | {os.getpid(), 1}
        try:
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        except OSError:  # no descriptor is free just now
            self._loop.after(_SHORTEST_WAIT, self.check)
            return
        pids = [pid for pid in pids if pid not in skipped and not self._is_copy(pid)]
        processes = {pid: read_fields(f"/proc/{pid}/status") for pid in pids}
        used, culprit = self._usage(processes), self._note_peaks(processes)
        # The last victim's memory takes a moment to come back.
        if (culprit or used > self.limit) and not _anonymous(processes.get(self.victim, {})):
            sizes = {pid: _anonymous(status) + status.get(b"RssShmem", 0) for pid, status in processes.items()}
            self._kill(culprit or max(sizes, key=sizes.__getitem__))
        self._headroom = max(self.limit - used, 1)
        # A resting kernel with no other thread allocates nothing, so an idle sandbox costs no wake-ups.
        if self.busy > 0 or any(
            pid not in self.resting or status.get(b"Threads", 1) > 1 for pid, status in processes.items()
        ):
            self._loop.after(max(self._wait(started - self._began), 5 * (monotonic() - started)), self.check)

    def _watch_of(self, pid: int) -> Watch | None:
        try:
            return self.watches.get(os.getpgid(pid))
        except OSError:
            return None

    def _note_peaks(self, processes: dict[int, dict[bytes, int]]) -> int:
        """Returns a process that has been over a strict limit all by itself, or 0. Linux keeps each one's peak."""
        culprit = 0
        for pid, status in processes.items():
            if watch := self._watch_of(pid):
                peak = status.get(b"VmHWM", 0)
                watch.mapped = max(watch.mapped, status.get(b"VmRSS", 0) - _anonymous(status))
                if pid not in self.watches:
                    watch.peak = max(watch.peak, peak)
                excess = peak - watch.mapped - self.limit
                if self.strict and excess > 0 and (excess > _inherited() or not is_fork(pid)):
                    culprit = pid
        return culprit

    def _kill(self, pid: int) -> None:
        self.victim = pid
        self.kills += 1
        if watch := self._watch_of(pid):
            watch.ended_for_memory |= self.strict
            if pid not in self.watches and is_worker(pid):  # a Pool would wait for its answer for ever
                self._end_after(pid, watch)
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)

    def _end_after(self, worker: int, watch: Watch) -> None:
        """A large worker takes seconds to die, and until then its parent has nothing to notice."""
        if watch not in self.watches.values():
            return
        if is_dead(worker):
            self._loop.after(_WORKER_SECONDS, watch.end)
        else:
            self._loop.after(_SHORTEST_WAIT, lambda: self._end_after(worker, watch))

    def _is_copy(self, pid: int) -> bool:
        """The copy that pickles a kernel's variables does so in a further fork."""
        with suppress(OSError):
            return len(self.standbys) > 1 and os.getpgid(pid) in self.standbys
        return False

    def _usage(self, processes: dict[int, dict[bytes, int]]) -> int:
        strikes, self._strikes = self._strikes + 1, 0
        sizes = [_anonymous(status) for status in processes.values()]
        shared = max((status.get(b"RssShmem", 0) for status in processes.values()), default=0)
        if shared:  # mapped files are the disk's business, and the rest is memory
            shared = max(0, shared - disk_in_use(self._scratch))
        if sum(sizes) + shared <= self.limit:
            return sum(sizes) + shared
        inherited = _inherited()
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
        elif self.strict:  # the total has only each fork's part of the preloaded modules, which is about ours
            forks = sum(map(is_fork, processes)) + len(self.standbys)
            inherited = min(inherited, forks * read_fields("/proc/self/smaps_rollup").get(b"Pss_Anon", inherited))
        used = max(largest, total - inherited + shared)
        if used > self.limit:
            self._strikes = strikes
        return used if strikes >= _STRIKES else min(used, self.limit)
