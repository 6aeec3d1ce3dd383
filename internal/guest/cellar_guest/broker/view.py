"""The file system as the sandbox sees it: real folders, each shown at a path.

Every look-up starts from the descriptor of one such folder, and the kernel is
told to follow no link and to stay below it. Links are read and followed here,
in the sandbox's terms. What comes back is a descriptor, so it cannot change
between a check and its use.
"""

import ctypes
import errno
import os
import stat
import struct

from ..light import Any, suppress
from .calls import PATH_MAX, checked, fail, libc, signed
from .family import TERMINAL, Family

AT_FDCWD = -100
MAX_LINKS = 40
# What a mount is. Code can write below the first two, and the disk limit covers the first.
SCRATCH, WRITABLE, READ_ONLY, DEVICE, TERMINALS, PROC = (
    "scratch",
    "writable",
    "read-only",
    "device",
    "terminals",
    "proc",
)

_MOST_KNOWN = 4096
_OPENAT2 = 437
_BENEATH_WITHOUT_LINKS = 0x08 | 0x04
_REFUSE_LINK = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _BENEATH_WITHOUT_LINKS)
_WITHOUT_LINKS = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, 0x04)
_KEEP_LINK = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC | os.O_NOFOLLOW, 0, _BENEATH_WITHOUT_LINKS)

# All of /proc that is shown, besides the sandbox's processes.
_PROC_FACTS = b"cpuinfo diskstats filesystems loadavg meminfo stat swaps sys uptime version vmstat".split()
_PROC_LINKS = (b"self", b"thread-self", b"mounts")
_PROC_SETTINGS = (b"sys/fs/", b"sys/kernel/", b"sys/vm/", b"sys/net/core/somaxconn/")
_HIDDEN_OF_PROCESSES = {b"net", b"map_files", b"attr"}
_SHOWN_OF_SUPERVISOR = {b"stat", b"statm", b"status", b"cmdline", b"comm", b"task", b"smaps_rollup", b"oom_score_adj"}


class Mount:
    __slots__ = ("fd", "inside", "kind", "real", "writable")

    def __init__(self, inside: bytes, real: bytes, kind: str, fd: int) -> None:
        self.inside, self.real, self.kind, self.fd = inside, real, kind, fd
        self.writable = kind in (SCRATCH, WRITABLE)


# Holds pipes and memory files, which have no path.
_NOWHERE = Mount(b"", b"", WRITABLE, -1)
# A memory file that its caller cannot write already may be the one that all of a template's supervisors share.
_NOT_ITS_OWN = Mount(b"", b"", READ_ONLY, -1)


class Found:
    """A file, by a descriptor that grants no access to it."""

    __slots__ = ("fd", "mount", "path")

    def __init__(self, fd: int, path: bytes, mount: Mount) -> None:
        self.fd, self.path, self.mount = fd, path, mount

    def __enter__(self) -> "Found":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    @property
    def link(self) -> bytes:
        """A path by which the broker reaches this very file."""
        return b"/proc/self/fd/%d" % self.fd

    def require_writable(self) -> None:
        if not self.mount.writable:
            fail(errno.EROFS)


