"""A kernel's part in the portable form: it forks to pickle its variables, or unpickles another's."""

import builtins
import ctypes
import gc
import itertools
import operator
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from .. import late
from ..recovery import descriptors, handles, threads
from ..wire import Json
from .awaiting import awaiter

_CLONE = {"x86_64": 56, "aarch64": 220}.get(os.uname().machine) if sys.platform == "linux" else None
# The fork is the supervisor's child, so that no cell can trip over it.
_SIBLING = 0x8000 | signal.SIGCHLD
# Calls through this keep the interpreter's lock.
_interpreter = ctypes.PyDLL(None)
# Why each variable has not come back.
_lost: dict[str, str] = {}


def fork(fd: int, variables: Callable[[], Json], request: Json) -> int:
    """Returns the pid of the fork that writes to `fd`, or 0."""
    request["missing"] = [*handles.thread_names(), *(["its child processes"] if handles.has_children() else [])]
    request["busy"] = bool(request["missing"]) or awaiter.has_tasks
    request["random"] = sys.modules["random"].getstate() if "random" in sys.modules else None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if (pid := _fork_sibling()) == 0:
            _pickle(fd, variables, request)
        return max(pid, 0)
    except OSError:
        return 0
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def bare_fork(flags: int) -> int:
    """Leaves out the libraries' fork handlers, of which some end the kernel's threads. Returns -1 if it fails."""
    if _CLONE is None:
        return int(_interpreter.fork())
    return int(_interpreter.syscall(*map(ctypes.c_long, (_CLONE, flags, 0, 0, 0, 0))))


def _fork_sibling() -> int:
    if _CLONE is None:
        if (middle := os.fork()) == 0:
            with suppress(OSError):
                if os.fork() == 0:
                    return 0
            os._exit(0)
        os.waitpid(middle, 0)
        return -1
    if not threads.python_threads():
        return bare_fork(_SIBLING)
    # Between two bytecodes, the child could hand the interpreter's lock to a thread that it lacks, and wait for ever.
    # So the fork and the hook that mends the lock are chained by iterators, which run no bytecode.
    arguments = ([ctypes.c_long(each)] for each in (_CLONE, _SIBLING, 0, 0, 0, 0))
    pids, again = itertools.tee(map(_interpreter.syscall, *arguments))
    hooks = map({0: _interpreter.PyOS_AfterFork_Child}.get, pids, [_interpreter.PyOS_AfterFork_Parent])
    _interpreter.PyOS_BeforeFork()
    next(map(operator.methodcaller("__call__"), hooks))
    return int(next(again))


def _pickle(fd: int, variables: Callable[[], Json], request: Json) -> NoReturn:
    try:
        gc.disable()  # a finalizer must not act on the kernel's files
        os.setsid()
        # The kernel's pipes, ports and locks must not outlast it, and each number must stay taken.
        null = os.open(os.devnull, os.O_RDONLY)
        sink = os.open(os.devnull, os.O_WRONLY)
        dead = os.open("/", os.O_RDONLY)
        for each in set(descriptors.open_descriptors()) - {fd, null, sink, dead}:
            os.dup2({0: null, 1: sink, 2: sink}.get(each, dead), each)
        _import_portable().write(fd, variables(), request)
    finally:
        os._exit(0)


def _import_portable() -> Any:
    cells_path, sys.path = sys.path, list(late.PATH)
    try:
        from ..snapshot import portable
    finally:
        sys.path = cells_path
    return portable


def unpickle(fd: int, namespace: dict[str, Any]) -> list[str]:
    """Returns the names of what has not come back."""
    with open(fd, "rb") as file:
        _lost.update(_import_portable().read(file, namespace))
    for name in _lost.keys() & vars(builtins).keys() - {"_"}:  # or the built-in would silently take its place
        namespace[name] = _refuse(name)
    return name_losses(_lost)


def _refuse(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NameError(f"name {name!r} is not defined", name=name)

    return refuse


def name_losses(lost: dict[str, str]) -> list[str]:
    def name_one(name: str, reason: str) -> str:
        what = f"the variable {name}" if name.isidentifier() else name
        return f"{what} ({reason})" if reason else what

    return [name_one(name, reason) for name, reason in lost.items() if name != "_"]


def explain(error: NameError) -> str:
    if error.name not in _lost:
        return ""
    return f"{error.name} did not come back when the sandbox was restored ({_lost[error.name]}). Make it again."
