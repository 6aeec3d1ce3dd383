"""The supervisor's side of a kernel: its state, its queue of cells and its process."""

import os
import select
from time import monotonic

from .. import UNDER_GVISOR, late, layer, wire
from ..imaging import Unable
from ..kernel.channel import RESTART, WORKS_WHILE_IDLE
from ..kernel.main import set_oom_score
from ..kernel.streams import WAKE_SIGNAL
from ..light import Callable, deque, signal, socket_pair, suppress
from .context import GRACE_SECONDS, Context, kill_remains, signal_group
from .link import Call, Link
from .memory import Watch
from .meter import Meter
from .output import Outputs
from .processes import interrupt_cell
from .spawn import start_kernel
from .standbys import Standbys, is_child, parse_report
from .tracer import Tracer, is_at_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..imaging.copies import Revival
    from ..imaging.loading import Store
    from ..imaging.saving import Frozen

STOPPED = "stopped"  # there is no process, and the next cell starts one
IDLE = "idle"
RUNNING = "running"
RESTARTING = "restarting"  # the cell asked for a new process, and the old one is being killed
RESTORING = "restoring"  # a standby or an image is waking
CLOSED = "closed"
# A cell that is running when its process ends is answered once the kernel is IDLE or STOPPED again.
_NEXT_STATES = {
    STOPPED: (IDLE, RESTORING, CLOSED),
    IDLE: (RUNNING, RESTORING, STOPPED, CLOSED),
    RUNNING: (IDLE, RESTARTING, RESTORING, STOPPED, CLOSED),
    RESTARTING: (STOPPED, CLOSED),
    RESTORING: (IDLE, RESTORING, STOPPED, CLOSED),
    CLOSED: (),
}

# A standby is made once a kernel has been idle this long, so that a burst of cells waits for none.
_IDLE_SECONDS = 0.005
# A cell floods once the host has given it credit this often, which takes a window of output.
_FLOOD_CREDITS = 4
_WAKE_SECONDS = 0.05
# With a core to itself, the supervisor waits this long for a cell's end before it goes to sleep.
_AWAKE_SECONDS = 0.0002
_RESTORE_SECONDS = 5.0
_IMAGE_SECONDS = 60.0
_UNPICKLE_SECONDS = 300.0
# How many losses a save or a restore names.
MOST_NAMES = 1000
_SETTLE_SECONDS = 2.0
# A waking kernel has this long to deal with its losses before the threads that wait on them go on.
_HOLD_SECONDS = 1.0
# A copy is tried this often while a frame is in the way. Then the kernel is asked to fork by itself.
_COPY_TRIES = 200
# A standby has the threads, tasks and timers that may have killed its kernel between cells.
# After so many such deaths in a row it wakes without them, and after so many it is given up.
_DEATHS_TO_CALM, _DEATHS_TO_GIVE_UP = 2, 4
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
        self.pid = 0


