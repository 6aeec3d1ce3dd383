"""Runs one test case of a program that is being graded, under limits that do not move with the load."""

import errno
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from .. import wire
from ..kernel import program
from ..kernel.shell import find_shell
from ..snapshot import scratch_file, write_all
from . import processes, traces
from .context import Context, kill_remains, signal_group
from .link import Call
from .memory import Watch, read_fields
from .output import Outputs
from .spawn import fork, spawn

_FIRST_LOOK, _LONGEST_LOOK = 0.01, 0.05


def _reaped_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Trial:
    """The host runs one at a time, in a sandbox that has no kernel and runs nothing else."""

    _untouched: Callable[[], bool] | None = None

    def __init__(self, context: Context, call: Call, request: wire.Json, code: bytes) -> None:
        self._context, self._call, self._request = context, call, request
        self._reply: wire.Json = {}
        self._sampled_peak = 0
        watchdog = context.watchdog
        if watchdog.limit:
            watchdog.limit = request["memory"]
        self._kills = watchdog.kills
        traces.rule_out_queues()
        context.enter_workspace()
        if request.get("python"):
            program.store(code)
        if Trial._untouched is None and not request.get("last"):
            Trial._untouched = traces.watch(context)
            program.prepare()
        # As at other judges it is a file, which programs ask the size of, or map.
        self._code, self._stdin = code, scratch_file()
        if not request.get("stdin"):
            self._run()
            return
        call.on_data, call.on_end = self._receive, self._run
        call.on_cancel = lambda: self._fail(OSError(errno.ECANCELED, "the case was cancelled before it started"))

    def _receive(self, data: bytes) -> None:
        try:
            write_all(self._stdin, data)
        except OSError as error:
            self._fail(error)
        else:
            self._call.give_credit(len(data) + wire.FRAME_COST)

    def _close_stdin(self) -> None:
        self._call.on_data, self._call.on_end, self._call.on_cancel = lambda _: None, lambda: None, lambda: None
        os.close(self._stdin)

    def _fail(self, error: OSError) -> None:
        self._close_stdin()
        self._call.fail(error)

    def _run(self) -> None:
        context, call, watchdog = self._context, self._call, self._context.watchdog
        self._cpu_before = _reaped_seconds()
        try:
            os.lseek(self._stdin, 0, os.SEEK_SET)
            self._outputs = Outputs(context.loop)
            try:
                self._pid = self._start(self._code, [self._stdin, *self._outputs.writers])
            finally:
                self._outputs.close_writers()
        except OSError as error:
            self._fail(error)
            return
        self._close_stdin()
        self._outputs.attach(call)
        call.on_credit, call.on_cancel = self._outputs.resume, lambda: self._stop("interrupted")
        context.on_exit[self._pid] = self._on_exit
        self._watch = watchdog.watches[self._pid] = Watch(lambda: self._stop("ended_for_memory"))
        watchdog.begin()
        self._began = self._looked = monotonic()
        self._cpu = self._asleep = 0.0
        context.loop.after(_FIRST_LOOK, self._look)

    def _start(self, code: bytes, fds: list[int]) -> int:
        env = self._request.get("env") or {}
        if not self._request.get("python"):
            return spawn([find_shell(), "-c", "--", os.fsdecode(code)], {**os.environ, **env}, fds)
        return fork(dict(enumerate(fds)), self._context.library_descriptors, lambda: program.run(code))

    def _look(self) -> None:
        """Time in which the program wants a processor and gets none counts for nothing."""
        now = monotonic()
        below = processes.descendants(set(), [self._pid])
        cpu, wants_processor = processes.activity(below)
        self._cpu = max(self._cpu, cpu + _reaped_seconds() - self._cpu_before)
        self._asleep += 0 if wants_processor else min(now - self._looked, 2 * _LONGEST_LOOK)
        self._looked = now
        self._sampled_peak = max(self._sampled_peak, read_fields(f"/proc/{self._pid}/status").get(b"VmHWM", 0))
        if self._cpu > self._request["cpu"]:
            self._stop("over_time")
        elif self._asleep + min(self._cpu, now - self._began - self._asleep) > self._request["wall"]:
            self._stop("over_time")
        self._context.loop.after(min(max(_FIRST_LOOK, (now - self._began) / 4), _LONGEST_LOOK), self._look)

    def _stop(self, why: str) -> None:
        self._reply[why] = True
        signal_group(self._pid, signal.SIGKILL)

    def _own_peak(self, peak: int) -> tuple[int, bool]:
        """Linux's figure starts from our own size. Returns the program's, and whether that is more than a bound."""
        ours = read_fields("/proc/self/status")
        if self._request.get("python"):
            return max(peak - ours.get(b"RssAnon", 0), 4096), bool(ours)
        if peak > ours.get(b"VmHWM", 0):
            return peak, True
        sampled = max(self._sampled_peak, self._watch.peak)
        return sampled or peak, bool(sampled)

    def _on_exit(self, exit_code: int) -> None:
        context, reply, request = self._context, self._reply, self._request
        context.loop.timers.pop(self._look, None)
        self._call.on_cancel = lambda: None
        left_running = _has_children()
        if left_running:
            kill_remains(self._pid)
        self._outputs.detach()
        context.watchdog.busy -= 1
        context.watchdog.forget(self._pid)
        cpu = max(self._cpu, _reaped_seconds() - self._cpu_before)
        peak, is_exact = self._own_peak(context.last_reaped[1])
        if context.watchdog.kills != self._kills or is_exact and peak > request["memory"]:
            reply["ended_for_memory"] = True
        if cpu > request["cpu"]:
            reply["over_time"] = True
        reply["untouched"] = not (left_running or request.get("last")) and bool(Trial._untouched and Trial._untouched())
        self._call.finish({**reply, "exit_code": exit_code, "cpu": int(cpu * 1e6), "peak": peak})


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    return False
