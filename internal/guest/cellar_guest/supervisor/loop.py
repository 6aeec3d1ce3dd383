"""A small event loop. asyncio would triple the cost of a cell, and kernels are forked from here."""

import select
from time import monotonic

from ..light import Callable

Callback = Callable[[], None]


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        # When each callback is next due. Setting one again moves it.
        self.timers: dict[Callback, float] = {}
        # Called before the next wait, so that frames made together are written together.
        self.before_waiting: list[Callback] = []
        # Until then it looks for events and does not sleep, as being woken takes as long as a small cell.
        self.awake_until = 0.0

    def on_readable(self, fd: int, callback: Callback | None) -> None:
        self._watch(self._readers, fd, callback)

    def on_writable(self, fd: int, callback: Callback | None) -> None:
        self._watch(self._writers, fd, callback)

    def after(self, seconds: float, callback: Callback) -> None:
        self.timers[callback] = monotonic() + seconds

    def _watch(self, callbacks: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        if callback is not None:
            callbacks[fd] = callback
        elif callbacks.pop(fd, None) is None:
            return
        events = (select.POLLIN if fd in self._readers else 0) | (select.POLLOUT if fd in self._writers else 0)
        if events:
            self._poll.register(fd, events)
        else:
            self._poll.unregister(fd)

    def run(self) -> None:
        poll, timers, readers, writers = self._poll.poll, self.timers, self._readers, self._writers
        while True:
            while self.before_waiting:
                self.before_waiting.pop()()
            due = min(timers.values()) if timers else None
            wait = None if due is None else min(max(due - monotonic(), 0), 3600) * 1000
            ready = None
            while not ready and monotonic() < self.awake_until:
                ready = poll(0)
            for fd, events in ready or poll(wait):
                if events != select.POLLOUT and fd in readers:
                    readers[fd]()
                if events != select.POLLIN and fd in writers:
                    writers[fd]()
            if due is not None and (now := monotonic()) >= due:
                for callback in list(timers):
                    if timers.get(callback, now + 1) <= now:
                        del timers[callback]
                        callback()
