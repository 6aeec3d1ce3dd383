"""Answers the host's requests, each at most once. The host's package hosted has the other end."""

import os
import threading
import zlib
from binascii import a2b_base64, b2a_base64
from collections import deque
from contextlib import suppress

from ..light import from_json, to_json
from ..wire import Json
from .guest import Guest

_INLINE = 64 << 10  # a longer reply goes as a file, where the service returns files


class Relay:
    def __init__(self) -> None:
        self._guests: dict[str, Guest] = {}
        self._tickets: deque[str] = deque(maxlen=4096)
        self._void: deque[str] = deque(maxlen=4096)  # recalled before they came, and never to be acted on
        self._last = ("", b"")
        self._reply_file = ""
        self._lock = threading.Lock()

    def serve(self, inline: str, file: str) -> str:
        """Takes one request, which is in the program or in a file, and returns the reply to print."""
        packed = a2b_base64(inline)
        if file:
            with open(file, "rb") as source:
                packed = source.read()
            os.remove(file)
        head, _, body = zlib.decompress(packed).partition(b"\n")
        request = from_json(head)
        with self._lock:
            if self._reply_file:
                with suppress(OSError):
                    os.remove(self._reply_file)
            reply, self._reply_file = self._answer_once(request, body), ""
            if request.get("reply_file") and len(reply) > _INLINE:
                self._reply_file = os.path.abspath(request["reply_file"])
                with open(self._reply_file, "wb") as target:
                    target.write(reply)
                reply = b""
        return f"\ncellar-reply:{b2a_base64(reply, newline=False).decode()}:end"

    def _answer_once(self, request: Json, body: bytes) -> bytes:
        ticket, name = request["ticket"], request["guest"]
        if ticket in self._tickets:
            return self._last[1] if self._last[0] == ticket else _pack({"state": "forgotten"})
        if request.get("recall") or ticket in self._void:
            self._void.append(ticket)
            return _pack({"state": "unseen" if name in self._guests else "gone"})
        self._tickets.append(ticket)
        try:
            guest = self._find(name, request.get("start"))
        except OSError as error:
            return _pack({"state": "gone", "reason": str(error)})
        try:
            reply = _pack(*guest.answer(request, body))
        finally:
            if request.get("stop"):
                self._guests.pop(name).stop()
        self._last = ("", b"") if request.get("stop") else (ticket, reply)
        return reply

    def _find(self, name: str, start: Json | None) -> Guest:
        if start and start.get("anew") and name in self._guests:
            self._guests.pop(name).stop()
        if start and name not in self._guests:
            self._guests[name] = Guest(start)
        if name not in self._guests:
            raise OSError("the service's Python no longer has it")
        if start:
            self._guests[name].configure(start["settings"])
        return self._guests[name]


def _pack(head: Json, frames: bytes = b"") -> bytes:
    return zlib.compress(to_json(head) + b"\n" + frames, 1)


relay = Relay()
