"""Makes a place's files from their listing, which is untrusted: it can name nothing outside the place."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from ..supervisor.paths import FOLDER, MAX_DEPTH, open_entry
from . import files, places, write_all
from .files import Entry, Index, Known
from .parts import Reader

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_COPY = 1 << 20


class Unpacker:
    def __init__(self, parts: Reader) -> None:
        self.index: Index = {}
        self.missing: list[str] = []
        self._parts = parts
        # Files of one part lie together, so a few that stay open save most fetches.
        self._open: dict[str, int] = {}

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def unpack(self, place: places.Place, entries: list[Entry]) -> None:
        os.makedirs(place.path, exist_ok=True)
        with places.opened(place.path, None) as root:
            places.empty(root, "", place.fixed)
            for folder, path, entry in _visit(root, place, entries):
                self._make(root, folder, place, path, entry)
            # Only now: a link changes its file's stamp, and an entry its folder's time.
            folders = []
            for folder, path, entry in _visit(root, place, entries):
                if entry[2] == files.FILE:
                    info = os.lstat(entry[1], dir_fd=folder)
                    self.index[info.st_dev, info.st_ino] = Known(info, *entry[-1][1:])
                elif entry[2] == files.FOLDER:
                    folders.append((path, entry))
            for path, entry in reversed(folders):
                with ExitStack() as stack:
                    _set_details(*_reach(root, path, stack), entry)
        lost = [path for path, entry in _paths(entries) if entry[2] != files.FOLDER and _is_fixed(place, path)]
        self.missing += [f"the file {place.path}/{path}, as something else is mounted there" for path in lost[:20]]

    def _make(self, root: int, folder: int, place: places.Place, path: str, entry: Entry) -> None:
        _, name, kind, *_, detail = entry
        if kind == files.FOLDER:
            with suppress(FileExistsError):  # on the way to a mount
                os.mkdir(name, 0o700, dir_fd=folder)
            return
        if kind == files.HARD_LINK:
            if _is_fixed(place, detail):
                self.missing.append(f"the file {place.path}/{path}, as something else is mounted over its other name")
                return
            with ExitStack() as stack:
                parent, other = _reach(root, detail, stack)
                os.link(other, name, src_dir_fd=parent, dst_dir_fd=folder, follow_symlinks=False)
            return
        if kind == files.FILE:
            self._write(os.open(name, _CREATE, 0o600, dir_fd=folder), detail[0], detail[2])
        elif kind == files.LINK:
            os.symlink(detail, name, dir_fd=folder)
        elif kind == files.PIPE:
            os.mkfifo(name, 0o600, dir_fd=folder)
        else:
            raise ValueError("a file is of no known kind")
        _set_details(folder, name, entry)

    def _write(self, fd: int, size: int, extents: list[list[Any]]) -> None:
        try:
            os.ftruncate(fd, size)
            for position, length, part, offset in extents:
                source, end = self._part(part), offset + length
                os.lseek(fd, position, os.SEEK_SET)
                while offset < end:
                    if not (copied := _copy(fd, source, offset, end - offset)):
                        raise ValueError("a part is too short")
                    offset += copied
        finally:
            os.close(fd)

    def _part(self, name: str) -> int:
        fd = self._open.pop(name) if name in self._open else self._parts.open(name)
        self._open[name] = fd
        if len(self._open) > 4:
            os.close(self._open.pop(next(iter(self._open))))
        return fd


def _copy(target: int, source: int, offset: int, size: int) -> int:
    if sys.platform == "linux":
        return os.sendfile(target, source, offset, size)
    write_all(target, piece := os.pread(source, min(size, _COPY), offset))
    return len(piece)


def _checked(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ValueError("a file's name is not a name")
    return name


def _paths(entries: list[Entry]) -> Iterator[tuple[str, Entry]]:
    prefixes = [""]
    for entry in entries:
        if not 0 <= entry[0] <= min(MAX_DEPTH, len(prefixes) - 1):
            raise ValueError("a file is in no folder")
        del prefixes[entry[0] + 1 :]
        path = prefixes[-1] + _checked(entry[1])
        if entry[2] == files.FOLDER:
            prefixes.append(f"{path}/")
        yield path, entry


def _is_fixed(place: places.Place, path: str) -> bool:
    return any(path == each or path.startswith(f"{each}/") for each in place.fixed)


def _visit(root: int, place: places.Place, entries: list[Entry]) -> Iterator[tuple[int, str, Entry]]:
    """Yields each entry with its folder. A folder is entered once it has been yielded."""
    folders = [root]
    try:
        for path, entry in _paths(entries):
            if _is_fixed(place, path):
                continue
            while len(folders) > entry[0] + 1:
                os.close(folders.pop())
            yield folders[-1], path, entry
            if entry[2] == files.FOLDER:
                folders.append(open_entry(entry[1], FOLDER, folders[-1]))
    finally:
        for fd in folders[1:]:
            os.close(fd)


def _reach(folder: int, path: str, stack: ExitStack) -> tuple[int, str]:
    *outer, name = map(_checked, path.split("/", MAX_DEPTH))
    for each in outer:
        folder = open_entry(each, FOLDER, folder)
        stack.callback(os.close, folder)
    return folder, name


def _set_details(folder: int, name: str, entry: Entry) -> None:
    _, _, kind, mode, accessed, modified, _ = entry
    os.utime(name, ns=(accessed, modified), dir_fd=folder, follow_symlinks=False)
    if kind != files.LINK:
        try:
            os.chmod(name, mode & 0o7777, dir_fd=folder)
        except PermissionError:  # a sandbox that can write to the host's files may not set an id
            os.chmod(name, mode & 0o1777, dir_fd=folder)
