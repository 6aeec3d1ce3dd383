"""Reaches the paths that a host names. Each is opened one name at a time, and no link is followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .context import Context

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
MAX_DEPTH = 256


def refuse_link(name: str, folder: int) -> None:
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        raise OSError(errno.ELOOP, f"{name} is a link, and links are never followed: name its target")


def open_entry(name: str, flags: int, folder: int) -> int:
    if flags & os.O_DIRECTORY:  # with this flag, some versions of gVisor ignore O_NOFOLLOW
        refuse_link(name, folder)
    try:
        return os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder)
    except OSError:
        refuse_link(name, folder)
        raise


def split_root(context: Context, path: str) -> tuple[str, str]:
    """Gives the real place of the root that the path is below, and the rest of the path."""
    root = next((root for root in context.roots if (path + "/").startswith(root + "/")), ".")
    return context.roots[root], path if root == "." else path[len(root) + 1 :]


@contextmanager
def open_parent(context: Context, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
    """Opens the folder that holds the path, and gives the last name."""
    root, rest = split_root(context, path)
    *folders, last = (rest or ".").split("/")
    fd = os.open(root, FOLDER)
    try:
        for name in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            outer, fd = fd, open_entry(name, FOLDER, fd)
            os.close(outer)
        yield fd, last
    finally:
        os.close(fd)


def refuse_mounts(context: Context, path: str) -> None:
    """Emptying a mount would delete the host's files, and then fail all the same."""
    target = os.path.join(context.workspace, path) + "/"
    if any((mount + "/").startswith(target) for mount in context.mounts):
        raise OSError(errno.EACCES, "it is or holds a mount: name something in it")


def remove_tree(parent: int, name: str, depth: int) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.unlink(name, dir_fd=parent)
        return
    if depth > MAX_DEPTH:
        raise OSError(errno.E2BIG, f"it is over {MAX_DEPTH} folders deep: remove it with a command")
    fd = open_entry(name, FOLDER, parent)
    try:
        for entry in os.listdir(fd):
            remove_tree(fd, entry, depth + 1)
    finally:
        os.close(fd)
    os.rmdir(name, dir_fd=parent)
