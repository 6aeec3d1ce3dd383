"""Runs in a hosted service's interpreter, and relays between the host's calls and a guest in a child process.

Cells run in that child, so nothing that they do to Python can cost the reply. Package hosted has the other end,
and sends this module with light.py and wire.py alone.
"""

from __future__ import annotations

import base64
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from . import wire
from .wire import Json, frame

BATCH = 8 << 20  # of a file, in one reply
INLINE = 64 << 10  # a longer reply goes as a file, where the service returns files
START_SECONDS = 100
GRACE_SECONDS = 5


class GoneError(Exception):
    """The guest has ended."""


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


class Call:
    """Gathers one call's frames, within limits, until the host comes for them."""

    def __init__(self, number: int, limits: Json) -> None:
        self.number = number
        self.credit = wire.WINDOW
        self.owed = 0
        self.unsent = bytearray()
        self.ending = False
        self.last_frame = b""
        self._limits = limits
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._frames = bytearray()
        self._streams = {kind: Stream(self._limits["output"]) for kind in (wire.STDOUT, wire.STDERR)}
        self._display_room = self._limits["displays"]
        self._dropped = 0
        self.data_size = 0

    def add(self, kind: int, payload: bytes) -> None:
        if kind == wire.CREDIT:
            self.credit += int.from_bytes(payload, "big")
            return
        self.owed += len(payload) + wire.FRAME_COST
        if kind == wire.DONE:
            self.last_frame = frame(kind, 0, payload)
            return
        if kind in self._streams:
            payload = self._streams[kind].add(payload)
        elif kind == wire.DATA:
            self.data_size += len(payload)
        elif kind == wire.DISPLAY and len(payload) > self._display_room:
            self._dropped += 1
            return
        elif kind == wire.DISPLAY:
            self._display_room -= len(payload)
        if payload:
            self._frames += frame(kind, 0, payload)

    def collect(self) -> tuple[Json, bytes]:
        tails = b"".join(frame(kind, 0, tail) for kind, stream in self._streams.items() if (tail := stream.tail()))
        omitted = {"cut": sum(stream.cut for stream in self._streams.values()), "dropped": self._dropped}
        frames = bytes(self._frames) + tails + self.last_frame
        self._begin_batch()
        return {**omitted, "unsent": len(self.unsent)}, frames


