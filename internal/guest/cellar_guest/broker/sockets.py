"""Gives the sandbox a loopback and Unix sockets of its own, on a network that it shares with the host.

The broker makes each socket, and keeps a copy until it is connected, so that it
can bind and connect it without trusting the caller's memory. A port that code
asks for is only a name here, for a free port of the real loopback. Code reaches
the ports that it listens on, and nothing else.

There are no datagram sockets, as their every message could name another address.
"""

import _socket
import ctypes
import errno
import os
import select
import stat
import struct
from time import monotonic

from ..light import Callable, suppress
from .calls import CONTINUE, Call, checked, fail, libc, signed
from .family import Family
from .files import Files
from .view import AT_FDCWD, View
from .waits import Waits

_UNIX, _INET, _INET6 = _socket.AF_UNIX, _socket.AF_INET, _socket.AF_INET6
_NETLINK, _TYPE_MASK = 16, 0xF
_MAX_HELD = 512
_MAX_NAMES = 16384
_CLIENT_SECONDS = 0.25
_LOOPBACK = b"\x7f\0\0\1"
_MAPPED = bytes(10) + b"\xff\xff"
_LOOPBACK6 = bytes(15) + b"\1"
# The size of the shortest address, and the place of the host in it.
_LAYOUTS = {_INET: (16, slice(4, 8)), _INET6: (24, slice(8, 24))}


class _Held:
    """The broker's copy of a socket."""

    def __init__(self, socket: _socket.socket, is_datagram: bool) -> None:
        self.socket, self.is_datagram = socket, is_datagram
        self.inode = os.fstat(socket.fileno()).st_ino
        # Where a process was last seen to have it.
        self.seen_at = b""
        self.real_port = 0
        self.ports: list[tuple[int, int]] = []

    def is_listening(self) -> bool:
        return bool(self.socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN))

    def has_clients(self) -> bool:
        backlog = select.poll()
        backlog.register(self.socket, select.POLLIN)
        return bool(backlog.poll(0))


