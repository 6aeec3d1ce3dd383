"""Shell commands that run in the background."""

from __future__ import annotations

import io
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import CellarError, WaitTimeoutError
from ._execution import follow
from ._functions import HostFunctions
from ._options import RunOptions, seconds
from ._results import Result, parse_result
from ._server import Server

# A quiet request lasts no longer, so that no proxy gives up on it.
_ROUND_SECONDS = 30.0
_PIECE_BYTES = 1 << 20


class AsyncCommand:
    """A shell command in the background. It runs until it ends, is killed, or its sandbox ends."""

    def __init__(
        self, server: Server, sandbox_path: str, described: Mapping[str, Any], resets: Callable[[], int]
    ) -> None:
        self.pid: int = described["pid"]
        self.line: str = described["command"]
        self._server = server
        self._sandbox_path = sandbox_path
        self._resets, self._resets_before = resets, resets()

    @property
    def _was_reset(self) -> bool:
        """A reset or a rollback kills it, and starts the pids again, so its own may now be another command's."""
        return self._resets() != self._resets_before

    @property
    def _path(self) -> str:
        if self._was_reset:
            error = CellarError("the command was killed when its sandbox was reset or rolled back: start it again")
            error.code = "not_running"
            raise error
        return f"{self._sandbox_path}/commands/{self.pid}"

    def __repr__(self) -> str:
        return f"<AsyncCommand {self.pid}: {self.line!r}>"

    async def is_running(self) -> bool:
        """Says whether it still runs, without counting as use of the sandbox."""
        return not self._was_reset and bool((await self._server.json("GET", self._path))["running"])

    async def wait(
        self,
        timeout: float | None = None,
        *,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        for_model: bool = False,
    ) -> Result:
        """Returns its result. After `timeout` seconds this raises TimeoutError, and the command runs on.

        The callbacks get its output, starting with what nobody has listened to yet.
        """
        limit = seconds("timeout", timeout)
        path = self._path + "/wait"
        if on_stdout or on_stderr:
            body = {"timeout_seconds": limit or 0, "for_model": for_model}
            options: RunOptions = {"on_stdout": on_stdout, "on_stderr": on_stderr}
            return await follow(self._server, path, body, options, HostFunctions(()))
        deadline = time.monotonic() + (limit or math.inf)
        while (left := deadline - time.monotonic()) > _ROUND_SECONDS:
            try:
                return await self._wait_quietly(_ROUND_SECONDS, for_model)
            except WaitTimeoutError:
                continue
        return await self._wait_quietly(max(left, 0.001), for_model)

    async def _wait_quietly(self, limit: float, for_model: bool) -> Result:
        body = {"timeout_seconds": limit, "for_model": for_model}
        return parse_result(await self._server.json("POST", self._path + "/wait", body, running_time=limit))

    async def write(self, data: str | bytes) -> None:
        """Adds to the input of a command that was started with `keep_stdin`."""
        content = data.encode() if isinstance(data, str) else data
        for start in range(0, len(content), _PIECE_BYTES):
            piece = io.BytesIO(content[start : start + _PIECE_BYTES])
            await self._server.bytes("POST", self._path + "/stdin", upload=piece)

    async def resize(self, cols: int, rows: int) -> None:
        """Changes the size of its terminal."""
        await self._server.json("POST", self._path + "/resize", {"cols": cols, "rows": rows})

    async def close_stdin(self) -> None:
        """Ends its input."""
        await self._server.json("DELETE", self._path + "/stdin")

    async def kill(self) -> None:
        """Kills its process group, unless it has ended. Its result is then "cancelled"."""
        if not self._was_reset:
            await self._server.json("DELETE", self._path)
