"""A sandbox back end for deepagents."""

from __future__ import annotations

import errno
from collections.abc import Callable

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import _copies
from ._blocking import Sandbox
from ._errors import CellarError
from ._transport import finish

__all__ = ["CellarSandbox"]

_MAX_DOWNLOAD_BYTES = 1 << 30
_TIMED_OUT = 124  # as from timeout(1)
_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.EEXIST: "invalid_path",
    errno.EINVAL: "invalid_path",
}


class CellarSandbox(BaseSandbox):
    """Gives a deep agent a sandbox's shell and files.

    It takes a sandbox, which stays yours to kill, or a function that returns the present conversation's.
    """

    def __init__(self, sandbox: Sandbox | Callable[[], Sandbox]) -> None:
        if not isinstance(sandbox, Sandbox) and not callable(sandbox):
            raise TypeError("give a cellar.Sandbox, or a function that returns one; it serves async agents too")
        self._sandbox = sandbox

    def _present(self) -> Sandbox:
        return self._sandbox if isinstance(self._sandbox, Sandbox) else self._sandbox()

    @property
    def id(self) -> str:
        return self._present().id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            result = self._present().exec(command, timeout=timeout or None)
        except CellarError as error:  # raising would end the agent's run
            return ExecuteResponse(f"Error: {error}", exit_code=1)
        # deepagents parses its own commands' output, so a hint is added only when the command was stopped.
        hint = "" if result.status in ("ok", "error") else result.hint or result.status
        output = "\n".join(part for part in (result.stdout, result.stderr, hint) if part)
        exit_code = _TIMED_OUT if result.status == "timeout" else result.exit_code
        return ExecuteResponse(output, 1 if exit_code is None else exit_code, truncated=result.truncated_bytes > 0)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            try:
                finish(_copies.write(self._present()._core, _absolute(path), content))
            except (OSError, CellarError) as error:
                response.error = _explain(error)
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                path = _absolute(response.path)
                response.content = finish(_copies.read(self._present()._core, path, _MAX_DOWNLOAD_BYTES))
            except (OSError, CellarError) as error:
                response.error = _explain(error)
        return responses


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "the path is not absolute")
    return path


def _explain(error: Exception) -> str:
    return _FILE_ERRORS.get(getattr(error, "errno", None), str(error))
