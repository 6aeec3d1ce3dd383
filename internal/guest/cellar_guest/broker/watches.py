"""Makes inotify's instances and keeps a copy of each, so that it can add their watches itself."""

import errno
import os

from .calls import Call, checked, fail, libc, signed
from .family import Family
from .view import AT_FDCWD, PROC, View

# The user's allowance may be the application's too.
_MAX_INSTANCES, _MAX_WATCHES = 16, 8192
_IN_DELETE_SELF, _IN_DONT_FOLLOW = 0x400, 0x2000000


class Watches:
    def __init__(self, family: Family, view: View, numbers: dict[str, int]) -> None:
        self._family, self._view, self._numbers = family, view, numbers
        # All instances have one inode, so each watches an empty file by which it is known: its line in fdinfo.
        self._held: dict[bytes, tuple[int, int]] = {}
        self._added = 0
        # The thread and descriptor of the last watch, and their instance.
        self._last = (0, 0, -1)

    def inotify_init(self, call: Call) -> int:
        return self.inotify_init1(call, 0)

    def inotify_init1(self, call: Call, flags: int) -> int:
        self._sweep()
        if len(self._held) >= _MAX_INSTANCES:
            fail(errno.EMFILE)
        mark = checked(libc.syscall(self._numbers["memfd_create"], b"mark", 0))
        try:
            instance = checked(libc.inotify_init1(signed(flags)))
        except OSError:
            os.close(mark)
            raise
        info = os.fstat(mark)
        name = b" ino:%x sdev:%x " % (info.st_ino, os.major(info.st_dev) << 20 | os.minor(info.st_dev))
        self._held[name] = instance, mark
        checked(libc.inotify_add_watch(instance, b"/proc/self/fd/%d" % mark, _IN_DELETE_SELF))
        return call.answer_with(instance, flags)

    def _describe(self, pid: int, fd: int) -> bytes:
        with open(b"/proc/%d/fdinfo/%d" % (pid, fd), "rb", buffering=0) as file:
            return file.read()

    def _sweep(self) -> None:
        """Lets go of the instances that code has closed, and counts the watches of the others."""
        texts: set[bytes] = set()
        self._last = (0, 0, -1)

        def visit(pid: int, fd: int, target: bytes) -> None:
            if target == b"anon_inode:inotify":
                texts.add(self._describe(pid, fd))

        if self._held:
            self._family.each_descriptor(visit)
        for name in [name for name in self._held if not any(name in text for text in texts)]:
            for fd in self._held.pop(name):
                os.close(fd)
        self._added = sum(self._describe(os.getpid(), fd).count(b"\ninotify ") for fd, _ in self._held.values())

    def inotify_add_watch(self, call: Call, fd: int, address: int, mask: int) -> int:
        if self._added >= _MAX_WATCHES:
            self._sweep()
            if self._added >= _MAX_WATCHES:
                fail(errno.ENOSPC)
        if self._last[:2] != (call.tid, fd):  # finding it takes longer with each watch
            text = self._describe(call.tid, signed(fd)) if len(self._held) > 1 else b"".join(self._held)
            self._last = call.tid, fd, next((each for name, (each, _) in self._held.items() if name in text), -1)
        instance = self._last[2]
        path = self._view.absolute(call.tid, AT_FDCWD, call.string(address))
        with self._view.find(call.tid, path, not mask & _IN_DONT_FOLLOW) as found:
            if found.mount.kind == PROC or found.path.startswith(b"/dev/pts"):  # their events are the host's
                fail(errno.EACCES)
            self._added += 1
            return checked(libc.inotify_add_watch(instance, found.link, signed(mask & ~_IN_DONT_FOLLOW)))
