"""Lends the service's interpreter to a kernel for one cell, and gives it back as it was."""

import builtins
import ctypes
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..kernel import e2b, ipython
from ..kernel.channel import channel

# What each kernel would have to itself in a process of its own.
_ATTRIBUTES = (
    *((sys, name) for name in ("stdin", "stdout", "stderr", "__stdout__", "__stderr__", "argv", "path")),
    *((tempfile, "tempdir"), (e2b, "_entered"), (ipython, "_shell")),
)
# A cell that catches the interrupt gets another after this long.
_REPEAT_SECONDS = 2.0


class Settings:
    """The settings of the process at one moment."""

    def __init__(self) -> None:
        self.builtins = vars(builtins).copy()
        self.main = sys.modules.get("__main__")
        self.attributes = [getattr(module, name) for module, name in _ATTRIBUTES]
        self.env = dict(os.environ)
        self.umask = os.umask(0o022)
        os.umask(self.umask)
        self.folder = ""
        with suppress(OSError):  # it has been removed
            self.folder = os.getcwd()

    def apply(self) -> None:
        vars(builtins).update(self.builtins)
        for name in vars(builtins).keys() - self.builtins.keys():
            delattr(builtins, name)
        if self.main is not None:
            sys.modules["__main__"] = self.main
        for (module, name), value in zip(_ATTRIBUTES, self.attributes, strict=True):
            setattr(module, name, value)
        for name in os.environ.keys() - self.env.keys():
            del os.environ[name]
        os.environ.update(self.env)
        os.umask(self.umask)
        with suppress(OSError):
            os.chdir(self.folder)


@contextmanager
def outside_event_loop() -> Iterator[None]:
    """A service that is itself a notebook calls us from a running loop, inside which no cell could await."""
    asyncio: Any = sys.modules.get("asyncio")
    running = asyncio and asyncio._get_running_loop()
    if running:
        asyncio._set_running_loop(None)
    try:
        yield
    finally:
        if running:
            asyncio._set_running_loop(running)


@contextmanager
def deadline(seconds: float, rings: list[float]) -> Iterator[None]:
    """Interrupts the cell after so long, and adds to `rings` each time. No request can reach a running cell."""
    if threading.current_thread() is not threading.main_thread():
        with _deadline_by_thread(seconds, rings):
            yield
        return

    def ring(number: int, frame: Any) -> None:
        rings.append(seconds)
        channel.on_interrupt(number, frame)

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)


@contextmanager
def _deadline_by_thread(seconds: float, rings: list[float]) -> Iterator[None]:
    """Only the main thread gets signals. This way a call into C, such as a sleep, ends first."""
    ended, ident = threading.Event(), ctypes.c_ulong(threading.get_ident())

    def watch() -> None:
        while not ended.wait(_REPEAT_SECONDS if rings else seconds):
            rings.append(seconds)
            if channel.armed:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(KeyboardInterrupt))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
