"""The supervisor's side of a kernel's standby: the sleeping copy that takes over if the kernel dies."""

import os

from .. import wire
from ..imaging import Unable
from ..light import from_json, send_fd, signal, socket_pair, suppress
from .context import Context, signal_group
from .link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..imaging.copies import Copy, Revival

_NONE_YET = "no copy had been made yet"


class Standby:
    def __init__(self, channel: int, after_cell: int) -> None:
        self.channel = channel
        self.after_cell = after_cell
        self.pid = 0
        # Set if we made it by tracing, and it so has the kernel's threads. It then has no channel until it wakes.
        self.copy: Copy | None = None

    def close(self, alive: bool) -> None:
        if self.copy is not None:
            self.copy.close(alive)
            return
        if alive:
            signal_group(self.pid, signal.SIGKILL)
        os.close(self.channel)


class Standbys:
    """Holds at most one that is ready, and one that the kernel has been asked for."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.ready: Standby | None = None
        self.requested: Standby | None = None
        self._why_none = _NONE_YET

    def keep(self, copy: "Copy", after_cell: int) -> None:
        self.drop()
        standby = Standby(-1, after_cell)
        standby.copy = copy
        self._watch(standby, copy.process.pid)

    def _watch(self, standby: Standby, pid: int) -> None:
        standby.pid, self.ready = pid, standby
        self._context.watchdog.standbys.add(pid)
        self._context.on_exit[pid] = self._on_exit

    def revive(self) -> "Revival | None":
        """Wakes a traced one, which stays ready for the next death if there was room for its fork."""
        copy = self.ready.copy if self.ready is not None else None
        if copy is None:
            return None
        try:
            revival = copy.revive()
        except Unable as error:
            self.drop(str(error))
            return None
        if copy.is_spent:
            self.drop()
        return revival

    def request(self, kernel: Link, after_cell: int) -> bool:
        """Asks a kernel that we cannot trace to fork, and says whether the request could be sent."""
        kernel.flush()
        if kernel.backlog:  # the descriptor has to travel with its own frame
            return False
        with suppress(OSError):
            ours, theirs = socket_pair()
            try:
                send_fd(kernel.writer, wire.frame(wire.STANDBY, 0), theirs)
            except OSError:
                os.close(ours)
                raise
            finally:
                os.close(theirs)
            self.requested = Standby(ours, after_cell)
            return True
        return False

    def accept(self, payload: bytes) -> Standby | None:
        """Takes the kernel's answer, and returns the request that it answers. The older standby goes either way."""
        standby, self.requested = self.requested, None
        if standby is None:
            return None
        context, report = self._context, parse_report(payload)
        pid = report.get("pid")
        self.drop(str(report.get("reason", ""))[:500])
        if type(pid) is int and pid not in context.on_exit and is_child(pid):
            self._watch(standby, pid)
        else:
            os.close(standby.channel)
        return standby

    def cancel_request(self) -> None:
        if self.requested is not None:
            os.close(self.requested.channel)
            self.requested = None

    def take(self) -> Standby | None:
        """Hands over the ready one, whose process and channel are then the caller's."""
        standby, self.ready = self.ready, None
        if standby is not None:
            self._context.on_exit.pop(standby.pid, None)
            self._context.watchdog.standbys.discard(standby.pid)
        return standby

    def take_reason(self) -> str:
        """Says why none is ready, and starts afresh for the next process."""
        reason, self._why_none = self._why_none, _NONE_YET
        return reason

    def drop(self, reason: str = _NONE_YET) -> None:
        self._why_none = reason
        if standby := self.take():
            standby.close(alive=True)

    def _on_exit(self, _exit_code: int) -> None:
        self._why_none = "the copy was killed too"
        if standby := self.take():
            standby.close(alive=False)


def parse_report(payload: bytes) -> wire.Json:
    """Reads a kernel's report, which user code could have forged."""
    with suppress(ValueError, RecursionError):
        if len(payload) <= 1 << 20 and isinstance(report := from_json(payload), dict):
            return report
    return {}


def is_child(pid: int) -> bool:
    try:
        return pid > 1 and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except (OSError, OverflowError):
        return False
