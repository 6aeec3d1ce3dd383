"""Copies a kernel with its threads, as a standby or as an image to store. docs/images.md says how.

All of it runs in the supervisor, which traces its kernels with ptrace.
"""

import os

from .. import UNDER_GVISOR


class Unable(Exception):
    """A kernel cannot be copied, or a copy cannot run here. The text says why."""


def obstacle(try_it: bool = True) -> str:
    """Says why no kernel can be traced in this sandbox, or returns ""."""
    system = os.uname()
    if UNDER_GVISOR:
        return "gVisor cannot capture a process"
    if (system.sysname, system.machine) != ("Linux", "x86_64"):
        return f"processes are captured only on Linux for amd64, and this is {system.sysname} for {system.machine}"
    major, minor = system.release.partition("-")[0].split(".")[:2]
    if (int(major), int(minor.rstrip("+"))) < (5, 13):
        return "capturing a process needs Linux 5.13 or later"
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as file:
            if (scope := int(file.read())) > 1:
                return f"kernel.yama.ptrace_scope is {scope}, and capturing a process needs 0 or 1"
    except OSError:
        pass  # there is no Yama
    from . import key

    return "" if not try_it or key.works() else "ptrace is forbidden here"
