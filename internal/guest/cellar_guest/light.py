"""What the guest needs of json, socket, signal and typing, taken from the C modules that those wrap.

The four take longer to import than Python takes to start, so what runs before a first cell uses these instead.
"""

import _socket
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn, TextIO
else:
    import _signal as signal

    Any = NoReturn = TextIO = object

__all__ = ["Any", "Callable", "NoReturn", "Sequence", "TextIO", "deque", "signal", "suppress"]

_FD_BYTES = 4


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"JSON has no {type(value).__name__}")


class _Parsers:
    strict = True
    array_hook = object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


try:
    _json: Any = __import__("_json")
    _encode = _json.make_encoder(None, _refuse, _json.encode_basestring_ascii, None, ":", ",", False, False, False)
    _scan = _json.make_scanner(_Parsers)
except (ImportError, AttributeError, TypeError):  # it is CPython's own, and a later version may change it
    import json

    _encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).iterencode
    _scan = json.JSONDecoder().raw_decode


def to_json(value: object) -> bytes:
    return "".join(_encode(value, 0)).encode()


def from_json(data: bytes) -> Any:
    text = data.decode()
    try:
        value, end = _scan(text, 0)
    except (StopIteration, SystemError):  # before 3.12 it cannot raise its own error without the json package
        end = -1
    if end != len(text):
        raise ValueError("the JSON is malformed")
    return value


def socket_pair() -> tuple[int, int]:
    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()


def send_fd(connection: int, data: bytes, fd: int) -> None:
    borrowed = _socket.socket(fileno=connection)
    try:
        borrowed.sendmsg([data], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(_FD_BYTES, sys.byteorder))])
    finally:
        borrowed.detach()


def receive_fds(connection: int, size: int, most: int) -> tuple[bytes, list[int]]:
    borrowed = _socket.socket(fileno=connection)
    try:
        data, passed, _, _ = borrowed.recvmsg(size, _socket.CMSG_LEN(most * _FD_BYTES))
    finally:
        borrowed.detach()
    rights = (fds for level, kind, fds in passed if (level, kind) == (_socket.SOL_SOCKET, _socket.SCM_RIGHTS))
    return data, memoryview(b"".join(rights)).cast("i").tolist()
