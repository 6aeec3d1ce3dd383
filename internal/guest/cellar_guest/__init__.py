"""Cellar's program inside a sandbox. It needs only the standard library of CPython 3.10+."""

import os

# gVisor gives this release whatever the host runs.
UNDER_GVISOR = os.uname().release == "4.4.0"
