"""Reads and writes files as the sandbox's own code would, which is what frameworks' sandbox interfaces promise.

Cellar's file calls reach three folders, follow no link and replace a file whole. These reach any path, follow links
and keep a file's mode, by having the sandbox copy to or from a temporary file.
"""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shlex
from collections.abc import AsyncIterator

from ._errors import CellarError
from ._sandbox import AsyncSandbox

# It exits with the error's number, if that is one of those that every system shares.
_COPY = """
import os, sys
source, target, room = sys.argv[1], sys.argv[2], int(sys.argv[3])
try:
    with open(source, "rb") as reader:
        if folder := os.path.dirname(target):
            os.makedirs(folder, exist_ok=True)
        with open(target, "wb") as writer:
            while chunk := reader.read(min(room + 1, 1 << 20)):
                if (room := room - len(chunk)) < 0:
                    raise OSError(27, "")
                writer.write(chunk)
except OSError as error:
    print(error.strerror, file=sys.stderr)
    sys.exit({1: 13, 30: 13}.get(error.errno, error.errno))
"""
_SHARED_ERRORS = (errno.ENOENT, errno.EACCES, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EFBIG, errno.ENOSPC)


@contextlib.asynccontextmanager
async def temporary_path(sandbox: AsyncSandbox) -> AsyncIterator[str]:
    path = f"/tmp/.cellar-{secrets.token_hex(8)}"
    try:
        yield path
    finally:
        with contextlib.suppress(CellarError):  # it was never made, or the first failure says more
            await sandbox.remove_file(path)


async def read(sandbox: AsyncSandbox, path: str, limit: int) -> bytes:
    """Raises OSError as `open` would, and with EFBIG for a file over the limit."""
    async with temporary_path(sandbox) as copy:
        await _copy(sandbox, path, copy, limit, path)
        return await sandbox.read_file(copy)


async def write(sandbox: AsyncSandbox, path: str, content: bytes) -> None:
    """Makes missing folders, and raises OSError as `open` would."""
    async with temporary_path(sandbox) as copy:
        await sandbox.write_file(copy, content)
        await _copy(sandbox, copy, path, len(content), path)


async def _copy(sandbox: AsyncSandbox, source: str, target: str, limit: int, name: str) -> None:
    if "\0" in name:
        raise OSError(errno.EINVAL, "the path has a NUL in it", name)
    result = await sandbox.exec("exec " + shlex.join(["python3", "-I", "-S", "-c", _COPY, source, target, str(limit)]))
    if result.exit_code in _SHARED_ERRORS:
        raise OSError(result.exit_code, os.strerror(result.exit_code), name)
    if not result.ok:
        raise OSError(errno.EIO, result.stderr.strip()[-200:] or result.hint or result.status, name)
