"""Describes a stopped kernel's descriptors well enough to make them again. reopening.py does that."""

import _socket
import ctypes
import fcntl
import os
import stat
import struct

from ..light import suppress
from ..wire import Json
from . import calls as linux
from .calls import Calls
from .tracee import Tracee, read_file

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# A database keeps its journal beside it, and locks only some of these files.
_COMPANIONS = ("-wal", "-shm", "-journal", ".wal")
_WAKE_UP_BYTES = 4096
_F_SETPIPE_SZ, _F_GETPIPE_SZ = 1031, 1032
_UNNAMED = struct.pack("H", _socket.AF_UNIX)
_libc = ctypes.CDLL(None)


def survey(process: Tracee, ours: dict[str, str], quiet_peer: str, all_pipes: bool) -> list[Json]:
    """Each has a "kind". Those in `ours` lead to the supervisor, and connections to `quiet_peer` go unnamed.

    Event loops wake themselves through non-blocking pipes or socket pairs, so those always come back.
    """
    folder = f"/proc/{process.pid}"
    found: list[Json] = []
    alike: dict[tuple[str, bytes], list[Json]] = {}
    for fd in sorted(map(int, os.listdir(f"{folder}/fd"))):
        target, text = os.readlink(f"{folder}/fd/{fd}"), read_file(f"{folder}/fdinfo/{fd}")
        position, flags, rest = text.split(b"\n", 2)
        each: Json = {"fd": fd, "flags": int(flags.split()[1], 8), "position": int(position.split()[1]), "path": target}
        found.append(each)
        if target in ours:
            each["kind"] = ours[target]
        else:
            _describe(each, os.stat(f"{folder}/fd/{fd}"), [line.split() for line in rest.splitlines()])
            if each["kind"] not in ("lost", "device", "socket", "pipe"):
                alike.setdefault((target, position), []).append(each)
    _find_twins(process, [group for group in alike.values() if len(group) > 1])
    _pair_pipes(folder, [each for each in found if each["kind"] == "pipe"], all_pipes)
    _pair_sockets(process, [each for each in found if each["kind"] == "socket"], quiet_peer)
    return found


def _describe(each: Json, info: os.stat_result, lines: list[list[bytes]]) -> None:
    path, fields = each["path"], {line[0]: line[1:] for line in lines if line}
    if path in _DEVICES:
        each["kind"] = "device"
    elif path == "anon_inode:[eventfd]":
        semaphore = fields.get(b"eventfd-semaphore:") == [b"1"]
        each.update(kind="eventfd", count=int(fields[b"eventfd-count:"][0], 16), semaphore=semaphore)
    elif path == "anon_inode:[eventpoll]":
        watched = [[int(line[1]), int(line[3], 16), int(line[5], 16)] for line in lines if line[:1] == [b"tfd:"]]
        each.update(kind="epoll", watched=watched)
    elif path == "anon_inode:[timerfd]":
        times = [int(part.strip(b"(,)")) for name in (b"it_interval:", b"it_value:") for part in fields[name]]
        if fields[b"ticks:"] != [b"0"]:  # it has run out, and has not been read
            times[2:] = 0, 1
        each.update(kind="timerfd", clock=int(fields[b"clockid:"][0]), times=times)
    elif path == "anon_inode:[signalfd]":
        each.update(kind="signalfd", signals=int(fields[b"sigmask:"][0], 16))
    elif path.startswith("pipe:"):
        each["kind"] = "pipe"
    elif path.startswith("socket:"):
        each.update(kind="socket", inode=info.st_ino)
    elif path.startswith("/") and (stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode)):
        is_file = stat.S_ISREG(info.st_mode)
        each["kind"] = "nameless" if is_file and path.endswith(" (deleted)") and not os.path.exists(path) else "file"
        each.update(identity=f"{info.st_dev}:{info.st_ino}", stamp=[info.st_size, info.st_mtime_ns] if is_file else [])
        if locks := [line for line in lines if line[:1] == [b"lock:"]]:
            each["locks"] = [[word.decode() for word in (line[2], line[4], *line[-2:])] for line in locks]
            each["companions"] = stamp_database(path)
    else:
        _lose(each, "the pipe" if stat.S_ISFIFO(info.st_mode) else path)


def database_of(path: str) -> str:
    return next((path.removesuffix(ending) for ending in _COMPANIONS if path.endswith(ending)), path)


def stamp_database(path: str) -> list[list[int]]:
    stamps: list[list[int]] = []
    for ending in ("", *_COMPANIONS):
        stamps.append([])
        with suppress(OSError):
            info = os.stat(database_of(path) + ending)
            if ending != "-shm":  # which readers write to as well
                stamps[-1] += info.st_size, info.st_mtime_ns
    return stamps


def _lose(each: Json, what: str) -> None:
    each.update(kind="lost", loss=what and f"{what} on descriptor {each['fd']}")


