"""Gathers a call's frames, within limits, until the host comes for them."""

from .. import wire
from ..wire import Json, frame


def split_character(data: bytes) -> tuple[bytes, bytes]:
    """Splits off the end of a character that began before the data."""
    start = next((i for i, byte in enumerate(data[:3]) if byte & 0xC0 != 0x80), 3)
    return data[:start], data[start:]


class Stream:
    """Lets a stream's head through, and holds back its tail."""

    def __init__(self, limit: int) -> None:
        self._room = self._half = max(32, limit - 64) // 2
        self._limit = limit
        self._rest = bytearray()  # all of it at first, and past the limit its first bytes and its last
        self.cut = 0

    def add(self, data: bytes) -> bytes:
        head, self._room = data[: self._room], max(0, self._room - len(data))
        self._rest += data[len(head) :]
        if len(self._rest) > self._limit - self._half or self.cut:
            excess = max(0, len(self._rest) - self._half - 3)
            del self._rest[3 : 3 + excess]
            self.cut += excess
        return head

    def tail(self) -> bytes:
        rest = bytes(self._rest)
        if not self.cut:
            return rest
        head, tail = split_character(rest[:3])[0], split_character(rest[3:])[1]
        self.cut += len(rest) - len(head) - len(tail)
        return b"%s\n[... %d bytes cut ...]\n%s" % (head, self.cut, tail)


class Batch:
    """Takes the place of a link to the host."""

    closed = False

    def __init__(self, limits: Json) -> None:
        self.last_frame = b""
        self._limits = limits
        self._begin()

    def _begin(self) -> None:
        self._frames = bytearray()
        self._streams = {kind: Stream(self._limits["output"]) for kind in (wire.STDOUT, wire.STDERR)}
        self._display_room = self._limits["displays"]
        self._dropped = 0

    def send(self, kind: int, _call: int, payload: bytes = b"") -> None:
        if kind == wire.DONE:
            self.last_frame = frame(kind, 0, payload)
            return
        if kind in self._streams:
            payload = self._streams[kind].add(payload)
        elif kind == wire.DISPLAY and len(payload) > self._display_room:
            self._dropped += 1
            return
        elif kind == wire.DISPLAY:
            self._display_room -= len(payload)
        if payload and kind != wire.CREDIT:
            self._frames += frame(kind, 0, payload)

    def collect(self) -> tuple[Json, bytes]:
        tails = b"".join(frame(kind, 0, tail) for kind, stream in self._streams.items() if (tail := stream.tail()))
        omitted = {"cut": sum(stream.cut for stream in self._streams.values()), "dropped": self._dropped}
        frames = bytes(self._frames) + tails + self.last_frame
        self._begin()
        return omitted, frames
