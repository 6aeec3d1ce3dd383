"""The supervisor's side of a kernel: its queue of cells, its process and its standby."""

import os
from time import monotonic

from .. import UNDER_GVISOR, layer, wire
from ..kernel.streams import NUDGE
from ..light import deque, from_json, send_fd, signal, socket_pair, suppress
from .context import GRACE_SECONDS, Context, kill_remains, signal_group
from .link import Call, Link
from .output import Outputs
from .processes import interrupt_cell
from .spawn import start_kernel

# A standby is made once a kernel has been idle this long, so that a burst of cells waits for none.
_IDLE_SECONDS = 0.005
# A cell floods once the host has given it credit this often, which takes a window of output.
_FLOOD_CREDITS = 4
_NUDGE_SECONDS = 0.05
_RESTORE_SECONDS = 5.0
# A shorter cell cannot have taken much memory since the last check.
_LONG_CELL_SECONDS = 0.02


class Cell:
    def __init__(self, call: Call, payload: bytes, rehearsal: bool) -> None:
        self.call = call
        self.payload = payload
        self.rehearsal = rehearsal
        self.reply: wire.Json = {}
        self.started = 0.0
        self.kills = 0
        self.credits = 0


class Standby:
    def __init__(self, channel: int, after_cell: int) -> None:
        self.channel = channel
        self.after_cell = after_cell
        self.pid = 0


