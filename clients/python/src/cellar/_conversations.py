"""What the adapters share: one sandbox per conversation, and the two tools."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import UUID

from typing_extensions import Self

from ._blocking import BlockingCore, Sandbox
from ._errors import InvalidRequestError, SandboxGoneError
from ._functions import HostFunctions
from ._options import Options, RunOptions, ServerOptions, sandbox_body
from ._results import ExecutionError, Result
from ._sandbox import AsyncSandbox
from ._server import Server
from ._transport import BLOCKING, finish

Core = TypeVar("Core", bound=AsyncSandbox)
ConversationID = str | int | UUID

_MAX_KEY_BYTES = 512
_OWNER = "cellar.adapter"
_PARAMETERS = {"run_python": "code", "run_shell": "command"}


@dataclass(frozen=True)
class Tool:
    """A tool as the server describes it. It takes one string, named `parameter`."""

    name: str
    parameter: str
    description: str
    parameter_description: str

    @property
    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {self.parameter: {"type": "string", "description": self.parameter_description}},
            "required": [self.parameter],
            "additionalProperties": False,
        }

    async def run(self, sandbox: AsyncSandbox, source: object) -> Result:
        """Runs what a model wrote. The model's own mistakes come back as results, for it to correct."""
        if not isinstance(source, str):
            return _refusal(f"{self.name} needs a string named {self.parameter}")
        return await run_for_model(sandbox, source, shell=self.name == "run_shell")


async def run_for_model(
    sandbox: AsyncSandbox, source: str, *, shell: bool = False, options: RunOptions | None = None
) -> Result:
    options = {**(options or {}), "for_model": True}
    try:
        if shell:
            return await sandbox.exec(source, **options)
        return await sandbox.run_code(source, checkpoint=True, **options)
    except InvalidRequestError as error:
        return _refusal(str(error))


def _refusal(reason: str) -> Result:
    error = ExecutionError("InvalidRequestError", reason)
    return Result("error", error=error, model_text=f"Nothing was run: {reason}")


class Conversations:
    """Finds sandboxes by key. Only the server remembers them, so several processes can serve one chat."""

    def __init__(self, framework: str, namespace: str, options: Options) -> None:
        AsyncSandbox(**options)  # refuses bad options now, instead of in the first conversation
        self._prefix = (framework, namespace)
        self._options = options
        self._owner = secrets.token_hex(16)
        self._used = False

    def key(self, *names: object) -> str:
        for name in names:
            # str() of anything else, such as None or an object, could be the same for two users.
            if not isinstance(name, ConversationID) or isinstance(name, bool) or name == "":
                raise ValueError(f"the conversation's id is {name!r}: give a string, an integer or a UUID")
        key = "/".join(quote(str(part), safe="") for part in (*self._prefix, *names))
        return key if len(key) <= _MAX_KEY_BYTES else hashlib.sha256(key.encode()).hexdigest()

    async def open(self, kind: type[Core], key: str) -> Core:
        self._used = True
        options = self._options.copy()
        options["metadata"] = {**options.get("metadata", {}), _OWNER: self._owner}
        return await kind.create(key, **options)

    def sandbox(self, key: str) -> Sandbox:
        return Sandbox._around(finish(self.open(BlockingCore, key)))

    def tools(self) -> list[Tool]:
        """Asks the server, whose descriptions name the packages, limits and host functions."""
        if sandbox_body(self._options) or HostFunctions(self._options.get("functions") or ()).declarations:
            with Sandbox(**self._options) as sample:
                answer = finish(sample._core._request("GET", "/tools"))
        else:
            answer = finish(finish(Server.find(BLOCKING, self._options)).json("GET", "/v1/tools"))
        described = {tool["name"]: tool for tool in answer["tools"]}
        return [
            Tool(
                name,
                parameter,
                described[name]["description"],
                described[name]["schema"]["properties"][parameter].get("description", ""),
            )
            for name, parameter in _PARAMETERS.items()
            if name in described
        ]

    async def close(self, kind: type[AsyncSandbox]) -> None:
        """Kills the sandboxes that this object made."""
        if not self._used:
            return
        server: Any = {k: v for k, v in self._options.items() if k in ServerOptions.__optional_keys__}
        for info in await kind.list_all(**server):
            if info.metadata.get(_OWNER) == self._owner:
                with contextlib.suppress(SandboxGoneError):
                    await (await kind.connect(info.id, **server)).kill()
        self._used = False


class Adapter:
    """Gives an adapter its clean-up."""

    _conversations: Conversations

    def close(self) -> None:
        """Kills the sandboxes that this object made. Without it, each ends at its TTL."""
        finish(self._conversations.close(BlockingCore))

    async def aclose(self) -> None:
        """Does what `close` does, without blocking."""
        await self._conversations.close(AsyncSandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
