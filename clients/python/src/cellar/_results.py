"""What the server answers with."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal

SIGNATURES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}


@dataclass(frozen=True, repr=False)
class Display:
    """One displayed value in several forms. A form that it lacks is None.

    Sandboxed code wrote it: do not put `html` or `svg` in a page unsanitised.
    """

    data: Mapping[str, Any]
    """The Jupyter MIME bundle, with binary forms in base64."""
    display_id: str | None = None
    """For `on_result`: set if the code may update this display."""
    update: bool = False
    """For `on_result`: this replaces the earlier displays with its id."""

    @property
    def text(self) -> str | None:
        return self._string("text/plain")

    @property
    def html(self) -> str | None:
        return self._string("text/html")

    @property
    def markdown(self) -> str | None:
        return self._string("text/markdown")

    @property
    def svg(self) -> str | None:
        return self._string("image/svg+xml")

    @property
    def json(self) -> Any:
        return self.data.get("application/json")

    @property
    def chart(self) -> Any:
        """With `charts=True`: a matplotlib figure's type, axes and series."""
        try:
            return json.loads(self._string("text/x-e2b-chart") or "null")
        except (ValueError, RecursionError):
            return None

    @property
    def png(self) -> bytes | None:
        return self._bytes("image/png")

    @property
    def jpeg(self) -> bytes | None:
        return self._bytes("image/jpeg")

    def _string(self, mime_type: str) -> str | None:
        form = self.data.get(mime_type)
        return form if isinstance(form, str) else None

    def _bytes(self, mime_type: str) -> bytes | None:
        try:
            return base64.b64decode(self._string(mime_type) or "") or None
        except ValueError:
            return None

    def __repr__(self) -> str:
        return f"<Display {list(self.data)}>"


@dataclass(frozen=True)
class ExecutionError:
    """The Python exception that ended a cell."""

    name: str = ""
    message: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class Recovery:
    """What came back after a kernel died."""

    after_cell: int = 0
    missing: list[str] = field(default_factory=list)
    reason: str = ""
    before_cell: bool = False


@dataclass(frozen=True)
class File:
    """A file that a cell or command made or changed. It has `content` on request."""

    path: str
    size: int = 0
    mime_type: str = ""
    content: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Artifact:
    """A file or an image that the server keeps after its sandbox has gone."""

    name: str
    version: int = 0
    mime_type: str = ""
    size: int = 0


@dataclass(frozen=True)
class Result:
    """The outcome of a cell or a shell command."""

    status: Literal["ok", "error", "timeout", "cancelled", "out_of_memory", "crashed"]
    state: Literal["kept", "restored", "lost"] = "kept"
    """What became of the kernel's variables."""
    stdout: str = ""
    stderr: str = ""
    text: str | None = None
    """The plain form of the cell's last expression."""
    results: list[Display] = field(default_factory=list)
    """All that the cell displayed, its last expression included."""
    files: list[File] = field(default_factory=list)
    error: ExecutionError | None = None
    exit_code: int | None = None
    hint: str = ""
    """What to do next, in words for a model."""
    model_text: str = ""
    """With `for_model`: the whole result as text of at most 16 KiB."""
    cell: int = 0
    recovery: Recovery | None = None
    refused_hosts: list[str] = field(default_factory=list)
    truncated_bytes: int = 0
    dropped_displays: int = 0
    dropped_files: int = 0
    duration_ms: float = 0.0
    artifacts: list[Artifact] = field(default_factory=list)
    """With `save_artifacts`: what the server has kept."""
    cpu_ms: float = 0.0
    peak_memory_bytes: int = 0
    server_full: bool = False
    """The code was cut short because the server had no room, and not by its own limits."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class FileInfo:
    """An entry in one of a sandbox's folders."""

    path: str
    type: Literal["file", "directory", "symlink", "other"]
    modified: datetime
    size: int = 0
    mode: int = 0
    target: str | None = None
    """What a link holds."""


@dataclass(frozen=True)
class SandboxInfo:
    """A sandbox that is running or paused."""

    id: str
    created: datetime
    expires: datetime
    key: str | None = None
    backend: str = ""
    environment: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    unenforced: list[str] = field(default_factory=list)
    """The default limits that this back end cannot enforce."""
    state: Literal["running", "paused"] = "running"


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's variables, files and packages at one moment. It outlasts the sandbox."""

    id: str
    created: datetime
    expires: datetime
    """When it is deleted, unless it is used again."""
    name: str = ""
    sandbox: str = ""
    """The id of the sandbox that it was taken of."""
    key: str | None = None
    environment: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    size_bytes: int = 0
    """With what it shares with other snapshots."""
    missing: list[str] = field(default_factory=list)
    """What it does not hold, such as a socket or a running command."""


def images(result: Result) -> list[tuple[str, bytes]]:
    """Returns the MIME type and content of each display that a model could look at."""
    found = []
    for display in result.results:
        for mime_type, signature in SIGNATURES.items():
            # A provider refuses a whole conversation over one mislabelled image.
            if (content := display._bytes(mime_type)) and content.startswith(signature):
                found.append((mime_type, content))
                break
    return found


def parse_result(data: Mapping[str, Any]) -> Result:
    error, recovery = data.get("error"), data.get("recovery")
    return Result(
        **_known(
            Result,
            data,
            results=[Display(bundle or {}) for bundle in data.get("displays") or ()],
            files=[_parse_file(file) for file in data.get("files") or ()],
            artifacts=parse_artifacts(data),
            error=ExecutionError(**_known(ExecutionError, error)) if error else None,
            recovery=Recovery(**_known(Recovery, recovery)) if recovery else None,
        )
    )


def parse_artifacts(data: Mapping[str, Any]) -> list[Artifact]:
    return [Artifact(**_known(Artifact, artifact)) for artifact in data.get("artifacts") or ()]


def _parse_file(data: Mapping[str, Any]) -> File:
    content = data.get("content")
    return File(**_known(File, data, content=None if content is None else base64.b64decode(content)))


def parse_file_info(data: Mapping[str, Any]) -> FileInfo:
    return FileInfo(**_known(FileInfo, data, modified=_time(data["modified"])))


def parse_sandbox_info(data: Mapping[str, Any]) -> SandboxInfo:
    created, expires = _time(data["created"]), _time(data["expires"])
    key = data.get("key") or None
    return SandboxInfo(**_known(SandboxInfo, data, created=created, expires=expires, key=key))


def parse_snapshot(data: Mapping[str, Any]) -> Snapshot:
    return Snapshot(**_known(Snapshot, data, created=_time(data["created"]), expires=_time(data["expires"])))


def _known(kind: Any, data: Mapping[str, Any], **parsed: Any) -> dict[str, Any]:
    """Leaves out the fields that a newer server may add."""
    return {f.name: data[f.name] for f in fields(kind) if data.get(f.name) is not None} | parsed


def _time(text: str) -> datetime:
    # Python 3.10 reads neither "Z" nor a fraction of any length.
    text = re.sub(r"\.(\d+)", lambda match: "." + match[1][:6].ljust(6, "0"), text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
