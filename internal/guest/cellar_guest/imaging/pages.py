"""Writes a copy's pages into parts, except those that an earlier image or the template already has."""

import binascii
import hashlib
import os
import struct
from typing import Protocol

from ..wire import Json
from .base import Base
from .key import PAGE
from .regions import Region
from .runs import IN_SPAN, MAP, MAX_PART, READ, Runs, own_pages

# Changes since the last image are found in blocks of this size, by their digests.
_BLOCK = 64 << 10
_DIGEST = struct.Struct("Q16s")
_WINDOW = 1 << 30
# Each mapping makes every later fork a little slower, so shorter runs are read.
_SHORTEST_MAPPED = 64 << 10
# An earlier part is written again once it is mostly outdated, or is one of too many small ones.
_LEAST_USE, _SMALL_PART, _MOST_SMALL_PARTS = 0.25, 4 << 20, 16
_BLANK = bytes(_BLOCK)


class Store(Protocol):
    def add(self, content: bytes | bytearray | memoryview, /) -> str: ...
    def keep(self, name: str, /) -> object: ...
    def share(self, name: str, /) -> bool: ...


class Parts:
    """The parts of the image that is being written. The image refers to them by their place in `names`."""

    def __init__(self, store: Store, earlier: Json) -> None:
        self.names: list[str] = []
        self.sizes: list[int] = []
        self.earlier: list[str] = earlier.get("parts", [])
        self._store = store
        self._earlier_sizes: list[int] = earlier.get("sizes", [])
        # The new place of each earlier part that is used again.
        self.kept: dict[int, int] = {}
        self._open, self._pages = -1, bytearray()

    def _list(self, name: str, size: int) -> int:
        self.names.append(name)
        self.sizes.append(size)
        return len(self.names) - 1

    def add(self, content: bytes | memoryview) -> int:
        return self._list(self._store.add(content), len(content))

    def add_base(self, base: Base, part: int) -> int:
        if self._store.share(base.names[part]):
            return self._list(base.names[part], base.size(part))
        return self.add(base.read(part))

    def keep(self, earlier: int) -> int:
        if earlier not in self.kept:
            self._store.keep(self.earlier[earlier])
            self.kept[earlier] = self._list(self.earlier[earlier], self._earlier_sizes[earlier])
        return self.kept[earlier]

    def append(self, pages: bytes) -> tuple[int, int]:
        """Returns the part and the offset that they get."""
        if len(self._pages) + len(pages) > MAX_PART:
            self.flush()
        if self._open < 0:
            self._open = self._list("", 0)
        self._pages += pages
        return self._open, len(self._pages) - len(pages)

    def flush(self) -> None:
        if self._open >= 0:
            self.names[self._open], self.sizes[self._open] = self._store.add(self._pages), len(self._pages)
            self._open, self._pages = -1, bytearray()


class Area:
    """One mapping of the restored process. It may be several now, as a restore maps parts over it."""

    def __init__(self, region: Region, file: int) -> None:
        self.start, self.end, self.protection = region.start, region.end, region.protection
        self.flags = set(region.flags) & {"gd", "wf", "dp", "hg", "nh"}
        # Its place among the image's files, or -1 if it is blank wherever nothing is stored.
        self.file, self.offset, self.shared = file, region.offset, region.shared
        self.has_own_pages = region.has_own_pages and not region.shared
        # Runs of earlier parts that are mapped here, and stretches to store though nothing has written to them.
        self.mapped: list[list[int]] = []
        self.orphans: list[tuple[int, int]] = []

    def absorb(self, other: "Area") -> bool:
        alike = (self.end, self.protection, self.file, other.file) == (other.start, other.protection, -1, -1)
        if not alike or not (self.mapped or other.mapped) or (self.flags | other.flags) - {"hg", "nh"}:
            return False
        self.end, self.has_own_pages = other.end, self.has_own_pages or other.has_own_pages
        self.flags |= other.flags
        self.mapped += other.mapped
        self.orphans += other.orphans
        return True


def reusable_parts(earlier: Json) -> set[int]:
    used: dict[int, int] = {}
    for _, size, part, *_ in earlier.get("runs", ()):
        used[part] = used.get(part, 0) + size
    worthwhile = sorted((size, part) for part, size in used.items() if size >= _LEAST_USE * earlier["sizes"][part])
    small = [part for size, part in worthwhile if size < _SMALL_PART]
    return {part for _, part in worthwhile} - set(small[:-_MOST_SMALL_PARTS])


