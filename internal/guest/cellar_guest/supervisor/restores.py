"""Makes the sandbox what a save describes, which is untrusted. Also freezes and thaws it."""

import errno
import os
import struct
from collections.abc import Callable

from .. import layer, wire
from ..imaging import Unable
from ..light import from_json
from ..snapshot import FORMAT, pickles, places
from ..snapshot.parts import Reader, Stream
from ..snapshot.unpacking import Unpacker
from . import processes
from .context import Context
from .kernels import MOST_NAMES, Kernel
from .link import Call
from .saves import Latest

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error)
# Frozen commands are looked at about this often, and ended once one has had this many seconds of CPU time.
_FROZEN_CHECK_SECONDS, _FROZEN_SLACK = 1.0, 0.1
_NOT_PICKLED = "whatever no variable holds, such as the settings of libraries"


def close_all(kernels: dict[str, Kernel]) -> None:
    while kernels:
        kernels.popitem()[1].close()


def freeze(context: Context, kernels: dict[str, Kernel], latest: Latest) -> None:
    close_all(kernels)
    skipped = context.watchdog.standbys
    frozen = processes.descendants(skipped, context.on_exit)
    latest.stopped += processes.stop(frozen, skipped)

    def check() -> None:
        """A timer of its own can wake a stopped process, which would then run for as long as the pause lasts."""
        found = processes.descendants(skipped, context.on_exit)
        if processes.has_run(frozen, found, _FROZEN_SLACK):
            frozen.clear()
            processes.kill(found, skipped)
        context.loop.after(_FROZEN_CHECK_SECONDS * os.urandom(1)[0] / 128, check)  # at no moment that code can foresee

    latest.stop_watching(context)
    latest.watcher = check
    context.loop.after(_FROZEN_CHECK_SECONDS, check)


class Restore:
    def __init__(
        self,
        context: Context,
        kernels: dict[str, Kernel],
        new_kernel: Callable[[str], Kernel],
        latest: Latest,
        call: Call,
        request: wire.Json,
    ) -> None:
        latest.begin()
        latest.stop_watching(context)
        self._context, self._kernels, self._new_kernel = context, kernels, new_kernel
        self._latest, self._call, self._request = latest, call, request
        self._stream = Stream(call)
        self._parts = Reader(self._stream, bool(request.get("mapped")))
        self._manifest: wire.Json = {}
        self._missing: list[str] = []
        self._waking: set[str] = set()
        self._has_ended = False
        self._soon(self._begin)

    def _soon(self, step: Callable[[], None]) -> None:
        def run() -> None:
            if self._has_ended:
                return
            with self._stream.exclusive(takes_files=self._parts.mappable):
                try:
                    step()
                except OSError as error:
                    self._fail(error)
                except _MALFORMED as error:
                    self._fail(OSError(errno.EINVAL, f"the saved state is malformed ({error!r})"))
                except Exception as error:  # one request is not worth the sandbox
                    self._fail(OSError(errno.EIO, repr(error)))
                self._finish_if_done()

        self._context.loop.after(0, run)

    def _begin(self) -> None:
        close_all(self._kernels)
        manifest = self._manifest = from_json(self._stream.read(self._request["size"]))
        if manifest["format"] != FORMAT:
            message = f"it was saved in format {manifest['format']}, and this Cellar reads {FORMAT}: use a later one"
            raise OSError(errno.EINVAL, message)
        if not self._request.get("thaw"):
            self._restore_files()
        self._latest.parts = set(manifest["parts"])
        loaded = []
        for name, saved in manifest["kernels"].items():
            kernel = self._new_kernel(name)
            kernel.continue_history(saved)
            self._missing += [f"{each}, in the kernel {name}" for each in saved.get("unsaved", ())]
            if "image" in saved or "pickles" in saved:
                self._waking.add(name)
                try:
                    if "image" in saved:
                        kernel.load_image(saved["image"], self._parts)
                    loaded.append((name, ""))
                except Unable as error:
                    loaded.append((name, str(error)))
        # No code runs until every image is in place.
        for name, obstacle in loaded:
            if obstacle or "image" not in manifest["kernels"][name]:
                self._unpickle(name, obstacle)
            else:
                self._wake(name)

    def _restore_files(self) -> None:
        context, manifest, unpacker = self._context, self._manifest, Unpacker(self._parts)
        here = places.find(context)
        try:
            for name, entries in from_json(self._parts.read(manifest["files"])).items():
                if name == "." and self._request.get("keep_workspace"):
                    continue
                if name in here:
                    unpacker.unpack(here[name], entries)
                elif entries:
                    self._missing.append(f"the files in {name}")
        finally:
            unpacker.close()
        self._latest.files = unpacker.index
        self._missing += [*manifest["missing"], *unpacker.missing]
        if manifest["python"] != places.PYTHON:
            self._missing += places.drop_compiled_packages(layer.site_packages(context.layer), manifest["python"])
        context.changes.report({})

    def _wake(self, name: str) -> None:
        def done(missing: list[str] | None) -> None:
            if missing is None:
                self._soon(lambda: self._unpickle(name, "its saved memory failed to start"))
            else:
                self._on_back(name, missing)

        self._kernels[name].wake(done)

    def _unpickle(self, name: str, obstacle: str) -> None:
        saved, kernel = self._manifest["kernels"][name], self._kernels[name]
        if "pickles" not in saved:
            self._on_back(name, [f"all the variables ({obstacle})"])
            return
        note = [f"{_NOT_PICKLED} ({obstacle})"] if obstacle else []

        def done(missing: list[str] | None) -> None:
            self._on_back(
                name, ["all the variables (the kernel died as it read them)"] if missing is None else missing + note
            )

        fd = pickles.assemble(saved["pickles"], saved.get("image"), self._parts)
        try:
            kernel.load_pickles(fd, done)
        finally:
            os.close(fd)

    def _on_back(self, name: str, missing: list[str]) -> None:
        self._missing += [each if name == "default" else f"{each}, in the kernel {name}" for each in missing]
        self._waking.discard(name)
        self._finish_if_done()

    def _finish_if_done(self) -> None:
        if self._waking or self._has_ended:
            return
        latest = self._latest
        self._has_ended, latest.is_busy = True, False
        processes.resume(latest.stopped)
        latest.stopped = []
        self._call.finish({"missing": [str(each)[:300] for each in self._missing[:MOST_NAMES]]})

    def _fail(self, error: OSError) -> None:
        latest = self._latest
        self._has_ended, latest.is_busy = True, False
        latest.parts, latest.files = set(), {}
        close_all(self._kernels)
        self._call.fail(error)
