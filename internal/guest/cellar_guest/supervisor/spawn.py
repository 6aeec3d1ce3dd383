"""Starts kernels and commands, each in a process group of its own."""

import os
import resource
import sys
import warnings

from .. import layer
from ..kernel import main as kernel
from ..light import Callable, signal, suppress
from ..recovery.descriptors import open_descriptors

# Python ignores the first two, and a host that was started by nohup or in the background passes on the rest.
IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGQUIT)


def spawn(command: list[str], env: dict[str, str], fds: list[int]) -> int:
    """Runs a program with the given descriptors as 0, 1, 2 and so on."""
    pid = os.posix_spawn(
        command[0],
        command,
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(fds)],
        setpgroup=0,  # some builds of Python lack setsid here
        setsigdef=IGNORED_SIGNALS,
    )
    kernel.set_oom_score(1000, pid)
    return pid


def start_kernel(channel: int, stdout: int, stderr: int, fresh: bool, kept: set[int]) -> int:
    """Forks a kernel, which keeps only its channel, its streams and the descriptors in `kept`."""

    def serve() -> int:
        if fresh:
            os.set_inheritable(channel, True)
            command = layer.command(sys.prefix, "kernel.main", str(channel))
            os.execv(command[0], command)
        kernel.serve(channel)

    return fork({1: stdout, 2: stderr}, kept | {channel}, serve)


def fork(streams: dict[int, int], kept: set[int], run: Callable[[], int]) -> int:
    """Calls `run` in a child that has these standard streams, and SIGINT blocked. It returns the exit code."""
    # Listed now, since a library's fork handler may open others that it will go on using.
    ours = set(open_descriptors()) - kept - {0, 1, 2}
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
        for target, fd in streams.items():
            os.dup2(fd, target)
        for fd in ours:
            os.close(fd)
        os._exit(run())
    finally:
        os._exit(1)