def _find_twins(process: Tracee, groups: list[list[Json]]) -> None:
    """Finds the descriptors that dup made of each other. Containers refuse kcmp, which would tell.

    Twins share their flags. So each writes its index into one flag, a bit at a time, and reads the last twin's.
    """
    calls, reads = Calls(), []
    for group in groups:
        for bit in range((len(group) - 1).bit_length()):
            for index, each in enumerate(group):
                flags = each["flags"] & ~os.O_NONBLOCK | (index >> bit & 1) * os.O_NONBLOCK
                calls.add(linux.FCNTL, each["fd"], fcntl.F_SETFL, flags, may_fail=True)
            reads += [(each, bit, calls.add(linux.FCNTL, each["fd"], fcntl.F_GETFL)) for each in group]
        for each in group:
            calls.add(linux.FCNTL, each["fd"], fcntl.F_SETFL, each["flags"], may_fail=True)
    if not calls:
        return
    process.run(calls)
    last = dict.fromkeys((each["fd"] for each, _, _ in reads), 0)
    for each, bit, call in reads:
        last[each["fd"]] |= bool(calls.result(call) & os.O_NONBLOCK) << bit
    for group in groups:
        for index, each in enumerate(group):
            if last[each["fd"]] > index and not each["flags"] & os.O_PATH:
                each["twin"] = group[last[each["fd"]]]["fd"]


def _pair_pipes(folder: str, ends: list[Json], all_pipes: bool) -> None:
    pipes: dict[str, list[Json]] = {}
    for each in ends:
        pipes.setdefault(each["path"], []).append(each)
    for pipe in pipes.values():
        sides = {each["flags"] & os.O_ACCMODE for each in pipe}
        if sides == {os.O_RDONLY, os.O_WRONLY} and (all_pipes or any(each["flags"] & os.O_NONBLOCK for each in pipe)):
            for each in pipe:
                each["side"] = each["flags"] & os.O_ACCMODE
            pipe[0]["size"], pipe[0]["content"] = _peek(f"{folder}/fd/{pipe[0]['fd']}")
        else:
            for each in pipe:
                _lose(each, "the pipe")


def _peek(path: str) -> tuple[int, str]:
    fds = [os.open(path, os.O_RDONLY | os.O_NONBLOCK)]
    try:
        fds += os.pipe()
        size = fcntl.fcntl(fds[0], _F_GETPIPE_SZ)
        fcntl.fcntl(fds[2], _F_SETPIPE_SZ, size)
        count = _libc.tee(fds[0], fds[2], ctypes.c_size_t(size), 2)  # which copies, and does not wait
        return size, os.read(fds[1], count).hex() if count > 0 else ""
    finally:
        for fd in fds:
            os.close(fd)


def _pair_sockets(process: Tracee, sockets: list[Json], quiet_peer: str) -> None:
    """The two ends of a pair have no address, were connected by this process, and have neighbouring inodes."""
    calls, places = Calls(), []
    for each in sockets:
        own, peer, maker, kind = (calls.put(struct.pack("q", 112) + bytes(112)) for _ in range(4))
        calls.add(linux.GETSOCKNAME, each["fd"], own + 8, own, may_fail=True)
        calls.add(linux.GETPEERNAME, each["fd"], peer + 8, peer, may_fail=True)
        calls.add(
            linux.GETSOCKOPT, each["fd"], _socket.SOL_SOCKET, _socket.SO_PEERCRED, maker + 8, maker, may_fail=True
        )
        calls.add(linux.GETSOCKOPT, each["fd"], _socket.SOL_SOCKET, _socket.SO_TYPE, kind + 8, kind, may_fail=True)
        places.append((own, peer, maker, kind))
    if calls:
        process.run(calls)
    ends: dict[int, list[Json]] = {}
    for each, place in zip(sockets, places, strict=True):
        own_name, peer_name, credentials, type_ = (calls.read(at + 8, calls.word(at)) for at in place)
        made_here = credentials[:4] == struct.pack("i", process.pid) and type_ == struct.pack("i", _socket.SOCK_STREAM)
        if own_name == peer_name == _UNNAMED and made_here and each["flags"] & os.O_NONBLOCK:
            ends.setdefault(each["inode"], []).append(each)
        is_quiet = quiet_peer and peer_name.rstrip(b"\0") == _UNNAMED + os.fsencode(quiet_peer).rstrip(b"\0")
        _lose(each, "" if is_quiet else "the socket")
    calls, peeks = Calls(), []
    for inode in sorted(ends):
        if inode in ends and inode + 1 in ends:
            for side in (0, 1):
                twins, room = ends.pop(inode + side), calls.put(bytes(_WAKE_UP_BYTES))
                for each in twins:
                    each.update(kind="pair", path=f"socket:[{inode}]", side=side)
                peek = calls.add(linux.RECVFROM, twins[0]["fd"], room, _WAKE_UP_BYTES, _socket.MSG_PEEK, may_fail=True)
                peeks.append((twins[0], room, peek))
    if calls:
        process.run(calls)
    for each, room, peek in peeks:
        each["content"] = calls.read(room, max(calls.result(peek), 0)).hex()
    # A pair that is this full, or half shut, carries more than wake-ups.
    busy = {each["path"] for each, _, peek in peeks if calls.result(peek) in (0, _WAKE_UP_BYTES)}
    for each in sockets:
        if each["kind"] == "pair" and each["path"] in busy:
            _lose(each, "the socket")
