"""The options that E2B's protocol needs of a cell: a starting folder, and values as JSON."""

import os
import sys

from ..light import Any
from . import figures

# server/internal/e2b reads these forms.
_JSON = "text/x-e2b-json"
_DATA = "text/x-e2b-data"
_CHART = "text/x-e2b-chart"
_OMITTED = "cellar/omitted"

_MAX_VALUES = 500_000
_MAX_BYTES = 8 << 20

active = False
_entered = ""


def begin(folder: str | None, json_forms: bool) -> None:
    """Called in a cell that has options. The caller clears `active` when it ends."""
    global active, _entered
    active = json_forms
    if folder and not _entered:
        try:
            os.chdir(os.path.expanduser(folder))
        except OSError as error:
            reason = f"the context cannot start in {folder} ({error.strerror}): make that folder, or give another cwd"
            raise type(error)(reason) from None
        _entered = os.getcwd()
    sys.path_importer_cache.pop(_entered, None)  # its listing may be from the clock tick in which a module came


def forms(value: object) -> dict[str, str]:
    """The forms are JSON as text, so that the host keeps the order of keys and the digits of numbers."""
    pandas: Any = sys.modules.get("pandas")
    try:
        if isinstance(value, (list, dict)):
            return _within_limits(_JSON, _encode(value) if len(value) <= _MAX_VALUES else None)
        if pandas is not None and isinstance(value, pandas.DataFrame):
            return _within_limits(_DATA, _encode(_columns(value)) if value.size <= _MAX_VALUES else None)
        if figures.is_figure(value):
            from . import charts

            if (chart := charts.describe(value)) and len(text := _encode(chart)) <= _MAX_BYTES:
                return {_CHART: text}
    except Exception:
        return {}  # it has no such form, and still has its others
    return {}


def _within_limits(mime_type: str, text: str | None) -> dict[str, str]:
    if text is not None and len(text) <= _MAX_BYTES:
        return {mime_type: text}
    limits = f"{_MAX_VALUES:,} values or {_MAX_BYTES >> 20} MiB"
    return {_OMITTED: f"the value as JSON is over {limits}: show a part of it, or write it to a file"}


def _columns(frame: Any) -> dict[str, list[object]]:
    return {str(name): column.tolist() for name, column in frame.items()}


def _encode(value: object) -> str:
    import json

    text = json.dumps(value, default=_simplify, separators=(",", ":"))
    if "NaN" in text or "Infinity" in text:  # JSON has neither
        return json.dumps(json.loads(text, parse_constant=lambda _: None), separators=(",", ":"))
    return text


def _simplify(value: Any) -> object:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    for method in ("isoformat", "tolist"):
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    return str(value)