class Sockets:
    def __init__(self, family: Family, view: View, files: Files, waits: Waits, ring: Callable[[], None]) -> None:
        self._family, self._view, self._files, self._waits = family, view, files, waits
        self._held: dict[int, _Held] = {}
        # By address family and the port that code knows.
        self._ports: dict[tuple[int, int], _Held] = {}
        # The addresses that code knows, by the socket's inode: its own, and its peer's.
        self._own: dict[int, bytes] = {}
        self._peers: dict[int, bytes] = {}
        self._secret = os.urandom(12).hex().encode()
        self._abstract: dict[bytes, bytes] = {}
        # The listeners whose clients may be waiting, and when to look. `ring` has another thread call check().
        self._awaited: dict[_Held, float] = {}
        self._ring = ring

    def socket(self, call: Call, family: int, flags: int) -> int:
        family, kind = signed(family), flags & _TYPE_MASK
        if family == _NETLINK:  # when it asks for the network's interfaces, ZeroMQ aborts on most other errors
            fail(errno.EOPNOTSUPP)
        if len(self._held) >= _MAX_HELD or len(self._own) + len(self._peers) >= _MAX_NAMES:
            self._sweep()
            if len(self._held) >= _MAX_HELD:
                fail(errno.ENOBUFS)
        # Programs make one to learn their address, and expect only its use to fail.
        is_datagram = kind not in (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET)
        if is_datagram:
            family, kind = _UNIX, _socket.SOCK_SEQPACKET
        elif family != _UNIX and (family not in _LAYOUTS or kind != _socket.SOCK_STREAM):
            fail(errno.EPROTONOSUPPORT)
        held = _Held(_socket.socket(family, kind | flags & _socket.SOCK_NONBLOCK), is_datagram)
        self._held[held.inode] = held
        return call.answer_with(held.socket.fileno(), flags)

    def socketpair(self, call: Call, _family: int, flags: int, _protocol: int, address: int) -> int:
        """Stands in for a pair of datagram sockets with one that keeps messages apart too, and takes no address."""
        call.read(address, 8)
        pair = _socket.socketpair(_UNIX, _socket.SOCK_SEQPACKET | flags & _socket.SOCK_NONBLOCK)
        call.write(address, struct.pack("2i", *(call.lend(end.fileno(), flags) for end in pair)))
        return 0

    def _inode(self, call: Call, fd: int) -> int:
        try:
            target = os.readlink(b"%d/fd/%d" % (call.tid, signed(fd)), dir_fd=self._family.proc)
        except FileNotFoundError:
            fail(errno.EBADF)
        if not target.startswith(b"socket:["):
            fail(errno.ENOTSOCK)
        return int(target[8:-1])

    def _find(self, call: Call, fd: int, otherwise: int) -> _Held:
        held = self._held.get(self._inode(call, fd))
        if held is None:
            fail(otherwise)
        held.seen_at = b"%d/fd/%d" % (call.tid, signed(fd))
        return held

    def _release(self, held: _Held) -> None:
        """The copy closes once no waiting call has it either."""
        self._held.pop(held.inode, None)
        for key in held.ports:
            if self._ports.get(key) is held:
                self._ports.pop(key, None)

    def _sweep(self) -> None:
        """Lets go of the sockets that code has closed."""
        open_at: dict[int, bytes] = {}

        def visit(pid: int, fd: int, target: bytes) -> None:
            if target.startswith(b"socket:["):
                open_at[int(target[8:-1])] = b"%d/fd/%d" % (pid, fd)

        self._family.each_descriptor(visit)
        for held in list(self._held.values()):
            held.seen_at = open_at.get(held.inode, b"")
            if not held.seen_at:
                self._release(held)
        for names in (self._own, self._peers):
            for inode in names.keys() - open_at.keys():
                del names[inode]
            if len(names) >= _MAX_NAMES // 2:
                names.clear()

    def _on_port(self, family: int, port: int) -> "_Held | None":
        if (held := self._ports.get((family, port))) and not self._is_where_seen(held):
            self._sweep()
        return self._ports.get((family, port))

    def _is_where_seen(self, held: _Held) -> bool:
        with suppress(OSError):
            return os.readlink(held.seen_at, dir_fd=self._family.proc) == b"socket:[%d]" % held.inode
        return False

    def check(self) -> "float | None":
        """Lets go of closed listeners, whose clients our copy would keep waiting. Returns the time until the next."""
        for held, due in list(self._awaited.items()):
            if monotonic() < due:
                continue
            del self._awaited[held]  # first, as another client may come meanwhile
            if not held.has_clients():
                continue
            if self._is_open(held):
                self._awaited[held] = due
            else:
                self._release(held)
        return _CLIENT_SECONDS if self._awaited else None

    def _is_open(self, held: _Held) -> bool:
        if self._is_where_seen(held):
            return True
        targets: list[bytes] = []
        self._family.each_descriptor(lambda _pid, _fd, target: targets.append(target))
        return b"socket:[%d]" % held.inode in targets

    def bind(self, call: Call, fd: int, address: int, size: int) -> int:
        held, name = self._find(call, fd, errno.EINVAL), _read_address(call, address, size)
        if held.is_datagram:
            fail(errno.EACCES)
        if held.socket.family == _UNIX:
            self._bind_unix(call, held, name)
        else:
            self._bind_port(held, name)
        return 0

    def _bind_port(self, held: _Held, name: bytes) -> None:
        socket, own_family = held.socket, held.socket.family
        families, port = _parse(own_family, name, errno.EADDRNOTAVAIL)
        if held.real_port:
            fail(errno.EINVAL)
        if own_family == _INET6 and not any(name[8:24]):
            only = socket.getsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY)
            families = [_INET6] if only else [_INET6, _INET]
        if any(self._on_port(family, port) for family in families):
            fail(errno.EADDRINUSE)
        for _ in range(100):
            # A port that is asked for by number stays the socket's even after a shutdown.
            real = _free_port()
            if not port and any(self._on_port(family, real) for family in families):
                continue
            with suppress(OSError):
                _use(libc.bind, socket, _real_address(socket, real))
                break
        else:
            fail(errno.EADDRINUSE)
        held.real_port, held.ports = real, [(family, port or real) for family in families]
        self._ports.update(dict.fromkeys(held.ports, held))
        self._own[held.inode] = _with_port(own_family, name, port or real)

    def _bind_unix(self, call: Call, held: _Held, name: bytes) -> None:
        path = _unix_path(name) or b"\0" + os.urandom(3).hex()[:5].encode()
        if path.startswith(b"\0"):
            if len(self._abstract) >= _MAX_NAMES:
                fail(errno.ENOBUFS)
            self._sweep()  # a copy may be all that keeps the name taken
            held.socket.bind(self._abstract.setdefault(path, b"\0%s-%d" % (self._secret, len(self._abstract))))
        else:
            parent, last = self._view.parent(call.tid, self._view.absolute(call.tid, AT_FDCWD, path))
            with parent:
                self._files.may_grow(parent)
                os.fchdir(parent.fd)  # a socket's path is too short for any other way there
                os.umask(self._family.status(call.tid, b"Umask", 8))
                try:
                    held.socket.bind(last)
                finally:
                    os.umask(0)
            path += b"\0"
        self._own[held.inode] = struct.pack("H", _UNIX) + path

    def listen(self, call: Call, fd: int, backlog: int) -> int:
        inode = self._inode(call, fd)
        if inode not in self._held and inode in self._own and inode not in self._peers:
            return 0  # it listens already
        held = self._find(call, fd, errno.EINVAL)
        family = held.socket.family
        if family != _UNIX and not held.real_port:  # the kernel would bind it to every address of the host
            self._bind_port(held, struct.pack("H26x", family))
        held.socket.listen(signed(backlog))
        if family == _UNIX:
            self._release(held)
        return 0

    def connect(self, call: Call, fd: int, address: int, size: int) -> int:
        held, name = self._find(call, fd, errno.EISCONN), _read_address(call, address, size)
        socket, family = held.socket, held.socket.family
        # What has to stay as it is until the connection is made.
        pinned: object = None
        if held.is_datagram:
            fail(errno.ENETUNREACH if name[:2] != struct.pack("H", _UNIX) else errno.ECONNREFUSED)
        elif family != _UNIX:
            families, port = _parse(family, name, errno.ENETUNREACH)
            pinned = server = self._on_port(families[0], port)
            if server is None or not server.is_listening():
                fail(errno.ECONNREFUSED)
            self._awaited[server] = monotonic() + _CLIENT_SECONDS
            self._ring()
            real, name = _real_address(socket, server.real_port), _with_port(family, name, port)
        elif (path := _unix_path(name)).startswith(b"\0"):
            if path not in self._abstract:
                fail(errno.ECONNREFUSED)
            real = name[:2] + self._abstract[path]
        else:
            with self._view.find(call.tid, self._view.absolute(call.tid, AT_FDCWD, path)) as found:
                if not found.mount.writable or not stat.S_ISSOCK(os.fstat(found.fd).st_mode):
                    fail(errno.ECONNREFUSED)
                pinned = file = _Descriptor(os.dup(found.fd))
            real, name = name[:2] + b"/proc/self/fd/%d\0" % file.fd, name[:2] + path + b"\0"

        def wait(_: Call, pinned: object = pinned) -> int:
            try:
                _use(libc.connect, socket, real)
            except OSError as error:
                if family != _UNIX and error.errno in (errno.EINPROGRESS, errno.EINTR):
                    self._release(held)
                raise
            self._release(held)
            return 0

        self._peers[held.inode] = name
        # Even if it is non-blocking now: another thread could change that.
        return self._waits.start(call, wait)

    def getsockname(self, call: Call, fd: int, address: int, size: int) -> int:
        return _tell(call, self._own.get(self._inode(call, fd)), address, size)

    def getpeername(self, call: Call, fd: int, address: int, size: int) -> int:
        inode = self._inode(call, fd)
        return _tell(call, None if inode in self._held else self._peers.get(inode), address, size)


