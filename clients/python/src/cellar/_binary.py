"""Finds the cellar binary, which the wheel installs among its scripts."""

from __future__ import annotations

import csv
import os
import shutil
import sys
from pathlib import Path

from ._errors import UnreachableError

_NAME = "cellar.exe" if sys.platform == "win32" else "cellar"


def find() -> str:
    binary = os.environ.get("CELLAR_BIN") or _installed() or shutil.which(_NAME)
    if not binary:
        raise UnreachableError(
            "this install of the client has no cellar binary, and there is none on PATH: name a running server "
            "in CELLAR_URL, name a binary in CELLAR_BIN, or install the client again without CELLAR_CLIENT_ONLY"
        )
    return binary


def environment() -> dict[str, str]:
    """Returns the binary's variables. Its python3 is this interpreter's, as if this venv were activated."""
    variables = dict(os.environ)
    if os.path.isabs(sys.executable or ""):
        folders = [os.path.dirname(sys.executable), variables.get("PATH") or os.defpath]
        variables["PATH"] = os.pathsep.join(folders)
    return variables


def _installed() -> str | None:
    """Asks the installer's record, since the folder for scripts differs with the system and the kind of install."""
    from importlib import metadata  # slow to import, and of no use with a shared server

    try:
        distribution = metadata.distribution("cellar-sandbox")
    except metadata.PackageNotFoundError:
        return None
    site = Path(str(distribution.locate_file("")))
    for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
        if not row or Path(row[0]).name != _NAME:
            continue
        # With --target, pip moves the scripts to TARGET/bin and leaves a record that points outside.
        places = [site / "bin" / _NAME, site / "Scripts" / _NAME]
        if site.name in ("site-packages", "dist-packages"):
            places.append(site / row[0])
        return next((str(place.resolve()) for place in places if place.is_file()), None)
    return None
