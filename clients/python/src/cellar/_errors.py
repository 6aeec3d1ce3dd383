"""What is raised when something could not be done. Code that ran and failed gives a Result instead."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class CellarError(Exception):
    """A request failed. `code` is the server's name for the problem."""

    code: str = ""


class UnreachableError(CellarError):
    """The server could not be started or reached, or stopped answering. Code may have run."""


class InvalidRequestError(CellarError, ValueError):
    """An argument is malformed, or over a limit."""


class SandboxGoneError(CellarError):
    """The sandbox expired, was killed or died."""


class CapacityError(CellarError):
    """The server or the tenant's quota is full. Try again after `retry_after` seconds."""

    retry_after: float = 1.0


class MissingFileError(CellarError, FileNotFoundError):
    """There is no such file in the sandbox."""


class ExistingFileError(CellarError, FileExistsError):
    """Something in the sandbox is in the file's way."""


class FilePermissionError(CellarError, PermissionError):
    """The file's permissions do not allow that."""


class WaitTimeoutError(CellarError, TimeoutError):
    """A wait ended before what it waited for."""


_BY_CODE: dict[str, type[CellarError]] = {
    "invalid": InvalidRequestError,
    "too_large": InvalidRequestError,
    "not_found": SandboxGoneError,
    "expired": SandboxGoneError,
    "lost": SandboxGoneError,
    "closed": SandboxGoneError,
    "full": CapacityError,
    "shutting_down": UnreachableError,
    "timeout": WaitTimeoutError,
    "file_not_found": MissingFileError,
    "file_exists": ExistingFileError,
    "file_permission": FilePermissionError,
}


def from_problem(problem: Mapping[str, Any], retry_after: str = "") -> CellarError:
    """Returns the exception for an RFC 9457 problem document."""
    code = str(problem.get("code", ""))
    error = _BY_CODE.get(code, CellarError)(problem.get("detail") or problem.get("title") or code)
    error.code = code
    if isinstance(error, CapacityError) and retry_after.isdecimal():
        error.retry_after = float(retry_after)
    return error
