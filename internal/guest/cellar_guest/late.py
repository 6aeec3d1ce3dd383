"""The modules that a first cell can do without, and that the rest of the guest imports only inside functions.

A program that runs one cell and ends would spend a third of its time on them.
So a template that preloads nothing loads them after its first fork, and that
one sandbox's kernel loads them after its first cell, or to describe an error.
"""

import os
import sys

from .kernel.channel import copy_high

_MODULES = (
    *("binascii", "json", "re", "socket", "traceback"),
    *(
        "cellar_guest.kernel.errors",
        "cellar_guest.kernel.functions",
        "cellar_guest.kernel.saving",
        "cellar_guest.kernel.syntax",
    ),
    *("cellar_guest.recovery.standby", "cellar_guest.recovery.waking"),
    *(f"cellar_guest.supervisor.{name}" for name in ("files", "inventory", "shell", "tunnels")),
)
_STANDARD = [folder for folder in sys.path if folder == os.path.dirname(os.__file__) or folder.endswith("/lib-dynload")]
_OTHER = [folder for folder in sys.path if folder not in _STANDARD]
# Before any cell has changed it, and with the standard library ahead even of PYTHONPATH.
PATH = (*_STANDARD, *_OTHER)

loaded = False
_reserved: list[int] = []


def shun_other_folders() -> None:
    """Holds a supervisor's imports to the standard library, as code in the sandbox can write to some of the path."""
    if not loaded:
        sys.path_importer_cache.update(dict.fromkeys(_OTHER))


def allow_other_folders() -> None:
    for folder in _OTHER:
        if sys.path_importer_cache.get(folder) is None:
            sys.path_importer_cache.pop(folder, None)


def reserve() -> None:
    """Gives a kernel its whole path, and keeps a descriptor for the imports in case the cell takes all the others."""
    if not loaded:
        allow_other_folders()
        _reserved.append(copy_high(0))


def load() -> None:
    global loaded
    if loaded:
        return
    # The cell's own folders stay on the path for its threads, but behind the standard library.
    cells_path, sys.path = sys.path, [*PATH, *(sys.path or ())]
    try:
        if _reserved:
            os.close(_reserved.pop())
        for name in _MODULES:
            __import__(name)
        loaded = True
    finally:
        sys.path = cells_path
