"""The usual kernel, with no process, socket or pipes of its own."""

import builtins
import io
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

from .. import late, wire
from ..kernel import libraries, packages, streams
from ..kernel.channel import RESTART, Channel, channel
from ..kernel.main import Kernel
from ..supervisor.link import Call
from ..wire import Json
from .lodging import Settings, deadline, outside_event_loop

# The interpreter's own, which a cell may replace.
_namespace = vars(builtins)


class _DirectChannel(Channel):
    """Hands a kernel's frames to the running cell's call."""

    call: Call | None = None
    flags = 0

    def begin(self, call: Call) -> None:
        self.pid, self._thread = os.getpid(), threading.get_ident()
        self.call, self.flags, self.missed = call, 0, False

    def emit(self, kind: int, payload: bytes) -> None:
        if self.call is not None:
            self.call.emit(kind, payload)

    send_in_order = emit

    def send(self, frames: bytes) -> None:
        buffer = bytearray(frames)
        while taken := wire.take_frame(buffer):
            kind, flags, payload = taken
            if kind == wire.DONE:
                kind, self.flags = wire.OUTCOME, flags
            self.emit(kind, payload)

    def is_cancelled(self) -> bool:
        return True


channel.__class__ = _DirectChannel
_channel: Any = channel
late.loaded = True  # none of those modules is of use without a process of one's own


class _Raw(io.RawIOBase):
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.name = "<stdout>" if fd == 1 else "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def write(self, data: Any, /) -> int:
        content = bytes(data)
        _channel.emit(wire.STDOUT if self._fd == 1 else wire.STDERR, content)
        return len(content)

    def close(self) -> None:
        """Stays open: a cell's own wrapper around sys.stdout.buffer would close it on being replaced."""


class _Text(io.TextIOWrapper):
    in_memory = True

    def __init__(self, fd: int) -> None:
        raw: Any = _Raw(fd)
        super().__init__(raw, encoding="utf-8", errors="backslashreplace", write_through=True)


class _Streams(streams.Streams):
    def __init__(self) -> None:
        self._gathering = []
        sys.stdin, sys.stdout, sys.stderr = io.StringIO(), _Text(1), _Text(2)
        vars(sys).update(__stdout__=sys.stdout, __stderr__=sys.stderr)

    def prepare(self) -> None:
        for fd, name in enumerate(("stdout", "stderr"), 1):
            if streams.is_closed(getattr(sys, name)):
                setattr(sys, name, _Text(fd))
        self._before = sys.stdout, sys.stderr


class _Packages(packages.Watcher):
    """The packages are the service's, and nothing installs others."""

    def __init__(self) -> None:
        self.workspace = os.getcwd()
        self.replaced_preloads = set()
        self._stale = set()
        sys.path = [*sys.path, ""]

    def _seems_unchanged(self) -> bool:
        return False

    def scan(self) -> None:
        pass


class LodgingKernel:
    def __init__(self, workspace: str, env: dict[str, str], settings: Json) -> None:
        self.settings = settings
        self._workspace, self._env = workspace, env
        self._kernel: Kernel | None = None
        self._own: Settings | None = None
        self._count = 0

    def run(self, call: Call, payload: bytes, seconds: float) -> Json:
        self._count += 1
        reply: Json = {"cell": self._count}
        rings: list[float] = []
        services = Settings()
        _channel.begin(call)
        try:
            kernel = self._move_in()
            with outside_event_loop(), deadline(seconds, rings):
                frames = kernel._run(self._count, payload)
        finally:
            left = _namespace.copy()
            _namespace.update(services.builtins)  # before anything here needs one
            self._own = Settings()
            self._own.builtins = left
            services.apply()
        _channel.send(frames)
        _channel.call = None
        if rings:
            reply["interrupted"] = True
        if _channel.flags & RESTART:
            self.close()
            reply.update(state="lost", recovery={"reason": "the cell restarted the kernel"})
        return reply

    def _move_in(self) -> Kernel:
        if self._kernel is None or self._own is None:
            os.chdir(self._workspace)
            os.environ.update(self._env)
            sys.argv, tempfile.tempdir = [""], None
            libraries.install()
            libraries.reseed()  # the service may have started us as a copy
            self._kernel = Kernel(_Streams(), _Packages(), set())
            self._kernel._configure(self.settings)
        else:
            self._own.apply()
            self._kernel._configure({**self.settings, "env": None})
            if "TZ" in os.environ:
                time.tzset()
        self._kernel._streams.prepare()
        return self._kernel

    def close(self) -> None:
        """Drops the variables, and the modules that came from the workspace. Other imports stay."""
        if self._own is not None and self._own.main is not None:
            vars(self._own.main).clear()
        self._kernel = self._own = None
        for name, module in list(sys.modules.items()):
            with suppress(Exception):
                if vars(module)["__file__"].startswith(self._workspace + "/") and "/.cellar-" in self._workspace:
                    del sys.modules[name]
