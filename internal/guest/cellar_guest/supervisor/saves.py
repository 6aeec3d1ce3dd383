"""Saves the sandbox. It stands still while its kernels are forked and its changed files read; a fork does the rest."""

import errno
import os
import resource
import signal
import socket
import time
import warnings
from contextlib import suppress
from typing import NoReturn

from .. import wire
from ..imaging import Unable
from ..imaging.saving import Frozen
from ..light import from_json, socket_pair
from ..recovery.descriptors import open_descriptors
from ..snapshot import FORMAT, files, places, scratch_file, write_all
from ..snapshot.parts import Stream, Writer
from ..snapshot.pickles import Collector
from . import processes
from .context import Context
from .kernels import MOST_NAMES, Kernel
from .link import Call
from .loop import Callback
from .streams import Sink, Source

_RETRY_SECONDS, _PATIENCE_SECONDS = 0.002, 30.0


class Latest:
    """What the host holds of the latest save or restore, for the next save to build on."""

    def __init__(self) -> None:
        self.parts: set[str] = set()
        self.files: files.Index = {}
        self.is_busy = False
        # The processes that a freeze has stopped, and the timer that sees that they stay so.
        self.stopped: list[int] = []
        self.watcher: Callback | None = None

    def stop_watching(self, context: Context) -> None:
        if self.watcher is not None:
            context.loop.timers.pop(self.watcher, None)

    def begin(self) -> None:
        if self.is_busy:
            raise OSError(errno.EBUSY, "it is being saved or restored already")
        self.is_busy = True


