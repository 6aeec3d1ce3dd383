"""Joins a kernel to the package imaging, which is loaded only once there is something to copy."""

import os

from .. import imaging
from ..kernel.main import set_oom_score
from ..light import suppress
from ..wire import Json
from .context import Context
from .link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..imaging.copies import Copy, Revival, Source
    from ..imaging.loading import Store
    from ..imaging.saving import Frozen


def is_at_work(pid: int) -> bool:
    """Says whether a kernel that could be copied is anywhere but in its wait for a frame."""
    if imaging.obstacle(try_it=False):
        return False
    from ..imaging.calls import RECVMSG

    with suppress(OSError), open(f"/proc/{pid}/syscall", "rb", buffering=0) as call:
        return not call.read().startswith(b"%d " % RECVMSG)
    return False


class Tracer:
    _obstacle: str | None = None

    def __init__(self, context: Context, streams: list[int]) -> None:
        self._context = context
        self._streams = streams
        self._started = (0, 0)
        self._source: Source | None = None
        self._revival: Revival | None = None

    def follow(self, pid: int, their_channel: int) -> None:
        self._started, self._source = (pid, os.fstat(their_channel).st_ino), None

    def _new_copy(self, link: Link) -> "tuple[Copy, Source]":
        if Tracer._obstacle is None:
            Tracer._obstacle = imaging.obstacle()
        if Tracer._obstacle:
            raise imaging.Unable(Tracer._obstacle)
        from ..imaging.copies import Copy, Source

        link.flush()
        self._source = self._source or Source(*self._started, self._streams)
        return Copy(self._source, self._context.settings.get("functions_socket") or "", link.is_quiet), self._source

    def copy(self, link: Link) -> "Copy":
        """Raises Unable, or BlockingIOError if it is worth trying again in a moment."""
        copy, _ = self._new_copy(link)
        copy.take(link.writer)
        set_oom_score(1, copy.process.pid)
        return copy

    def freeze(self, link: Link, cells: int) -> "Frozen":
        copy, source = self._new_copy(link)
        from ..imaging import machine
        from ..imaging.saving import Frozen
        from ..recovery.descriptors import together

        context = self._context
        surroundings = machine.describe(context.layer, context.roots)
        surroundings |= {"mounts": context.mounts, "cells": cells, "env": dict(os.environ)}
        frozen = Frozen(copy, source, link.writer, surroundings, context.base)
        # A waking kernel does not name those that were open before its first cell either.
        inherited = {each.get("loss") for each in copy.descriptors if each["fd"] in context.library_descriptors}
        frozen.missing = together([name for name in frozen.missing if name not in inherited])
        pid = frozen.pid

        def forget(*_: int) -> None:
            context.watchdog.standbys.discard(pid)
            context.on_exit.pop(pid, None)

        def on_exit(_: int) -> None:
            forget()
            frozen.on_close = lambda: None  # its number may be another's by then
            copy.close(alive=False)

        context.watchdog.standbys.add(pid)
        context.on_exit[pid], frozen.on_close = on_exit, forget
        return frozen

    def check(self, description: Json) -> None:
        from ..imaging import loading

        loading.check(description, self._context.layer, self._context.roots)

    def load(self, description: Json, parts: "Store") -> "Revival":
        from ..imaging import loading

        revival = loading.load(description, parts, self._streams)
        if "env" in description:
            revival.news["env"] = description["env"], dict(os.environ)
        return revival

    def take_over(self, revival: "Revival") -> None:
        self._source, self._revival = revival.source, revival
        set_oom_score(1000, revival.pid)

    @property
    def news(self) -> Json:
        """What the revived process has to be told."""
        assert self._revival is not None
        return self._revival.news

    def start(self) -> None:
        assert self._revival is not None
        self._revival.start()

    def release(self) -> None:
        """Lets the rest of its threads run."""
        revival, self._revival = self._revival, None
        if revival is not None:
            revival.release()
