"""A template's memory in a sealed file. Its sandboxes' images all refer to the same parts, cut from that."""

import fcntl
import hashlib
import os

from ..light import from_json, to_json
from . import regions
from .key import PAGE
from .runs import MAX_PART, Runs, own_pages

_F_ADD_SEALS, _F_GET_SEALS = 1033, 1034
_ALL_SEALS = 15
_PIECE = 1 << 20


def write(file: int, memory: int, pagemap: int) -> list[str]:
    """Copies the memory of our parent, a fork of the template, and returns the names that a store gives the parts.

    The pages come first, then their runs and those names, and then the size of the pages.
    """
    runs, size = [], 0
    os.ftruncate(file, 0)
    for region in regions.detailed("self"):
        pages = own_pages(pagemap, region.start, region.end) + b"\0" if region.has_own_pages else b""
        last = 0
        while (first := pages.find(1, last)) >= 0:
            last = min(pages.index(0, first), first + (MAX_PART - size % MAX_PART) // PAGE)
            start, end = region.start + first * PAGE, region.start + last * PAGE
            runs.append([start, end - start, *divmod(size, MAX_PART)])
            for address in range(start, end, _PIECE):
                wanted = min(_PIECE, end - address)
                try:
                    piece = os.pread(memory, wanted, address)
                except OSError:  # it cannot be read. Pages are compared before use, so anything will do
                    piece = b""
                os.pwrite(file, piece.ljust(wanted, b"\0"), size)
                size += wanted
    names = [hashlib.sha256(os.pread(file, MAX_PART, start)).hexdigest() for start in range(0, size, MAX_PART)]
    os.pwrite(file, to_json([runs, names]) + size.to_bytes(8, "little"), size)
    fcntl.fcntl(file, _F_ADD_SEALS, _ALL_SEALS)
    return names


class Base:
    def __init__(self, file: int) -> None:
        """With -1, or a file that is not finished, it has no pages."""
        self._file, self._size, runs = file, 0, []
        self.names: list[str] = []
        if file >= 0 and fcntl.fcntl(file, _F_GET_SEALS) & _ALL_SEALS == _ALL_SEALS:
            end = os.fstat(file).st_size - 8
            self._size = int.from_bytes(os.pread(file, 8, end), "little")
            runs, self.names = from_json(os.pread(file, end - self._size, self._size))
        self.runs = Runs(runs)

    def size(self, part: int) -> int:
        return min(MAX_PART, self._size - part * MAX_PART)

    def read(self, part: int, offset: int = 0, size: int = MAX_PART) -> bytes:
        start = part * MAX_PART + offset
        return os.pread(self._file, min(size, self._size - start), start)
