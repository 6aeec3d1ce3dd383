"""Makes the calls that may block, each on a thread of its own, and lets a signal interrupt them."""

import _thread
import errno
from time import sleep

from ..light import Callable, signal, suppress
from .calls import ANSWERED, Call, fail, start_thread
from .family import Family

_MAX_WAITS = 128
_CHECK_SECONDS = 0.02
_WAKE = signal.SIGUSR1
# Calls start again after this one, so it need not interrupt.
_CHILD_ENDED = 1 << signal.SIGCHLD - 1


class Waits:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._lock = _thread.allocate_lock()
        self._threads: dict[Call, int] = {}
        self._watched = False
        signal.signal(_WAKE, lambda *_: None)

    def start(self, call: Call, work: Callable[[Call], int]) -> int:
        """The work has to block in libc, as Python's own functions would go on after EINTR."""

        def run() -> None:
            self._threads[call] = _thread.get_ident()
            call.settle(work)
            with self._lock:
                del self._threads[call]

        with self._lock:
            if len(self._threads) >= _MAX_WAITS:
                fail(errno.EAGAIN)
            if not self._watched:
                start_thread(self._watch)
                self._watched = True
            self._threads[call] = 0
            try:
                start_thread(run)
            except OSError:
                del self._threads[call]
                raise
        return ANSWERED

    def stop_interrupts(self) -> None:
        """Comes before work hands a descriptor over. If that were interrupted, its caller would get 0 instead."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [_WAKE])

    def _watch(self) -> None:
        while True:
            sleep(_CHECK_SECONDS)
            with self._lock:
                if not self._threads:
                    self._watched = False
                    return
                for call, thread in list(self._threads.items()):
                    if thread and self._is_interrupted(call):
                        signal.pthread_kill(thread, _WAKE)

    def _is_interrupted(self, call: Call) -> bool:
        with suppress(OSError):
            own, shared, blocked = (
                self._family.status(call.tid, name, 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk")
            )
            if (own | shared) & ~blocked & ~_CHILD_ENDED:
                return True
        return not call.is_waiting()
