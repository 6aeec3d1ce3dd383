"""The modules that a first cell can do without, and that the rest of the guest imports only inside functions.

A program that runs one cell and ends would spend a third of its time on them.
So a template that preloads nothing loads them after its first fork, and that
one sandbox's kernel loads them after its first cell, or to describe an error.
"""

import fcntl
import os
import sys

_MODULES = (
    *("binascii", "json", "re", "socket", "traceback"),
    *("cellar_guest.kernel.errors", "cellar_guest.kernel.functions", "cellar_guest.recovery.standby"),
    *(f"cellar_guest.supervisor.{name}" for name in ("files", "inventory", "shell", "tunnels")),
)
# Before any cell has changed it.
PATH = tuple(sys.path)
_FIRST_HIGH_FD = 200

loaded = False
_reserved: list[int] = []


def reserve() -> None:
    """Keeps a descriptor for the imports, in case the cell takes all the others."""
    if not loaded:
        _reserved.append(fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, _FIRST_HIGH_FD))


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
