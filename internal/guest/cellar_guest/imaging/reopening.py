"""Makes a kernel's descriptors again, in a stopped process whose only one is a socket to us, number 0.

What cannot be made again keeps its number, taken by a handle on which every
operation fails, so that no other file can come to stand in for it.
"""

import _socket
import fcntl
import itertools
import os
import stat
import struct

from ..light import suppress
from ..wire import Json
from . import calls as linux
from .calls import Calls
from .descriptors import database_of, stamp_database
from .tracee import MAX_PASSED, Tracee, pass_descriptors

_OPEN_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_PATH | os.O_SYNC
_F_OFD_SETLK, _F_SETPIPE_SZ = 37, 1031
_EPOLL_ADD = 1
# Any other position in a folder means something else once the folder has been made again.
_FOLDER_ENDS = (0, (1 << 31) - 1, (1 << 63) - 1)
# Such a file holds no lock, and its reader would take another table's blocks for its own.
_SPILLED = "/duckdb_temp_"


def reopen(process: Tracee, control: int, saved: list[Json], given: dict[str, int], same_files: bool) -> Json:
    """Returns what the kernel has to know of it.

    `given` has our descriptors for each kind that leads to us, and for each nameless file's identity.
    With `same_files`, a path must still lead to the very same file.
    """
    news: Json = {"lost": {}, "changed": {}, "grown": {}, "unlocked": []}
    _check_files(saved, same_files, news)
    builder = _Builder(saved, len(given))
    calls = builder.calls
    for first in range(0, len(given), MAX_PASSED):
        batch = list(given.values())[first : first + MAX_PASSED]
        pass_descriptors(control, batch)
        calls.receive(0, len(batch))
    builder.keep_received(list(given))
    alive = [each for each in saved if str(each["fd"]) not in news["lost"]]
    for each in alive:
        if "twin" not in each:
            builder.make(each)
    builder.finish(alive)
    process.run(calls)
    failed = {fd for fd, call in builder.needed if calls.result(call) < 0}
    if failures := [each for each in alive if each.get("twin", each["fd"]) in failed]:
        calls = Calls()
        opened = calls.add(linux.OPEN, calls.put(b"/"), os.O_PATH)
        process.run(calls)
        dead, calls = calls.result(opened), Calls()
        for each in failures:
            news["lost"][str(each["fd"])] = f"the open file {each['path']}, which could not be opened or locked again"
            calls.add(linux.DUP3, dead, each["fd"], os.O_CLOEXEC)
        calls.add(linux.CLOSE, dead)
        process.run(calls)
    return news


def _check_files(saved: list[Json], same_files: bool, news: Json) -> None:
    # Whoever holds a lock trusts what it remembers of the file.
    locked = [each for each in saved if each["kind"] == "file" and "locks" in each]
    outdated = {database_of(each["path"]) for each in locked if stamp_database(each["path"]) != each["companions"]}
    news["unlocked"] = sorted(outdated)
    for each in saved:
        fd, path = str(each["fd"]), each["path"]
        if each["kind"] == "lost":
            news["lost"][fd] = each["loss"]
        elif each["kind"] == "file" and database_of(path) in outdated:
            news["lost"][fd] = f"the lock and the open file {database_of(path)}"
        elif each["kind"] == "file":
            info = None
            with suppress(OSError):
                info = os.stat(path)
            if info is None or same_files and f"{info.st_dev}:{info.st_ino}" != each["identity"]:
                news["lost"][fd] = f"the open file {path}, which has been removed or replaced"
            elif same_files and _SPILLED in path and each["stamp"] != [info.st_size, info.st_mtime_ns]:
                news["lost"][fd] = "the data that DuckDB had spilled to temporary files, which have been written over"
            elif not same_files and stat.S_ISDIR(info.st_mode) and each["position"] not in _FOLDER_ENDS:
                news["lost"][fd] = f"the listing of {path}, which was half read"
            elif stat.S_ISREG(info.st_mode):
                compare(each, info, same_files, news)


def compare(each: Json, info: os.stat_result, same_files: bool, news: Json) -> None:
    """An archive's index or a compressor's state, being restored, no longer matches a file that has moved on."""
    fd, path, (size, time) = str(each["fd"]), each["path"], each["stamp"]
    if each["flags"] & os.O_ACCMODE == os.O_RDONLY:
        if not same_files and info.st_size != size:
            news["changed"][fd] = f"the open file {path}, which has changed"
    elif (info.st_size, info.st_mtime_ns) != (size, time):
        news["changed"][fd] = f"the open file {path}, which holds later writes"
        if info.st_size > size and (each["position"] == size or each["flags"] & os.O_APPEND):
            news["grown"][fd] = size


