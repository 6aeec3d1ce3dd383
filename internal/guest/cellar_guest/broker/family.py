"""Knows which of the machine's processes are the sandbox's: the broker's descendants, as it adopts orphans."""

import errno
import os
from time import sleep

from ..light import Callable, signal, suppress
from .calls import checked, fail, libc

# Fields of /proc/PID/stat, counted from the one after the name.
PARENT, GROUP, TERMINAL, THREADS, _STARTED = 1, 2, 4, 17, 19
_PIDFD_SEND_SIGNAL = 424
# About a second.
_PLAIN_ROUNDS = 45


class Family:
    def __init__(self) -> None:
        self.proc = os.open("/proc", os.O_PATH)
        self.supervisor = 0
        self._head = os.getpid()
        self._born = self.stat(self._head, _STARTED)
        # By process id and the inode of its folder, which a later process with that id will not have.
        self._verdicts: dict[tuple[int, int], bool] = {}

    def read(self, path: bytes) -> bytes:
        fd = os.open(path, os.O_RDONLY, dir_fd=self.proc)
        try:
            return os.read(fd, 1 << 14)
        finally:
            os.close(fd)

    def stat(self, pid: int, field: int) -> int:
        """Returns 0 for a process that has gone."""
        try:
            return int(self.read(b"%d/stat" % pid).rpartition(b")")[2].split(None, field + 1)[field])
        except (FileNotFoundError, ProcessLookupError, PermissionError, IndexError):
            return 0

    def status(self, tid: int, name: bytes, base: int = 10) -> int:
        # The kernel escapes line breaks in a process's name, so it cannot forge a field.
        return _field(self.read(b"%d/status" % tid), name, base)

    def descriptor_fact(self, tid: int, fd: int, name: bytes) -> int:
        try:
            return _field(self.read(b"%d/fdinfo/%d" % (tid, fd)), name, 10)
        except (FileNotFoundError, IndexError):
            fail(errno.EBADF)

    def can_write(self, tid: int, fd: int, ours: int) -> bool:
        """Says if a descriptor is for writing to the same file as ours. Code may replace it, so we read it once."""
        facts, wanted = self.read(b"%d/fdinfo/%d" % (tid, fd)), self.read(b"self/fdinfo/%d" % ours)
        is_same = all(_field(facts, name, 10) == _field(wanted, name, 10) for name in (b"mnt_id", b"ino"))
        return is_same and _field(facts, b"flags", 8) & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)

    def has(self, pid: int, below: int = 0) -> bool:
        """Takes the id of a process or a thread."""
        for _ in range(3):  # an ancestor may end on the way, and its children then have another parent
            ancestor, seen = pid, set()
            while ancestor > 1 and ancestor not in seen:
                seen.add(ancestor)
                ancestor = self.stat(ancestor, PARENT)
                if ancestor == (below or self._head):
                    return True
            if ancestor or len(seen) < 2:
                break
        return False

    def members(self) -> list[int]:
        known = self._verdicts
        with os.scandir("/proc") as entries:
            keys = [(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()]
        verdicts = self._verdicts = {key: known[key] if key in known else self._is_new_member(key[0]) for key in keys}
        return [key[0] for key, ours in verdicts.items() if ours]

    def _is_new_member(self, pid: int) -> bool:
        return self.stat(pid, _STARTED) >= self._born and self.has(pid)

    def orphans(self, template: int) -> list[int]:
        """Returns the members that are neither the template nor below it."""
        return [pid for pid in self.members() if pid != template and not self.has(pid, below=template)]

    def each_descriptor(self, visit: Callable[[int, int, bytes], object]) -> None:
        """Calls visit with each process, descriptor and what that stands for."""
        for pid in self.members():
            with suppress(OSError):
                for name in os.listdir(b"/proc/%d/fd" % pid):
                    with suppress(OSError):
                        visit(pid, int(name), os.readlink(b"%d/fd/%s" % (pid, name), dir_fd=self.proc))

    def kill(self, pid: int, number: int) -> None:
        """Signals a member. The descriptor keeps the id from passing to another process after the check."""
        handle = os.open(b"%d" % pid, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.proc)
        try:
            if not self.has(pid):
                fail(errno.ESRCH)
            send_signal(handle, number)
        finally:
            os.close(handle)

    def _children(self) -> set[int]:
        """It may miss some, and some builds of Linux name none."""
        with suppress(OSError):
            return set(map(int, self.read(b"%d/task/%d/children" % (self._head, self._head)).split()))
        return set()

    def end(self) -> None:
        """Kills and reaps every descendant."""
        rounds, first = 0, self._children()
        while True:
            try:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                return
            # A search of all the machine's processes is slow, and needless while only the first children are dying.
            is_plain = rounds < _PLAIN_ROUNDS and first and self._children() <= first
            with suppress(OSError):
                for pid in first if is_plain else self.members():
                    with suppress(OSError):
                        self.kill(pid, signal.SIGKILL)
            rounds += 1
            if rounds % 16 == 0:  # so that no wrong verdict can keep a process alive
                self._verdicts = {}
            sleep(min(rounds, 50) / 1000)


def send_signal(handle: int, number: int) -> None:
    checked(libc.syscall(_PIDFD_SEND_SIGNAL, handle, number, None, 0))


def _field(text: bytes, name: bytes, base: int) -> int:
    return int(text.partition(b"\n%s:" % name)[2].split(None, 1)[0], base)
