"""What a call made, as the adapters hand it to an application."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from typing import Any

from ._results import SIGNATURES, Display, File, Result

_BINARY = {*SIGNATURES, "application/pdf"}
_EXTENSIONS = {"image/svg+xml": "svg", "text/markdown": "md", "text/latex": "tex", "application/javascript": "js"}


def outputs(result: Result) -> list[File]:
    """Returns each form of each display but plain text, and then the files that were written."""
    found: list[File] = []
    counts = {"image": 0, "display": 0}
    for display in result.results:
        for mime_type, content in _forms(display):
            kind = "image" if mime_type in SIGNATURES else "display"
            counts[kind] += 1
            name = f"{kind}_{result.cell}_{counts[kind]}.{_extension(mime_type)}"
            found.append(File(name, len(content), mime_type, content))
    return found + result.files


def _forms(display: Display) -> Iterator[tuple[str, bytes]]:
    for mime_type, form in display.data.items():
        if mime_type in _BINARY:
            content = display._bytes(mime_type)
            if content and content.startswith(SIGNATURES.get(mime_type, b"")):
                yield mime_type, content
        elif mime_type.endswith("json") or not isinstance(form, str):
            yield mime_type, json.dumps(form).encode()
        elif mime_type != "text/plain":
            yield mime_type, form.encode(errors="replace")


def _extension(mime_type: str) -> str:
    if mime_type in _BINARY or mime_type == "text/html":
        return mime_type.partition("/")[2]
    return _EXTENSIONS.get(mime_type, "json" if mime_type.endswith("json") else "txt")


def block(file: File) -> dict[str, Any]:
    """Returns a file as JSON can hold it. One that was too large to come with its result has no `base64`."""
    is_image = file.mime_type in SIGNATURES and (file.content or b"").startswith(SIGNATURES[file.mime_type])
    fields = {
        "type": "image" if is_image else "file",
        "name": file.path,
        "mime_type": file.mime_type,
        "size": file.size,
    }
    return fields if file.content is None else {**fields, "base64": base64.b64encode(file.content).decode()}