class View:
    def __init__(self, family: Family, mounts: list[list[Any]], listing: str) -> None:
        """Opens the mounts, which may lie where only the user that the broker starts as can reach."""
        self._family = family
        self.own_descriptors = os.open("/proc/self/fd", os.O_PATH)
        self.mounts: dict[bytes, Mount] = {}
        for place, (_, real, kind) in {os.fsencode(mount[0]).rstrip(b"/"): mount for mount in mounts}.items():
            fd = os.open(real, os.O_PATH)
            self.mounts[place] = Mount(place, self.real_path(fd), kind, fd)
        self._by_real = {mount.real: mount for mount in self.mounts.values()}
        self._root = self.mounts[b""]
        self._above_mounts = {place[:i] for place in self.mounts for i, byte in enumerate(place) if byte == 47}
        # A folder of empty files, which stands for /proc when that is listed.
        fd = os.open(listing, os.O_PATH)
        self._listing = self._by_real[self.real_path(fd)] = Mount(b"/proc", self.real_path(fd), READ_ONLY, fd)
        self._listed: set[bytes] = set()
        self._plain: tuple[bytes, ...] = ()
        self._known_plain: set[bytes] = set()

    def descriptors(self) -> list[int]:
        return [self._family.proc, self.own_descriptors, self._listing.fd, *(each.fd for each in self.mounts.values())]

    def settle(self) -> None:
        """Does what depends on the user that the sandbox runs as."""
        for name in _PROC_LINKS:
            os.symlink(b"self/mounts", name, dir_fd=self._listing.fd)
        self._plain = tuple(place + b"/" for place, mount in self.mounts.items() if self._is_plain(mount))

    def _is_plain(self, mount: Mount) -> bool:
        if mount.kind != READ_ONLY or mount is self._root or mount.inside in self._above_mounts:
            return False
        with suppress(OSError):
            return os.path.samestat(os.stat(mount.inside), os.fstat(mount.fd))
        return False

    def is_plain(self, path: bytes) -> bool:
        """Says whether the path is in a read-only folder that the kernel finds under the same name."""
        if path in self._known_plain:
            return True
        if not (path + b"/").startswith(self._plain) or b"/.." in path:
            return False
        # A link there may lead out of the view, which is to read as a missing file.
        if (fd := libc.syscall(_OPENAT2, AT_FDCWD, path, _WITHOUT_LINKS, 24)) < 0:
            return ctypes.get_errno() != errno.ELOOP
        os.close(fd)
        if len(self._known_plain) < _MOST_KNOWN:
            self._known_plain.add(path)
        return True

    def rename_mappings(self, text: bytes) -> bytes:
        """Puts the sandbox's paths in a list of a process's mappings."""
        moved = (mount for mount in self._by_real.values() if mount.real != mount.inside and mount.kind != DEVICE)
        for mount in sorted(moved, key=lambda mount: -len(mount.real)):
            if b" " + mount.real in text:
                for end in (b"/", b"\n"):
                    text = text.replace(b" " + mount.real + end, b" " + mount.inside + end)
        return text

    def real_path(self, fd: int) -> bytes:
        return os.readlink(b"%d" % fd, dir_fd=self.own_descriptors)

    def place_of(self, real: bytes) -> "tuple[Mount, bytes] | None":
        """Returns the mount that shows a real path, and the path there."""
        if real == b"/":
            return self._root, b"/"
        folder = real
        while folder.startswith(b"/"):
            if mount := self._by_real.get(folder):
                return mount, mount.inside + real[len(folder) :] or b"/"
            folder = folder.rpartition(b"/")[0]
        return None

    def folder_of(self, tid: int, fd: int) -> bytes:
        """Returns the path of a caller's working folder, or of one of its descriptors."""
        try:
            real = os.readlink(_entry(tid, fd), dir_fd=self._family.proc)
        except FileNotFoundError:
            fail(errno.EBADF)
        place = self.place_of(real)
        if place is None:
            fail(errno.ENOENT if real.startswith(b"/") else errno.ENOTDIR)
        return place[1]

    def absolute(self, tid: int, folder: int, path: bytes) -> bytes:
        if path.startswith(b"/"):
            return path
        if not path:
            fail(errno.ENOENT)
        return self.folder_of(tid, signed(folder)) + b"/" + path

    def held(self, tid: int, fd: int) -> Found:
        """Returns the file behind one of a caller's descriptors."""
        try:
            return self._behind(self._family.proc, _entry(tid, signed(fd)), tid)
        except FileNotFoundError:
            fail(errno.EBADF)

    def _behind(self, folder: int, link: bytes, holder: int) -> Found:
        """Follows a descriptor's link. The holder is its process, or 0 if the caller may not act for that."""
        fd = os.open(link, os.O_PATH, dir_fd=folder)
        try:
            real = self.real_path(fd)
            # Once a host folder has been moved, what has taken its name is not the sandbox's.
            if (place := self.place_of(real)) and (place[0].kind != WRITABLE or self._is_in_place(place[0])):
                return Found(fd, place[1], place[0])
            if real.startswith((b"pipe:", b"socket:")):
                return Found(fd, b"", _NOWHERE)
            if real.startswith(b"anon_inode:"):  # such as an epoll, whose inode the whole machine shares
                return Found(fd, b"", _NOT_ITS_OWN)
            if real.startswith(b"/memfd:") and not os.fstat(fd).st_nlink:
                is_own = holder and self._family.can_write(holder, int(link.rpartition(b"/")[2]), fd)
                return Found(fd, b"", _NOWHERE if is_own else _NOT_ITS_OWN)
            fail(errno.EACCES)
        except OSError:
            os.close(fd)
            raise

    def _is_in_place(self, mount: Mount) -> bool:
        return self.real_path(mount.fd) == mount.real

    def holds_mount(self, path: bytes) -> bool:
        """Linux would move a mount along with a folder above it. Here that would uncover what it hides."""
        return path in self.mounts or path in self._above_mounts

    def parent(self, tid: int, path: bytes) -> tuple[Found, bytes]:
        """Returns the folder that holds an absolute path, and the last name, with any slash after it."""
        bare = path.rstrip(b"/")
        folder, _, name = bare.rpartition(b"/")
        if name in (b"", b".", b".."):  # which no call can make, move or remove
            return self.find(tid, path + b"/"), b"."
        return self.find(tid, folder + b"/"), name + path[len(bare) : len(bare) + 1]

    def find(self, tid: int, path: bytes, follow: bool = True) -> Found:
        """Looks up an absolute path. Unless it is to be followed, a link at its end is itself the result."""
        is_folder = path.endswith((b"/", b"/."))
        names = [name for name in path.split(b"/") if name and name != b"."]
        found = None
        if b".." not in names:
            try:
                found = self._open(tid, b"/".join([b"", *names]), follow or is_folder)
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
        found = found or self._walk(tid, names, follow or is_folder)
        if is_folder and not stat.S_ISDIR(os.fstat(found.fd).st_mode):
            os.close(found.fd)
            fail(errno.ENOTDIR)
        return found

    def _walk(self, tid: int, names: list[bytes], follow: bool) -> Found:
        pending, done, links = names[::-1], b"", 0
        while pending:
            name = pending.pop()
            if name == b"..":
                done = done.rpartition(b"/")[0]
                continue
            with self._open(tid, done + b"/" + name, False) as found:
                mode = os.fstat(found.fd).st_mode
                if not stat.S_ISLNK(mode) or not (pending or follow):
                    if pending and not stat.S_ISDIR(mode):
                        fail(errno.ENOTDIR)
                    done = found.path
                    continue
                if (links := links + 1) > MAX_LINKS:
                    fail(errno.ELOOP)
                if found.mount.kind == PROC and not pending and (nameless := self._nameless(tid, done, name)):
                    return nameless
                target = self.read_link(tid, found)
            if target.startswith(b"/"):
                done = b""
            pending += [name for name in reversed(target.split(b"/")) if name and name != b"."]
            if len(pending) > PATH_MAX:
                fail(errno.ENAMETOOLONG)
        return self._open(tid, done, False)

    def _nameless(self, tid: int, folder: bytes, name: bytes) -> "Found | None":
        """Follows a link in /proc to a file that no path leads to, such as a pipe."""
        if not folder.endswith(b"/fd"):
            return None
        owner = int(folder.split(b"/")[2])
        is_own = tid == self._family.supervisor or owner == self._family.status(tid, b"Tgid")
        with self._open(tid, folder, False) as descriptors:
            found = self._behind(descriptors.fd, name, owner if is_own else 0)
        if not found.path or (found.mount.writable and not os.fstat(found.fd).st_nlink):
            return found
        os.close(found.fd)
        return None

    def read_link(self, tid: int, found: Found) -> bytes:
        if found.path in (b"/proc/self", b"/proc/thread-self"):
            pid = self._family.status(tid, b"Tgid")
            return b"%d" % pid if found.path == b"/proc/self" else b"%d/task/%d" % (pid, tid)
        target = os.readlink(b"", dir_fd=found.fd)
        place = self.place_of(target) if found.mount.kind == PROC else None
        return place[1] if place else target

    def _open(self, tid: int, path: bytes, refuse_link: bool) -> Found:
        """Opens a clean path, in which "" is the root. A link on the way is ELOOP."""
        mounts, place = self.mounts, path
        while place not in mounts:
            place = place.rpartition(b"/")[0]
        mount, rest = mounts[place], path[len(place) + 1 :]
        if mount.kind == PROC:
            return self._open_in_proc(tid, mount, rest, refuse_link)
        if mount.kind == TERMINALS and rest:
            # Opened first: if the number is the sandbox's only by now, the terminal that had it is dead.
            terminal = _beneath(mount.fd, rest, True)
            if not self._owns_terminal(rest):
                os.close(terminal)
                fail(errno.ENOENT)
            return Found(terminal, path, mount)
        try:
            return Found(_beneath(mount.fd, rest, refuse_link), path, mount)
        except FileNotFoundError:
            if path not in self._above_mounts:
                raise
        return Found(_beneath(self._root.fd, path[1:], refuse_link), path, self._root)

    def _open_in_proc(self, tid: int, mount: Mount, rest: bytes, refuse_link: bool) -> Found:
        path, family = b"/proc/" + rest, self._family
        first, _, below = rest.partition(b"/")
        if not rest or first in _PROC_LINKS:
            return Found(_beneath(self._listing.fd, rest, refuse_link), path.rstrip(b"/"), self._listing)
        if not first.isdigit():
            on_the_way = any(setting.startswith(rest + b"/") for setting in _PROC_SETTINGS)
            if not (rest in _PROC_FACTS or on_the_way or rest.startswith(_PROC_SETTINGS)):
                fail(errno.ENOENT)
            return Found(_beneath(mount.fd, rest, refuse_link), path, mount)
        # Opened first: if the id passes to another process after the check, nothing opens below this.
        process = _beneath(mount.fd, first, True)
        try:
            names = {name for name in below.split(b"/") if name and not name.isdigit()}
            if not family.has(int(first)) or names & _HIDDEN_OF_PROCESSES:
                fail(errno.ENOENT)
            if tid != family.supervisor and names - _SHOWN_OF_SUPERVISOR:
                owner = family.status(int(first), b"Tgid")
                # A command has the supervisor's memory until its program starts.
                if owner == family.supervisor or (b"mem" in names and owner != family.status(tid, b"Tgid")):
                    fail(errno.EACCES)
            return Found(_beneath(process, below, refuse_link), path, mount)
        finally:
            os.close(process)

    def list_processes(self) -> None:
        """Brings the stand-in for /proc up to date."""
        folder, wanted = self._listing.fd, {b"%d" % pid for pid in self._family.members()}.union(_PROC_FACTS)
        for name in self._listed - wanted:
            os.unlink(name, dir_fd=folder)
            self._listed.remove(name)
        for name in wanted - self._listed:
            os.symlink(b".", name, dir_fd=folder)
            self._listed.add(name)

    def _owns_terminal(self, name: bytes) -> bool:
        """The machine's terminals share one folder. The sandbox's are those whose other end it holds."""
        indexes: set[bytes] = set()

        def visit(pid: int, fd: int, target: bytes) -> None:
            if target.endswith(b"/ptmx"):
                indexes.add(b"%d" % self._family.descriptor_fact(pid, fd, b"tty-index"))

        self._family.each_descriptor(visit)
        return name in indexes

    def terminal_of(self, tid: int) -> bytes:
        """Returns the path that /dev/tty stands for."""
        device = self._family.stat(tid, TERMINAL)
        if not device:
            fail(errno.ENXIO)
        return b"/dev/pts/%d" % os.minor(device)


def _entry(tid: int, fd: int) -> bytes:
    return b"%d/cwd" % tid if fd == AT_FDCWD else b"%d/fd/%d" % (tid, fd)


def _beneath(folder: int, path: bytes, refuse_link: bool) -> int:
    if not path:
        return os.dup(folder)
    return checked(libc.syscall(_OPENAT2, folder, path, _REFUSE_LINK if refuse_link else _KEEP_LINK, 24))
