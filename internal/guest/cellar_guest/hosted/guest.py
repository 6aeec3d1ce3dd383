"""One sandbox's folder, kernels and calls. Nothing of it runs between the host's requests."""

import errno
import os
import shutil
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from .. import wire
from ..light import Callable, from_json
from ..supervisor import files, inventory
from ..supervisor.changes import Changes
from ..supervisor.link import Call
from ..wire import Json
from . import command
from .batch import Batch
from .kernel import LodgingKernel

_FILE_BYTES = 8 << 20  # in one reply
_MAX_KERNELS = 32


class _Steps:
    """Takes the place of the supervisor's loop for file operations. A regular file is always ready."""

    def __init__(self) -> None:
        self.timers: dict[Callable[[], None], float] = {}
        self._ready: dict[int, Callable[[], None]] = {}

    def on_readable(self, fd: int, callback: Callable[[], None] | None) -> None:
        self._ready.pop(fd, None)
        if callback:
            self._ready[fd] = callback

    on_writable = on_readable

    def after(self, _seconds: float, callback: Callable[[], None]) -> None:
        self.timers[callback] = 0

    def run(self) -> None:
        while self._ready or self.timers:
            (self.timers.popitem()[0] if self.timers else next(iter(self._ready.values())))()


class Guest:
    def __init__(self, start: Json) -> None:
        self._folder = _make_folder(start["folder"], start.get("once", False))
        self._variables: dict[str, str] = start["variables"]
        roots = {".": os.getcwd()}
        if self._folder:
            roots = {
                ".": f"{self._folder}/workspace",
                "/tmp": f"{self._folder}/tmp",
                "/home/user": f"{self._folder}/home",
            }
            self._variables.update(TMPDIR=roots["/tmp"], HOME=roots["/home/user"])
        self._context: Any = SimpleNamespace(
            loop=_Steps(),
            roots=roots,
            workspace=roots["."],
            mounts=[],
            changes=Changes(roots["."], []),
            layer=sys.prefix,
        )
        self._settings: Json = {}
        self._kernels: dict[str, LodgingKernel] = {}
        self._calls: dict[str, tuple[Call, Batch]] = {}
        self._seconds = 0.0

    def configure(self, settings: Json) -> None:
        self._settings = settings
        for kernel in self._kernels.values():
            kernel.settings = settings

    def answer(self, request: Json, body: bytes) -> tuple[Json, bytes]:
        for prefix in request.get("abandon", []):
            self._abandon(prefix)
        name, size = request.get("call"), request.get("opening", 0)
        self._seconds = request.get("seconds", 0)
        if not name:
            return {}, b""
        if size:
            link: Any = Batch(self._settings)
            self._calls[name] = Call(link, {}, 0), link
        elif name not in self._calls:
            return {"state": "reset"}, b""
        call, batch = self._calls[name]
        call.credit = _FILE_BYTES
        try:
            if size:
                self._begin(call, request["kind"], body[:size])
            if len(body) > size:
                call.on_data(body[size:])
            if request.get("end"):
                call.on_end()
            call.on_credit()
            self._context.loop.run()
        except OSError as error:
            call.fail(error)
        if batch.last_frame:
            del self._calls[name]
        return batch.collect()

    def _abandon(self, prefix: str) -> None:
        for name in [name for name in self._calls if name.startswith(prefix)]:
            self._calls.pop(name)[0].on_cancel()

    def _begin(self, call: Call, kind: int, payload: bytes) -> None:
        head, _, body = payload.partition(b"\n")
        if kind == wire.CELL:
            self._execute(call, lambda: self._kernel(head.decode()).run(call, body, self._seconds))
            return
        request = from_json(head)
        operation = request["op"]
        if operation == "shell":
            stdin = bytearray()
            env = {**self._environment(), **(self._settings.get("env") or {}), **(request.get("env") or {})}
            call.on_data = stdin.extend
            call.on_end = lambda: self._execute(
                call, lambda: command.run(self._context, call, request, body, bytes(stdin), env, self._seconds)
            )
        elif operation == "inspect":
            call.finish({**inventory.describe_python(self._context, request), "kernels": list(self._kernels)})
        elif "kernel" in request:
            if operation in ("restart", "close") and request["kernel"] in self._kernels:
                self._kernels.pop(request["kernel"]).close()
            call.finish()
        else:
            files.OPERATIONS[operation](self._context, call, request)

    def _execute(self, call: Call, run: Callable[[], Json]) -> None:
        if self._folder:
            os.makedirs(self._context.workspace, exist_ok=True)  # code can remove it
            self._context.changes.await_tick()
        reply = run()
        if self._folder:
            self._context.changes.report(reply)
        call.finish(reply)

    def _environment(self) -> dict[str, str]:
        return {**os.environ, **self._variables}

    def _kernel(self, name: str) -> LodgingKernel:
        if name not in self._kernels:
            if len(self._kernels) >= _MAX_KERNELS:
                raise OSError(errno.EAGAIN, f"the sandbox already has {_MAX_KERNELS} kernels")
            self._kernels[name] = LodgingKernel(self._context.workspace, self._environment(), self._settings)
        return self._kernels[name]

    def stop(self) -> None:
        self._abandon("")
        while self._kernels:
            self._kernels.popitem()[1].close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _make_folder(name: str, once: bool) -> str:
    """A guest for one cell moves no files, so it takes any folder that it can write to, or does without."""
    if once:
        for parent in (".", "/tmp"):
            with suppress(OSError):
                return _make_folder(f"{parent}/{name}", once=False)
        return ""
    for part in ("workspace", "tmp", "home"):
        os.makedirs(f"{name}/{part}")
    return os.path.realpath(name)
