"""Saves the writable files. One that has not changed since the last save or restore is not sent again.

A place is listed folder first, each entry as [depth, name, kind, mode, access time, modification time, detail].
A file's detail is its size, its CRC and its extents, each [position, length, part, offset in the part].
"""

import errno
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .. import UNDER_GVISOR, wire
from ..supervisor.changes import UPLOAD_PREFIX
from ..supervisor.context import Context
from ..supervisor.paths import MAX_DEPTH
from . import places
from .parts import Content, Writer

FOLDER, FILE, LINK, HARD_LINK, PIPE = "d", "f", "l", "h", "p"
Entry = list[Any]
MAX_ENTRIES = 400_000
# Pieces of files up to _SMALL share a part. Larger ones get their own, which other sandboxes' copies then match.
_SMALL, _PACK, _PIECE = 256 << 10, 4 << 20, 16 << 20
_MOST_SMALL_PACKS = 32
_BLANK = bytes(64 << 10)
# This much is kept in memory and sent once the sandbox runs again.
_DEFERRED = 16 << 20
_READ = os.O_RDONLY | os.O_NONBLOCK | getattr(os, "O_NOATIME", 0)
# File times move in steps of at most this many nanoseconds.
_TICK = 10_000_000


class Known:
    """What the latest save or restore holds of one file, and how the file looked then."""

    __slots__ = ("stamp", "accessed", "crc", "extents")

    def __init__(self, info: os.stat_result, crc: int, extents: list[list[Any]]) -> None:
        self.stamp = (info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        # On tmpfs a write through a mapping changes no time. But making the mapping counts as an access.
        self.accessed = info.st_atime_ns
        self.crc = crc
        self.extents = extents

    def fits(self, info: os.stat_result) -> bool:
        return self.stamp == (info.st_size, info.st_mtime_ns, info.st_ctime_ns)


Index = dict[tuple[int, int], Known]


class Capture:
    """Make it while nothing else runs. `finish` needs the files no longer."""

    def __init__(self, context: Context, writer: Writer, earlier: Index, mapped: Callable[[], set[int]]) -> None:
        self.missing: list[str] = []
        self.index: Index = {}
        self._context, self._writer, self._earlier = context, writer, earlier
        self._find_mapped, self._mapped = mapped, set[int]()
        self._places = places.find(context)
        self._listing: dict[str, list[Entry]] = {}
        self._count = self._newest = 0
        # Each is a list of one item: a part's content until it has been sent, and then its name.
        self._unsent: list[list[Any]] = []
        self._pack: list[Any] = [bytearray()]
        self._outdated = self._find_outdated() if earlier else set()
        for name, place in self._places.items():
            entries = self._listing[name] = []
            first: dict[tuple[int, int], str] = {}
            for folder, entry, path, info in self._walk(place, self.missing):
                try:
                    detail = self._describe(place, folder, entry, path, info, first)
                except (FileNotFoundError, PermissionError):  # in a lasting workspace, the host's doing
                    self.missing.append(f"the file {place.path}/{path}, which cannot be read")
                    continue
                if detail is not None:
                    mode, times = stat.S_IMODE(info.st_mode), (info.st_atime_ns, info.st_mtime_ns)
                    entries.append([path.count("/"), entry, detail[0], mode, *times, detail[1]])
        if self._pack[0]:
            self._unsent.append(self._pack)
        # The next write must get a later time than those noted.
        time.sleep(min(max(self._newest + _TICK - time.time_ns(), 0), _TICK) / 1e9)

    def _walk(self, place: places.Place, missing: list[str]) -> Iterator[tuple[int, str, str, os.stat_result]]:
        def below(name: str, parent: int | None, prefix: str) -> Iterator[tuple[int, str, str, os.stat_result]]:
            try:
                with places.opened(name, parent) as folder:
                    # Oldest first, so that a restored folder lists its files in the same order.
                    for _, entry in sorted((each.inode(), each.name) for each in os.scandir(folder)):
                        path = prefix + entry
                        if path in place.fixed or entry.startswith(UPLOAD_PREFIX):
                            continue
                        try:
                            info = os.lstat(entry, dir_fd=folder)
                        except FileNotFoundError:
                            continue
                        yield folder, entry, path, info
                        if stat.S_ISDIR(info.st_mode) and path.count("/") >= MAX_DEPTH:
                            missing.append(f"what lies over {MAX_DEPTH} folders deep in {place.path}")
                        elif stat.S_ISDIR(info.st_mode):
                            yield from below(entry, folder, f"{path}/")
            except FileNotFoundError:
                pass  # where a place is no mount, code can remove it
            except PermissionError:
                missing.append(f"the folder {place.path}/{prefix}, which cannot be read")

        return below(place.path, None, "")

    def _find_outdated(self) -> set[str]:
        """A shared part is written anew when one of its files is, so that no save holds what was deleted."""
        gone = dict(self._earlier)
        for place in self._places.values():
            for *_, info in self._walk(place, []):
                if (known := gone.get((info.st_dev, info.st_ino))) and known.fits(info):
                    del gone[info.st_dev, info.st_ino]
        outdated = {part for known in gone.values() for _, size, part, _ in known.extents if size <= _SMALL}
        packs: dict[str, int] = {}
        for known in self._earlier.values():
            for _, size, part, _ in known.extents:
                if size <= _SMALL:
                    packs[part] = packs.get(part, 0) + size
        small = {part for part, size in packs.items() if size < _PACK // 4}
        return outdated | small if len(small) > _MOST_SMALL_PACKS else outdated

    def _describe(
        self,
        place: places.Place,
        folder: int,
        name: str,
        path: str,
        info: os.stat_result,
        first: dict[tuple[int, int], str],
    ) -> tuple[str, object] | None:
        self._count += 1
        if self._count > MAX_ENTRIES:
            raise OSError(errno.E2BIG, f"it has over {MAX_ENTRIES} files and folders: remove some, or archive them")
        kind = stat.S_IFMT(info.st_mode)
        if kind == stat.S_IFDIR:
            return FOLDER, None
        if info.st_nlink > 1 and (other := first.get((info.st_dev, info.st_ino))):
            return HARD_LINK, other
        described: tuple[str, object]
        if kind == stat.S_IFREG:
            known = self._save_file(place, folder, name, path, info)
            described = FILE, [info.st_size, known.crc, known.extents]
        elif kind == stat.S_IFLNK:
            described = LINK, os.readlink(name, dir_fd=folder)
        elif kind == stat.S_IFIFO:
            described = PIPE, None
        else:
            self.missing.append(f"the {'socket' if kind == stat.S_IFSOCK else 'device'} {place.path}/{path}")
            return None
        if info.st_nlink > 1:
            first[info.st_dev, info.st_ino] = path
        return described

    def _save_file(self, place: places.Place, folder: int, name: str, path: str, info: os.stat_result) -> Known:
        known = self.index.get((info.st_dev, info.st_ino))
        if known is not None and not known.fits(info):  # the host has reused the inode, and `settle` needs both
            self.index[-1, len(self.index)] = known
        elif known is not None:  # it has a name in another place
            split = f"the hard links between {place.path} and other places, whose files are now copies"
            if split not in self.missing:
                self.missing.append(split)
            return known
        if not self.index:
            self._mapped = self._find_mapped()
        is_mapped = info.st_ino in self._mapped or UNDER_GVISOR  # where a mapping leaves no trace at all
        known = self._earlier.get((info.st_dev, info.st_ino))
        if known is None or not known.fits(info):
            known = None
        if known is None or is_mapped or known.accessed != info.st_atime_ns or self._is_outdated(known):
            with places.opened(name, folder, _READ if info.st_uid == os.getuid() else os.O_RDONLY) as fd:
                crc, extents = self._read(fd, info.st_size, known)
                # Linux notes an access only if the last one is older than the last change.
                if info.st_atime_ns > info.st_ctime_ns and os.major(info.st_dev) == 0 and not UNDER_GVISOR:
                    with suppress(OSError):
                        os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))
            now = os.lstat(name, dir_fd=folder)
            if place.path == self._context.workspace:
                self._context.changes.overlook(path, info, now)
            self._newest = max(self._newest, now.st_ctime_ns)
            known = Known(now, crc, extents)
            if is_mapped:
                known.accessed = -1
        self.index[info.st_dev, info.st_ino] = known
        return known

    def _is_outdated(self, known: Known) -> bool:
        return any(extent[2] in self._outdated for extent in known.extents)

    def _read(self, fd: int, size: int, known: Known | None) -> tuple[int, list[list[Any]]]:
        crc, extents = 0, []
        if known is not None and not self._is_outdated(known):
            for position, piece in _pieces(fd, size):
                crc = _extend(crc, position, piece)
            if crc == known.crc:
                return crc, known.extents
            crc = 0
        for position, piece in _pieces(fd, size):
            crc = _extend(crc, position, piece)
            extents.append([position, len(piece), *self._store(piece)])
        return crc, extents

    def _store(self, piece: bytes) -> tuple[list[Any], int]:
        if len(piece) > _SMALL:
            return self._queue([piece]), 0
        if len(self._pack[0]) + len(piece) > _PACK:
            self._queue(self._pack)
            self._pack = [bytearray()]
        self._pack[0] += piece
        return self._pack, len(self._pack[0]) - len(piece)

    def _queue(self, part: list[Any]) -> list[Any]:
        self._unsent.append(part)
        while sum(len(each[0]) for each in self._unsent) > _DEFERRED:
            _send(self._unsent.pop(0), self._writer)
        return part

    def finish(self, writer: Writer) -> tuple[str, list[str]]:
        """Returns the part that lists the files, and what `settle` needs."""
        names = [_send(part, writer) for part in self._unsent]
        self.settle(names)
        for known in self.index.values():
            for extent in known.extents:
                writer.keep(extent[2])
        listing = wire.encode(self._listing)
        if len(listing) > 64 << 20:
            raise OSError(errno.E2BIG, "the names of its files take over 64 MiB: remove some, or archive them")
        return writer.add(listing), names

    def settle(self, names: list[str]) -> None:
        """Completes the index with the names of the parts that `finish` has sent, maybe in another process."""
        for part, name in zip(self._unsent, names, strict=True):
            part[0] = name
        for known in self.index.values():
            for extent in known.extents:
                if isinstance(extent[2], list):
                    extent[2] = extent[2][0]


def _send(part: list[Any], writer: Writer) -> str:
    name = part[0] = writer.add(part[0])
    return name


def _extend(crc: int, position: int, piece: Content) -> int:
    return zlib.crc32(piece, zlib.crc32(b"%d" % position, crc))


def _pieces(fd: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Yields all but the holes."""
    position = 0
    while position < size:
        try:
            position = os.lseek(fd, position, os.SEEK_DATA)
            end = min(os.lseek(fd, position, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            end = size
        while position < end:
            if not (piece := os.pread(fd, min(end - position, _PIECE), position)):
                return
            # Not every file system tells of its holes, so long blank ends are taken for some.
            first, last = 0, len(piece)
            while piece.startswith(_BLANK, first):
                first += len(_BLANK)
            while piece.endswith(_BLANK, first, last):
                last -= len(_BLANK)
            if first < last:
                yield position + first, piece[first:last]
            position += len(piece)
