"""Finds the files in the workspace that a cell made or changed."""

import os
import stat
import sys
import time

from ..light import Callable, suppress
from ..wire import Json
from .loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .inotify import Inotify

UPLOAD_PREFIX = ".cellar-upload-"
# Ends the temporary name of an upload that replaces a file.
REPLACING = "-again"
# A user has few inotify instances for all its sandboxes. So only a workspace of this
# many entries takes one in place of a scan, and gives it back when it has been idle this long.
_MANY_ENTRIES, _IDLE_SECONDS = 250, 600
_MAX_REPORTED = 1000
_MAX_SCANNED = 200_000
_MAX_DEPTH = 64
# JSON may spell one byte of a path with six, and a report has to fit a frame.
LONGEST_FOLDER = 2048
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# The clock that Linux stamps files with. It moves only every few milliseconds.
_CLOCK_REALTIME_COARSE = 5

# Change time, size and inode: unlike the modification time, no program can set these back.
Stamp = tuple[int, int, int]


def _is_tooling(path: str) -> bool:
    """Whether a file is in a hidden folder, or one of installed packages. agent/format_files.go has the same rule."""
    return any(folder[0] == "." or folder in ("site-packages", "node_modules") for folder in path.split("/")[:-1])


class Changes:
    # Takes a folder's descriptor and a name. It is set where Python's own stat would be slow.
    quick_stamp: "Callable[[int, str], Stamp] | None" = None

    def __init__(self, workspace: str, mounts: list[str], loop: Loop | None = None) -> None:
        self._loop = loop
        self._workspace = workspace
        self._mounts = {path[len(workspace) + 1 :] for path in mounts if path.startswith(workspace + "/")}
        self._known: dict[str, Stamp] = {}
        self._newest = 0
        self._events: Inotify | None = None
        # What the last scan saw: the workspace's inode, and how many folders and entries.
        self._inode = self._folders = self._entries = 0
        # While the workspace holds nothing at all: its descriptor, which is quicker than its path, and its change time.
        self._empty, self._empty_at = -1, 0

    def note(self, path: str, info: os.stat_result) -> None:
        """Takes in a file that the host wrote, which is no cell's doing."""
        self._known[path] = (info.st_ctime_ns, info.st_size, info.st_ino)
        self._newest = max(self._newest, info.st_ctime_ns)

    def overlook(self, path: str, before: os.stat_result, after: os.stat_result) -> None:
        """Takes in a new change time that is our own doing."""
        if self._known.get(path) == (before.st_ctime_ns, before.st_size, before.st_ino):
            self._known[path] = (after.st_ctime_ns, after.st_size, after.st_ino)

    def await_tick(self) -> None:
        """Waits, if need be, until a write would give every known file a new stamp."""
        if self._newest and sys.platform == "linux":
            for _ in range(20):
                if time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > self._newest:
                    break
                time.sleep(0.0005)
            self._newest = 0

    def report(self, reply: Json) -> None:
        """Adds to the reply what has changed since the last report."""
        if self._empty >= 0:
            with suppress(OSError):
                if os.fstat(self._empty).st_ctime_ns == self._empty_at:
                    return
            os.close(self._empty)
            self._empty = -1
        known = self._known
        found = self._follow_events(self._events) if self._events is not None else None
        is_whole = found is None
        if found is None:
            found = self._scan_all()
        changed = sorted(
            path
            for path, stamp in found.items()
            if known.get(path) != stamp and path not in self._mounts and UPLOAD_PREFIX not in path
        )
        if is_whole:
            self._known = found
        else:
            known.update(found)
        if self._events is not None and self._loop is not None:
            self._loop.after(_IDLE_SECONDS, self._stop_events)
        if changed:
            self._newest = max(found[path][0] for path in changed)
            if len(changed) > _MAX_REPORTED:  # a new virtual environment must not push out the cell's own files
                changed.sort(key=_is_tooling)
            reply["files"] = [{"path": path, "size": found[path][1]} for path in sorted(changed[:_MAX_REPORTED])]
            reply["dropped_files"] = max(0, len(changed) - _MAX_REPORTED)

    def _follow_events(self, events: "Inotify") -> dict[str, Stamp] | None:
        """Returns the files that events name, or None if only a scan can tell."""
        from . import inotify

        found: dict[str, Stamp] = {}
        named: dict[str, int] = {}
        for path, flags, _ in events.read():
            named[path] = named.get(path, 0) | flags
        try:
            if "" in named or os.stat(self._workspace).st_ino != self._inode or len(self._known) >= _MAX_SCANNED:
                return None
            for path, flags in named.items():
                folder, slash, name = path.rpartition("/")
                if not flags & inotify.IS_FOLDER:
                    try:
                        info = os.lstat(f"{self._workspace}/{path}")
                    except FileNotFoundError:
                        info = None
                    if info is None or not stat.S_ISREG(info.st_mode):
                        self._known.pop(path, None)
                    elif info.st_nlink > 1:  # its other names get no event
                        return None
                    else:
                        found[path] = (info.st_ctime_ns, info.st_size, info.st_ino)
                elif self._is_wanted(folder + slash, name):
                    if not flags & inotify.MOVED_FROM and not os.path.lexists(f"{self._workspace}/{path}"):
                        continue  # it was emptied first, and each of its files had an event
                    if flags & ~(inotify.IS_FOLDER | inotify.CREATE | inotify.MOVED_TO):
                        return None
                    self._scan(f"{self._workspace}/{path}", None, path + "/", found)
        except OSError:
            return None
        return found

    def _scan_all(self) -> dict[str, Stamp]:
        try:
            info = os.stat(self._workspace)
            changed_at, self._inode = info.st_ctime_ns, info.st_ino
        except OSError:
            changed_at = -1
        if self._events is not None:
            self._events.remove("")
        elif self._entries >= _MANY_ENTRIES and self._loop is not None:
            from . import inotify

            with suppress(OSError):
                if self._folders < inotify.MAX_FOLDERS:  # closing is the only sign of a write through a memory map
                    self._events = inotify.Inotify(self._workspace, also=inotify.CLOSE_WRITE)
        found: dict[str, Stamp] = {}
        settled = sys.platform == "linux" and time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > changed_at
        self._folders = 0
        is_empty = self._scan(self._workspace, None, "", found)
        self._entries = self._folders + len(found)
        if self._entries < _MANY_ENTRIES or len(found) >= _MAX_SCANNED:
            self._stop_events()
        if is_empty and settled:
            with suppress(OSError):
                self._empty, self._empty_at = os.open(self._workspace, _FOLDER), changed_at
        return found

    def _stop_events(self) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None

    def _scan(self, name: str, parent: int | None, prefix: str, found: dict[str, Stamp]) -> bool:
        """Adds a folder's files to those found, and says whether it has no entry of any kind."""
        try:
            fd = os.open(name, _FOLDER, dir_fd=parent)
        except OSError:
            return False
        entry, quick_stamp = None, Changes.quick_stamp
        self._folders += 1
        try:
            if self._events is not None:
                self._events.add(prefix)  # before it is read, so that no change falls between
        except OSError:
            self._stop_events()
        try:
            with os.scandir(fd) as entries:
                for entry in entries:
                    if len(found) >= _MAX_SCANNED:
                        break
                    if entry.is_file(follow_symlinks=False):
                        try:
                            if quick_stamp:
                                found[prefix + entry.name] = quick_stamp(fd, entry.name)
                                continue
                            info = entry.stat(follow_symlinks=False)
                        except OSError:
                            continue
                        found[prefix + entry.name] = (info.st_ctime_ns, info.st_size, info.st_ino)
                    elif entry.is_dir(follow_symlinks=False) and self._is_wanted(prefix, entry.name):
                        self._scan(entry.name, fd, f"{prefix}{entry.name}/", found)
        except OSError:
            return False  # the folder went away
        finally:
            os.close(fd)
        return entry is None

    def _is_wanted(self, prefix: str, folder: str) -> bool:
        path = prefix + folder
        is_near = prefix.count("/") < _MAX_DEPTH and len(os.fsencode(path)) <= LONGEST_FOLDER
        return is_near and folder != "__pycache__" and path not in self._mounts
