"""Cellar's program inside a sandbox. It needs only the standard library of CPython 3.10+."""

import os

# gVisor gives this release whatever the host runs.
UNDER_GVISOR = os.uname().release == "4.4.0"


def read_stat(path: str) -> list[bytes]:
    """Returns the fields of a /proc/PID/stat after the name, which may itself hold spaces and brackets."""
    with open(path, "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].split()
