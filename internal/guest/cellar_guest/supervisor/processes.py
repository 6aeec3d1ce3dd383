"""Finds processes through /proc. Where there is none, it finds none."""

import os
import sys
import time

from .. import UNDER_GVISOR, read_stat
from ..light import signal, suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _GROUP, _FLAGS, _TIMES, _THREADS, _STARTED, _SIGNALS = 0, 1, 2, 6, slice(11, 15), 17, 19, 28
_TERMINAL = 4
_EXITING, _FORKED_WITHOUT_EXEC = 4, 0x40
_STOP_SECONDS = 2.0
_MOST_COMMANDS = 100


def _table() -> dict[int, list[bytes]]:
    table = {}
    with suppress(OSError):
        for name in os.listdir("/proc"):
            with suppress(OSError, ValueError):
                table[int(name)] = read_stat(f"/proc/{int(name)}/stat")
    return {pid: fields for pid, fields in table.items() if len(fields) > _STARTED}


def children() -> list[int]:
    return [pid for pid, fields in _table().items() if int(fields[_PARENT]) == os.getpid()]


def cpu_seconds() -> float:
    return sum(int(ticks) for fields in _table().values() for ticks in fields[_TIMES]) / os.sysconf("SC_CLK_TCK")


def group_cpu_seconds(leader: int) -> tuple[float, bool]:
    """Returns the CPU time of all that a process has started, and whether any of that is still there."""
    group = {pid: fields[_TIMES] for pid, fields in _table().items() if int(fields[_GROUP]) == leader}
    reaped = group.pop(leader, [])[2:]
    ticks = sum(int(count) for times in (reaped, *group.values()) for count in times)
    return ticks / os.sysconf("SC_CLK_TCK"), bool(group)


def activity(processes: dict[int, list[bytes]]) -> tuple[float, bool]:
    """Returns the CPU time of what descendants found, and whether any of their threads is ready to run."""
    ticks, states = 0, [fields[_STATE] for fields in processes.values()]
    for pid, fields in processes.items():
        ticks += sum(map(int, fields[_TIMES]))
        with suppress(OSError, IndexError):
            for thread in os.listdir(f"/proc/{pid}/task") if int(fields[_THREADS]) > 1 else ():
                with suppress(OSError):
                    states.append(read_stat(f"/proc/{pid}/task/{thread}/stat")[_STATE])
    return ticks / os.sysconf("SC_CLK_TCK"), b"R" in states


def is_fork(pid: int) -> bool:
    """Tells whether a process still runs the program that it was forked from."""
    with suppress(OSError, IndexError):
        return bool(int(read_stat(f"/proc/{pid}/stat")[_FLAGS]) & _FORKED_WITHOUT_EXEC)
    return True


def is_dead(pid: int) -> bool:
    """Tells whether a process is gone, or only waits to be reaped."""
    with suppress(OSError, IndexError):
        fields = read_stat(f"/proc/{pid}/stat")
        return fields[_STATE] in b"ZX" and int(fields[_THREADS]) <= 1
    return True


def is_worker(pid: int) -> bool:
    """Tells whether multiprocessing may have started a process."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
        command = file.read()
        if UNDER_GVISOR and b"multiprocessing" not in command:  # which has no flag for a fork
            with open(f"/proc/{int(_table().get(pid, [b'', b'0'])[_PARENT])}/cmdline", "rb", buffering=0) as parents:
                return command == parents.read()
        return b"multiprocessing" in command or is_fork(pid)
    return False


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

    def all_have_cores(self) -> bool:
        """Says whether no process waits for a core, which the same file tells."""
        fields = [] if UNDER_GVISOR else self.mark().split()
        return len(fields) > 3 and int(fields[3].partition(b"/")[0]) <= len(os.sched_getaffinity(0))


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


def descendants(skipped: set[int], leaders: "Iterable[int]") -> dict[int, list[bytes]]:
    """Returns the live processes below us. Without /proc, the groups of `leaders` stand in, by negative numbers."""
    if not (table := _table()):
        return {-pid: [b"?", b"0", b"%d" % pid] for pid in leaders if pid not in skipped}
    below: dict[int, list[int]] = {}
    for pid, fields in table.items():
        below.setdefault(int(fields[_PARENT]), []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found += [child for child in below.pop(pid, ()) if child not in skipped]
    return {pid: table[pid] for pid in found[1:] if not _has_ended(table[pid])}


def _has_ended(fields: list[bytes]) -> bool:
    first_thread_ended = fields[_STATE] in b"ZX" or bool(int(fields[_FLAGS]) & _EXITING)
    return first_thread_ended and int(fields[_THREADS]) <= 1 or bool(int(fields[_SIGNALS]) >> signal.SIGKILL - 1 & 1)


def stop(processes: dict[int, list[bytes]], skipped: set[int]) -> list[int]:
    """Stops them, and adds any that they start meanwhile. Returns those that were not stopped already."""
    stopped: list[int] = []
    deadline = time.monotonic() + _STOP_SECONDS
    while running := [pid for pid, fields in processes.items() if fields[_STATE] not in b"Tt"]:
        # Parents first, and last to go on, so that no shell sees its job stop.
        for pid in [pid for pid in running if pid not in stopped]:
            if _is_job(processes[pid]) and processes.get(int(processes[pid][_PARENT]), [b"T"])[_STATE] not in b"TtD":
                continue  # its shell has yet to stop
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
                stopped.append(pid)
        if running[0] < 0 or time.monotonic() > deadline:
            break
        time.sleep(0.0001)
        processes.clear()
        processes.update(descendants(skipped, ()))
        if all(
            pid in stopped and fields[_STATE] == b"D" or fields[_STATE] in b"Tt" for pid, fields in processes.items()
        ):
            break  # one that waits for its stopped child's exec stops only after that
    return stopped


def has_run(before: dict[int, list[bytes]], now: dict[int, list[bytes]], seconds: float) -> bool:
    """Says whether a process has started since, or has had more than so much CPU time."""
    most = seconds * os.sysconf("SC_CLK_TCK")
    return any(
        pid not in before or sum(map(int, fields[_TIMES])) - sum(map(int, before[pid][_TIMES])) > most
        for pid, fields in now.items()
    )


def kill(processes: dict[int, list[bytes]], skipped: set[int]) -> None:
    stop(processes, skipped)  # so that none starts another meanwhile
    for pid in processes:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _is_job(fields: list[bytes]) -> bool:
    return len(fields) > _TERMINAL and fields[_TERMINAL] != b"0"


def resume(stopped: list[int]) -> None:
    for pid in reversed(stopped):
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)


def command_lines(processes: dict[int, list[bytes]], kernels: set[int]) -> list[str]:
    """Names the topmost processes outside the kernels' groups."""
    others = {pid: fields for pid, fields in processes.items() if kernels.isdisjoint((pid, int(fields[_GROUP])))}
    lines = []
    for pid in [pid for pid, fields in others.items() if int(fields[_PARENT]) not in others][:_MOST_COMMANDS]:
        words: list[bytes] = []
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            words = file.read(4096).split(b"\0")
        line = b" ".join(words[3:] if words[1:3] == [b"-c", b"--"] else words).decode(errors="replace").strip()
        lines.append(line[:200] or f"the process {abs(pid)}")
    return lines


def shared_inodes(pids: "Iterable[int]") -> set[int]:
    """Returns the files that the processes could write to through memory."""
    found: set[int] = set()
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            found.update(int(line.split()[4]) for line in maps if b"s " in line and line.split()[1].endswith(b"s"))
    return found