class Kernel:
    def __init__(self, context: Context, name: str) -> None:
        self.state = STOPPED
        self._context = context
        self._loop = context.loop
        self._name = name
        self._outputs = Outputs(self._loop)
        self._meter = Meter(context.pids)
        self._pid = 0
        self._link: Link | None = None
        self._count = 0
        self._last_cell_ended = (0.0, b"")
        self._queue: deque[Cell] = deque()
        self._cell: Cell | None = None
        self._standbys = Standbys(context)
        self._tracer = Tracer(context, self._outputs.writers)
        self._copy_tries = 0
        self._deaths = 0
        self._restoring_cell = 0
        self._on_woken: Callable[[list[str] | None], None] | None = None
        self._pickler = 0
        self._checkpoints: list[Call] = []
        # What became of the variables, until a cell's reply has said so.
        self._news: wire.Json = {}

    def _move(self, state: str) -> None:
        assert state in _NEXT_STATES[self.state], f"a kernel cannot go from {self.state} to {state}"
        self.state = state

    def start(self) -> None:
        context = self._context
        context.enter_workspace()
        ours, theirs = socket_pair()
        try:
            fresh = context.settings.get("fresh") or _has_own_packages(context)
            stdout, stderr = self._outputs.writers
            pid = start_kernel(theirs, stdout, stderr, bool(fresh), context.library_descriptors)
            self._tracer.follow(pid, theirs)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self._adopt(pid, ours)
        self._move(IDLE)
        self.configure()

    def _adopt(self, pid: int, channel: int) -> Link:
        self._pid = pid
        self._link = Link(self._loop, channel, channel, self._on_frame, self._on_hangup)
        self._context.on_exit[pid] = self._on_death
        self._context.watchdog.resting.add(pid)
        return self._link

    def configure(self) -> None:
        if self._link is not None and self._context.settings:
            self._link.send(wire.CONFIGURE, 0, wire.encode({**self._context.settings, "kernel": self._name}))

    def close(self) -> None:
        """Ends the kernel, and answers every call that waits for it."""
        self._move(CLOSED)
        self._end_process()
        self._answer_waker(None)
        waiting, self._queue = self._queue, deque()
        self._news = {"state": "lost"}
        if self._cell is not None:
            self._cell.reply["interrupted"] = True
            self._finish()
        for cell in waiting:
            cell.call.finish({"errno": "ECANCELED", "error": "the kernel was closed before the cell started"})
        self._outputs.close_writers()

    def _end_process(self) -> None:
        self._context.on_exit.pop(self._pid, None)
        self._kill()
        self._forget_process()
        self._standbys.drop()
        for timer in (self._make_standby, self._kill):
            self._loop.timers.pop(timer, None)

    # Cells.

    def submit(self, cell: Cell) -> None:
        self._queue.append(cell)
        cell.call.on_cancel = lambda: self._cancel(cell)
        self._next()

    def _next(self) -> None:
        while self._queue and self.state in (IDLE, STOPPED):
            cell = self._queue.popleft()
            try:
                if self.state == STOPPED:
                    self.start()
            except OSError as error:
                cell.call.fail(error)
            else:
                self._run(cell)

    def _run(self, cell: Cell) -> None:
        assert self._link is not None
        context = self._context
        self._move(RUNNING)
        self._cell = cell
        context.changes.await_tick()
        if not cell.rehearsal:
            self._count += 1
        self._meter.begin(self._pid)
        self._link.send(wire.CELL, self._count, cell.payload)
        self._link.flush()  # the kernel works while we do the rest
        cell.started, cell.kills = monotonic(), context.watchdog.kills
        if context.pids.all_have_cores():
            self._loop.awake_until = cell.started + _AWAKE_SECONDS
        cell.call.on_credit = self._resume
        cell.pid, context.watchdog.watches[self._pid] = self._pid, Watch(self.interrupt)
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
                self._wake()

    def _wake(self) -> None:
        """Keeps signalling a cell that was interrupted or floods, so that Python runs its signal handlers."""
        cell = self._cell
        if self._pid and cell is not None and ("interrupted" in cell.reply or cell.credits >= _FLOOD_CREDITS):
            with suppress(OSError):
                os.kill(self._pid, WAKE_SIGNAL)
            self._loop.after(_WAKE_SECONDS, self._wake)

    def _on_frame(self, kind: int, flags: int, payload: bytes) -> None:
        cell = self._cell
        if kind == wire.DISPLAY and flags and self._link is not None:
            self._link.send(wire.CREDIT, flags)  # it leaves after the pipes are drained, and the kernel prints on
        if kind == wire.STANDBY:
            self._on_standby(payload)
        elif kind == wire.PICKLE:
            self._on_pickler(flags)
        elif kind == wire.RESTORE:
            self._on_restored(flags, payload)
        elif self.state != RUNNING or cell is None or self._link is None:
            pass  # a thread displayed something between cells
        elif kind == wire.VALUE or kind == wire.DISPLAY:
            self._outputs.drain()
            cell.call.emit(kind, payload)
            if cell.call.credit <= 0:
                self._link.pause()
        elif kind == wire.DONE:
            self._on_done(cell, flags, payload)

    def _on_done(self, cell: Cell, flags: int, outcome: bytes) -> None:
        watchdog = self._context.watchdog
        self._deaths = 0
        if flags & WORKS_WHILE_IDLE:
            watchdog.resting.discard(self._pid)
        else:
            watchdog.resting.add(self._pid)
        if watchdog.strict or monotonic() - cell.started > _LONG_CELL_SECONDS:
            watchdog.check()
        if watchdog.victim == self._pid:
            return  # its death ends the cell
        if outcome:
            cell.call.emit(wire.OUTCOME, outcome)
        if flags & RESTART:
            self._move(RESTARTING)
            self._kill()
        else:
            self._move(IDLE)
            self._finish()

    def _finish(self) -> None:
        cell, context = self._cell, self._context
        assert cell is not None
        self._cell, self._loop.awake_until = None, 0.0
        reply = cell.reply
        if cut := self._outputs.detach():
            reply["truncated_bytes"] = cut
        context.changes.report(reply)
        context.watchdog.busy -= 1
        if context.watchdog.kills != cell.kills:
            reply["out_of_memory"] = True
        watch = context.watchdog.watches[cell.pid]
        context.watchdog.forget(cell.pid)
        if watch.ended_for_memory:
            reply["ended_for_memory"] = True
        seconds, peak = self._meter.end(cell.started)
        cpu, peak = int(seconds * 1e6), max(peak, watch.peak)
        if reply or self._news:
            self._loop.timers.pop(self._kill, None)
            cell.call.finish({**reply, **self._news, "cell": self._count, "cpu": cpu, "peak": peak})
            self._news = {}
        else:
            cell.call.finish(b'{"cell":%d,"cpu":%d,"peak":%d}' % (self._count, cpu, peak))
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
        if self.state != RUNNING or cell is None or self._link is None or "interrupted" in cell.reply:
            return
        cell.reply["interrupted"] = True
        # The frame tells a kernel that had not begun the cell which cell the signal was for.
        self._link.send(wire.CANCEL, self._count)
        self._link.flush()
        interrupt_cell(self._pid, *self._last_cell_ended)
        # Python sleeps through a signal that comes just before a system call, until another wakes it.
        self._loop.after(_WAKE_SECONDS, self._wake)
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
        self._context.watchdog.resting.discard(self._pid)
        self._pid, self._link = 0, None
        self._release_threads()
        self._standbys.cancel_request()
        self._answer_checkpoints()

    def _on_death(self, exit_code: int) -> None:
        cell = self._cell
        kill_remains(self._pid)
        if self.state == RUNNING and cell is not None and self._link is not None:
            cell.reply["died"] = exit_code
            self._meter.on_death(*self._context.last_reaped)
            if self._context.watchdog.victim == self._pid:
                cell.reply["out_of_memory"] = True  # even if the kill came just before the cell
            self._link.drain(self._on_last_frame)
        self._loop.timers.pop(self._kill, None)
        self._forget_process()
        self._deaths += {IDLE: 1, RESTORING: 2}.get(self.state, 0)
        if self.state == RESTARTING:
            self._standbys.drop()
        elif self._deaths >= _DEATHS_TO_GIVE_UP and self._standbys.ready and self._standbys.ready.copy:
            self._standbys.drop("the kernel kept dying between cells")
        after_cell = self._standbys.ready.after_cell if self._standbys.ready else 0
        if revival := self._standbys.revive():
            revival.news["calm"] = self._deaths >= _DEATHS_TO_CALM
            self._take_over(revival, after_cell)
            self._start_revived(_RESTORE_SECONDS)
            return
        if standby := self._standbys.take():
            self._move(RESTORING)
            self._restoring_cell = standby.after_cell
            self._adopt(standby.pid, standby.channel).send(wire.RESTORE, 0)
            self._loop.after(_RESTORE_SECONDS, self._kill)
            return
        reason = self._why_lost()
        if self._count and self._on_woken is None:
            self._news = {"state": "lost", "recovery": {"reason": reason}}
        self._move(STOPPED)
        self._deaths = 0
        self._answer_waker(None)
        self._carry_on()

    def _why_lost(self) -> str:
        no_standby = self._standbys.take_reason()
        if self.state == RESTARTING:
            return "the cell restarted the kernel"
        if not self._context.settings.get("recovery"):
            return "recovery is off"
        return "the copy failed to start" if self.state == RESTORING else no_standby

    def _on_last_frame(self, kind: int, flags: int, payload: bytes) -> None:
        if kind == wire.DISPLAY:  # the news of a death can overtake what the cell showed before it
            self._on_frame(kind, flags, payload)

    def _carry_on(self) -> None:
        """Answers the cell that the death cut short, if any, and goes on with the queue."""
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
        if self._standbys.requested is not None or self.state not in (IDLE, STOPPED):
            return  # whatever is under way comes back here when it ends
        link, ready = self._link, self._standbys.ready
        is_current = ready is not None and ready.after_cell == self._count
        if link is None or link.closed or is_current:
            self._answer_checkpoints()
        else:
            self._copy(link, self._count)

    def _copy(self, link: Link, after_cell: int) -> None:
        try:
            self._refuse_while_importing()
            self._standbys.keep(self._tracer.copy(link), after_cell)
        except (BlockingIOError, Unable) as error:
            self._copy_tries += 1
            if isinstance(error, BlockingIOError) and self._copy_tries < _COPY_TRIES:
                self._loop.after(_IDLE_SECONDS, self._make_standby)
                return
            self._standbys.request(link, after_cell)
        self._copy_tries = 0
        if self._standbys.requested is None:
            self._answer_checkpoints()

    def _on_standby(self, payload: bytes) -> None:
        standby = self._standbys.accept(payload)
        if standby is None:
            return
        if standby.after_cell == self._count:
            self._answer_checkpoints()
        else:
            self._make_standby()

    def _take_over(self, revival: "Revival", after_cell: int) -> None:
        self._move(RESTORING)
        self._restoring_cell = after_cell
        self._tracer.take_over(revival)
        self._adopt(revival.pid, revival.channel)

    def _start_revived(self, seconds: float) -> None:
        assert self._link is not None
        self._link.send(wire.RESTORE, 0, wire.encode(self._tracer.news))
        self._link.flush()  # before its tasks get a turn
        self._tracer.start()
        self._loop.after(_HOLD_SECONDS, self._release_threads)
        self._loop.after(seconds, self._kill)

    def _release_threads(self) -> None:
        self._loop.timers.pop(self._release_threads, None)
        self._tracer.release()

    def _on_restored(self, flags: int, payload: bytes) -> None:
        if self.state != RESTORING or self._link is None:
            return
        self._move(IDLE)
        self._loop.timers.pop(self._kill, None)
        self._release_threads()
        watchdog = self._context.watchdog
        if flags & WORKS_WHILE_IDLE:
            watchdog.resting.discard(self._pid)
        watchdog.begin()  # for its threads and tasks
        watchdog.busy -= 1
        missing = parse_report(payload).get("missing")
        most = 20 if self._on_woken is None else MOST_NAMES
        names = [str(name)[:200] for name in missing[:most]] if isinstance(missing, list) else []
        # The very next cell may crash too.
        if self._on_woken is not None:
            if self._count and self._context.settings.get("recovery"):
                self._make_standby()
            self._answer_waker(names)
        else:
            self._news = {"state": "restored", "recovery": {"after_cell": self._restoring_cell, "missing": names}}
            if self._standbys.ready is None:
                self._copy(self._link, self._restoring_cell)
            elif self._checkpoints:
                self._make_standby()
        self._carry_on()

    # Saves and restores.

    @property
    def pid(self) -> int:
        return self._pid

    @property
    def is_settled(self) -> bool:
        """Says whether it runs no cell, and waits for no copy."""
        is_open = self._link is None or not self._link.closed  # otherwise it is dying
        return self.state in (IDLE, STOPPED) and self._standbys.requested is None and is_open

    @property
    def has_variables(self) -> bool:
        return self._link is not None and self._count > 0

    def history(self) -> wire.Json:
        return {"cells": self._count, "news": dict(self._news)}

    def continue_history(self, history: wire.Json) -> None:
        self._count, self._news = int(history["cells"]) % (1 << 31), dict(history["news"])

    def ask_for_pickles(self) -> int:
        """Returns a socket to a fork of the kernel, which it makes before it takes another cell."""
        assert self._link is not None
        ours, theirs = socket_pair()
        with suppress(OSError):  # the socket then ends at once
            request = {"env": dict(os.environ), "workspace": self._context.workspace}
            self._link.send_file(wire.PICKLE, theirs, wire.encode(request))
        os.close(theirs)
        return ours

    def _on_pickler(self, pid: int) -> None:
        context = self._context

        def forget(_exit_code: int) -> None:
            kill_remains(pid)
            context.watchdog.standbys.discard(pid)
            if self._pickler == pid:
                self._pickler = 0
                set_oom_score(1000, self._pid)

        if pid not in context.on_exit and is_child(pid):  # a cell could have forged the frame
            self.end_pickling()
            self._pickler, context.on_exit[pid] = pid, forget
            context.watchdog.standbys.add(pid)
            set_oom_score(500, self._pid)  # at the hard cap, the fork goes first

    def end_pickling(self) -> None:
        if self._pickler:
            signal_group(self._pickler, signal.SIGKILL)

    def load_pickles(self, fd: int, done: "Callable[[list[str] | None], None]") -> None:
        """Starts a process with the variables in the file. `done` is as for wake()."""
        self.start()
        assert self._link is not None
        self._move(RESTORING)
        self._on_woken = done
        while self._link.backlog and select.select([], [self._link.writer], [], _IMAGE_SECONDS)[1]:
            self._link.flush()  # the descriptor has to travel with its own frame
        self._link.send_file(wire.UNPICKLE, fd)
        self._loop.after(_UNPICKLE_SECONDS, self._kill)

    def freeze(self) -> "Frozen":
        """Forks the idle kernel to save it. Raises Unable, or BlockingIOError if it is worth trying again."""
        if self.state in (RUNNING, RESTARTING, RESTORING) or self._standbys.requested is not None:
            raise BlockingIOError
        if self._link is None or self._link.closed:
            raise Unable("the kernel has no process")
        self._refuse_while_importing()
        return self._tracer.freeze(self._link, self._count)

    def _refuse_while_importing(self) -> None:
        """Raises BlockingIOError until the kernel has loaded the late modules.

        In a copy, the loader's lock would have an owner that is gone, and a later Cellar has other modules.
        """
        is_young = not late.loaded and monotonic() - self._last_cell_ended[0] < _SETTLE_SECONDS
        if is_young and self._pid in self._context.watchdog.resting and is_at_work(self._pid):
            raise BlockingIOError

    def load_image(self, description: wire.Json, parts: "Store") -> None:
        """Replaces the process of a kernel that runs no cell. The new one stays stopped until wake()."""
        self._tracer.check(description)
        if type(count := description.get("cells")) is not int or not 0 <= count < 1 << 31:
            raise Unable("the image is malformed")
        self._end_process()
        if self.state != STOPPED:
            self._move(STOPPED)
        self._context.enter_workspace()
        self._take_over(self._tracer.load(description, parts), count)
        self._count = count

    def wake(self, done: "Callable[[list[str] | None], None]") -> None:
        """Starts what load_image made. `done` gets the names of what has not come back, or None if it died."""
        self._on_woken = done
        if self.state != RESTORING:
            self._answer_waker(None)
            return
        self.configure()
        self._start_revived(_IMAGE_SECONDS)

    def _answer_waker(self, missing: list[str] | None) -> None:
        done, self._on_woken = self._on_woken, None
        if done is not None:
            done(missing)


def _has_own_packages(context: Context) -> bool:
    """A fork would keep the preloaded version of a package that pip has since replaced."""
    folder = layer.site_packages(context.layer)
    try:
        return len(os.listdir(folder)) > 1
    except FileNotFoundError:  # code has removed it, and a kernel needs one
        os.makedirs(folder)
        return False
