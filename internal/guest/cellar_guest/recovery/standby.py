"""Forks the standby, which sleeps until the supervisor wakes it or lets it go."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

from .. import wire
from . import descriptors, handles, threads


def fork(channel: int, ours: set[int], unnamed: set[int], set_oom_score: Callable[[int], None]) -> wire.Json:
    """Returns twice: in the kernel with a "pid" or a "reason", and in a woken standby with "missing".

    The standby keeps the descriptors in `ours`, and loses those in `unnamed` without a word.
    """
    try:
        if reason := threads.obstacle(after_fork=False):
            return {"reason": reason}
        reader, writer = os.pipe()
    except OSError as error:
        return {"reason": f"no copy could be made ({error.strerror})"}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        state = _State(ours | {channel, reader, writer}, unnamed)
        middle = _quiet_fork()
    except (OSError, MemoryError) as error:
        middle, reason = -1, f"no copy could be made ({error})"
    if middle == 0:
        try:
            os.close(reader)
            # A grandchild is the supervisor's child, so that os.wait() in a cell never sees it.
            if _quiet_fork():
                os._exit(0)
            os.setsid()
            set_oom_score(1)
            descriptors.release(state.descriptors)
            os.write(writer, b"%d" % os.getpid())
            os.close(writer)
            if os.read(channel, wire.HEADER.size) != wire.frame(wire.RESTORE, 0):
                os._exit(0)
            set_oom_score(1000)
            missing = state.restore()
            for number in signal.sigpending():  # sent to a sleeper, and so not meant for us
                signal.sigwait([number])
        except BaseException:
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return {"missing": missing}
    os.close(writer)
    # Until the standby has answered, it still holds our pipes, ports and locks.
    pid = os.read(reader, 32)
    os.close(reader)
    if middle > 0:
        with suppress(ChildProcessError):
            os.waitpid(middle, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if not pid:
        return {"reason": reason or "no copy could be made (the process limit is reached)"}
    if reason := threads.obstacle(after_fork=True):
        return {"reason": reason}  # the standby ends when the supervisor hangs up
    return {"pid": int(pid)}


def _quiet_fork() -> int:
    # catch_warnings would also make every warning that was shown once show again.
    vars(warnings)["filters"].insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        return os.fork()
    finally:
        vars(warnings)["filters"].remove(ignore)


class _State:
    """What a fork does not carry over by itself."""

    def __init__(self, ours: set[int], unnamed: set[int]) -> None:
        self.descriptors = descriptors.survey(ours)
        self._unnamed = unnamed
        self._threads = handles.thread_names()
        self._has_handles = handles.has_children() or bool(threads.python_threads())
        self._random = sys.modules["random"].getstate() if "random" in sys.modules else None

    def restore(self) -> list[str]:
        if self._random is not None:
            sys.modules["random"].setstate(self._random)
        # The search visits every object, so it is skipped when there is nothing to find.
        missing = [*self._threads, *(handles.mend() if self._has_handles else ())]
        for descriptor in self.descriptors:
            if (loss := descriptor.restore()) and descriptor.fd not in self._unnamed:
                missing.append(loss)
        if shared_memory():
            missing.append("shared memory and mapped files, whose contents are not rolled back")
        return [name for name in dict.fromkeys(missing) if name]


def shared_memory() -> bool:
    """Says whether this process has a writable mapping that a fork shares rather than copies."""
    with open("/proc/self/maps", "rb") as maps:
        return any(line.split(maxsplit=2)[1] in (b"rw-s", b"rwxs") for line in maps)
