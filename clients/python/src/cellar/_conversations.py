"""What the adapters share: one sandbox per conversation, and the two tools."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import UUID

from typing_extensions import Self

from ._blocking import BlockingCore, Sandbox
from ._errors import CapacityError, InvalidRequestError, SandboxGoneError, UnreachableError
from ._functions import HostFunctions
from ._options import AdapterOptions, Options, RunOptions, ServerOptions, check_names, sandbox_body
from ._outputs import outputs
from ._results import ExecutionError, File, Result
from ._sandbox import AsyncSandbox
from ._server import Server
from ._transport import BLOCKING, finish

Core = TypeVar("Core", bound=AsyncSandbox)
ConversationID = str | int | UUID

_log = logging.getLogger("cellar")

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


async def run_for_model(sandbox: AsyncSandbox, source: str, shell: bool, options: RunOptions) -> Result:
    """The model's own mistakes come back as results, for it to correct."""
    try:
        if shell:
            return await sandbox.exec(source, **options)
        return await sandbox.run_code(source, checkpoint=True, **options)
    except InvalidRequestError as error:
        return _refusal(str(error))


def _refusal(reason: str) -> Result:
    error = ExecutionError("InvalidRequestError", reason)
    return Result("error", error=error, model_text=f"Nothing was run: {reason}")


@dataclass(frozen=True)
class Conversation:
    id: Any
    """As the application knows it."""
    key: str


@dataclass(frozen=True)
class Outcome:
    """A call's result, and what it made for the application."""

    result: Result
    files: list[File] = field(default_factory=list)
    unavailable: bool = False
    """The server or the sandbox failed, and not the code."""


class Conversations:
    """Finds sandboxes by key. Only the server remembers them, so several processes can serve one chat."""

    def __init__(self, framework: str, namespace: str, options: AdapterOptions) -> None:
        check_names(options, AdapterOptions)
        fixed: Any = dict(options)
        self._on_files = fixed.pop("on_files", None)
        if self._on_files is not None and not callable(self._on_files):
            raise TypeError("on_files must be a function, such as lambda conversation, files: ...")
        self._save_artifacts = bool(fixed.pop("save_artifacts", False))
        self._varying = {name: fixed.pop(name) for name in ("env", "metadata") if callable(fixed.get(name))}
        AsyncSandbox(**fixed)  # refuses bad options now, instead of in the first conversation
        self._prefix = (framework, namespace)
        self._options: Options = fixed
        self._owner = secrets.token_hex(16)
        self._used = False

    def find(self, *names: object, id: object = None) -> Conversation:
        """The names make the key. The id is the first of them by default."""
        for name in names:
            # str() of anything else, such as None or an object, could be the same for two users.
            if not isinstance(name, ConversationID) or isinstance(name, bool) or name == "":
                raise ValueError(f"the conversation's id is {name!r}: give a string, an integer or a UUID")
        key = "/".join(quote(str(part), safe="") for part in (*self._prefix, *names))
        key = key if len(key) <= _MAX_KEY_BYTES else hashlib.sha256(key.encode()).hexdigest()
        return Conversation(names[0] if id is None else id, key)

    async def open(self, kind: type[Core], conversation: Conversation) -> Core:
        self._used = True
        options: Any = self._options.copy()
        for name, function in self._varying.items():
            options[name] = await kind._transport.resolve(function(conversation.id)) or {}
        options["metadata"] = {**options.get("metadata", {}), _OWNER: self._owner}
        return await kind.create(conversation.key, **options)

    def sandbox(self, conversation: Conversation) -> Sandbox:
        return Sandbox._around(finish(self.open(BlockingCore, conversation)))

    async def call(
        self,
        kind: type[Core],
        conversation: Conversation,
        tool_name: str,
        source: object,
        *,
        contents: bool = True,
        prepare: Callable[[Core], object] = lambda _: None,
    ) -> Outcome:
        """Runs what a model wrote. A server that is down or full is the tool's error, and does not end the run."""
        if not isinstance(source, str):
            return Outcome(_refusal(f"{tool_name} needs a string named {_PARAMETERS[tool_name]}"))
        options = RunOptions(
            for_model=True, file_contents=contents or self._on_files is not None, save_artifacts=self._save_artifacts
        )
        fate = "Nothing was run"
        try:
            sandbox = await self.open(kind, conversation)
            if inspect.iscoroutine(preparing := prepare(sandbox)):
                await preparing
            fate = "The code may have run"
            result = await run_for_model(sandbox, source, tool_name == "run_shell", options)
        except (UnreachableError, CapacityError, SandboxGoneError) as error:
            _log.warning("%s failed: %s", tool_name, error)
            text = f"The sandbox is unavailable, through no fault of the code: {error}. {fate}."
            failure = ExecutionError(type(error).__name__, str(error))
            return Outcome(Result("error", error=failure, model_text=text), unavailable=True)
        files = outputs(result)
        if files and self._on_files:
            await kind._transport.resolve(self._on_files(conversation.id, files))
        return Outcome(result, files)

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

    @property
    def server(self) -> Any:
        """The options that say which server it is."""
        return {k: v for k, v in self._options.items() if k in ServerOptions.__optional_keys__}

    async def close(self, kind: type[AsyncSandbox]) -> None:
        """Kills the sandboxes that this object made."""
        if not self._used:
            return
        server = self.server
        try:
            for info in await kind.list_all(**server):
                if info.metadata.get(_OWNER) == self._owner:
                    with contextlib.suppress(SandboxGoneError):
                        await (await kind.connect(info.id, **server)).kill()
            self._used = False
        except UnreachableError as error:
            _log.warning("the sandboxes are left to end at their TTL: %s", error)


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
