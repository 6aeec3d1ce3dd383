"""Describes an exception with the user's frames and none of ours."""

import errno
import linecache
import os
import sys
import traceback
from contextlib import suppress

from .. import late
from ..wire import Json
from .magics import Restart, UsageError

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LONGEST = 1 << 20
# Under a raised recursion limit, formatting every frame would outlast the timeout.
_END_FRAMES = 1000


def describe(error: BaseException) -> Json:
    outcome: Json = {}
    if isinstance(error, Restart):
        return {"restart": True}
    if isinstance(error, SystemExit):
        code = error.code or 0
        outcome["exit_code"] = int(code) if isinstance(code, int) and abs(code) < 2**31 else 1
        if code == 0:
            return outcome
    if isinstance(error, MemoryError) or isinstance(error, OSError) and error.errno == errno.ENOMEM:
        outcome["out_of_memory"] = True
        traceback.clear_frames(error.__traceback__)  # makes room for the rest of this
    name, message = type(error).__name__, "<the exception cannot be printed>"
    with suppress(BaseException):
        message = str(error)
    if message == "Query interrupted" and isinstance(error.__cause__, KeyboardInterrupt):
        with suppress(Exception):
            from .queries import end_queries

            end_queries()
    text = f"{name}: {message}\n"
    if isinstance(error, NameError) and late.loaded:
        from . import saving

        if hint := saving.explain(error):
            outcome["hint"] = hint
    if isinstance(error, UsageError):
        outcome["hint"] = message
    elif (type(error).__module__, name) != ("IPython.core.error", "UsageError"):
        # Formatting imports modules, whatever the cell has done to the path.
        cells_path, sys.path = sys.path, list(late.PATH)
        with suppress(BaseException):
            text = _format(error)
        sys.path = cells_path
    outcome["error"] = {"name": name[:200], "message": _shorten(message), "traceback": _shorten(text)}
    return outcome


def _is_machinery(file: str) -> bool:
    return file.startswith(_OURS) or "/IPython/core/" in file or "/IPython/utils/" in file


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}\n[...]\n{text[-_LONGEST // 2 :]}"


def _format(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.text is None:  # found after parsing, as a stray return is
        error.text = linecache.getline(error.filename or "", error.lineno or 0) or None
    chain = [error.__traceback__] if error.__traceback__ else []
    while chain and (deeper := chain[-1].tb_next):
        chain.append(deeper)
    if len(chain) > 2 * _END_FRAMES:
        chain[_END_FRAMES - 1].tb_next = chain[-_END_FRAMES]
    report = traceback.TracebackException.from_exception(error)
    # Before the first cell's frame there is only what ran it, asyncio included.
    first = next((i for i, frame in enumerate(report.stack) if frame.filename.startswith("<cell ")), 0)
    del report.stack[:first]
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not _is_machinery(frame.filename)]
        related = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        pending += [other for other in related if other is not None]
    return "".join(report.format())
