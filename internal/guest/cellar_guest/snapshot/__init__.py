"""Saves a whole sandbox as parts and a manifest, and makes another from them. docs/saved-state.md has the format."""

import ctypes
import os
import sys
import tempfile

# Raised whenever a manifest, a list of files or the portable form changes its meaning.
FORMAT = 1


def scratch_file() -> int:
    """Returns a file without a name, which on Linux does not count against the disk limit."""
    if sys.platform == "linux" and (fd := int(ctypes.CDLL(None).memfd_create(b"saved", 1))) >= 0:
        return fd
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def write_all(fd: int, content: bytes | bytearray | memoryview) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(fd, rest) :]
