"""Moves a file or a folder. Between file systems that takes a copy, made in steps so that cells go on."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress

from .. import wire
from .changes import UPLOAD_PREFIX
from .context import Context
from .link import Call
from .paths import FOLDER, MAX_DEPTH, open_entry, open_parent, refuse_mounts, remove_tree

_STEP_BYTES = 1 << 20


def move(context: Context, call: Call, request: wire.Json) -> None:
    steps = _move(context, request["path"], request["to"])

    def advance() -> None:
        try:
            next(steps)
        except StopIteration:
            call.finish()
        except OSError as error:
            call.fail(error)
        else:
            context.loop.after(0, advance)

    def cancel() -> None:
        context.loop.timers.pop(advance, None)
        steps.close()
        call.fail(OSError(errno.ECANCELED, "the move was cancelled"))

    call.on_cancel = cancel
    advance()


def _move(context: Context, origin: str, destination: str) -> Generator[None, None, None]:
    refuse_mounts(context, origin)
    with open_parent(context, origin) as (source, old):
        original = os.lstat(old, dir_fd=source)
        with open_parent(context, destination, create=True) as (target, new):
            with suppress(FileNotFoundError):
                replaced = os.lstat(new, dir_fd=target)
                # Through two mounts of one folder, removing the original would remove its copy.
                if os.path.samestat(original, replaced):
                    raise OSError(errno.EINVAL, "they are one file, by a hard link or two mounts: choose another path")
                if stat.S_ISDIR(replaced.st_mode) != stat.S_ISDIR(original.st_mode):
                    raise OSError(errno.EEXIST, "a file and a folder cannot replace each other: give the full path")
            try:
                os.rename(old, new, src_dir_fd=source, dst_dir_fd=target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                yield from _move_by_copy(source, old, target, new)
            if not destination.startswith("/"):
                with suppress(OSError):
                    _note(context, target, new, destination)


def _move_by_copy(source: int, old: str, target: int, new: str) -> Iterator[None]:
    if not os.access(".", os.W_OK, dir_fd=source):
        raise OSError(errno.EACCES, "its folder is read-only: copy it with a command instead")
    temporary = UPLOAD_PREFIX + os.urandom(8).hex()
    try:
        yield from _copy(source, old, target, temporary, 0)
        os.rename(temporary, new, src_dir_fd=target, dst_dir_fd=target)
    finally:
        with suppress(OSError):
            remove_tree(target, temporary, 0)
    remove_tree(source, old, 0)


def _copy(source: int, old: str, target: int, new: str, depth: int) -> Iterator[None]:
    info = os.lstat(old, dir_fd=source)
    if stat.S_ISLNK(info.st_mode):
        os.symlink(os.readlink(old, dir_fd=source), new, dir_fd=target)
        return
    if depth > MAX_DEPTH or not (stat.S_ISDIR(info.st_mode) or stat.S_ISREG(info.st_mode)):
        raise OSError(errno.EINVAL, f"{old} is a special file, or over {MAX_DEPTH} folders deep: use a command")
    with ExitStack() as opened:

        def enter(name: str, flags: int, folder: int) -> int:
            fd = open_entry(name, flags, folder)
            opened.callback(os.close, fd)
            return fd

        if stat.S_ISDIR(info.st_mode):
            original = enter(old, FOLDER, source)
            if not os.access(".", os.W_OK, dir_fd=original):
                raise OSError(errno.EACCES, f"the folder {old} is read-only: change its mode first")
            os.mkdir(new, 0o700, dir_fd=target)
            copy = enter(new, FOLDER, target)
            for name in os.listdir(original):
                yield from _copy(original, name, copy, name, depth + 1)
        else:
            original = enter(old, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, source)
            copy = enter(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, target)
            os.fchmod(copy, 0o600)
            while data := os.read(original, _STEP_BYTES):
                while data:
                    data = data[os.write(copy, data) :]
                yield
        os.fchmod(copy, info.st_mode & 0o777)
        os.utime(copy, ns=(info.st_atime_ns, info.st_mtime_ns))
    yield


def _note(context: Context, folder: int, name: str, path: str) -> None:
    """Keeps what the host moved from counting as the next cell's work."""
    info = os.lstat(name, dir_fd=folder)
    if stat.S_ISREG(info.st_mode):
        context.changes.note(path, info)
    elif stat.S_ISDIR(info.st_mode) and path.count("/") < MAX_DEPTH:
        fd = open_entry(name, FOLDER, folder)
        try:
            for entry in os.listdir(fd):
                _note(context, fd, entry, f"{path}/{entry}")
        finally:
            os.close(fd)