class _Builder:
    """Keeps 0 and 1 free until the end, so that it knows the number of each new descriptor."""

    def __init__(self, saved: list[Json], received: int) -> None:
        self.calls = Calls()
        # The calls without which a descriptor is lost.
        self.needed: list[tuple[int, int]] = []
        self._saved = saved
        taken = {each["fd"] for each in saved}
        self._free = (fd for fd in itertools.count(received + 2) if fd not in taken)
        self._spares: list[int] = []
        self._given: dict[str, int] = {}
        self._pairs: set[str] = set()
        self._detours = {fd: self._spare() for fd in (0, 1) if fd in taken}

    def _spare(self) -> int:
        self._spares.append(next(self._free))
        return self._spares[-1]

    def _for_now(self, fd: int) -> int:
        return self._detours.get(fd, fd)

    def _place(self, source: int, each: Json, may_fail: bool = False) -> None:
        self.calls.add(linux.DUP3, source, self._for_now(each["fd"]), each["flags"] & os.O_CLOEXEC, may_fail=may_fail)

    def keep_received(self, names: list[str]) -> None:
        calls = self.calls
        for fd, name in enumerate(names, 1):
            self._given[name] = self._spare()
            calls.add(linux.DUP3, fd, self._given[name])
        for fd in range(len(names) + 1):
            calls.add(linux.CLOSE, fd)
        calls.add(linux.OPEN, calls.put(b"/"), os.O_PATH)
        for each in self._saved:
            self._place(0, {"fd": each["fd"], "flags": os.O_CLOEXEC})
        calls.add(linux.CLOSE, 0)

    def make(self, each: Json) -> None:
        calls, kind = self.calls, each["kind"]
        if kind in ("channel", "stdout", "stderr"):
            self._place(self._given[kind], each)
            return
        if kind in ("pipe", "pair"):
            self._make_pair(each["path"], kind)
            return
        if kind == "eventfd":
            calls.add(linux.EVENTFD, 0, each["semaphore"])
            calls.add(linux.WRITE, 0, calls.put(struct.pack("Q", each["count"])), 8)
        elif kind == "epoll":
            calls.add(linux.EPOLL_CREATE, 0)
        elif kind == "timerfd":
            calls.add(linux.TIMERFD_CREATE, each["clock"])
            calls.add(linux.TIMERFD_SETTIME, 0, 0, calls.put(struct.pack("4q", *each["times"])))
        elif kind == "signalfd":
            calls.add(linux.SIGNALFD, -1, calls.put(struct.pack("Q", each["signals"])), 8)
        else:
            path = f"/proc/self/fd/{self._given[each['identity']]}" if kind == "nameless" else each["path"]
            flags = each["flags"] & _OPEN_FLAGS | os.O_NONBLOCK | os.O_NOCTTY
            self.needed.append((each["fd"], calls.add(linux.OPEN, calls.put(os.fsencode(path)), flags, may_fail=True)))
            calls.add(linux.LSEEK, 0, each["position"], os.SEEK_SET, may_fail=True)
        calls.add(linux.FCNTL, 0, fcntl.F_SETFL, each["flags"], may_fail=True)
        self._place(0, each, may_fail=True)
        calls.add(linux.CLOSE, 0, may_fail=True)

    def _make_pair(self, path: str, kind: str) -> None:
        if path in self._pairs:
            return
        self._pairs.add(path)
        calls = self.calls
        if kind == "pipe":
            calls.add(linux.PIPE, calls.put(bytes(8)), os.O_NONBLOCK)
        else:
            calls.add(linux.SOCKETPAIR, _socket.AF_UNIX, _socket.SOCK_STREAM | os.O_NONBLOCK, 0, calls.put(bytes(8)))
        ends = [each for each in self._saved if (each["kind"], each["path"]) == (kind, path)]
        for each in ends:
            if "size" in each:
                calls.add(linux.FCNTL, 1, _F_SETPIPE_SZ, each["size"])
            if content := bytes.fromhex(each.get("content", "")):
                calls.add(linux.WRITE, 1 if kind == "pipe" else 1 - each["side"], calls.put(content), len(content))
        for each in ends:
            calls.add(linux.FCNTL, each["side"], fcntl.F_SETFL, each["flags"])
            self._place(each["side"], each)
        calls.add(linux.CLOSE, 0)
        calls.add(linux.CLOSE, 1)

    def finish(self, alive: list[Json]) -> None:
        calls, numbers = self.calls, {each["fd"] for each in alive}
        for each in alive:
            if "twin" in each:
                self._place(self._for_now(each["twin"]), each)
        for each in self._saved:
            if each["fd"] in self._detours:
                calls.add(linux.DUP3, self._detours[each["fd"]], each["fd"], each["flags"] & os.O_CLOEXEC)
        for fd in self._spares:
            calls.add(linux.CLOSE, fd)
        # Only now: closing any descriptor of a file would give up its locks, and epoll goes by the number.
        for each in alive:
            if "twin" not in each:
                for lock in each.get("locks", ()):
                    self.needed.append((each["fd"], self._lock(each["fd"], *lock)))
                for fd, events, data in each.get("watched", ()):
                    if fd in numbers:
                        event = calls.put(struct.pack("=IQ", events, data))
                        calls.add(linux.EPOLL_CTL, each["fd"], _EPOLL_ADD, fd, event, may_fail=True)

    def _lock(self, fd: int, style: str, access: str, first: str, last: str) -> int:
        calls, writes = self.calls, access == "WRITE"
        if style == "FLOCK":
            return calls.add(
                linux.FLOCK, fd, (fcntl.LOCK_EX if writes else fcntl.LOCK_SH) | fcntl.LOCK_NB, may_fail=True
            )
        length = 0 if last == "EOF" else int(last) - int(first) + 1
        lock = struct.pack("hhqqi4x", fcntl.F_WRLCK if writes else fcntl.F_RDLCK, os.SEEK_SET, int(first), length, 0)
        command = _F_OFD_SETLK if style == "OFDLCK" else fcntl.F_SETLK
        return calls.add(linux.FCNTL, fd, command, calls.put(lock), may_fail=True)
