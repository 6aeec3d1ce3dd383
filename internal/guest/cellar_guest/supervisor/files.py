"""File operations for the host."""

import errno
import json
import os
import stat
from contextlib import suppress

from .. import wire
from .changes import REPLACING, UPLOAD_PREFIX
from .context import Context
from .link import Call
from .moves import move
from .paths import FOLDER, MAX_DEPTH, open_entry, open_parent, refuse_link, refuse_mounts, remove_tree
from .streams import Sink, Source

_MAX_LISTED = 100_000
# Below the least that a host takes in one frame.
_MAX_LISTING_BYTES = 30 << 20
_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def read(context: Context, call: Call, request: wire.Json) -> None:
    with open_parent(context, request["path"]) as (folder, name):
        fd = open_entry(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, folder)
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
    with open_parent(context, path, create=True) as (parent, name):
        mode = 0o666
        with suppress(FileNotFoundError):
            refuse_link(name, parent)
            old = os.lstat(name, dir_fd=parent).st_mode
            if stat.S_ISDIR(old):
                raise OSError(errno.EISDIR, "it is a folder")
            mode, temporary = old & 0o777, temporary + REPLACING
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


def _describe(path: str, info: os.stat_result, folder: int, name: str) -> wire.Json:
    kind = _TYPES.get(stat.S_IFMT(info.st_mode), "other")
    size = 0 if kind == "directory" else info.st_size
    entry = {"path": path, "type": kind, "size": size, "mode": info.st_mode & 0o777, "modified": info.st_mtime}
    if kind == "symlink":
        with suppress(OSError):  # it has just been replaced
            entry["target"] = os.readlink(name, dir_fd=folder)
    return entry


def describe(context: Context, call: Call, request: wire.Json) -> None:
    with open_parent(context, request["path"]) as (folder, name):
        call.finish(_describe(request["path"], os.lstat(name, dir_fd=folder), folder, name))


def make_folder(context: Context, call: Call, request: wire.Json) -> None:
    with open_parent(context, request["path"], create=True) as (folder, name):
        os.mkdir(name, dir_fd=folder)
    call.finish()


def list_entries(context: Context, call: Call, request: wire.Json) -> None:
    path = request["path"]
    listing = _Listing()
    with open_parent(context, path) as (folder, name):
        info = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(info.st_mode):
            _walk(folder, name, "" if path == "." else path + "/", min(request["depth"], MAX_DEPTH), listing)
        else:
            listing.add(_describe(path, info, folder, name))
    call.finish({"entries": listing.entries})


class _Listing:
    def __init__(self) -> None:
        self.entries: list[wire.Json] = []
        self._bytes = 0

    def add(self, entry: wire.Json) -> None:
        self._bytes += len(json.dumps(entry["path"] + entry.get("target", ""))) + 144  # which covers the other fields
        if len(self.entries) >= _MAX_LISTED or self._bytes > _MAX_LISTING_BYTES:
            excess = f"over {_MAX_LISTED} entries or {_MAX_LISTING_BYTES >> 20} MiB of names"
            raise OSError(errno.E2BIG, f"it has {excess}: list a folder in it, or less deeply")
        self.entries.append(entry)


def _walk(parent: int, folder: str, prefix: str, depth: int, listing: _Listing) -> None:
    fd = open_entry(folder, FOLDER, parent)
    try:
        for name in os.listdir(fd):
            if name.startswith(UPLOAD_PREFIX):
                continue
            with suppress(FileNotFoundError, PermissionError):
                info = os.lstat(name, dir_fd=fd)
                listing.add(_describe(prefix + name, info, fd, name))
                if depth > 1 and stat.S_ISDIR(info.st_mode):
                    _walk(fd, name, f"{prefix}{name}/", depth - 1, listing)
    finally:
        os.close(fd)


def remove(context: Context, call: Call, request: wire.Json) -> None:
    path = request["path"]
    refuse_mounts(context, path)
    with open_parent(context, path) as (folder, name):
        remove_tree(folder, name, 0)
    call.finish()


OPERATIONS = {
    "read": read,
    "write": write,
    "stat": describe,
    "list": list_entries,
    "mkdir": make_folder,
    "move": move,
    "remove": remove,
}
