"""A seccomp filter that refuses the two calls which tell a mapped part from plain memory.

After MADV_DONTNEED it would show the part's bytes where an allocator counts on zeros, and grown by
mremap it would show the rest of the part. Allocators clear and copy by hand when these calls fail.
"""

import errno
import struct

from . import calls as linux
from .key import ALLOW, ARCHITECTURE, AT_LEAST, EQUALS, FAIL, LOAD, VERDICT

_MADV_DONTNEED, _MADV_DONTNEED_LOCKED = 4, 24
# With more stretches than this, the closest are joined.
_MOST_GUARDED = 200


def compile_filter(mapped: list[list[int]]) -> bytes:
    """Takes runs. A filter computes in 32 bits, so addresses are compared in units of 64 KiB."""
    edges = sorted((start >> 16, (start + size - 1) >> 16) for start, size, *_ in mapped)
    gaps, reach = [], edges[0][1]
    for first, last in edges[1:]:
        if first > reach + 1:
            gaps.append((reach, first))
        reach = max(reach, last)
    gaps = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: _MOST_GUARDED - 1])
    bounds = [edges[0][0], *(edge for gap in gaps for edge in gap), reach]
    shift_left, shift_right, add, add_x, to_x, store, recall, above = 0x64, 0x74, 0x04, 0x0C, 0x07, 0x02, 0x60, 0x25

    def in_units(argument: int) -> list[tuple[int, int, int, int]]:
        low, high = (LOAD, 0, 0, 16 + 8 * argument), (LOAD, 0, 0, 20 + 8 * argument)
        return [low, (shift_right, 0, 0, 16), (to_x, 0, 0, 0), high, (shift_left, 0, 0, 16), (add_x, 0, 0, 0)]

    program = [
        (LOAD, 0, 0, 4),
        (EQUALS, 0, 6, ARCHITECTURE),
        (LOAD, 0, 0, 0),
        (EQUALS, 5, 0, linux.MREMAP),
        (EQUALS, 0, 3, linux.MADVISE),
        (LOAD, 0, 0, 32),
        (EQUALS, 2, 0, _MADV_DONTNEED),
        (EQUALS, 1, 0, _MADV_DONTNEED_LOCKED),
        (VERDICT, 0, 0, ALLOW),
        *in_units(0),
        (store, 0, 0, 0),  # the first unit
        *in_units(1),
        (to_x, 0, 0, 0),
        (recall, 0, 0, 0),
        (add_x, 0, 0, 0),
        (add, 0, 0, 1),
        (store, 0, 0, 1),  # the last, or one more
    ]
    for first, last in zip(bounds[::2], bounds[1::2], strict=True):
        program += [(recall, 0, 0, 0), (above, 3, 0, last), (recall, 0, 0, 1), (AT_LEAST, 0, 1, first)]
        program.append((VERDICT, 0, 0, FAIL | errno.ENOMEM))
    program.append((VERDICT, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *step) for step in program)
