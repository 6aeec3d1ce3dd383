"""The languages besides Python. Each has a row here, and a driver in this folder that its runtime runs.

A driver talks on descriptor 3, in fields that each end with a NUL byte, which even a shell can read.

A cell is four fields and then some: its number, a folder to enter or "", its code, a count, and
that many changes to the variables, each NAME=VALUE or, to unset one, NAME.

An answer is always four fields, of which the first is its kind:

    begun                           from now on the cell can be interrupted
    png      HEX                    a picture
    value    TEXT                   the last value
    error    NAME MESSAGE TRACEBACK ends the cell, as the three below do
    exit     STATUS
    refused  REASON                 the runtime lacks something, and none of the code ran
    done

An interrupt is SIGINT, and also a byte on descriptor 4, for a runtime whose signals wait for its event loop.
"""

import os
from typing import NamedTuple


class Language(NamedTuple):
    # The program is looked for on PATH.
    command: tuple[str, ...]
    # What to install where it is missing.
    package: str


_HERE = os.path.dirname(os.path.abspath(__file__))
# An interrupt may end a callback halfway, which those checks take for corruption.
_NODE = ("node", "--no-force-async-hooks-checks", f"{_HERE}/javascript.cjs")

LANGUAGES = {
    "javascript": Language(_NODE, "nodejs"),
    "typescript": Language((*_NODE, "typescript"), "nodejs"),
    # The loop runs from here, so that errors name no file and have the cell's own line numbers.
    "bash": Language(("bash", "-c", '. "$1"; shift; eval "$__cellar_loop"', "bash", f"{_HERE}/bash.sh"), "bash"),
    "r": Language(("Rscript", f"{_HERE}/r.R"), "r-base-core"),
}
