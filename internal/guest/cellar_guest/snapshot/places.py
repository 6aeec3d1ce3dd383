"""The folders that a sandbox can write to, under names that hold on every back end."""

import csv
import errno
import glob
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import layer
from ..supervisor.context import Context
from ..supervisor.paths import FOLDER, open_entry

PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}{'t' * ('t' in sys.abiflags)}"


class Place:
    def __init__(self, context: Context, path: str, fixed: tuple[str, ...] = ()) -> None:
        self.path = path
        # What is neither saved nor replaced: mounts, and what each sandbox is given anew. These are relative paths.
        self.fixed = {*fixed, *(mount[len(path) + 1 :] for mount in context.mounts if mount.startswith(f"{path}/"))}


def find(context: Context) -> dict[str, Place]:
    places = {name: Place(context, path) for name, path in context.roots.items()}
    if context.shared_memory and os.path.isdir("/dev/shm"):
        places["/dev/shm"] = Place(context, "/dev/shm")
    site = layer.site_packages(context.layer)
    programs = ("python", "python3", f"python3.{sys.version_info[1]}", "pip", "pip3")
    given = (
        "pyvenv.cfg",
        "gitconfig",
        "lib",
        "lib64",
        "functions",
        "authorities.pem",
        "wgetrc",
        *(f"bin/{name}" for name in programs),
    )
    places["layer"] = Place(context, context.layer, given)
    places["packages"] = Place(context, site, ("cellar.pth",))
    # Whatever lies in a mount is the host's.
    own = context.workspace if context.lasting_workspace else None
    mounts = tuple(f"{mount}/" for mount in context.mounts if mount != own)
    return {name: place for name, place in places.items() if not f"{place.path}/".startswith(mounts)}


@contextmanager
def opened(name: str, parent: int | None, flags: int = FOLDER) -> Iterator[int]:
    """Opens an entry, even if its owner has shut it."""
    info = os.lstat(name, dir_fd=parent)
    if stat.S_ISLNK(info.st_mode):
        raise OSError(errno.ELOOP, f"{name} is a link")
    needed = 0o500 if stat.S_ISDIR(info.st_mode) else 0o400
    is_shut = info.st_mode & needed != needed and info.st_uid == os.getuid()
    if is_shut:
        os.chmod(name, stat.S_IMODE(info.st_mode) | needed, dir_fd=parent)
    try:
        fd = os.open(name, flags | os.O_NOFOLLOW, dir_fd=parent)
        try:
            yield fd
        finally:
            os.close(fd)
    finally:
        if is_shut:
            os.chmod(name, stat.S_IMODE(info.st_mode), dir_fd=parent)


def empty(folder: int, prefix: str, fixed: set[str]) -> None:
    for name in os.listdir(folder):
        path = prefix + name
        if path in fixed:
            continue
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.unlink(name, dir_fd=folder)
            continue
        os.chmod(name, 0o700, dir_fd=folder)
        inner = open_entry(name, FOLDER, folder)
        try:
            empty(inner, f"{path}/", fixed)
        finally:
            os.close(inner)
        if not any(each.startswith(f"{path}/") for each in fixed):
            os.rmdir(name, dir_fd=folder)


def drop_compiled_packages(site: str, built_for: str) -> list[str]:
    """They would fail to import, and hide any version that the environment has."""
    dropped = []
    for wheel in glob.glob(f"{glob.escape(site)}/*.dist-info/WHEEL"):
        folder = os.path.dirname(wheel)
        with suppress(OSError, ValueError, csv.Error), open(wheel) as tags, open(f"{folder}/RECORD") as record:
            if any(line.startswith("Tag:") and ("-none-" in line or "-abi3-" in line) for line in tags):
                continue
            name = os.path.basename(folder).removesuffix(".dist-info")
            dropped.append(f"the installed package {name}, which was built for Python {built_for}")
            paths = [os.path.normpath(f"{site}/{row[0]}") for row in csv.reader(record) if row]
            for path in paths:
                with suppress(OSError):
                    if os.path.realpath(path).startswith(f"{site}/"):
                        os.unlink(path)
                        os.removedirs(os.path.dirname(path))
    return dropped
