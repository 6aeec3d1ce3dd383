"""Linux's reports of changes in folders."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IS_FOLDER = 0x400, 0x800, 0x4000, 0x40000000
_IGNORED = 0x8000
# Only a folder, through no link, and nothing more of a file once it is unlinked.
_MANNER = 0x1000000 | 0x2000000 | 0x4000000
_EVENT = struct.Struct("iIII")
# The user's allowance is shared with other sandboxes, and with the host's own programs.
MAX_FOLDERS = 4096
# So that code which never stops writing cannot hold us.
_MAX_READS = 64
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Inotify:
    """Raises OSError where there is none, or none left."""

    def __init__(self, root: str, also: int = 0) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "there is no inotify")
        self.fd = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._root = root
        self._mask = MODIFY | ATTRIB | MOVED_FROM | MOVED_TO | CREATE | DELETE | also | _MANNER
        self._prefixes: dict[int, str] = {}

    def add(self, prefix: str) -> None:
        """Watches a folder, which is "" for the root and otherwise ends with a slash."""
        if len(self._prefixes) >= MAX_FOLDERS:
            raise OSError(errno.ENOSPC, "too many folders")
        path = os.fsencode(f"{self._root}/{prefix}"[:-1])
        try:
            self._prefixes[_checked(_libc.inotify_add_watch(self.fd, path, self._mask))] = prefix
        except (FileNotFoundError, NotADirectoryError):
            pass  # its parent reports that

    def remove(self, prefix: str) -> None:
        """Stops watching a folder and those below it."""
        for number in [number for number, each in self._prefixes.items() if each.startswith(prefix)]:
            del self._prefixes[number]
            _libc.inotify_rm_watch(self.fd, number)

    def read(self) -> Iterator[tuple[str, int, int]]:
        """Yields the path, the flags, and the number that pairs the halves of a move. OVERFLOW means some are lost."""
        for _ in range(_MAX_READS):
            try:
                data, at = os.read(self.fd, 64 << 10), 0
            except BlockingIOError:
                return
            while at < len(data):
                number, flags, move, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                if flags & OVERFLOW:
                    yield "", OVERFLOW, 0
                elif flags & _IGNORED:
                    self._prefixes.pop(number, None)
                elif size and number in self._prefixes:
                    yield self._prefixes[number] + os.fsdecode(data[at - size : at].rstrip(b"\0")), flags, move
                elif flags & (DELETE_SELF | MOVE_SELF) and self._prefixes.get(number) == "":
                    yield "", flags, 0
        yield "", OVERFLOW, 0

    def close(self) -> None:
        os.close(self.fd)
