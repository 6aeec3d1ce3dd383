"""Finds the files in the workspace that a cell made or changed."""

import os
import sys
import time

from ..light import Callable, suppress
from ..wire import Json

UPLOAD_PREFIX = ".cellar-upload-"
_MAX_REPORTED = 1000
_MAX_SCANNED = 200_000
_MAX_DEPTH = 64
# JSON may spell one byte of a path with six, and a report has to fit a frame.
_LONGEST_FOLDER = 2048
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

    def __init__(self, workspace: str, mounts: list[str]) -> None:
        self._workspace = workspace
        self._mounts = {path[len(workspace) + 1 :] for path in mounts if path.startswith(workspace + "/")}
        self._known: dict[str, Stamp] = {}
        self._newest = 0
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
        try:
            changed_at = os.stat(self._workspace).st_ctime_ns
        except OSError:
            changed_at = -1
        known = self._known
        found: dict[str, Stamp] = {}
        settled = sys.platform == "linux" and time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > changed_at
        is_empty = self._scan(self._workspace, None, "", found)
        if is_empty and settled:
            with suppress(OSError):
                self._empty, self._empty_at = os.open(self._workspace, _FOLDER), changed_at
        if found == known:
            return
        self._known = found
        changed = sorted(
            path
            for path, stamp in found.items()
            if known.get(path) != stamp and path not in self._mounts and UPLOAD_PREFIX not in path
        )
        if changed:
            self._newest = max(found[path][0] for path in changed)
            if len(changed) > _MAX_REPORTED:  # a new virtual environment must not push out the cell's own files
                changed.sort(key=_is_tooling)
            reply["files"] = [{"path": path, "size": found[path][1]} for path in sorted(changed[:_MAX_REPORTED])]
            reply["dropped_files"] = max(0, len(changed) - _MAX_REPORTED)

    def _scan(self, name: str, parent: int | None, prefix: str, found: dict[str, Stamp]) -> bool:
        """Adds a folder's files to those found, and says whether it has no entry of any kind."""
        try:
            fd = os.open(name, _FOLDER, dir_fd=parent)
        except OSError:
            return False
        entry, quick_stamp = None, Changes.quick_stamp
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
        is_near = prefix.count("/") < _MAX_DEPTH and len(os.fsencode(path)) <= _LONGEST_FOLDER
        return is_near and folder != "__pycache__" and path not in self._mounts
