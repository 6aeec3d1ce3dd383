"""Packs a local folder as a tar archive, and unpacks an untrusted one."""

from __future__ import annotations

import os
import posixpath
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ._errors import CellarError


def pack(folder: Path, into: BinaryIO) -> None:
    """Follows no link inside the folder, and passes over pipes, sockets and devices."""
    with tarfile.open(fileobj=into, mode="w") as archive:
        pending = [(folder.resolve(), ".")]
        while pending:
            path, name = pending.pop()
            found, entry = path.lstat(), tarfile.TarInfo(name)
            entry.mode = found.st_mode & 0o777
            if stat.S_ISREG(found.st_mode):
                entry.size = found.st_size
                with open(path, "rb") as file:
                    archive.addfile(entry, file)
            elif stat.S_ISLNK(found.st_mode):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path).replace(os.sep, "/")
                archive.addfile(entry)
            elif stat.S_ISDIR(found.st_mode):
                entry.type = tarfile.DIRTYPE
                archive.addfile(entry)
                pending += [(child, f"{name}/{child.name}") for child in path.iterdir()]
    into.seek(0)


def unpack(packed: BinaryIO, folder: Path) -> list[str]:
    """Returns the names of the links that were left out, as they could lead out of the folder.

    It does not use tarfile's own extraction, whose filters older Pythons lack.
    """
    packed.seek(0)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    made, links, left_out = {""}, [], []
    try:
        with tarfile.open(fileobj=packed, mode="r:") as archive:
            for entry in archive:
                # Never setuid, and never a file that any user of this machine could change.
                mode = entry.mode & 0o775
                if entry.name == "." and entry.isdir():
                    if is_new:
                        folder.chmod(mode | 0o700)
                    continue
                if not all(map(_is_name, entry.name.split("/"))) or posixpath.dirname(entry.name) not in made:
                    raise CellarError(f"the folder holds {entry.name!r}, which is not a safe name here: rename it")
                path = folder / entry.name
                if entry.isdir():
                    _make_folder(path, mode | 0o700)
                    made.add(entry.name)
                elif entry.isreg() and not entry.issparse() and (content := archive.extractfile(entry)):
                    with _replacing(path) as partial, open(partial, "xb") as file:
                        partial.chmod(mode)
                        shutil.copyfileobj(content, file)
                elif entry.issym() and _stays_inside(entry.name, entry.linkname):
                    links.append((path, entry.linkname))
                else:
                    left_out.append(entry.name)
    except tarfile.TarError as error:
        raise CellarError(f"the answer is not a whole archive ({error}): check the URL and any proxy") from None
    for path, target in links:  # last, so that nothing is written through one
        with _replacing(path) as partial:
            partial.symlink_to(target)
    return left_out


def _is_name(name: str) -> bool:
    if os.name == "nt" and (set(name) & set("\\:") or name != name.rstrip(". ")):
        return False
    return name not in ("", ".", "..")


def _stays_inside(name: str, target: str) -> bool:
    """Allows ".." only at a target's start: after another link, it could lead anywhere."""
    tidy = "/".join(part for part in target.split("/") if part not in ("", ".")) or "."
    if not target or tidy != posixpath.normpath(target) or target.startswith("/") or set(target) & set("\\:"):
        return False
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target)).split("/")[0] != ".."


def _make_folder(path: Path, mode: int) -> None:
    if path.is_symlink():
        raise FileExistsError(f"{str(path)!r} is a link, and a folder has that name: remove it")
    if not path.is_dir():  # one that is there may be keeping its owner's files private
        path.mkdir()
        path.chmod(mode)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a name beside the path and then renames it, so that a failure leaves an older file whole."""
    if not path.is_symlink() and path.exists() and not path.is_file():
        raise FileExistsError(f"{str(path)!r} is not a regular file, and a file has that name: remove it")
    partial = path.parent / f".cellar-{secrets.token_hex(8)}"
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
