"""Lets a forked copy give up what it shares with its parent through descriptors.

Files are opened again later, at the position that they had. Pipes, sockets and
locked files cannot be: their numbers stay taken by a handle on which every
operation fails, so that no other file can come to stand in for them.
"""

import ctypes
import fcntl
import gc
import io
import os
import stat
import struct
import sys

from .. import UNDER_GVISOR
from ..light import Any, suppress

_O_PATH: int = getattr(os, "O_PATH", 0)
SEMAPHORE = b" /dev/shm/sem."
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | _O_PATH


def open_descriptors() -> list[int]:
    found = []
    try:
        names = os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")
    except (PermissionError, FileNotFoundError):  # as in a hosted service
        names = list(map(str, range(1024)))
    for name in names:
        with suppress(OSError):  # the listing's own is closed by now
            os.get_inheritable(int(name))
            found.append(int(name))
    return found


class Descriptor:
    """One open descriptor, as it was before the fork."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._info = os.fstat(fd)
        self._inheritable = os.get_inheritable(fd)
        self._flags = fcntl.fcntl(fd, fcntl.F_GETFL) & _KEPT_FLAGS
        self._path = os.readlink(f"/proc/self/fd/{fd}")
        self._position = 0
        self._released = False
        self._loss = ""
        self.locked_path = ""
        mode = self._info.st_mode
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            with suppress(OSError):
                self._position = os.lseek(fd, 0, os.SEEK_CUR)
            with suppress(OSError), open(f"/proc/self/fdinfo/{fd}", "rb") as info:
                if b"\nlock:" in info.read():
                    self._note_lock()
        elif stat.S_ISSOCK(mode):
            self._loss = f"the socket on descriptor {fd}"
        elif stat.S_ISFIFO(mode):
            self._loss = f"the pipe on descriptor {fd}"
        elif self._path not in ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"):
            self._loss = f"{self._path} on descriptor {fd}"

    def _note_lock(self) -> None:
        self.locked_path = self._path
        self._loss = f"the lock and the open file {self._path}"

    def _is_locked(self) -> bool:
        """Asks from the copy, to which the kernel's locks are another's. gVisor does not list them."""
        query = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        with suppress(OSError):
            if struct.unpack_from("h", fcntl.fcntl(self.fd, fcntl.F_GETLK, query))[0] != fcntl.F_UNLCK:
                return True
        try:
            with open(self._path, "rb", buffering=0) as other:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _is_same(self, fd: int) -> bool:
        info = os.fstat(fd)
        return (info.st_dev, info.st_ino) == (self._info.st_dev, self._info.st_ino)

    def release(self, dead: int) -> None:
        """Runs in the copy, straight after the fork."""
        try:
            if not self._is_same(self.fd):
                return  # a library's fork handler has dealt with it
        except OSError:
            return
        if UNDER_GVISOR and stat.S_ISREG(self._info.st_mode) and self._is_locked():
            self._note_lock()
        # A file with no name cannot be found again, so it stays open, with a position of its own.
        if not self._loss and self._info.st_nlink == 0 and self._reopen(f"/proc/self/fd/{self.fd}"):
            return
        os.dup2(dead, self.fd, inheritable=False)
        self._released = True

    def restore(self) -> str:
        """Opens the file again, and names what is lost or has moved on."""
        try:
            if not self._released or not fcntl.fcntl(self.fd, fcntl.F_GETFL) & _O_PATH:
                return self._later_writes()
        except OSError:
            return ""  # its owner closed it in a fork hook
        if not self._loss and self._resume():
            return self._later_writes()
        return self._loss or f"the open file {self._path}, which has been removed or replaced"

    def _later_writes(self) -> str:
        """An archive's index or a compressor's state, being restored, no longer matches such a file."""
        info, old = os.fstat(self.fd), self._info
        writable = stat.S_ISREG(old.st_mode) and self._flags & os.O_ACCMODE != os.O_RDONLY
        if writable and self._is_same(self.fd) and (info.st_size, info.st_mtime_ns) != (old.st_size, old.st_mtime_ns):
            return f"the open file {self._path}, which holds later writes"
        return ""

    def _resume(self) -> bool:
        if not self._reopen(self._path):
            return False
        writable, size = self._flags & os.O_ACCMODE != os.O_RDONLY, self._info.st_size
        if writable and (self._position == size or self._flags & os.O_APPEND) and os.fstat(self.fd).st_size > size:
            catch_up(self.fd, size)
        return True

    def _reopen(self, path: str) -> bool:
        try:
            fd = os.open(path, self._flags | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            if not self._is_same(fd):
                return False
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETFL, self._flags)
                os.lseek(fd, self._position, os.SEEK_SET)
            os.dup2(fd, self.fd, inheritable=self._inheritable)
            return True
        finally:
            os.close(fd)


def catch_up(fd: int, old_size: int) -> None:
    """Goes to the end of a file that has grown, without repeating or overwriting what the dead kernel added."""
    objects = []
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                if value.fileno() == fd:
                    objects.append(value)
    buffers = [each for each in objects if type(each) is io.BufferedRandom]
    if not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND and any(each.tell() < old_size for each in buffers):
        return  # it has only read ahead to the end
    pending = _take_buffered(fd, objects)
    with open(f"/proc/self/fd/{fd}", "rb") as file:
        file.seek(old_size)
        written = file.read(len(pending))
    os.lseek(fd, 0, os.SEEK_END)
    os.write(fd, pending.removeprefix(written))
    for each in buffers:
        each.tell()  # which makes it look where it is


def _take_buffered(fd: int, objects: list[Any]) -> bytes:
    """Empties the buffers of the file objects on a descriptor, and returns what they held."""
    inheritable, real = os.get_inheritable(fd), os.dup(fd)
    # A Python built on an old C library, as conda's is, has no os.memfd_create.
    with open(ctypes.CDLL(None).memfd_create(b"buffered", 0), "rb", buffering=0) as catcher:
        os.dup2(catcher.fileno(), fd)
        for each in objects:
            with suppress(OSError, ValueError):
                each.flush()
        os.dup2(real, fd, inheritable=inheritable)
        os.close(real)
        catcher.seek(0)
        return catcher.read()


def is_dead(fd: int | None) -> bool:
    try:
        return fd is not None and bool(fcntl.fcntl(fd, fcntl.F_GETFL) & _O_PATH)
    except OSError:  # its owner has closed it
        return False


def together(names: list[str]) -> list[str]:
    """Gives the descriptors of one kind a single entry, since one pool has a dozen pipes."""
    entries: dict[str, str] = {}
    for name in filter(None, dict.fromkeys(names)):
        kind, _, number = name.partition(" on descriptor ")
        entries[kind] = f"{entries[kind]}, {number}" if kind in entries else name
    return list(entries.values())


def shared_memory() -> dict[int, bytes]:
    """Returns the writable mappings that a fork shares rather than copies: each one's address and description."""
    with open("/proc/self/maps", "rb") as maps:
        return {int(line.partition(b"-")[0], 16): line for line in maps if b" rw-s " in line or b" rwxs " in line}


def unrestored_memory() -> list[str]:
    """Semaphores are put back, and SQLite's index of its log belongs with the files."""
    if all(SEMAPHORE in line or line.endswith(b"-shm\n") for line in shared_memory().values()):
        return []
    return ["shared memory and mapped files, whose contents are not rolled back"]


def survey(skipped: set[int]) -> list[Descriptor]:
    descriptors = []
    for fd in open_descriptors():
        if fd > 2 and fd not in skipped:
            with suppress(OSError):  # another thread closed it
                descriptors.append(Descriptor(fd))
    return descriptors


def release(descriptors: list[Descriptor]) -> None:
    if descriptors:
        dead = os.open("/", _O_PATH)
        for descriptor in descriptors:
            descriptor.release(dead)
        os.close(dead)
