"""The changes in a folder of a sandbox."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass

from typing_extensions import Self

from ._errors import CellarError, SandboxGoneError
from ._options import seconds
from ._server import Server

# A quiet request lasts no longer, so that no proxy gives up on it.
_ROUND_SECONDS = 30.0


@dataclass(frozen=True)
class Change:
    """One event in a watched folder."""

    type: str
    """create, write, chmod, remove or rename; or overflow, where changes were lost."""
    path: str = ""
    """Relative to that folder."""


class AsyncWatch:
    """Gathers a folder's changes until `close`, or the end of its `async with` block."""

    def __init__(self, server: Server, path: str) -> None:
        self._server = server
        self._path = path

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def changes(self, wait: float | None = None) -> list[Change]:
        """Takes up to 1,000 changes, oldest first. If there are none, it waits up to `wait` seconds for some.

        Raises FileNotFoundError once a pause, a rollback or a reset has ended the watch.
        """
        deadline = time.monotonic() + (0 if wait == 0 else seconds("wait", wait) or 0)
        while True:
            step = min(max(deadline - time.monotonic(), 0), _ROUND_SECONDS)
            answer = await self._server.json("POST", self._path + "/changes", {"wait_seconds": step}, running_time=step)
            if answer["changes"] or step < _ROUND_SECONDS:
                return [Change(each["type"], each.get("path", "")) for each in answer["changes"]]

    async def close(self) -> None:
        """Ends the watch, unless it has ended already."""
        try:
            with contextlib.suppress(FileNotFoundError, SandboxGoneError):
                await self._server.json("DELETE", self._path)
        except CellarError as error:
            if error.code != "paused":
                raise
