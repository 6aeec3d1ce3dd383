"""The sandbox type "cellar" for Inspect, with one sandbox per sample."""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import _copies
from ._errors import CapacityError, InvalidRequestError, SandboxGoneError, UnreachableError
from ._sandbox import AsyncSandbox

__all__ = ["CellarConfig", "CellarSandboxEnvironment"]

_DAY = 24 * 60 * 60
_MAX_OUTPUT_BYTES = 32 << 20  # the most that a server allows
_CANNOT_EXECUTE = 126


class CellarConfig(BaseModel, frozen=True, extra="forbid"):
    """The options of `cellar.Sandbox`. Inspect writes them in its logs, so the token comes only from $CELLAR_TOKEN."""

    url: str | None = None
    packages: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    environment: str | None = None
    env: dict[str, str] = {}
    limits: dict[str, int | float] = {}

    def __hash__(self) -> int:
        return hash((self.url, self.packages, self.flags, self.environment))


@sandboxenv(name="cellar")
class CellarSandboxEnvironment(SandboxEnvironment):
    """Its configuration is a `CellarConfig`, or the name of one of a shared server's environments."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return CellarConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if config is None or isinstance(config, str):
            config = CellarConfig(environment=config)
        if not isinstance(config, CellarConfig):
            raise TypeError(f"the sandbox's configuration is a {type(config).__name__}: give a CellarConfig")
        options = config.model_dump()
        if not (config.url or os.environ.get("CELLAR_URL")):  # only a private server lets limits rise
            output_bytes = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _MAX_OUTPUT_BYTES)
            roomy = {"ttl_seconds": _DAY, "shell_timeout_seconds": _DAY, "output_bytes": output_bytes}
            options["limits"] = roomy | config.limits
        return {"default": cls(await AsyncSandbox.create(metadata={"inspect.task": task_name}, **options))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            with contextlib.suppress(UnreachableError):  # it ends at its TTL, and the sample keeps its score
                await environment.as_type(cls).sandbox.kill()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        longest = self.sandbox._live[1].limits["shell_timeout_seconds"]
        seconds = min(timeout or longest, longest)
        line = "exec -- " + shlex.join(cmd)
        with _availability():
            await self._check_user(user)
            async with contextlib.AsyncExitStack() as stack:
                if input:  # through a file, which has room for any size and any bytes
                    path = await stack.enter_async_context(_copies.temporary_path(self.sandbox))
                    await self.sandbox.write_file(path, input)
                    line += f" <{path}"
                if cwd:
                    line = f"cd -- {shlex.quote(cwd)} && {line}"
                try:
                    result = await self.sandbox.exec(line, env=env or {}, timeout=seconds)
                except InvalidRequestError as error:  # a model's command, such as one with a NUL
                    return ExecResult(False, 1, "", str(error))
        if result.status == "timeout":
            output = result.stdout + result.stderr
            raise SandboxTimeoutError(f"the command timed out after {seconds:g} seconds", output, reason="command")
        if result.truncated_bytes:
            limit = self.sandbox._live[1].limits["output_bytes"]
            raise OutputLimitExceededError(f"{limit / (1 << 20):g} MiB", result.stdout + result.stderr)
        if result.exit_code == _CANNOT_EXECUTE and f"{cmd[0]}: Permission denied" in result.stderr:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        stderr = result.stderr if result.status in ("ok", "error") else result.stderr + result.hint
        return ExecResult(result.ok, 1 if result.exit_code is None else result.exit_code, result.stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _availability():
            await self._check_user(user)
            await _copies.write(self.sandbox, file, contents.encode() if isinstance(contents, str) else contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with _availability():
                await self._check_user(user)
                content = await _copies.read(self.sandbox, file, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content

    async def _check_user(self, user: str | None) -> None:
        if user is not None and user not in (await self.sandbox.exec("id -u; id -un")).stdout.split():
            raise SandboxUserUnsupportedError(f"a Cellar sandbox has one user, which is not {user!r}: leave out user")


@contextlib.contextmanager
def _availability() -> Iterator[None]:
    """Inspect makes this a tool's error, so that our failure is never taken for the command's."""
    try:
        yield
    except (UnreachableError, SandboxGoneError, CapacityError) as error:
        raise SandboxUnavailableError(str(error)) from error
