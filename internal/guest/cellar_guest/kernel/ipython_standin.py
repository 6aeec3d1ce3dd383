"""Stands in for IPython when a cell imports IPython.display and the real one is not installed."""

import os
import sys
import types

from cellar_guest.kernel.display import clear_output as _clear_output
from cellar_guest.kernel.display import display as _display

# Libraries that find IPython loaded ask for these.
__version__ = "8.24.0"
version_info = (8, 24, 0, "")
__path__: list[str] = []
is_stand_in = True


def get_ipython() -> None:
    return None


class _Content:
    mime_type = ""

    def __init__(self, data: object = None, url: object = None, filename: str | None = None, **_: object) -> None:
        if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = os.fspath(data)
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        self.data = data

    def __repr__(self) -> str:
        return f"<IPython.core.display.{type(self).__name__} object>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {self.mime_type: self.data}


class _Link:
    """What only a browser could show."""

    def __init__(self, *target: object, **_: object) -> None:
        self._target = next((each for each in target if isinstance(each, (str, os.PathLike))), "")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._target}>"


class Image(_Content):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        start = self.data[:3] if isinstance(self.data, bytes) else b""
        return {{b"\xff\xd8\xff": "image/jpeg", b"GIF": "image/gif"}.get(start, "image/png"): self.data}


class Math(_Content):
    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        return {"text/latex": f"$\\displaystyle {str(self.data).strip('$')}$"}


_TYPES = {
    "HTML": "text/html",
    "Markdown": "text/markdown",
    "Latex": "text/latex",
    "SVG": "image/svg+xml",
    "JSON": "application/json",
    "Javascript": "application/javascript",
    "Code": "text/plain",
    "Pretty": "text/plain",
}
display = sys.modules["IPython.display"] = types.ModuleType("IPython.display")
vars(display).update({name: type(name, (_Content,), {"mime_type": kind}) for name, kind in _TYPES.items()})
vars(display).update({name: type(name, (_Link,), {}) for name in ("Audio", "FileLink", "IFrame", "Video")})
vars(display).update(Image=Image, Math=Math, display=_display, clear_output=_clear_output)
core = sys.modules["IPython.core"] = types.ModuleType("IPython.core")
vars(core)["display"] = sys.modules["IPython.core.display"] = display
