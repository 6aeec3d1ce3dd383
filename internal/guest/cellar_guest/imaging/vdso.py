"""Gives a restored process its vDSO, the code from Linux that the C library calls to tell the time."""

import os
import struct

from ..wire import Json
from . import Unable
from . import calls as linux
from .calls import AREA, AREA_SIZE, Calls
from .regions import Region
from .tracee import Tracee

_SLOT = 1 << 20
_DYNAMIC_SYMBOLS, _FUNCTION = 11, 2
_MAY_MOVE_TO = 3


def describe(memory: int, pieces: list[Region]) -> Json:
    code = pieces[-1]
    return {
        "pieces": [[piece.start, piece.end - piece.start] for piece in pieces],
        "code": os.pread(memory, code.end - code.start, code.start).hex(),
    }


def park(calls: Calls, pieces: list[Region], saved: Json, taken: list[tuple[int, int]]) -> tuple[int, int]:
    """Moves the process's own to where the image has nothing, and returns its new start and end."""
    taken = [*taken, *((start, start + size) for start, size in saved["pieces"])]
    start = AREA + AREA_SIZE
    while any(first < start + _SLOT and start < end for first, end in taken):
        start += _SLOT
        if start > AREA + 2 * AREA_SIZE:
            raise Unable("the image leaves no room for the vDSO")
    _move(calls, [(piece.start, piece.end - piece.start) for piece in pieces], start)
    return start, start + pieces[-1].end - pieces[0].start


def _move(calls: Calls, pieces: list[tuple[int, int]], target: int) -> None:
    for start, size in pieces:
        calls.add(linux.MREMAP, start, size, size, _MAY_MOVE_TO, target + start - pieces[0][0])


def settle(process: Tracee, here: Json, parked: int, saved: Json, in_use: bool) -> None:
    """Puts it where the old one was. If Linux has changed it, that place gets the old code, with jumps to the new."""
    pieces = [(parked + start - here["pieces"][0][0], size) for start, size in here["pieces"]]
    (data, _), (code, size) = saved["pieces"][0], saved["pieces"][-1]
    calls = Calls()
    if here["code"] == saved["code"] and pieces[-1][0] - parked == code - data:
        _move(calls, pieces, data)
        process.run(calls)
        return
    if in_use:
        raise Unable("a thread was reading the clock of a Linux that has since been updated")
    old, targets, jumps = bytearray.fromhex(saved["code"]), _functions(bytes.fromhex(here["code"])), b""
    for name, offset in _functions(bytes(old)).items():
        old[offset : offset + 5] = b"\xe9" + struct.pack("i", data + len(jumps) - (code + offset + 5))
        if b"getrandom" in name:  # the C library has sized its state for the old one
            jumps += b"\xb8" + struct.pack("i", linux.GETRANDOM) + b"\x0f\x05\xc3"  # mov eax, number; syscall; ret
        elif name in targets:
            jumps += (
                b"\x48\xb8" + struct.pack("Q", pieces[-1][0] + targets[name]) + b"\xff\xe0"
            )  # mov rax, new; jmp rax
        else:
            jumps += b"\x48\xc7\xc0\xda\xff\xff\xff\xc3"  # mov rax, -ENOSYS; ret
    calls.add(
        linux.MMAP,
        data,
        code + size - data,
        linux.READ_WRITE,
        linux.PRIVATE | linux.ANONYMOUS | linux.NO_REPLACE,
        -1,
        0,
    )
    process.run(calls)
    os.pwrite(process.memory, jumps, data)
    os.pwrite(process.memory, old[:size], code)
    calls = Calls()
    calls.add(linux.MPROTECT, data, code + size - data, linux.READ_RUN)
    process.run(calls)


def _functions(elf: bytes) -> dict[bytes, int]:
    (table,), (entry_size, count) = struct.unpack_from("Q", elf, 0x28), struct.unpack_from("2H", elf, 0x3A)
    sections = [struct.unpack_from("2I4Q2I", elf, table + index * entry_size) for index in range(count)]
    found = {}
    for _, kind, _, _, start, size, link, _ in sections:
        if kind == _DYNAMIC_SYMBOLS:
            names = sections[link][4]
            for name, info, _, _, offset, _ in struct.iter_unpack("I2BH2Q", elf[start : start + size]):
                if info & 15 == _FUNCTION:
                    found[elf[names + name : elf.index(0, names + name)]] = offset
    return found
