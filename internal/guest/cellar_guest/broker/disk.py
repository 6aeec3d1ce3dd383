"""Holds the sandbox's own folders to the disk limit, by measuring them while a file is open for writing.

No file can pass the limit alone, as that is an rlimit. Over the limit together,
nothing new can be made and no file can be written, until some are removed.
"""

import _thread
import errno
import os
import resource
import stat
from time import monotonic

from ..light import Callable, suppress
from .calls import fail
from .family import Family
from .view import SCRATCH, View

BLOCK = 4096
_SHORTEST_WAIT, _LONGEST_WAIT = 0.01, 0.25
_FASTEST_GROWTH = 2 << 30
# Measuring takes at most one part in this many of the time.
_RESTRAINT = 20


class Disk:
    def __init__(self, family: Family, view: View, limit: int, ring: Callable[[], None]) -> None:
        self.limit = limit
        # It has another thread call check().
        self._ring = ring
        self._family, self._view = family, view
        self._lock = _thread.allocate_lock()
        self._used = 0
        self._full_at = 0
        self._due = 0.0
        self._watching = False
        self._writes = 0

    def before_growth(self) -> None:
        """Comes before anything is made or opened for writing."""
        if self._full_at and self.used() > self.limit:
            fail(errno.ENOSPC)
        self._writes += 1
        if not self._watching:
            self._watching = True
            self._ring()

    def after_removal(self) -> None:
        if self._full_at and monotonic() >= self._due:
            self._measure()

    def used(self) -> int:
        if self._full_at or monotonic() >= self._due:
            self._measure()
        return self._used

    def check(self) -> "float | None":
        """Returns the time until the next check, if one is needed."""
        if self._watching and monotonic() >= self._due:
            writes, self._watching = self._writes, False
            # A file may have been on its way to its process during the count.
            if self._measure() or self._full_at or writes or self._writes != writes:
                self._watching = True
            self._writes -= writes
        if not self._watching:
            return None
        pace = min(max((self.limit - self._used) / _FASTEST_GROWTH, _SHORTEST_WAIT), _LONGEST_WAIT)
        return max(self._due - monotonic(), _LONGEST_WAIT if self._full_at else pace)

    def _measure(self) -> bool:
        """Returns whether a file is open for writing."""
        with self._lock:
            started = monotonic()
            sizes: dict[int, int] = {}
            writing = self._add_open_files(sizes)
            scratch = [mount for mount in self._view.mounts.values() if mount.kind == SCRATCH]
            measurable = all(_add_tree(b"/proc/self/fd/%d" % mount.fd, sizes) for mount in scratch)
            self._used = sum(sizes.values()) if measurable else max(self._used, self.limit + 1)
            self._enforce()
            self._due = started + _RESTRAINT * (monotonic() - started)
            return writing

    def _add_open_files(self, sizes: dict[int, int]) -> bool:
        """Those that have been removed still take room."""
        writers = []

        def visit(pid: int, fd: int, target: bytes) -> None:
            place = self._view.place_of(target)
            if place and place[0].kind == SCRATCH:
                link = b"%d/fd/%d" % (pid, fd)
                info = os.stat(link, dir_fd=self._family.proc)
                if stat.S_ISREG(info.st_mode):
                    sizes[info.st_ino] = _size(info)
                if os.lstat(link, dir_fd=self._family.proc).st_mode & stat.S_IWUSR:
                    writers.append(pid)

        self._family.each_descriptor(visit)
        return bool(writers)

    def _enforce(self) -> None:
        full = self._used > self.limit
        if full and self._full_at and self._used > self._full_at + self.limit:
            os._exit(1)  # code has raised its rlimit again, and writes on
        if full or self._full_at:
            for pid in self._family.members():
                with suppress(OSError, ValueError):
                    most = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0 if full else most, most))
        self._full_at = (self._full_at or self._used) if full else 0


def _size(info: os.stat_result) -> int:
    # A hole can be filled through a mapping, with no descriptor left to show it.
    return max(info.st_size, info.st_blocks * 512, BLOCK)


def _add_tree(top: bytes, sizes: dict[int, int]) -> bool:
    """Returns whether all of it could be measured."""
    folders = [top]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        info = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(info.st_mode) and info.st_ino not in sizes:
                            folders.append(entry.path)
                        sizes[info.st_ino] = _size(info)
        except (FileNotFoundError, NotADirectoryError):
            pass  # it has been moved or removed
        except OSError:
            return False
    return True
