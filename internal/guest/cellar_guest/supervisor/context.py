"""What the parts of a supervisor share."""

import os
import sys

from ..light import Callable, signal, suppress
from ..recovery.descriptors import open_descriptors
from ..wire import Json
from .changes import Changes
from .loop import Loop
from .memory import Watchdog
from .processes import PidCounter

# Between an interrupt and the kill.
GRACE_SECONDS = 2.0
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Context:
    def __init__(self, plan: Json, connection: set[int]) -> None:
        # A file that may hold the memory of our template, for images to share. See imaging/base.py.
        self.base: int = plan.get("base", -1)
        # The file of cached_image.py, until it has been written or loaded.
        self.cached_image: int = plan.get("cached_image", -1)
        # Preloaded modules opened these, and go on using them in a forked kernel.
        self.library_descriptors = set(open_descriptors()) - connection - {self.base, self.cached_image}
        self.loop = Loop()
        self.layer: str = plan["layer"]
        # Where the host's three roots (the workspace, /tmp and /home/user) really are.
        self.roots: dict[str, str] = plan["roots"]
        self.workspace = self.roots["."]
        self.mounts: list[str] = plan.get("mounts") or []
        self.lasting_workspace = bool(plan.get("lasting_workspace"))
        self.shared_memory = bool(plan.get("shared_memory"))
        self.changes = Changes(self.workspace, self.mounts, self.loop)
        self.watchdog = Watchdog(self.loop, self.roots["/tmp"])
        self.pids = PidCounter()
        self.settings: Json = {}
        # Called with a child's exit code, which is 128+N for signal N.
        self.on_exit: dict[int, Callable[[int], None]] = {}
        # That child's CPU seconds and largest size, with those of the children that it waited for.
        self.last_reaped = (0.0, 0)

    def enter_workspace(self) -> None:
        """Goes where the next child starts. Unless the workspace is a mount, code can remove it."""
        with suppress(OSError):
            try:
                os.chdir(self.workspace)
            except FileNotFoundError:
                os.mkdir(self.workspace, 0o700)
                os.chdir(self.workspace)

    def reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if pid == 0:
                return
            if os.WIFSTOPPED(status):  # only one that we trace tells us of that
                from ..imaging.tracee import let_go

                let_go(pid, status)
                continue
            self.last_reaped = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _PEAK_UNIT
            code = os.waitstatus_to_exitcode(status)
            if callback := self.on_exit.pop(pid, None):
                callback(code if code >= 0 else 128 - code)
            if pid == self.watchdog.victim:  # only now, as the callback asks whether it was the victim
                self.watchdog.victim = 0  # a later process may get its number


def signal_group(leader: int, number: int) -> None:
    """Signals a live child of ours with all that it started."""
    try:
        os.killpg(leader, number)
    except OSError:  # it has not made its group yet
        with suppress(OSError):
            os.kill(leader, number)


def kill_remains(leader: int) -> None:
    """Kills what is left in the group of a child that has been reaped."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
