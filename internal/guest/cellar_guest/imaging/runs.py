"""Runs of pages: where in which part each stretch of a process's memory is stored."""

import bisect
import os
from collections.abc import Iterator

from .key import PAGE

MAX_PART = 64 << 20
# How a run is restored where parts can be mapped: it is read, it is mapped, or a span that is mapped holds it.
READ, MAP, IN_SPAN = range(3)
# A page's last byte in /proc/PID/pagemap says that it is present or swapped, and neither a file's nor a guard.
_IS_OWN = bytes(bool(byte & 0xC0) and not byte & 0x24 for byte in range(256))


class Runs:
    """Each begins with its address, its size, its part and its offset in that. They are in order of address."""

    def __init__(self, runs: list[list[int]]) -> None:
        self._runs = runs
        self._ends = [run[0] + run[1] for run in runs]

    def within(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        for index in range(bisect.bisect(self._ends, start), len(self._runs)):
            address, size, part, offset = self._runs[index][:4]
            first, last = max(address, start), min(address + size, end)
            if first >= last:
                break
            yield first, last - first, part, offset + first - address


def own_pages(pagemap: int, start: int, end: int) -> bytes:
    """Gives 1 for each page that has been written to, and 0 for those that are blank or still their file's."""
    return os.pread(pagemap, (end - start) // PAGE * 8, start // PAGE * 8)[7::8].translate(_IS_OWN)
