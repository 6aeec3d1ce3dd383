"""Starts a template that has no view of its own, for sandboxes that will."""

import site
import sys


def main() -> None:
    _pose_as(sys.argv.pop(2))
    # Only now, as some of our modules note the path when they are imported.
    from ..light import signal
    from ..native import linux, template
    from ..supervisor.changes import Changes
    from . import stamps, steps

    Changes.quick_stamp = stamps.stamp
    linux.prctl(steps.PR_SET_PDEATHSIG, signal.SIGKILL)
    __import__("cellar_guest.broker.main")
    template.main(steps.Steps)


def _pose_as(layer: str) -> None:
    """Takes the paths that the package layer has in a sandbox, before any module remembers the real ones."""
    real = sys.prefix

    def moved(path: str) -> str:
        return layer + path[len(real) :] if f"{path}/".startswith(f"{real}/") else path

    for name in ("prefix", "exec_prefix", "executable", "_base_executable"):
        setattr(sys, name, moved(getattr(sys, name)))
    for paths in (sys.path, site.PREFIXES, sys.orig_argv):
        paths[:] = map(moved, paths)
    sys.modules.pop("sysconfig", None)  # a .pth file may have imported it
