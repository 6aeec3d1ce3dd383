"""Ends libraries' idle threads before a fork, where the library has a way to start them again."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from . import threads

_OMP_PAUSE_SOFT = 1
# These read ahead after a call has returned, and a copy would wait for the work that was under way.
_READ_AHEAD = ("pyarrow._acero", "pyarrow._csv", "pyarrow._dataset", "pyarrow._json", "duckdb")


@contextmanager
def paused() -> Iterator[str]:
    """Gives the reason why no copy can be made, or "". Both sides of a fork made inside it get their threads back."""
    if not threads.all_fork_safe():
        _pause_openmp()
        _pause_highs()
    with ExitStack() as resumptions:
        if any(name in sys.modules for name in _READ_AHEAD) and not threads.come_to_rest():
            yield "a library's threads were still at work after the cell"
        elif "duckdb" in sys.modules:
            from . import duckdb

            yield duckdb.pause(resumptions)
        else:
            yield ""


def _pause_openmp() -> None:
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(maxsplit=5)[5].strip() for line in maps if b"/libgomp" in line}
    for path in paths:
        with suppress(OSError, AttributeError):  # removed since, or older than OpenMP 5
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _pause_highs() -> None:
    """SciPy's linprog and milp start a thread for every second core of the host."""
    core: Any = sys.modules.get("scipy.optimize._highspy._core")
    with suppress(AttributeError):
        core._Highs.resetGlobalScheduler(True)
