"""Starts kernels and commands, each in a session of its own."""

import os
import resource
import signal
import sys
import warnings
from contextlib import suppress

from .. import layer
from ..kernel import main as kernel

_FD_LIMIT = 2**31 - 1


def spawn(command: list[str], env: dict[str, str], fds: list[int]) -> int:
    """Runs a program with the given descriptors as 0, 1, 2 and so on."""
    pid = os.posix_spawn(
        command[0],
        command,
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(fds)],
        setsid=True,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    kernel.set_oom_score(1000, pid)
    return pid


def start_kernel(channel: int, stdout: int, stderr: int, fresh: bool) -> int:
    # The hard limit keeps a few places for us, so that a full sandbox can still get a kernel.
    processes = resource.getrlimit(resource.RLIMIT_NPROC)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NPROC, (processes[1], processes[1]))
    # An interrupt waits until the kernel can handle it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a preloaded library's threads
            pid = os.fork()
    except OSError:
        pid = -1
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_NPROC, processes)
        if pid != 0:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if pid:
        return pid
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        _close_all_but(channel)
        if fresh:
            os.set_inheritable(channel, True)
            command = layer.command(sys.prefix, "kernel.main", str(channel))
            os.execv(command[0], command)
        kernel.serve(channel)
    finally:
        os._exit(1)


# Descriptors that preloaded modules opened. Their objects are still in use in a forked kernel.
inherited: set[int] = set()


def _close_all_but(kept: int) -> None:
    start = 3
    for fd in sorted({kept, *inherited}):
        os.closerange(start, fd)
        start = fd + 1
    os.closerange(start, min(os.sysconf("SC_OPEN_MAX"), _FD_LIMIT))
