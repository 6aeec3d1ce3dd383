"""Keeps a sandbox at the point that its conversation has reached, when the conversation can branch.

Each step that runs code leads to a new point. Before a sandbox leaves a point, for a step or for
another branch, it is saved in a snapshot that is named after the point. Which point it is at is
noted in the sandbox itself, so any process can serve the next step.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import secrets
from typing import Any

from typing_extensions import TypedDict

from ._errors import CellarError, SandboxGoneError
from ._sandbox import AsyncSandbox

_log = logging.getLogger("cellar")

# It has a file named POINT.STEP.CALL for each call of the last step. They are empty, so a full disk takes them.
_MARKS = "/home/user/.cellar-point"
_MOST_MARKS = 256
_START = "start"
_GONE = "The variables and files from this point in the conversation are no longer kept: make again what you need.\n\n"
_UNDONE = "This step began again, which undid its other calls: repeat any whose effects are missing.\n\n"


class Point(TypedDict, total=False):
    """A moment in a conversation. It is empty until code has run."""

    key: str
    """Of the sandbox that reached it."""
    id: str
    depth: int


class Branches:
    """One use of a sandbox. Nothing else may be using it."""

    def __init__(self, sandbox: AsyncSandbox, key: str, server: Any) -> None:
        self._sandbox, self._key, self._server = sandbox, key, server
        self._marks: list[str] = []
        # What the model must be told.
        self.note = ""

    async def go_to(self, point: Point) -> None:
        await self._go(point, await _read_marks(self._sandbox))

    async def begin_call(self, point: Point, step: str, call: str) -> Point:
        """Returns the point that the call leads to. A step's calls share one, unless the step is being replayed."""
        marks, step, call = await _read_marks(self._sandbox), _digest(step), _digest(call)
        reached = _point_of(marks)
        is_repeat = f"{reached}.{step}.{call}" in marks
        if is_repeat or not any(each.startswith(f"{reached}.{step}.") for each in marks):
            await self._go(point, marks)
            if not self.note:
                await self._save(point.get("id", _START))
            if is_repeat and len(marks) > 1:  # after a cancelled step, LangGraph repeats only the unfinished calls
                self.note = self.note or _UNDONE
            marks, reached = [], secrets.token_hex(16)
        await self._mark([*marks, f"{reached}.{step}.{call}"])
        return Point(key=self._key, id=reached, depth=point.get("depth", 0) + 1)

    async def end_call(self) -> None:
        """Puts the marks back if the code has removed them."""
        if await _read_marks(self._sandbox) != self._marks:
            await self._mark(self._marks)

    async def _go(self, point: Point, marks: list[str]) -> None:
        here, wanted = _point_of(marks), point.get("id", _START)
        if wanted == (here or _START):
            return
        if here:
            await self._save(here)
        source = point.get("key", self._key)
        if await self._load(self._key, wanted) or (source != self._key and await self._borrow(source, wanted)):
            await self._mark([wanted])
            return
        self.note = _GONE
        if here:  # otherwise it is new, as after its TTL
            await self._sandbox.reset()

    async def _borrow(self, key: str, point: str) -> bool:
        """Loads a point of the conversation that this one is a copy of, which may still be there."""
        kind = type(self._sandbox)
        for info in await kind.list_all(key, **self._server):
            with contextlib.suppress(SandboxGoneError):
                source = await kind.connect(info.id, **self._server)
                if _point_of(await _read_marks(source)) == point:
                    snapshot = await source.snapshot()
                    try:
                        # A step marks the sandbox before it changes anything.
                        if _point_of(await _read_marks(source)) == point:
                            await self._sandbox.rollback(snapshot.id)
                            return True
                    finally:
                        await kind.delete_snapshot(snapshot.id, **self._server)
        return await self._load(key, point)

    async def _save(self, point: str) -> None:
        try:
            await self._sandbox.snapshot(_name(self._key, point))
        except CellarError as error:
            if error.code not in ("disk_full", "too_large"):  # a full store must not stop the conversation
                raise
            _log.warning("the conversation will not be able to come back to this point: %s", error)

    async def _load(self, key: str, point: str) -> bool:
        try:
            await self._sandbox.rollback(_name(key, point))
        except CellarError as error:
            if error.code not in ("snapshot_not_found", "damaged"):
                raise
            return False
        return True

    async def _mark(self, marks: list[str]) -> None:
        self._marks = sorted(marks)
        with contextlib.suppress(FileNotFoundError):
            await self._sandbox.remove_file(_MARKS)
        for mark in self._marks:
            await self._sandbox.write_file(f"{_MARKS}/{mark}", b"")


async def _read_marks(sandbox: AsyncSandbox) -> list[str]:
    """The code can forge them, but that confuses no conversation but its own."""
    try:
        entries = await sandbox.list_files(_MARKS)
    except CellarError as error:
        if not isinstance(error, OSError | ValueError):
            raise
        return []
    return sorted(entry.path.rpartition("/")[2] for entry in entries)[:_MOST_MARKS]


def _point_of(marks: list[str]) -> str:
    return marks[0].partition(".")[0] if marks else ""


def _name(key: str, point: str) -> str:
    return "point-" + _digest(f"{key} {point}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
