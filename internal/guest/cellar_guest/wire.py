"""The frames between host and supervisor, and between supervisor and kernel.

A frame is a header (payload length, kind, call id) and a payload. The host's
package wire says what each kind carries.
"""

import os
import struct

from .light import Any, to_json

PROTOCOL = 2

HEADER = struct.Struct("!IBI")
COUNT = struct.Struct("!I")

REQUEST = 1
CELL = 2
DATA = 3
END = 4
CREDIT = 5
CANCEL = 6
DONE = 7
STDOUT = 8
STDERR = 9
DISPLAY = 10
VALUE = 11
OUTCOME = 12
OPEN = 13
# Between supervisor and kernel only.
CONFIGURE = 14
STANDBY = 15
RESTORE = 16
PICKLE = 17
UNPICKLE = 18

MAX_PAYLOAD = 192 << 20
# A call may send this many bytes before the other end gives credit back.
WINDOW = 256 << 10
FRAME_COST = 64
CHUNK = 64 << 10

Json = dict[str, Any]
encode = to_json


def frame(kind: int, call: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload), kind, call) + payload


def take_frame(buffer: bytearray) -> "tuple[int, int, bytes] | None":
    """Removes the first frame from the buffer, if it is whole."""
    if len(buffer) < HEADER.size:
        return None
    length, kind, call = HEADER.unpack_from(buffer)
    if length > MAX_PAYLOAD:
        raise ValueError(f"a frame of {length} bytes is over the limit")
    end = HEADER.size + length
    if len(buffer) < end:
        return None
    payload = bytes(buffer[HEADER.size : end])
    del buffer[:end]
    return kind, call, payload


def change_env(before: dict[str, str] | None, now: dict[str, str] | None) -> list[str]:
    """Applies the variables in which two settings differ, so that what code has done to the others stands."""
    before, now = before or {}, now or {}
    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    for name in changed:
        if name in now:
            os.environ[name] = now[name]
        else:
            os.environ.pop(name, None)
    return changed
