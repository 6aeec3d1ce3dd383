"""Starts a supervisor where something else provides the isolation, or nothing does.

The protocol runs over standard input and output, unless the guest starts detached.
"""

import importlib.util
import json
import os
import sys
from contextlib import suppress

from . import UNDER_GVISOR, layer


def prepare() -> None:
    """Makes the package layer and starts again on its interpreter. This runs under -I -S."""
    plan = json.loads(sys.argv[1])
    folder = plan["supervisor"]["layer"]
    layer.create(folder, folder, plan["executable"], plan.get("site_dirs", []), plan["plain_paths"])
    command = layer.command(folder, "standalone", sys.argv[1])
    os.execv(command[0], command)


def main() -> None:
    from . import late, preload
    from .supervisor.main import supervise

    plan = json.loads(sys.argv[1])
    # Whatever a module prints must stay out of the protocol.
    reader, writer = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(2, 1)
    os.close(null)
    if plan.get("detached"):  # as if the first host had come and gone
        os.close(reader)
        os.close(writer)
        reader, writer = os.pipe()
        os.close(writer)
        writer = os.dup(reader)
    modules = plan["preload"]
    if modules is None:
        modules = [name for name in ("numpy", "pandas", "matplotlib") if importlib.util.find_spec(name)]
    plan["supervisor"]["left_out"] = preload.load(modules, optional=plan["preload"] is None)
    (preload.finish if modules else late.load)()
    if sys.platform == "linux":
        from .native import linux

        # Orphans, standbys among them, must come to us, and user code must not reach into us.
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)
        if plan.get("guest") and os.uname().machine == "x86_64" and not UNDER_GVISOR:  # in an image
            from .imaging import key

            with suppress(OSError):  # an emulator has no seccomp, and no ptrace either
                key.lock()
    supervise(reader, writer, plan["supervisor"])