class Pages:
    def __init__(self, memory: int, pagemap: int, parts: Parts, earlier: Json, base: Base) -> None:
        self.runs: list[list[int]] = []
        # Stretches that are mostly one part's pages in their order. One is mapped whole, and the rest laid over it.
        self.spans: list[list[int]] = []
        self._base_parts: dict[str, int] = {}
        self._memory, self._pagemap, self._parts, self._base = memory, pagemap, parts, base
        self._earlier_base: dict[str, int] = earlier.get("base", {})
        self._earlier_runs = Runs(earlier.get("runs", []))
        self._earlier_digests = dict(_DIGEST.iter_unpack(binascii.a2b_base64(earlier.get("digests", ""))))
        self._reusable = reusable_parts(earlier) | set(self._earlier_base.values())
        self._digests = bytearray()
        self._new: list[list[int]] = []

    def digests(self) -> str:
        return binascii.b2a_base64(self._digests, newline=False).decode()

    def base_parts(self) -> dict[str, int]:
        """Returns the place among this image's parts of each of the base's that it uses."""
        kept = self._parts.kept
        return {name: kept[part] for name, part in self._earlier_base.items() if part in kept} | self._base_parts

    def write(self, area: Area) -> bool:
        """Says whether any of its pages is stored."""
        self._new, mapped, done = [], Runs(area.mapped), area.start
        for window in range(area.start, area.end if area.has_own_pages or area.orphans else 0, _WINDOW):
            end = min(window + _WINDOW, area.end)
            own = bytearray(own_pages(self._pagemap, window, end))
            for first, last in area.orphans:
                first, last = max(first - window, 0) // PAGE, (min(last, end) - window) // PAGE
                own[first : max(first, last)] = b"\1" * (last - first)
            while (page := own.find(1, max(done - window, 0) // PAGE)) >= 0:
                address = window + page * PAGE
                first, last = max(address & -_BLOCK, window), min((address & -_BLOCK) + _BLOCK, end)
                self._keep(mapped, done, first)
                self._write_block(area, mapped, first, bytes(own[(first - window) // PAGE : (last - window) // PAGE]))
                done = last
        self._keep(mapped, done, area.end)
        if not area.protection & 4 and not area.flags & {"gd", "wf", "dp"}:  # the store may forbid running its files
            self._plan_mappings(self._new)
        self.runs += self._new
        return bool(self._new)

    def _note(self, address: int, size: int, part: int, offset: int) -> None:
        last = self._new[-1] if self._new else None
        if last and (last[0] + last[1], last[2], last[3] + last[1]) == (address, part, offset):
            last[1] += size
        else:
            self._new.append([address, size, part, offset, READ])

    def _keep(self, runs: Runs, start: int, end: int) -> None:
        for address, size, part, offset in runs.within(start, end):
            self._note(address, size, self._parts.keep(part), offset)

    def _read(self, start: int, size: int) -> bytes:
        try:
            if len(data := os.pread(self._memory, size, start)) == size:
                return data
        except OSError:
            pass
        if size == PAGE:  # a guard, or past the end of its file. A dead process gives no error, and no data
            return _BLANK[:PAGE]
        return b"".join(self._read(address, PAGE) for address in range(start, start + size, PAGE))

    def _write_block(self, area: Area, mapped: Runs, start: int, own: bytes) -> None:
        end = start + len(own) * PAGE
        data = self._read(start, end - start)
        hasher = hashlib.sha256(data)
        if area.file >= 0:
            hasher.update(own)
        digest = hasher.digest()[:16]
        self._digests += _DIGEST.pack(start, digest)
        if self._earlier_digests.get(start) == digest:
            if all(run[2] in self._reusable for run in self._earlier_runs.within(start, end)):
                self._keep(self._earlier_runs, start, end)
                return
        same: dict[int, tuple[int, int]] = {}
        for address, size, part, offset in self._base.runs.within(start, end):
            theirs, at = self._base.read(part, offset, size), address - start
            for i in range(0, size, PAGE):
                if theirs[i : i + PAGE] == data[at + i : at + i + PAGE]:
                    same[address + i] = part, offset + i
        if not same and 0 not in own and not data.startswith(_BLANK):
            self._note(start, len(data), *self._parts.append(data))
            return
        for index, address in enumerate(range(start, end, PAGE)):
            page = data[index * PAGE : (index + 1) * PAGE]
            if not own[index]:
                self._keep(mapped, address, address + PAGE)
            elif address in same:
                self._note(address, PAGE, self._base_part(same[address][0]), same[address][1])
            elif area.file >= 0 or not _BLANK.startswith(page):
                self._note(address, PAGE, *self._parts.append(page))

    def _base_part(self, part: int) -> int:
        name = str(part)
        if name not in self._base_parts:
            known = self._earlier_base.get(name)
            self._base_parts[name] = (
                self._parts.add_base(self._base, part) if known is None else self._parts.keep(known)
            )
        return self._base_parts[name]

    def _plan_mappings(self, runs: list[list[int]]) -> None:
        # The runs of a span are in step with their part, and have no blank page between them.
        groups: dict[tuple[int, int, int], list[list[int]]] = {}
        stretch = end = 0
        for run in runs:
            stretch, end = stretch + (run[0] != end), run[0] + run[1]
            groups.setdefault((stretch, run[2], run[0] - run[3]), []).append(run)
            if run[1] >= _SHORTEST_MAPPED:
                run[4] = MAP
        spans: list[list[int]] = []
        sized = [(sum(run[1] for run in group), group) for group in groups.values() if len(group) > 1]
        for size, group in sorted(sized, reverse=True):
            start, end = group[0][0], group[-1][0] + group[-1][1]
            if size >= _SHORTEST_MAPPED and not any(span[0] < end and start < span[0] + span[1] for span in spans):
                spans.append([start, end - start, *group[0][2:4]])
                for run in group:
                    run[4] = IN_SPAN
        self.spans += spans
