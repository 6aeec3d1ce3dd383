"""File operations for the host. Every path is opened one name at a time, and no link is followed."""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import wire
from .changes import UPLOAD_PREFIX
from .context import Context
from .link import Call
from .streams import Sink, Source

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LISTED = 100_000
# Below the least that a host takes in one frame.
_MAX_LISTING_BYTES = 30 << 20
_MAX_DEPTH = 256
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def _refuse_link(name: str, folder: int) -> None:
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        raise OSError(errno.ELOOP, f"{name} is a link, and links are never followed: name its target")


def _open(name: str, flags: int, folder: int) -> int:
    if flags & os.O_DIRECTORY:  # with this flag, some versions of gVisor ignore O_NOFOLLOW
        _refuse_link(name, folder)
    try:
        return os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder)
    except OSError:
        _refuse_link(name, folder)
        raise


@contextmanager
def _parent(context: Context, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
    """Opens the folder that holds the path, and gives the last name."""
    root = next((root for root in context.roots if (path + "/").startswith(root + "/")), ".")
    rest = path if root == "." else path[len(root) + 1 :]
    *folders, last = (rest or ".").split("/")
    fd = os.open(context.roots[root], _FOLDER)
    try:
        for name in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            outer, fd = fd, _open(name, _FOLDER, fd)
            os.close(outer)
        yield fd, last
    finally:
        os.close(fd)


def read(context: Context, call: Call, request: wire.Json) -> None:
    with _parent(context, request["path"]) as (folder, name):
        fd = _open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is not a regular file")

    def end(error: OSError | None = None) -> None:
        source.stop()
        os.close(fd)
        if error is None:
            call.finish()
        else:
            call.fail(error)

    call.emit(wire.DATA)  # says that the file is open
    source = Source(context.loop, fd, call, end, end)
    call.on_cancel = end


def write(context: Context, call: Call, request: wire.Json) -> None:
    """Writes beside the target and then renames, so that a failure leaves an old file whole."""
    path, temporary = request["path"], UPLOAD_PREFIX + os.urandom(8).hex()
    with _parent(context, path, create=True) as (parent, name):
        mode = 0o666
        with suppress(FileNotFoundError):
            _refuse_link(name, parent)
            old = os.lstat(name, dir_fd=parent).st_mode
            if stat.S_ISDIR(old):
                raise OSError(errno.EISDIR, "it is a folder")
            mode = old & 0o777
        folder = os.dup(parent)
        try:
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        except OSError:
            os.close(folder)
            raise

    def end(error: OSError | None = None) -> None:
        sink.stop()
        try:
            if error is not None:
                raise error
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            if not path.startswith("/"):
                context.changes.note(path, os.fstat(fd))
            call.finish()
        except OSError as failure:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            call.fail(failure)
        finally:
            os.close(fd)
            os.close(folder)

    sink = Sink(context.loop, fd, call, end, end)
    call.on_cancel = lambda: end(OSError(errno.ECANCELED, "the upload was cancelled"))


def list_entries(context: Context, call: Call, request: wire.Json) -> None:
    path = request["path"]
    listing = _Listing()
    with _parent(context, path) as (folder, name):
        info = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(info.st_mode):
            _walk(folder, name, "" if path == "." else path + "/", min(request["depth"], _MAX_DEPTH), listing)
        else:
            listing.add(path, info)
    call.finish({"entries": listing.entries})


class _Listing:
    def __init__(self) -> None:
        self.entries: list[wire.Json] = []
        self._bytes = 0

    def add(self, path: str, info: os.stat_result) -> None:
        self._bytes += len(json.dumps(path)) + 128  # which covers the other fields
        if len(self.entries) >= _MAX_LISTED or self._bytes > _MAX_LISTING_BYTES:
            excess = f"over {_MAX_LISTED} entries or {_MAX_LISTING_BYTES >> 20} MiB of names"
            raise OSError(errno.E2BIG, f"it has {excess}: list a folder in it, or less deeply")
        kind = _TYPES.get(stat.S_IFMT(info.st_mode), "other")
        size = 0 if kind == "directory" else info.st_size
        mode = info.st_mode & 0o777
        self.entries.append({"path": path, "type": kind, "size": size, "mode": mode, "modified": info.st_mtime})


def _walk(parent: int, folder: str, prefix: str, depth: int, listing: _Listing) -> None:
    fd = _open(folder, _FOLDER, parent)
    try:
        for name in os.listdir(fd):
            if name.startswith(UPLOAD_PREFIX):
                continue
            with suppress(FileNotFoundError, PermissionError):
                info = os.lstat(name, dir_fd=fd)
                listing.add(prefix + name, info)
                if depth > 1 and stat.S_ISDIR(info.st_mode):
                    _walk(fd, name, f"{prefix}{name}/", depth - 1, listing)
    finally:
        os.close(fd)


def remove(context: Context, call: Call, request: wire.Json) -> None:
    path = request["path"]
    # Emptying a mount would delete the host's files, and then fail all the same.
    target = os.path.join(context.workspace, path) + "/"
    if any((mount + "/").startswith(target) for mount in context.mounts):
        raise OSError(errno.EACCES, "it is or holds a mount: name something in it")
    with _parent(context, path) as (folder, name):
        _remove(folder, name, 0)
    call.finish()


def _remove(parent: int, name: str, depth: int) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.unlink(name, dir_fd=parent)
        return
    if depth > _MAX_DEPTH:
        raise OSError(errno.E2BIG, f"it is over {_MAX_DEPTH} folders deep: remove it with a command")
    fd = _open(name, _FOLDER, parent)
    try:
        for entry in os.listdir(fd):
            _remove(fd, entry, depth + 1)
    finally:
        os.close(fd)
    os.rmdir(name, dir_fd=parent)
