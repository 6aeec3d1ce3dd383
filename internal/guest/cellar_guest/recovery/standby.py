"""Forks a standby where the supervisor cannot trace the kernel. Such a copy has none of its threads.

It sleeps until the supervisor wakes it or lets it go.
"""

import ctypes
import os
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress

from .. import wire
from . import databases, descriptors, handles, threads, timers

_READY_MILLISECONDS = 10_000
_SEMAPHORE_BYTES = 32
# Calls through this keep the interpreter's lock.
_interpreter = ctypes.PyDLL(None, use_errno=True)


def fork(channel: int, ours: set[int], unnamed: set[int], set_oom_score: Callable[[int], None]) -> wire.Json:
    """Returns twice: in the kernel with a "pid" or a "reason", and in a woken standby with "missing".

    The standby keeps the descriptors in `ours`, and loses those in `unnamed` without a word.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if reason := threads.obstacle(after_fork=False) or threads.unrest():
            return {"reason": reason}
        state = _State(ours | {channel}, unnamed)
        if (pid := _fork_orphan(state, set_oom_score)) == 0:
            return {"missing": _sleep(channel, state, set_oom_score)}
        if reason := threads.obstacle(after_fork=True):
            return {"reason": reason}  # the standby ends when the supervisor hangs up
        return {"pid": pid}
    except (OSError, MemoryError) as error:
        return {"reason": f"no copy could be made ({error})"}
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _fork_orphan(state: "_State", set_oom_score: Callable[[int], None]) -> int:
    """Forks twice, so that the standby is the supervisor's child and os.wait() in a cell never sees it."""
    reader, writer = os.pipe()
    try:
        middle = state.fork()
        if middle == 0:
            try:
                if state.fork():
                    os._exit(0)
                os.setsid()
                set_oom_score(1)
                descriptors.release(state.descriptors)
                os.write(writer, b"%d" % os.getpid())
            except BaseException:
                os._exit(1)
            return 0
        os.close(writer)
        writer = -1
        # Until the standby has answered, it still holds our pipes, ports and locks.
        answer = select.poll()
        answer.register(reader)
        pid = os.read(reader, 32) if answer.poll(_READY_MILLISECONDS) else b""
        _reap_unseen(middle, stuck=not pid)
        if not pid:
            raise OSError("the limit on processes or memory is reached")
        return int(pid)
    finally:
        os.close(reader)
        if writer >= 0:
            os.close(writer)


def _reap_unseen(pid: int, stuck: bool) -> None:
    with suppress(OSError):
        if stuck:
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    # A cell's SIGCHLD handler is owed this signal only if a child of its own has ended too.
    with suppress(ChildProcessError):
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None:
            return
    if signal.SIGCHLD in signal.sigpending():
        signal.sigtimedwait([signal.SIGCHLD], 0)


def _sleep(channel: int, state: "_State", set_oom_score: Callable[[int], None]) -> list[str]:
    try:
        if os.read(channel, wire.HEADER.size) != wire.frame(wire.RESTORE, 0):
            os._exit(0)
        set_oom_score(1000)
        for number in signal.sigpending():  # sent to a sleeper, and so not meant for us
            signal.sigtimedwait([number], 0)
        return state.restore()
    except BaseException:
        os._exit(1)


class _State:
    """What a fork does not carry over by itself."""

    def __init__(self, ours: set[int], unnamed: set[int]) -> None:
        self.descriptors = descriptors.survey(ours)
        self._unnamed = unnamed
        self._threads = handles.thread_names()
        self._threaded = bool(threads.python_threads())
        self._has_children = handles.has_children()
        self._random = sys.modules["random"].getstate() if "random" in sys.modules else None
        self._timers, self._time = timers.note(), time.monotonic()
        semaphores = [at for at, line in descriptors.shared_memory().items() if descriptors.SEMAPHORE in line]
        self._semaphores = {at: ctypes.string_at(at, _SEMAPHORE_BYTES) for at in semaphores}

    def fork(self) -> int:
        """Without other threads, Python's fork hooks can wait for a restore, and so never run in healthy code."""
        if not self._threaded:
            pid: int = _interpreter.fork()
            if pid < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return pid
        # catch_warnings would also make every warning that was shown once show again.
        vars(warnings)["filters"].insert(0, ignore := ("ignore", None, Warning, None, 0))
        try:
            return os.fork()
        finally:
            vars(warnings)["filters"].remove(ignore)

    def restore(self) -> list[str]:
        if not self._threaded:
            _interpreter.PyOS_BeforeFork()
            _interpreter.PyOS_AfterFork_Child()
        if self._random is not None:
            sys.modules["random"].setstate(self._random)
        for address, value in self._semaphores.items():  # the dead kernel may have held one
            ctypes.memmove(address, value, len(value))
        missing = [*self._threads, *timers.resume(self._timers, time.monotonic() - self._time)]
        missing += databases.close_connections({each.locked_path for each in self.descriptors if each.locked_path})
        names = {each.fd: each.restore() for each in self.descriptors}
        losses = handles.Losses(threads_survive=False, children_linger=True)
        # The search visits every object, so it is skipped when there is nothing to find.
        if self._threaded or self._has_children:
            missing += losses.mend()
        missing += [name for fd, name in names.items() if fd not in self._unnamed and fd not in losses.replaced]
        return descriptors.together(missing + descriptors.unrestored_memory())
