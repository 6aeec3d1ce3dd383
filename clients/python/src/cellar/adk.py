"""A code executor for Google ADK, with one sandbox per app, user and session."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import re
from pathlib import PurePosixPath
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult, File
from google.adk.sessions import Session
from google.adk.tools._forwarding_artifact_service import ForwardingArtifactService
from pydantic import Field, PrivateAttr
from typing_extensions import Unpack

from ._blocking import BlockingCore, Sandbox
from ._conversations import Adapter, Conversation, Conversations
from ._errors import CellarError, InvalidRequestError, SandboxGoneError, UnreachableError
from ._options import AdapterOptions, seconds
from ._results import File as CellarFile
from ._transport import finish

__all__ = ["CellarCodeExecutor"]

# Holds an empty file for each input that has been written. It is in the sandbox so that it ends
# with the sandbox, and so that every process that serves the session sees it.
_RECEIPTS = "/tmp/.adk-inputs"


class _ExecutorOptions(AdapterOptions, total=False):
    optimize_data_file: bool
    error_retry_attempts: int
    code_block_delimiters: list[tuple[str, str]]
    execution_result_delimiters: tuple[str, str]
    timeout_seconds: int | None


class CellarCodeExecutor(Adapter, BaseCodeExecutor):
    """Runs a model's code blocks. It takes ADK's settings and Cellar's options.

    Applications that share a server, a token and an app name each need a `namespace` of their own.
    The id that `env`, `metadata` and `on_files` get is `(app_name, user_id, session_id)`.
    """

    stateful: bool = Field(default=True, frozen=True)
    # ADK tells the model how to fence its code, and hands over CSV files, only in this mode.
    optimize_data_file: bool = True

    _conversations: Conversations = PrivateAttr()

    def __init__(self, *, namespace: str = "", **options: Unpack[_ExecutorOptions]) -> None:
        ours: Any = dict(options)
        super().__init__(**{name: ours.pop(name) for name in BaseCodeExecutor.model_fields if name in ours})
        if not self.stateful:
            raise ValueError("this executor always keeps a session's variables: leave out stateful=False")
        if seconds("timeout_seconds", self.timeout_seconds):
            ours["timeout"] = self.timeout_seconds
        self._conversations = Conversations("adk", namespace, ours)

    def sandbox(self, app_name: str, user_id: str, session_id: str) -> Sandbox:
        """Returns a session's sandbox, to move files or to kill it."""
        return self._conversations.sandbox(self._find(app_name, user_id, session_id))

    def _find(self, *names: str) -> Conversation:
        return self._conversations.find(*names, id=names)

    def execute_code(
        self, invocation_context: InvocationContext, code_execution_input: CodeExecutionInput
    ) -> CodeExecutionResult:
        context = _outermost(invocation_context)
        session = context.session
        inputs = [("", file) for file in code_execution_input.input_files] + _attachments(session)
        saving = context.artifact_service is not None  # without one, ADK raises on any file
        notes: list[str] = []
        outcome = finish(
            self._conversations.call(
                BlockingCore,
                self._find(session.app_name, session.user_id, session.id),
                "run_python",
                code_execution_input.code,
                contents=saving,
                prepare=lambda core: notes.extend(_write_new(Sandbox._around(core), inputs)),
            )
        )
        result = outcome.result
        text = self._without_delimiters("\n".join([*notes, result.model_text]))
        # Any stderr counts as a failure and hides stdout, so a warning must not go there.
        return CodeExecutionResult(
            stdout=text if result.ok else "",
            stderr="" if result.ok else text,
            output_files=_artifacts(outcome.files) if saving else [],
            exit_code=result.exit_code,
        )

    def _without_delimiters(self, text: str) -> str:
        """Breaks up each delimiter, since ADK puts the text between them as it is."""
        pairs = [self.execution_result_delimiters, *self.code_block_delimiters]
        for delimiter in {"```", *(delimiter.strip() for pair in pairs for delimiter in pair)} - {""}:
            start = f"(?={re.escape(delimiter)})."
            text = re.sub(start, "\\g<0>\N{ZERO WIDTH SPACE}", text, flags=re.IGNORECASE)
        return text


def _outermost(context: InvocationContext) -> InvocationContext:
    """An AgentTool runs its agent in a new session at each call. Only its artifact service leads back to the user's."""
    while isinstance(context.artifact_service, ForwardingArtifactService):
        context = context.artifact_service.tool_context._invocation_context
    return context


def _attachments(session: Session) -> list[tuple[str, File]]:
    """Returns the user's latest attachment of each name, after its event's id. ADK itself passes only CSV files."""
    latest = {}
    for event in session.events:
        if event.author != "user" or event.content is None:
            continue
        for part in event.content.parts or ():
            blob = part.inline_data
            if blob and blob.data is not None:
                name = PurePosixPath((blob.display_name or "").replace("\\", "/").replace("\0", "")).name
                if name not in ("", "..") and len(name.encode(errors="replace")) <= 255:
                    latest[name] = event.id, File(name=name, content=blob.data)
    return list(latest.values())


def _write_new(sandbox: Sandbox, files: list[tuple[str, File]]) -> list[str]:
    """Writes each file once per event: all of them come with every call, and the code may have changed some.

    Returns a line for each that failed. The code must still run, as only it can make room.
    """
    if not files:
        return []
    notes = []
    written: set[str] = set()
    with contextlib.suppress(OSError, InvalidRequestError):
        written = {entry.path for entry in sandbox.list_files(_RECEIPTS)}
    for event_id, file in files:
        content = file.content if isinstance(file.content, bytes) else base64.b64decode(file.content)
        digest = hashlib.sha256(f"{event_id}\0{file.name}\0".encode(errors="replace"))
        digest.update(content)
        receipt = f"{_RECEIPTS}/{digest.hexdigest()}"
        if receipt in written:
            continue
        try:
            sandbox.write_file(file.name, content)
            sandbox.write_file(receipt, b"")
        except (SandboxGoneError, UnreachableError):
            raise
        except CellarError as error:
            notes.append(f"The attachment {file.name!r} could not be written: {error}")
    return notes


def _artifacts(files: list[CellarFile]) -> list[File]:
    return [
        File(
            # A name that starts with "user:" would reach all of the user's sessions.
            name=re.sub(r"[:\\`\x00-\x1f]", "_", file.path),
            content=file.content,
            mime_type=file.mime_type or "application/octet-stream",
        )
        for file in files
        if file.content is not None
    ]
