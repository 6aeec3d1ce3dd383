"""Gathers the changes in folders, until a host asks for them."""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

from .. import wire
from . import inotify
from .changes import LONGEST_FOLDER, REPLACING, UPLOAD_PREFIX
from .context import Context
from .link import Call
from .paths import FOLDER, open_entry, open_parent, split_root

_MAX_WATCHES = 16
_MAX_QUEUED, _MAX_ANSWERED = 10_000, 1000
_MAX_WALKED = 200_000
# A watch that nobody has read for this long gives way to a new one.
_ABANDONED_SECONDS = 600
_TYPES = {
    inotify.CREATE | inotify.MOVED_TO: "create",
    inotify.MODIFY: "write",
    inotify.ATTRIB: "chmod",
    inotify.DELETE: "remove",
    inotify.MOVED_FROM: "rename",
}

# Inode, mode, and for a file its size and change time.
_Stamp = tuple[int, int, int, int]

_watches: dict[str, "_Watch"] = {}


class _Watch:
    def __init__(self, context: Context, path: str, recursive: bool) -> None:
        with open_parent(context, path) as (parent, name):
            os.close(open_entry(name, FOLDER, parent))
        self._loop, self._recursive = context.loop, recursive
        self._root = os.path.normpath(os.path.join(*split_root(context, path)))
        self._queue: deque[tuple[str, str]] = deque()
        self._waiter: Call | None = None
        self._upload = (0, "")
        self.last_read = monotonic()
        # Without inotify, each read compares the folder with how it was at the last.
        self._events: inotify.Inotify | None = None
        self._known: dict[str, _Stamp] = {}
        try:
            self._events = inotify.Inotify(self._root, also=inotify.DELETE_SELF | inotify.MOVE_SELF)
            self._loop.on_readable(self._events.fd, self._on_readable)
            self._follow("", is_new=False)
        except OSError:
            self._stop_events()
            self._known = dict(self._walk(""))

    def _walk(self, prefix: str) -> Iterator[tuple[str, _Stamp]]:
        """Yields a folder before it looks into it."""
        folders, left = [prefix], _MAX_WALKED
        while folders:
            prefix = folders.pop()
            with suppress(OSError), os.scandir(f"{self._root}/{prefix}") as entries:
                for entry in entries:
                    if (left := left - 1) < 0:
                        return
                    try:
                        info = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    path, is_folder = prefix + entry.name, stat.S_ISDIR(info.st_mode)
                    yield (
                        path,
                        (info.st_ino, info.st_mode, *((0, 0) if is_folder else (info.st_size, info.st_ctime_ns))),
                    )
                    if is_folder and self._enters(path):
                        folders.append(path + "/")

    def _enters(self, path: str) -> bool:
        return self._recursive and len(os.fsencode(path)) <= LONGEST_FOLDER

    def _follow(self, prefix: str, is_new: bool) -> None:
        """A new folder may have been filled before it is watched, so all that it holds is news."""
        assert self._events is not None
        with suppress(PermissionError):
            self._events.add(prefix)
        for path, (_, mode, _, _) in self._walk(prefix) if self._recursive else ():
            if is_new:
                self._add("create", path)
            if stat.S_ISDIR(mode) and self._enters(path):
                with suppress(PermissionError):
                    self._events.add(path + "/")

    def _add(self, kind: str, path: str) -> None:
        if UPLOAD_PREFIX in path or self._queue and self._queue[-1] == (kind, path):
            return
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append((kind, path))
        else:
            self._queue[-1] = ("overflow", "")

    def _take_event(self, events: inotify.Inotify, path: str, flags: int, move: int) -> None:
        if flags & inotify.OVERFLOW:
            self._add("overflow", "")
            events.remove("")
            self._follow("", is_new=False)
        elif flags & inotify.MOVED_FROM and UPLOAD_PREFIX in path:
            self._upload = move, path
        elif move and move == self._upload[0]:  # shown as if it had been written in place
            for kind in ("write",) if self._upload[1].endswith(REPLACING) else ("create", "chmod", "write"):
                self._add(kind, path)
        elif kinds := [kind for mask, kind in _TYPES.items() if flags & mask]:
            self._add(kinds[0], path)
            if flags & inotify.IS_FOLDER and kinds[0] == "rename":
                events.remove(path + "/")
            elif flags & inotify.IS_FOLDER and kinds[0] == "create" and self._enters(path):
                self._follow(path + "/", is_new=True)

    def _gather(self) -> None:
        if self._events is None:
            before, self._known = self._known, dict(self._walk(""))
            for path in before.keys() - self._known.keys():
                self._add("remove", path)
            for path, stamp in self._known.items():
                if (old := before.get(path)) != stamp:
                    self._add("create" if old is None else "write" if old[1] == stamp[1] else "chmod", path)
            return
        try:
            for path, flags, move in self._events.read():
                if flags & (inotify.DELETE_SELF | inotify.MOVE_SELF):  # builds remove a folder, and make it anew
                    self._stop_events()
                    if flags & inotify.MOVE_SELF:
                        self._add("overflow", "")
                    self._gather()
                    return
                self._take_event(self._events, path, flags, move)
        except OSError:  # there are too many folders now
            self._stop_events()
            self._known = dict(self._walk(""))
            self._add("overflow", "")

    def _on_readable(self) -> None:
        self._gather()
        if self._queue:
            self._answer()

    def read(self, call: Call, seconds: float) -> None:
        self._answer()  # an earlier reader gives way
        self._waiter, self.last_read = call, monotonic()
        call.on_cancel = self._answer
        self._gather()
        if self._queue or seconds <= 0:
            self._answer()
        else:
            self._loop.after(seconds, self._answer)

    def _answer(self) -> None:
        call, self._waiter = self._waiter, None
        self._loop.timers.pop(self._answer, None)
        if call is not None:
            events = [self._queue.popleft() for _ in range(min(len(self._queue), _MAX_ANSWERED))]
            call.finish({"events": [{"type": kind, "path": path} for kind, path in events]})

    def _stop_events(self) -> None:
        if self._events is not None:
            self._loop.on_readable(self._events.fd, None)
            self._events.close()
            self._events = None

    def close(self) -> None:
        self._answer()
        self._stop_events()


def serve(context: Context, call: Call, request: wire.Json) -> None:
    if request["action"] == "start":
        for name in [name for name, each in _watches.items() if monotonic() - each.last_read > _ABANDONED_SECONDS]:
            if len(_watches) >= _MAX_WATCHES:
                _watches.pop(name).close()
        if len(_watches) >= _MAX_WATCHES:
            raise OSError(errno.EAGAIN, f"the sandbox already has {_MAX_WATCHES} watches: end one")
        name = os.urandom(12).hex()
        _watches[name] = _Watch(context, request["path"], request["recursive"])
        call.finish({"id": name})
    elif request["id"] not in _watches:
        raise OSError(errno.ENOENT, "there is no such watch, or a pause, rollback or reset has ended it: start another")
    elif request["action"] == "read":
        _watches[request["id"]].read(call, request["seconds"])
    else:
        _watches.pop(request["id"]).close()
        call.finish()