class _Descriptor:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        os.close(self.fd)


def _use(function: "ctypes._NamedFuncPointer", socket: _socket.socket, address: bytes) -> None:
    checked(function(socket.fileno(), address, len(address)))


def _read_address(call: Call, address: int, size: int) -> bytes:
    if not 2 <= signed(size) <= 128:
        fail(errno.EINVAL)
    return call.read(address, signed(size))


def _unix_path(name: bytes) -> bytes:
    if name[:2] != struct.pack("H", _UNIX) or len(name) > 110:
        fail(errno.EINVAL)
    return name[2:] if name[2:3] == b"\0" else name[2:].partition(b"\0")[0]


def _parse(family: int, name: bytes, elsewhere: int) -> tuple[list[int], int]:
    """Returns the family whose loopback an address means, and its port."""
    shortest, place = _LAYOUTS[family]
    if name[:2] != struct.pack("H", family):
        fail(errno.EAFNOSUPPORT)
    if len(name) < shortest:
        fail(errno.EINVAL)
    host = name[place].removeprefix(_MAPPED)
    if any(host) and host != _LOOPBACK6 and (len(host) != 4 or host[0] != 127):
        fail(elsewhere)
    return [_INET if len(host) == 4 else _INET6], int.from_bytes(name[2:4], "big")


def _with_port(family: int, name: bytes, port: int) -> bytes:
    size = 16 if family == _INET else 28
    return (name[:2] + port.to_bytes(2, "big") + name[4:]).ljust(size, b"\0")[:size]


def _real_address(socket: _socket.socket, port: int) -> bytes:
    """Both families use 127.0.0.1, as a container often has no ::1."""
    start = struct.pack("H", socket.family) + port.to_bytes(2, "big")
    if socket.family == _INET:
        return start + _LOOPBACK + bytes(8)
    with suppress(OSError):  # it is bound already
        socket.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    return start + bytes(4) + _MAPPED + _LOOPBACK + bytes(4)


def _free_port() -> int:
    probe = _socket.socket()
    try:
        _use(libc.bind, probe, _real_address(probe, 0))
        port: int = probe.getsockname()[1]
        return port
    finally:
        probe.close()


def _tell(call: Call, name: "bytes | None", address: int, size: int) -> int:
    if name is None:
        return CONTINUE
    (room,) = struct.unpack("i", call.read(size, 4))
    if room > 0:
        call.write(address, name[:room])
    call.write(size, struct.pack("i", len(name)))
    return 0