class Guest:
    def __init__(self, start: Json) -> None:
        self.calls: dict[str, Call] = {}
        self._root: str = start["root"]
        self._numbers = 0
        self._limits: Json = {}
        self._incoming = bytearray()
        packed = take_usual_places(start["packed"]) if start.get("alone") else start["packed"]
        self._outgoing = bytearray(b"%08x%s" % (len(packed), packed.encode()))
        self._log = tempfile.TemporaryFile()
        command = [sys.executable or "python3", *start["arguments"]]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self._log, start_new_session=True)
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        os.set_blocking(self._stdin.fileno(), False)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def configure(self, settings: Json) -> None:
        self._limits = settings
        call = self.open("configure", wire.REQUEST, wire.encode({"op": "configure", "settings": settings}))
        self.pump(START_SECONDS, lambda: bool(call.last_frame))
        del self.calls["configure"]
        if not call.last_frame:
            raise GoneError(f"it did not start within {START_SECONDS} s")

    def open(self, name: str, kind: int, payload: bytes) -> Call:
        self._numbers += 1
        call = self.calls[name] = Call(self._numbers, self._limits)
        self._outgoing += frame(kind, call.number, payload)
        return call

    def cancel(self, call: Call) -> None:
        self._outgoing += frame(wire.CANCEL, call.number)

    def abandon(self, prefix: str) -> None:
        for name in [name for name in self.calls if name.startswith(prefix)]:
            call = self.calls.pop(name)
            self._outgoing += frame(wire.CREDIT, call.number, wire.COUNT.pack(1 << 30))
            self.cancel(call)

    def pump(self, seconds: float, enough: Callable[[], bool]) -> None:
        """Moves frames both ways until there is enough to report, or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            self._queue_frames()
            left = 0 if enough() else max(0, deadline - time.monotonic())
            readable, writable, _ = select.select([self._stdout], [self._stdin] if self._outgoing else [], [], left)
            if writable:
                with suppress(BlockingIOError, BrokenPipeError):  # the reading side sees the end
                    del self._outgoing[: os.write(self._stdin.fileno(), self._outgoing)]
            if readable:
                self._read()
            if not left:
                return

    def _queue_frames(self) -> None:
        for call in self.calls.values():
            while call.unsent and call.credit > 0:
                chunk = bytes(call.unsent[: wire.CHUNK])
                del call.unsent[: wire.CHUNK]
                call.credit -= len(chunk) + wire.FRAME_COST
                self._outgoing += frame(wire.DATA, call.number, chunk)
            if call.ending and not call.unsent:
                call.ending = False
                self._outgoing += frame(wire.END, call.number)
            if call.owed >= wire.WINDOW // 4 and call.data_size < BATCH:
                self._outgoing += frame(wire.CREDIT, call.number, wire.COUNT.pack(call.owed))
                call.owed = 0

    def _read(self) -> None:
        data = os.read(self._stdout.fileno(), 1 << 20)
        if not data:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
            raise GoneError(
                self._log.read().decode(errors="replace").strip().rpartition("\n")[2] or "its supervisor ended"
            )
        incoming = self._incoming
        incoming += data
        by_number = {call.number: call for call in self.calls.values()}
        while taken := wire.take_frame(incoming):
            kind, number, payload = taken
            if number in by_number:
                by_number[number].add(kind, payload)

    def stop(self) -> None:
        self._stdin.close()  # at which the supervisor ends its processes
        self._stdout.close()
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self._root, ignore_errors=True)


def take_usual_places(packed: str) -> str:
    """Gives a guest that has the machine to itself /workspace, /tmp and /home/user, where it can have them."""
    plan, files = json.loads(zlib.decompress(base64.b64decode(packed)))
    try:
        os.mkdir("/tmp/.cellar-claimed")
    except OSError:
        return packed
    for name, place, variable in (
        (".", "/workspace", ""),
        ("/tmp", "/tmp", "TMPDIR"),
        ("/home/user", "/home/user", "HOME"),
    ):
        with suppress(OSError):
            os.makedirs(place, exist_ok=True)
            in_use = name == "." and (os.listdir(place) or os.path.samefile(place, "."))
            if os.access(place, os.W_OK) and not in_use:
                plan["supervisor"]["roots"][name] = place
                plan["env"].update({variable: place} if variable else {})
    return base64.b64encode(zlib.compress(json.dumps([plan, files]).encode(), 1)).decode()


class Relay:
    def __init__(self) -> None:
        self._guests: dict[str, Guest] = {}
        self._tickets: deque[str] = deque(maxlen=4096)
        self._void: deque[str] = deque(maxlen=4096)  # recalled before they came, and never to be acted on
        self._last = ("", b"")
        self._reply_file = ""
        self._lock = threading.Lock()

    def serve(self, inline: str, file: str) -> None:
        """Takes one request, which is in the program or in a file, and prints the reply."""
        packed = base64.b64decode(inline)
        if file:
            with open(file, "rb") as source:
                packed = source.read()
            os.remove(file)
        head, _, body = zlib.decompress(packed).partition(b"\n")
        request = json.loads(head)
        with self._lock:
            with suppress(OSError):
                os.remove(self._reply_file)
            reply = self._answer_once(request, body)
            if request.get("reply_file") and len(reply) > INLINE:
                self._reply_file = os.path.abspath(request["reply_file"])
                with open(self._reply_file, "wb") as target:
                    target.write(reply)
                reply = b""
        print(f"\ncellar-reply:{base64.b64encode(reply).decode()}:end")

    def _answer_once(self, request: Json, body: bytes) -> bytes:
        ticket = request["ticket"]
        if ticket in self._tickets:
            return self._last[1] if self._last[0] == ticket else pack({"state": "forgotten"})
        if request.get("recall") or ticket in self._void:
            self._void.append(ticket)
            return pack({"state": "unseen" if request["guest"] in self._guests else "gone"})
        self._tickets.append(ticket)
        try:
            reply = pack(*self._answer(request, body))
        except (GoneError, OSError, ValueError) as error:
            request["stop"] = True
            reply = pack({"state": "died" if request.get("begun") else "gone", "reason": str(error)})
        if request.get("stop"):
            self._stop(request["guest"])
        self._last = ("", b"") if request.get("stop") else (ticket, reply)
        return reply

    def _stop(self, name: str) -> None:
        if guest := self._guests.pop(name, None):
            guest.stop()

    def _find(self, name: str, start: Json | None) -> Guest:
        if name in self._guests and (start and start.get("anew") or not self._guests[name].is_alive()):
            self._stop(name)
        if start:
            if name not in self._guests:
                self._guests[name] = Guest(start)
            self._guests[name].configure(start["settings"])
        if name not in self._guests:
            raise GoneError("its Python process ended")
        return self._guests[name]

    def _answer(self, request: Json, body: bytes) -> tuple[Json, bytes]:
        guest = self._find(request["guest"], request.get("start"))
        for prefix in request.get("abandon", []):
            guest.abandon(prefix)
        name, size = request.get("call"), request.get("opening", 0)
        if not name:
            guest.pump(0, lambda: True)
            return {}, b""
        if not size and name not in guest.calls:
            return {"state": "reset"}, b""
        call = guest.open(name, request["kind"], body[:size]) if size else guest.calls[name]
        request["begun"] = True
        call.unsent += body[size:]
        call.ending = call.ending or request.get("end", False)
        if request.get("cancel"):
            guest.cancel(call)

        def enough() -> bool:
            return bool(call.last_frame) or call.data_size >= BATCH or request.get("more", False) and not call.unsent

        guest.pump(request.get("wait", 0), enough)
        if request.get("stop") and not call.last_frame:  # no later request will come to do it
            guest.cancel(call)
            guest.pump(GRACE_SECONDS, enough)
        if call.last_frame:
            del guest.calls[name]
        return call.collect()


def pack(head: Json, frames: bytes = b"") -> bytes:
    return zlib.compress(json.dumps(head).encode() + b"\n" + frames, 1)


relay = Relay()
