"""Turns values into Jupyter MIME bundles."""

import os
import sys

from .. import wire
from ..light import Any, Callable
from . import e2b, figures, ipython, streams
from .channel import channel

# In bytes. The host sets them before the first cell.
limits = {"text": 1 << 20, "bundle": 32 << 20}
_omitted = {"truncated_bytes": 0, "dropped_displays": 0}
_MARKER_ROOM = 48
# Keys of a bundle that are instructions to the host; see client/displays.go.
_ID, _UPDATE, _CLEAR = "cellar/id", "cellar/update", "cellar/clear"
_LONGEST_ID = 200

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


class Handle:
    """Stands for the displays that have one id."""

    def __init__(self, display_id: str) -> None:
        self.display_id = display_id

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"

    def display(self, value: object, **options: Any) -> None:
        display(value, display_id=self.display_id, **options)

    def update(self, value: object, **options: Any) -> None:
        self.display(value, update=True, **options)


def display(*values: object, **options: Any) -> object:
    """Shows values in their richest forms, as the last expression of a cell is shown."""
    if ipython.is_loaded():  # which may be capturing displays
        return sys.modules["IPython.display"].display(*values, **options)
    display_id = options.get("display_id")
    display_id = os.urandom(16).hex() if display_id is True else display_id
    if options.get("clear"):
        clear_output(wait=True)
    for value in values:
        forms = value if options.get("raw") and isinstance(value, dict) else bundle(value)
        publish(forms, display_id, bool(options.get("update")))
    return Handle(display_id) if display_id else None


def publish(forms: dict[str, Any], display_id: object = None, update: bool = False) -> None:
    if os.getpid() != channel.pid:  # a forked worker has only its output
        print(forms.get("text/plain", ""))
    elif payload := _encode(forms, is_value=False):
        if display_id:
            marks = wire.encode({_UPDATE if update else _ID: str(display_id)[:_LONGEST_ID]})
            payload = marks[:-1] + b"," + payload[1:]
        _send(payload)


def clear_output(wait: bool = False) -> None:
    """Drops what the cell has printed and displayed: at once, or with `wait` when it next does either."""
    if os.getpid() == channel.pid:
        _send(wire.encode({_CLEAR: "wait" if wait else "now"}))


def _send(payload: bytes) -> None:
    streams.flush()
    channel.send_in_order(wire.DISPLAY, payload)


def value_frame(value: object) -> bytes:
    """Returns the frame for a cell's last expression, or nothing if the value has displayed itself."""
    if type(value) in _PLAIN and not e2b.active and not ipython.is_loaded():
        return wire.frame(wire.VALUE, 0, wire.encode({"text/plain": _shorten(repr(value))}))
    payload = _encode(bundle(value), is_value=True)
    return payload and wire.frame(wire.VALUE, 0, payload)


def report(outcome: wire.Json) -> None:
    """Adds to a cell's outcome what was left out of its displays."""
    for name, count in _omitted.items():
        if count:
            outcome[name] = count
            _omitted[name] = 0


def bundle(value: object) -> wire.Json:
    if ipython.is_loaded() or _displays_itself(value) and ipython.is_installed():
        forms: wire.Json = ipython.shell().display_formatter.format(value)[0]
        return forms
    return bundle_by(_standard_forms, value)


def bundle_by(find_forms: Callable[[object], wire.Json], value: object) -> wire.Json:
    """Adds what is particular to Cellar to the forms that we or IPython find."""
    forms = figures.forms(value) if figures.is_figure(value) else find_forms(value)
    if forms.get("image/png"):
        forms.pop("image/jpeg", None)  # a picture's second encoding would only double its size
    return {**forms, **e2b.forms(value)} if e2b.active and forms else forms


def _displays_itself(value: object) -> bool:
    kind = type(value)
    return callable(getattr(kind, "_ipython_display_", None)) and not hasattr(kind, "_repr_mimebundle_")


def _standard_forms(value: object) -> wire.Json:
    forms: wire.Json = {}
    if isinstance(offered := _ask(value, "_repr_mimebundle_", include=None, exclude=None), dict):
        forms.update(offered)
    for mime_type, method in _METHODS.items():
        if mime_type not in forms and not (mime_type == "image/jpeg" and forms.get("image/png")):
            forms[mime_type] = _ask(value, method)
    if not isinstance(forms.get("text/plain"), str):
        forms["text/plain"] = repr(value)
    return forms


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


def _encode(forms: wire.Json, is_value: bool) -> bytes:
    forms = _portable(forms)
    payload = wire.encode(forms) if forms else b""
    if len(payload) > limits["bundle"] and set(forms) != {"text/plain"}:
        _omitted["dropped_displays"] += 1
        return wire.encode({"text/plain": forms.get("text/plain", "")}) if is_value else b""
    return payload