class _Kernel:
    """What is taken of one kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.saved = kernel.history()
        self.frozen: Frozen | None = None
        self.pickles = -1


class Save:
    def __init__(self, context: Context, kernels: dict[str, Kernel], latest: Latest, call: Call) -> None:
        latest.begin()
        self._context, self._kernels, self._latest, self._call = context, kernels, latest, call
        self._taken: dict[str, _Kernel] = {}
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._worker = 0
        self._connection = self._report = -1
        self._relays: list[Source | Sink] = []
        self._commands: list[str] = []
        # Whether a kernel has threads or tasks that go on between cells. Only the worker learns of it.
        self._is_busy = False
        self._stream = Stream(call)
        call.on_cancel = self._cancel
        context.loop.after(0, self._try)

    def _try(self) -> None:
        with self._stream.exclusive():
            try:
                if self._capture():
                    self._start_worker()
                elif time.monotonic() > self._deadline:
                    raise OSError(errno.EBUSY, "a kernel stays busy: interrupt its cell, or restart it")
                else:
                    self._context.loop.after(_RETRY_SECONDS, self._try)
            except OSError as error:
                self._fail(error)
            except Exception as error:  # one request is not worth the sandbox
                self._fail(OSError(errno.EIO, repr(error)))

    def _cancel(self) -> None:
        self._fail(OSError(errno.ECANCELED, "the save was cancelled"))

    def _freeze_kernels(self) -> bool:
        if not all(kernel.is_settled for kernel in self._kernels.values()):
            return False
        for name, kernel in self._kernels.items():
            taken = self._taken[name] = _Kernel(kernel)
            try:
                taken.frozen = kernel.freeze() if kernel.has_variables else None
            except BlockingIOError:
                return False
            except Unable:
                pass  # the portable form serves
        return True

    def _capture(self) -> bool:
        """Takes the kernels and the files at one moment, or else nothing."""
        context = self._context
        stopped: list[int] = []
        try:
            if is_whole := self._freeze_kernels():
                others = processes.descendants(context.watchdog.standbys, context.on_exit)
                stopped = processes.stop(others, context.watchdog.standbys)
                _check_disk(context)
                self._commands = processes.command_lines(others, {kernel.pid for kernel in self._kernels.values()})
                writer = Writer(self._stream.write, self._stream.read)
                self._files = files.Capture(
                    context, writer, self._latest.files, lambda: processes.shared_inodes(others)
                )
                self._sent = writer.names
        finally:
            processes.resume(stopped)
            for taken in self._taken.values():
                if taken.frozen is not None:
                    taken.frozen.let_kernel_go()
        while self._taken and not is_whole:
            if frozen := self._taken.popitem()[1].frozen:
                frozen.close(None)
        return is_whole

    def _start_worker(self) -> None:
        context, call = self._context, self._call
        for taken in self._taken.values():
            if taken.kernel.has_variables:
                taken.pickles = taken.kernel.ask_for_pickles()
        self._report = scratch_file()
        self._connection, theirs = socket_pair()
        # The hard limit keeps a few places for us.
        limit = resource.getrlimit(resource.RLIMIT_NPROC)
        try:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NPROC, (limit[1], limit[1]))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about a preloaded library's threads
                if (pid := os.fork()) == 0:
                    self._work(theirs)
        finally:
            resource.setrlimit(resource.RLIMIT_NPROC, limit)
            os.close(theirs)
        self._worker = pid
        context.watchdog.standbys.add(pid)
        context.on_exit[pid] = self._on_exit
        os.set_blocking(self._connection, False)
        self._relays = [relay(context.loop, self._connection, call, _ignore, _ignore) for relay in (Source, Sink)]

    def _work(self, connection: int) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            kept = {0, 1, 2, connection, self._report}
            for taken in self._taken.values():
                kept.update([taken.pickles], taken.frozen.descriptors if taken.frozen else ())
            for fd in set(open_descriptors()) - kept:
                os.close(fd)
            writer = Writer.over(socket.socket(fileno=connection))
            writer.names |= self._sent
            try:
                report = self._write(writer)
            except Exception as error:
                number = getattr(error, "errno", None) or errno.EIO
                report = {"errno": number, "error": getattr(error, "strerror", None) or repr(error)}
            write_all(self._report, wire.encode(report))
        finally:
            os._exit(0)

    def _write(self, writer: Writer) -> wire.Json:
        listing, names = self._files.finish(writer)
        missing, kernels = list(self._files.missing), {}
        for name, taken in self._taken.items():
            lost = self._write_kernel(taken, writer)
            missing += [each if name == "default" else f"{each}, in the kernel {name}" for each in lost]
            kernels[name] = taken.saved
        manifest = {"format": FORMAT, "python": places.PYTHON, "files": listing, "kernels": kernels}
        writer.finish(wire.encode({**manifest, "missing": self._files.missing[:MOST_NAMES], "parts": [*writer.names]}))
        images = {name: saved.get("image") for name, saved in kernels.items()}
        report = {"missing": missing[:MOST_NAMES], "busy": self._is_busy}
        return {**report, "parts": [*writer.names], "files": names, "images": images}

    def _write_kernel(self, taken: _Kernel, writer: Writer) -> list[str]:
        """Returns what will not come back in the best form that could be saved."""
        frozen, image = taken.frozen, None
        if frozen is not None:
            frozen.build_only_on(self._latest.parts)
            with suppress(Unable):
                image = taken.saved["image"] = frozen.write(writer)
        if taken.pickles < 0:
            return list(taken.saved.get("unsaved", ()))
        collector = Collector(writer, image, frozen.read if frozen else None)
        with socket.socket(fileno=taken.pickles) as connection:
            connection.setblocking(True)
            pickles = collector.collect(connection)
        self._is_busy |= collector.is_busy
        if collector.has_begun:
            taken.saved["pickles"] = pickles
        elif image is None:
            raise OSError(errno.EAGAIN, "a kernel could not be copied: it is stuck, or out of processes or memory")
        return frozen.missing if frozen and image else collector.missing

    def _on_exit(self, _exit_code: int) -> None:
        self._context.watchdog.standbys.discard(self._worker)
        self._worker = 0
        try:
            report = from_json(os.pread(self._report, os.fstat(self._report).st_size, 0))
        except ValueError:
            report = {"errno": errno.ENOMEM, "error": "the process that saved it was killed"}
        if "errno" in report:
            self._fail(OSError(report["errno"], report["error"]))
            return
        self._files.settle(report["files"])
        self._end(report["images"], set(report["parts"]), self._files.index)
        missing = [each[:300] for each in report["missing"]]
        size = sum(extent[1] for known in self._files.index.values() for extent in known.extents)
        self._call.finish({"missing": missing, "commands": self._commands, "busy": report["busy"], "file_bytes": size})

    def _fail(self, error: OSError) -> None:
        self._end({}, set(), {})
        self._call.fail(error)

    def _end(self, images: wire.Json, parts: set[str], index: files.Index) -> None:
        context, latest = self._context, self._latest
        latest.parts, latest.files, latest.is_busy = parts, index, False
        context.loop.timers.pop(self._try, None)
        if worker := self._worker:
            context.on_exit[worker] = lambda _: context.watchdog.standbys.discard(worker)
            os.kill(worker, signal.SIGKILL)
        for relay in self._relays:
            relay.stop()
        for name, taken in self._taken.items():
            taken.kernel.end_pickling()
            if taken.frozen is not None:
                taken.frozen.close(images.get(name))
        for fd in (self._connection, self._report, *(taken.pickles for taken in self._taken.values())):
            if fd >= 0:
                os.close(fd)


def _check_disk(context: Context) -> None:
    """Under a broker, files can pass the disk limit, and then would not fit a restore."""
    with suppress(OSError):
        os.statvfs(context.workspace)  # which has the broker measure, and forbid all writes if they have
    if not resource.getrlimit(resource.RLIMIT_FSIZE)[0]:
        raise OSError(errno.ENOSPC, "the sandbox's files are over its disk limit, so it cannot be saved: remove some")


def _ignore(_: OSError | None = None) -> None:
    """The worker's end says how it went."""
