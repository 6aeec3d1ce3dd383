"""Turns values into Jupyter MIME bundles."""

import os
import sys

from .. import wire
from ..light import Any
from . import e2b, figures
from .channel import channel

# In bytes. The host sets them before the first cell.
limits = {"text": 1 << 20, "bundle": 32 << 20}
_omitted = {"truncated_bytes": 0, "dropped_displays": 0}
_MARKER_ROOM = 48

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
_PLAIN = {int, float, str, bytes, bool, list, tuple, dict, set}


def display(*values: object, raw: bool = False, **_notebook_options: object) -> None:
    """Shows values in their richest forms, as the last expression of a cell is shown."""
    for value in values:
        if os.getpid() != channel.pid:  # a forked worker has only its output
            print(repr(value))
        elif raw and isinstance(value, dict):
            channel.send(_encode(wire.DISPLAY, _portable(value)))
        else:
            channel.send(frame(wire.DISPLAY, value))


def frame(kind: int, value: object) -> bytes:
    if e2b.active:
        return _encode(kind, {**bundle(value), **e2b.forms(value)})
    if type(value) in _PLAIN:
        return wire.frame(kind, 0, wire.encode({"text/plain": _shorten(repr(value))}))
    return _encode(kind, bundle(value))


def report(outcome: wire.Json) -> None:
    """Adds to a cell's outcome what was left out of its displays."""
    for name, count in _omitted.items():
        if count:
            outcome[name] = count
            _omitted[name] = 0


def bundle(value: object) -> wire.Json:
    forms: dict[str, object] = {}
    if figures.is_figure(value):
        forms["image/png"] = figures.render(value)
    else:
        if isinstance(offered := _ask(value, "_repr_mimebundle_", include=None, exclude=None), dict):
            forms.update(offered)
        for mime_type, method in _METHODS.items():
            # A picture's second encoding would only double its size.
            if mime_type not in forms and not (mime_type == "image/jpeg" and forms.get("image/png")):
                forms[mime_type] = _ask(value, method)
    if not isinstance(forms.get("text/plain"), str):
        forms["text/plain"] = repr(value)
    return _portable(forms)


def _ask(value: object, method: str, **arguments: object) -> object:
    # Asking the type skips classes themselves, and objects that claim to have every attribute.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        form = getattr(value, method)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{method} failed: {type(error).__name__}: {error}", file=sys.stderr)
        return None
    return form[0] if isinstance(form, tuple) and len(form) == 2 else form  # the second is metadata


def _portable(forms: dict[Any, object]) -> wire.Json:
    """Keeps the forms that strict JSON can carry."""
    import binascii
    import json

    portable: wire.Json = {}
    for mime_type, form in forms.items():
        if form is None or not isinstance(mime_type, str):
            continue
        if isinstance(form, (bytes, bytearray)):
            textual = mime_type.startswith("text/") or mime_type.endswith("xml")
            form = form.decode(errors="replace") if textual else binascii.b2a_base64(form, newline=False).decode()
        if isinstance(form, str):
            portable[mime_type] = _shorten(form) if mime_type == "text/plain" else form
        elif mime_type.endswith("json"):
            try:
                portable[mime_type] = json.loads(json.dumps(form, default=str), parse_constant=lambda _: None)
            except (TypeError, ValueError, RecursionError):
                continue
    return portable


def _shorten(text: str) -> str:
    limit = limits["text"]
    if len(text) <= limit // 4 or len(data := text.encode(errors="replace")) <= limit:
        return text
    half = (limit - _MARKER_ROOM) // 2
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    cut = len(data) - len(head.encode()) - len(tail.encode())
    _omitted["truncated_bytes"] += cut
    return f"{head}\n[... {cut} bytes cut ...]\n{tail}"


def _encode(kind: int, forms: wire.Json) -> bytes:
    payload = wire.encode(forms)
    if len(payload) > limits["bundle"] and set(forms) != {"text/plain"}:
        _omitted["dropped_displays"] += 1
        if kind != wire.VALUE:
            return b""
        payload = wire.encode({"text/plain": forms.get("text/plain", "")})
    return wire.frame(kind, 0, payload)
