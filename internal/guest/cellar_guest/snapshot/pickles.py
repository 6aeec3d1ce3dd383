"""The supervisor's side of the portable form. It stores and returns a kernel's frames, and unpickles nothing."""

import json
import os
import socket
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .. import wire
from ..imaging.runs import Runs
from ..kernel.saving import name_losses
from ..supervisor.standbys import parse_report
from . import scratch_file, write_all
from .parts import Reader, Writer

_PART, _PIECE = 16 << 20, 4 << 20
# A large variable starts a part, so that it is stored once however much changes around it.
_LARGE = 32 << 10
_START_SECONDS, _SECONDS = 20.0, 120.0
_MOST_BYTES = 64 << 30


class Collector:
    def __init__(self, writer: Writer, image: wire.Json | None, memory: Callable[[int, int], bytes] | None) -> None:
        self._writer, self._image, self._memory = writer, image, memory
        self.pieces: list[str] = []
        self.lost: dict[str, str] = {}
        self.has_begun = self.is_busy = False
        self._unsent = bytearray()
        # For each large buffer, its address and size if the image has it.
        self._addresses: list[list[int]] = []
        self._is_large = False

    def collect(self, connection: socket.socket) -> wire.Json:
        """Returns the manifest's account of it. A fork that fails halfway has still saved the variables before."""
        for kind, payload in self._frames(connection):
            report = parse_report(payload) if kind == wire.DONE else {}
            if kind == wire.DATA and len(payload) >= _LARGE and not self._is_large:
                self._flush(_LARGE * 8)
                self._is_large = True
            if kind == wire.VALUE:
                address, size, crc = json.loads(payload)
                is_stored = self._is_in_image(address, size, crc)
                self._addresses.append([address, size] if is_stored else [])
                with suppress(OSError):
                    connection.sendall(b"y" if is_stored else b"n")
                payload = b""
            elif kind == wire.OUTCOME:
                start, self.has_begun = json.loads(payload), True
                self.pieces, self._unsent, self._addresses = [], bytearray(), []
                self.lost = dict.fromkeys(start["names"], "pickling it or an earlier one did not end")
                self.is_busy = bool(start.get("busy"))
                self.lost |= dict.fromkeys(start["missing"], "")
            elif report.get("failure"):
                self.lost[report["name"]] = report["failure"]
            elif report:
                self.lost.pop(report["name"], None)
            self._unsent += wire.frame(kind, 0, payload)
            self._flush(_PART)
            if kind == wire.DONE and self._is_large:
                self._flush(_LARGE * 8)
                self._is_large = False
        self._flush(1)
        return {"parts": self.pieces, "buffers": self._addresses}

    @property
    def missing(self) -> list[str]:
        return name_losses(self.lost)

    def _flush(self, least: int) -> None:
        if len(self._unsent) >= least:
            self.pieces.append(self._writer.add(self._unsent))
            self._unsent = bytearray()

    def _frames(self, connection: socket.socket) -> Iterator[tuple[int, bytes]]:
        left, total, file = _SECONDS, 0, connection.makefile("rb")
        while left > 0 and total < _MOST_BYTES:
            began = time.monotonic()
            connection.settimeout(left if self.has_begun else _START_SECONDS)
            try:
                if len(header := file.read(wire.HEADER.size)) < wire.HEADER.size:
                    return
                size, kind, _ = wire.HEADER.unpack(header)
                if size > 2 * _PART or len(payload := file.read(size)) < size:
                    return
            except OSError:
                return
            left, total = left - (time.monotonic() - began), total + size
            yield kind, payload

    def _is_in_image(self, address: int, size: int, crc: int) -> bool:
        if self._image is None or self._memory is None:
            return False
        end = address + size
        if any(first < end and address < last and file >= 0 for first, last, _, file, *_ in self._image["areas"]):
            return False
        found = 0
        with suppress(OSError):
            for start in range(address, end, _PIECE):
                found = zlib.crc32(self._memory(start, min(_PIECE, end - start)), found)
            return found == crc
        return False


def assemble(saved: wire.Json, image: wire.Json | None, parts: Reader) -> int:
    """Returns a file with all the frames, and those of the buffers that the image holds in their places."""
    fd, addresses = scratch_file(), iter(saved["buffers"])
    memory = _Memory(image or {"runs": []}, parts)
    try:
        for name in saved["parts"]:
            frames = bytearray(parts.read(name))
            while frame := wire.take_frame(frames):
                write_all(fd, wire.frame(frame[0], 0, frame[2]))
                if frame[0] == wire.VALUE and (buffer := next(addresses, None)):
                    address, end = buffer[0], buffer[0] + buffer[1]
                    for start in range(address, end, _PIECE):
                        write_all(fd, wire.frame(wire.DATA, 0, memory.read(start, min(_PIECE, end - start))))
        os.lseek(fd, 0, os.SEEK_SET)
    except BaseException:
        os.close(fd)
        raise
    finally:
        memory.close()
    return fd


class _Memory:
    """Reads an image's pages that no file backs, on any machine."""

    def __init__(self, image: wire.Json, parts: Reader) -> None:
        self._image, self._parts, self._runs = image, parts, Runs(image["runs"])
        self._open: dict[Any, int] = {}

    def read(self, address: int, size: int) -> bytes:
        data = bytearray(size)
        for start, length, part, offset in self._runs.within(address, address + size):
            if part not in self._open:
                if len(self._open) > 2:
                    os.close(self._open.pop(next(iter(self._open))))
                self._open[part] = self._parts.open(self._image["parts"][part])
            data[start - address : start - address + length] = os.pread(self._open[part], length, offset)
        return bytes(data)

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