class Kernel:
    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._loop = context.loop
        self._name = name
        self._outputs = Outputs(self._loop)
        self._pid = 0
        self._link: Link | None = None
        self._count = 0
        self._last_cell_ended = (0.0, b"")
        self._queue: deque[Cell] = deque()
        self._cell: Cell | None = None
        self._standby: Standby | None = None
        self._forking: Standby | None = None
        self._restoring: Standby | None = None
        self._no_standby = "no copy had been made yet"
        self._checkpoints: list[Call] = []
        # What became of the variables, until a cell's reply has said so.
        self._news: wire.Json = {}

    def start(self) -> None:
        context = self._context
        context.enter_workspace()
        ours, theirs = socket_pair()
        try:
            fresh = context.settings.get("fresh") or _has_own_packages(context)
            stdout, stderr = self._outputs.writers
            pid = start_kernel(theirs, stdout, stderr, bool(fresh), context.library_descriptors)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self._adopt(pid, ours)
        self.configure()

    def _adopt(self, pid: int, channel: int) -> Link:
        self._pid = pid
        self._link = Link(self._loop, channel, channel, self._on_frame, self._on_hangup)
        self._context.on_exit[pid] = self._on_death
        self._context.watchdog.kernels.add(pid)
        return self._link

    def configure(self) -> None:
        if self._link is not None and self._context.settings:
            self._link.send(wire.CONFIGURE, 0, wire.encode({**self._context.settings, "kernel": self._name}))

    def close(self) -> None:
        """Ends the kernel, and answers every call that waits for it."""
        self._context.on_exit.pop(self._pid, None)
        self._kill()
        self._forget_process()
        self._drop_standby("")
        for timer in (self._make_standby, self._kill):
            self._loop.timers.pop(timer, None)
        waiting, self._queue = self._queue, deque()
        self._news = {"state": "lost"}
        if self._cell is not None:
            self._cell.reply["interrupted"] = True
            self._finish()
        for cell in waiting:
            cell.call.finish({"errno": "ECANCELED", "error": "the kernel was closed before the cell started"})
        self._outputs.close_writers()

    # Cells.

    def submit(self, cell: Cell) -> None:
        self._queue.append(cell)
        cell.call.on_cancel = lambda: self._cancel(cell)
        self._next()

    def _next(self) -> None:
        while self._queue and self._cell is None and self._restoring is None:
            cell = self._queue.popleft()
            try:
                if self._link is None:
                    self.start()
            except OSError as error:
                cell.call.fail(error)
            else:
                self._run(cell)

    def _run(self, cell: Cell) -> None:
        assert self._link is not None
        context = self._context
        self._cell = cell
        context.changes.await_tick()
        if not cell.rehearsal:
            self._count += 1
        self._link.send(wire.CELL, self._count, cell.payload)
        self._link.flush()  # the kernel works while we do the rest
        cell.started, cell.kills = monotonic(), context.watchdog.kills
        cell.call.on_credit = self._resume
        context.watchdog.begin()
        self._loop.timers.pop(self._make_standby, None)
        self._outputs.attach(cell.call)
        if self._news:
            self._news.setdefault("recovery", {})["before_cell"] = True

    def _resume(self) -> None:
        self._outputs.resume()
        # Credit for small frames must not let a large display in behind another.
        if self._link is not None and self._cell is not None and self._cell.call.credit > 0:
            self._link.resume()
        if UNDER_GVISOR and self._cell is not None:
            self._cell.credits += 1
            if self._cell.credits == _FLOOD_CREDITS:
                self._nudge()

    def _nudge(self) -> None:
        cell = self._cell
        if self._pid and cell is not None and ("interrupted" in cell.reply or cell.credits >= _FLOOD_CREDITS):
            with suppress(OSError):
                os.kill(self._pid, NUDGE)
            self._loop.after(_NUDGE_SECONDS, self._nudge)

    def _on_frame(self, kind: int, _: int, payload: bytes) -> None:
        cell = self._cell
        if kind == wire.STANDBY:
            self._on_standby(payload)
        elif kind == wire.RESTORE:
            self._on_restored(payload)
        elif cell is None or self._link is None:
            pass  # a thread displayed something between cells
        elif kind == wire.VALUE or kind == wire.DISPLAY:
            self._outputs.drain()
            cell.call.emit(kind, payload)
            if cell.call.credit <= 0:
                self._link.pause()
        elif kind == wire.DONE:
            watchdog = self._context.watchdog
            if monotonic() - cell.started > _LONG_CELL_SECONDS:
                watchdog.check()
            if watchdog.victim != self._pid:  # otherwise its death ends the cell
                if payload:
                    cell.call.emit(wire.OUTCOME, payload)
                self._finish()

    def _finish(self) -> None:
        cell, context = self._cell, self._context
        assert cell is not None
        self._cell = None
        reply = cell.reply
        if cut := self._outputs.detach():
            reply["truncated_bytes"] = cut
        context.changes.report(reply)
        context.watchdog.busy -= 1
        if context.watchdog.kills != cell.kills:
            reply["out_of_memory"] = True
        if reply or self._news:
            self._loop.timers.pop(self._kill, None)
            cell.call.finish({**reply, **self._news, "cell": self._count})
            self._news = {}
        else:
            cell.call.finish(b'{"cell":%d}' % self._count)
        cell.call.link.flush()  # the host works while we do the rest
        self._last_cell_ended = monotonic(), context.pids.mark()
        if self._link is not None:
            if cell.call.credit <= 0:
                self._link.resume()
            if self._checkpoints:
                self._make_standby()
            elif context.settings.get("recovery"):
                self._loop.after(_IDLE_SECONDS, self._make_standby)
        self._next()

    def _cancel(self, cell: Cell) -> None:
        if cell is self._cell:
            cell.call.credit = max(cell.call.credit, 0) + (1 << 20)  # room for its last words
            self._resume()
            self.interrupt()
        elif cell in self._queue:
            self._queue.remove(cell)
            cell.call.finish({"errno": "ECANCELED", "error": "the cell was cancelled before it started"})

    def interrupt(self) -> None:
        cell = self._cell
        if cell is None or self._link is None or self._restoring is not None or "interrupted" in cell.reply:
            return
        cell.reply["interrupted"] = True
        # The frame tells a kernel that had not begun the cell which cell the signal was for.
        self._link.send(wire.CANCEL, self._count)
        self._link.flush()
        interrupt_cell(self._pid, *self._last_cell_ended)
        # Python sleeps through a signal that comes just before a system call, until another wakes it.
        self._loop.after(_NUDGE_SECONDS, self._nudge)
        self._loop.after(GRACE_SECONDS, self._kill)

    # The process.

    def _kill(self) -> None:
        if self._pid:
            signal_group(self._pid, signal.SIGKILL)

    def _on_hangup(self) -> None:
        # Usually it is dying, and the exit code that it has is the one we get.
        self._kill()

    def _forget_process(self) -> None:
        if self._link is not None:
            self._link.close()
        self._context.watchdog.kernels.discard(self._pid)
        self._pid, self._link = 0, None
        if self._forking is not None:
            os.close(self._forking.channel)
            self._forking = None
        self._answer_checkpoints()

    def _on_death(self, exit_code: int) -> None:
        if self._cell is not None and self._context.watchdog.victim == self._pid:
            self._cell.reply["out_of_memory"] = True  # even if the kill came just before the cell
        kill_remains(self._pid)
        if self._link is not None and self._cell is not None:
            self._link.drain(self._on_last_frame)
        self._loop.timers.pop(self._kill, None)
        failed, self._restoring = self._restoring, None
        self._forget_process()
        if failed is None and self._cell is not None:
            self._cell.reply["died"] = exit_code
        standby, self._standby = self._standby, None
        if standby is None:
            reason = "the copy failed to start" if failed else self._no_standby
            if not self._context.settings.get("recovery"):
                reason = "recovery is off"
            self._no_standby = "no copy had been made yet"
            if self._count:
                self._news = {"state": "lost", "recovery": {"reason": reason}}
            self._carry_on()
            return
        self._restoring = standby
        self._context.watchdog.standbys.discard(standby.pid)
        self._adopt(standby.pid, standby.channel).send(wire.RESTORE, 0)
        self._loop.after(_RESTORE_SECONDS, self._kill)

    def _on_last_frame(self, kind: int, number: int, payload: bytes) -> None:
        if kind == wire.DISPLAY:  # the news of a death can overtake what the cell showed before it
            self._on_frame(kind, number, payload)

    def _carry_on(self) -> None:
        if self._cell is not None:
            self._finish()
        else:
            self._next()

    # The standby.

    def checkpoint(self, call: Call) -> None:
        self._checkpoints.append(call)
        self._make_standby()

    def _answer_checkpoints(self) -> None:
        while self._checkpoints:
            self._checkpoints.pop().finish()

    def _make_standby(self) -> None:
        self._loop.timers.pop(self._make_standby, None)
        if self._forking is not None or self._restoring is not None or self._cell is not None:
            return  # whichever it is comes back here when it ends
        link = self._link
        if link is None or link.closed or self._standby is not None and self._standby.after_cell == self._count:
            self._answer_checkpoints()
        else:
            self._fork_standby(link, self._count)

    def _fork_standby(self, link: Link, after_cell: int) -> None:
        link.flush()
        try:
            if link.backlog:
                raise BlockingIOError
            ours, theirs = socket_pair()
            try:
                send_fd(link.writer, wire.frame(wire.STANDBY, 0), theirs)
            except OSError:
                os.close(ours)
                raise
            finally:
                os.close(theirs)
            self._forking = Standby(ours, after_cell)
        except OSError:
            self._answer_checkpoints()

    def _on_standby(self, payload: bytes) -> None:
        standby, self._forking = self._forking, None
        if standby is None:
            return
        report = _parse(payload)
        pid = report.get("pid")
        self._drop_standby(str(report.get("reason", ""))[:500])
        if type(pid) is int and pid not in self._context.on_exit and _is_child(pid):
            standby.pid, self._standby = pid, standby
            self._context.watchdog.standbys.add(pid)
            self._context.on_exit[pid] = lambda _: self._drop_standby("the copy was killed too", alive=False)
        else:
            os.close(standby.channel)
        if standby.after_cell == self._count:
            self._answer_checkpoints()
        elif self._cell is None:
            self._make_standby()

    def _drop_standby(self, reason: str, alive: bool = True) -> None:
        standby, self._standby = self._standby, None
        self._no_standby = reason
        if standby is not None:
            self._context.on_exit.pop(standby.pid, None)
            self._context.watchdog.standbys.discard(standby.pid)
            if alive:
                signal_group(standby.pid, signal.SIGKILL)
            os.close(standby.channel)

    def _on_restored(self, payload: bytes) -> None:
        standby, self._restoring = self._restoring, None
        if standby is None or self._link is None:
            return
        self._loop.timers.pop(self._kill, None)
        missing = _parse(payload).get("missing")
        names = [str(name)[:200] for name in missing[:20]] if isinstance(missing, list) else []
        self._news = {"state": "restored", "recovery": {"after_cell": standby.after_cell, "missing": names}}
        # The very next cell may crash too.
        self._fork_standby(self._link, standby.after_cell)
        self._carry_on()


def _has_own_packages(context: Context) -> bool:
    """A fork would keep the preloaded version of a package that pip has since replaced."""
    folder = layer.site_packages(context.layer)
    try:
        return len(os.listdir(folder)) > 1
    except FileNotFoundError:  # code has removed it, and a kernel needs one
        os.makedirs(folder)
        return False


def _parse(payload: bytes) -> wire.Json:
    """Reads a kernel's report, which user code could have forged."""
    with suppress(ValueError, RecursionError):
        if len(payload) <= 1 << 20 and isinstance(report := from_json(payload), dict):
            return report
    return {}


def _is_child(pid: int) -> bool:
    try:
        return pid > 1 and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
    except (OSError, OverflowError):
        return False
