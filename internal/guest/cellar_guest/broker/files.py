"""Carries out the calls that name a file."""

import ctypes
import errno
import os
import stat
import struct

from .calls import CONTINUE, Call, checked, fail, libc, signed
from .disk import BLOCK, Disk
from .family import Family
from .view import AT_FDCWD, DEVICE, MAX_LINKS, PROC, SCRATCH, TERMINALS, Found, View
from .waits import Waits

AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_TMPFILE = os.O_TMPFILE & ~os.O_DIRECTORY
_CHANGES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_PASSED_ON = _CHANGES | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_DIRECTORY | os.O_NOATIME
# Below a folder with a longer path, files could be made that no real path is short enough to measure or remove.
_LONGEST_FOLDER = 3000
_SET_ID = stat.S_ISUID | stat.S_ISGID
_STAT_SIZE = 144 if os.uname().machine == "x86_64" else 128
_STATX_SIZE = 256
_RENAME_NOREPLACE_OR_EXCHANGE = 3
_WRITABLE_IN_PROC = (b"/oom_score_adj", b"/comm", b"/clear_refs", b"/mem")


class Files:
    def __init__(self, family: Family, view: View, disk: Disk, waits: Waits, numbers: dict[str, int]) -> None:
        self._family, self._view, self._disk, self._waits, self._numbers = family, view, disk, waits, numbers
        self._buffer = ctypes.create_string_buffer(_STATX_SIZE)

    def _path(self, call: Call, folder: int, address: int) -> bytes:
        return self._view.absolute(call.tid, folder, call.string(address))

    def _find(self, call: Call, folder: int, address: int, flags: int = 0) -> Found:
        return self._find_named(call, folder, call.string(address), flags)

    def _find_named(self, call: Call, folder: int, path: bytes, flags: int) -> Found:
        view = self._view
        if not path and flags & AT_EMPTY_PATH:
            return view.held(call.tid, folder)
        return view.find(call.tid, view.absolute(call.tid, folder, path), not flags & AT_SYMLINK_NOFOLLOW)

    def _entry(self, call: Call, folder: int, address: int) -> tuple[Found, bytes]:
        return self._view.parent(call.tid, self._path(call, folder, address))

    def _masked(self, call: Call, mode: int) -> int:
        """The host's own mount would honour the set-id bits."""
        return mode & 0o7777 & ~_SET_ID & ~self._family.status(call.tid, b"Umask", 8)

    def may_grow(self, found: Found) -> None:
        found.require_writable()
        if found.mount.kind == SCRATCH:
            self._disk.before_growth()

    def _may_add(self, folder: Found, name: bytes) -> None:
        """As in the kernel, a name that is taken comes before other errors."""
        if folder.path + b"/" + name.rstrip(b"/") in self._view.mounts:
            fail(errno.EEXIST)
        try:
            self.may_grow(folder)
            if len(folder.path) > _LONGEST_FOLDER:
                fail(errno.ENAMETOOLONG)
        except OSError:
            if os.access(name.rstrip(b"/"), os.F_OK, dir_fd=folder.fd, follow_symlinks=False):
                fail(errno.EEXIST)
            raise

    def _may_remove(self, folder: Found, name: bytes) -> None:
        if self._view.holds_mount(folder.path + b"/" + name.rstrip(b"/")):
            fail(errno.EBUSY)
        folder.require_writable()

    def openat(self, call: Call, folder: int, address: int, flags: int, mode: int) -> int:
        view, path = self._view, call.string(address)
        # With these flags the kernel can only read, and Landlock holds it to what the sandbox may.
        if not flags & (_CHANGES | os.O_CREAT | _TMPFILE) and (
            view.is_plain(path) or (flags & os.O_PATH and path == b"/")
        ):
            return CONTINUE
        if stands_in := flags & os.O_PATH:  # such a descriptor cannot be handed over, so one for reading stands in
            flags = flags & (os.O_CLOEXEC | os.O_DIRECTORY | os.O_NOFOLLOW) | os.O_NONBLOCK
        path = view.absolute(call.tid, folder, path)
        if path == b"/dev/tty":
            path = view.terminal_of(call.tid)
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        for _ in range(MAX_LINKS):
            try:
                found = view.find(call.tid, path, not (exclusive or flags & os.O_NOFOLLOW))
            except FileNotFoundError:
                if not flags & os.O_CREAT:
                    raise
            else:
                with found:
                    if exclusive:
                        fail(errno.EEXIST)
                    if stands_in and stat.S_ISLNK(os.fstat(found.fd).st_mode):
                        # Nothing can stand in for a link. libc's lchmod asks for one, and passes this error on.
                        fail(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.EOPNOTSUPP)
                    if stands_in and not found.path and found.mount.writable and os.path.isfile(found.link):
                        flags |= os.O_RDWR  # or this memory file could never be opened for writing again
                    return self._open_found(call, found, flags, mode)
            parent, name = view.parent(call.tid, path)
            with parent:
                try:
                    self._may_add(parent, name)
                    how = flags & _PASSED_ON | os.O_CREAT | os.O_EXCL
                    return _hand_over(call, os.open(name, how, self._masked(call, mode), dir_fd=parent.fd), flags)
                except FileExistsError:  # made just now by another, or a link to a file that is yet to be
                    if exclusive:
                        raise
                    with view.find(call.tid, path, False) as taken:
                        if stat.S_ISLNK(os.fstat(taken.fd).st_mode):
                            path = os.path.join(parent.path + b"/", view.read_link(call.tid, taken))
        raise OSError(errno.ELOOP, "")

    def _open_found(self, call: Call, found: Found, flags: int, mode: int) -> int:
        view, kind = self._view, stat.S_IFMT(os.fstat(found.fd).st_mode)
        how = flags & _PASSED_ON | os.O_NOCTTY | os.O_CLOEXEC
        if flags & _TMPFILE:
            self.may_grow(found)
            how |= _TMPFILE | flags & os.O_EXCL
            return _hand_over(call, os.open(b".", how, self._masked(call, mode), dir_fd=found.fd), flags)
        if kind == stat.S_IFLNK:
            fail(errno.ELOOP)
        elif kind == stat.S_IFDIR:
            if flags & (_CHANGES | os.O_CREAT):
                fail(errno.EISDIR)
            if found.path == b"/proc":
                view.list_processes()
        elif kind in (stat.S_IFCHR, stat.S_IFBLK):
            if found.mount.kind not in (DEVICE, TERMINALS):
                fail(errno.EACCES)
        elif kind == stat.S_IFIFO:
            found.require_writable()
            if not flags & os.O_NONBLOCK:
                return self._open_pipe(call, found, how, flags)
        elif flags & _CHANGES and found.mount.kind == PROC:
            if not (found.path.endswith(_WRITABLE_IN_PROC) and found.path.split(b"/")[2].isdigit()):
                fail(errno.EACCES)
        elif flags & _CHANGES:
            if flags & os.O_TRUNC and found.mount.kind == SCRATCH:
                os.truncate(found.link, 0)  # which may be what makes room
            self.may_grow(found)
        elif found.mount.kind == PROC and found.path.endswith((b"/maps", b"/smaps")):
            return _hand_over(call, self._copy_mappings(found), flags)
        return _hand_over(call, os.open(b"%d" % found.fd, how, dir_fd=view.own_descriptors), flags)

    def _copy_mappings(self, found: Found) -> int:
        with open(found.link, "rb", buffering=0) as file:
            text = self._view.rename_mappings(file.read())
        with open(checked(libc.syscall(self._numbers["memfd_create"], b"maps", 0)), "wb") as copy:
            copy.write(text)
            return os.open(b"%d" % copy.fileno(), os.O_RDONLY, dir_fd=self._view.own_descriptors)

    def _open_pipe(self, call: Call, found: Found, how: int, flags: int) -> int:
        pipe = Found(os.dup(found.fd), found.path, found.mount)

        def wait(call: Call) -> int:
            with pipe:
                fd = checked(libc.open(pipe.link, how))
            self._waits.stop_interrupts()
            return _hand_over(call, fd, flags)

        try:
            return self._waits.start(call, wait)
        except OSError:
            os.close(pipe.fd)
            raise

    def _describe(self, call: Call, name: str, arguments: tuple[object, ...], address: int, size: int) -> int:
        checked(libc.syscall(self._numbers[name], *arguments))
        call.write(address, self._buffer.raw[:size])
        return 0

    def newfstatat(self, call: Call, folder: int, address: int, result: int, flags: int) -> int:
        path = call.string(address)
        if self._view.is_plain(path):
            return CONTINUE
        with self._find_named(call, folder, path, flags) as found:
            return self._describe(call, "fstat", (found.fd, self._buffer), result, _STAT_SIZE)

    def statx(self, call: Call, folder: int, address: int, flags: int, mask: int, result: int) -> int:
        path = call.string(address)
        if self._view.is_plain(path):
            return CONTINUE
        with self._find_named(call, folder, path, flags) as found:
            arguments = (found.fd, b"", AT_EMPTY_PATH, signed(mask), self._buffer)
            return self._describe(call, "statx", arguments, result, _STATX_SIZE)

    def statfs(self, call: Call, address: int, result: int) -> int:
        with self._find(call, AT_FDCWD, address) as found:
            checked(libc.syscall(self._numbers["fstatfs"], found.fd, self._buffer))
        fields = list(struct.unpack_from("15q", self._buffer))
        if found.mount.kind == SCRATCH:
            free = max(0, self._disk.limit - self._disk.used()) // BLOCK
            fields[1:5], fields[9] = (BLOCK, self._disk.limit // BLOCK, free, free), BLOCK
        elif not found.mount.writable:
            fields[10] |= os.ST_RDONLY
        call.write(result, struct.pack("15q", *fields))
        return 0

    def faccessat2(self, call: Call, folder: int, address: int, mode: int, flags: int) -> int:
        with self._find(call, folder, address, flags) as found:
            if mode & os.W_OK and found.mount.kind not in (DEVICE, TERMINALS):
                found.require_writable()
            if mode & os.X_OK and found.mount.kind == SCRATCH and os.fstat(found.fd).st_mode & stat.S_IXUSR:
                mode &= ~os.X_OK  # we start scripts ourselves, even where the host's mount is noexec
            return checked(libc.access(found.link, signed(mode))) if signed(mode) else 0

    def readlinkat(self, call: Call, folder: int, address: int, result: int, size: int) -> int:
        with self._find(call, folder, address, AT_SYMLINK_NOFOLLOW) as found:
            if signed(size) <= 0 or not stat.S_ISLNK(os.fstat(found.fd).st_mode):
                fail(errno.EINVAL)
            target = self._view.read_link(call.tid, found)[: signed(size)]
        call.write(result, target)
        return len(target)

    def getcwd(self, call: Call, result: int, size: int) -> int:
        path = self._view.folder_of(call.tid, AT_FDCWD) + b"\0"
        if not os.stat(b"%d/cwd" % call.tid, dir_fd=self._family.proc).st_nlink:
            fail(errno.ENOENT)
        if len(path) > size:
            fail(errno.ERANGE)
        call.write(result, path)
        return len(path)

    def mkdirat(self, call: Call, folder: int, address: int, mode: int) -> int:
        parent, name = self._entry(call, folder, address)
        with parent:
            self._may_add(parent, name)
            os.mkdir(name, self._masked(call, mode) | _kept_on_folders(parent), dir_fd=parent.fd)
        return 0

    def mknodat(self, call: Call, folder: int, address: int, mode: int) -> int:
        kind = mode & 0o170000
        if kind not in (0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            fail(errno.EPERM)
        parent, name = self._entry(call, folder, address)
        with parent:
            self._may_add(parent, name)
            node = (self._numbers["mknodat"], parent.fd, name, kind | self._masked(call, mode), 0)
            return checked(libc.syscall(*node))

    def symlinkat(self, call: Call, target: int, folder: int, address: int) -> int:
        parent, name = self._entry(call, folder, address)
        with parent:
            self._may_add(parent, name)
            os.symlink(call.string(target), name, dir_fd=parent.fd)
        return 0

    def linkat(self, call: Call, old_folder: int, old: int, folder: int, address: int, flags: int) -> int:
        how = flags & AT_EMPTY_PATH | (0 if flags & AT_SYMLINK_FOLLOW else AT_SYMLINK_NOFOLLOW)
        with self._find(call, old_folder, old, how) as found:
            parent, name = self._entry(call, folder, address)
            with parent:
                self._may_add(parent, name)
                _require_one_place(found, parent)
                return checked(libc.linkat(AT_FDCWD, found.link, parent.fd, name, AT_SYMLINK_FOLLOW))

    def unlinkat(self, call: Call, folder: int, address: int, flags: int) -> int:
        parent, name = self._entry(call, folder, address)
        with parent:
            self._may_remove(parent, name)
            checked(libc.unlinkat(parent.fd, name, signed(flags)))
        self._disk.after_removal()
        return 0

    def renameat2(self, call: Call, old_folder: int, old: int, folder: int, address: int, flags: int) -> int:
        if signed(flags) & ~_RENAME_NOREPLACE_OR_EXCHANGE:
            fail(errno.EINVAL)
        source, old_name = self._entry(call, old_folder, old)
        with source:
            parent, name = self._entry(call, folder, address)
            with parent:
                self._may_remove(parent, name)
                _require_one_place(source, parent)
                self._may_remove(source, old_name)
                arguments = (source.fd, old_name, parent.fd, name, signed(flags))
                return checked(libc.syscall(self._numbers["renameat2"], *arguments))

    def truncate(self, call: Call, address: int, size: int) -> int:
        with self._find(call, AT_FDCWD, address) as found:
            found.require_writable()
            if size > os.fstat(found.fd).st_size:
                self.may_grow(found)
                if size > self._disk.limit:
                    fail(errno.EFBIG if size < 1 << 63 else errno.EINVAL)
            os.truncate(found.link, size)
        self._disk.after_removal()
        return 0

    def _changed(self, call: Call, folder: int, address: int, flags: int) -> Found:
        """Finds a file whose attributes are to change. A null path stands for the descriptor itself."""
        found = self._find(call, folder, address, flags) if address else self._view.held(call.tid, folder)
        if not found.mount.writable:
            os.close(found.fd)
            fail(errno.EROFS)
        return found

    def fchmodat2(self, call: Call, folder: int, address: int, mode: int, flags: int) -> int:
        with self._changed(call, folder, address, flags) as found:
            kind = stat.S_IFMT(os.fstat(found.fd).st_mode)
            if kind == stat.S_IFLNK:
                fail(errno.EOPNOTSUPP)
            if kind == stat.S_IFDIR:
                mode |= _kept_on_folders(found)
            elif mode & _SET_ID:
                fail(errno.EPERM)
            os.chmod(found.link, mode & 0o7777)
        return 0

    def fchownat(self, call: Call, folder: int, address: int, user: int, group: int, flags: int) -> int:
        with self._changed(call, folder, address, flags) as found:
            return checked(libc.fchownat(found.fd, b"", signed(user), signed(group), AT_EMPTY_PATH))

    def utimensat(self, call: Call, folder: int, address: int, times: int, flags: int) -> int:
        return self._set_times(call, folder, address, call.read(times, 32) if times else None, flags)

    def futimesat(self, call: Call, folder: int, address: int, times: int) -> int:
        if not times:
            return self._set_times(call, folder, address, None, 0)
        used, used_micro, changed, changed_micro = struct.unpack("4q", call.read(times, 32))
        if not (0 <= used_micro < 10**6 and 0 <= changed_micro < 10**6):
            fail(errno.EINVAL)
        pair = struct.pack("4q", used, used_micro * 1000, changed, changed_micro * 1000)
        return self._set_times(call, folder, address, pair, 0)

    def utime(self, call: Call, address: int, times: int) -> int:
        pair = call.read(times, 8) + bytes(8) + call.read(times + 8, 8) + bytes(8) if times else None
        return self._set_times(call, AT_FDCWD, address, pair, 0)

    def _set_times(self, call: Call, folder: int, address: int, times: "bytes | None", flags: int) -> int:
        with self._changed(call, folder, address, flags) as found:
            return checked(libc.utimensat(AT_FDCWD, found.link, times, 0))


def _hand_over(call: Call, fd: int, flags: int) -> int:
    try:
        return call.answer_with(fd, flags)
    finally:
        os.close(fd)


def _kept_on_folders(found: Found) -> int:
    """A folder that the broker could not list would hide its files from the disk limit."""
    return stat.S_IRUSR | stat.S_IXUSR if found.mount.kind == SCRATCH else 0


def _require_one_place(old: Found, new: Found) -> None:
    """A second name elsewhere would get around a read-only mount, or the disk limit."""
    if old.mount is not new.mount and not old.mount.kind == new.mount.kind == SCRATCH:
        fail(errno.EXDEV)
