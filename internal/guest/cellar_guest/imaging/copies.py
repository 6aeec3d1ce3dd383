"""Forks a kernel from outside, and brings such a copy to life with the kernel's threads."""

import os
import struct
import time

from ..light import Callable, signal, socket_pair, suppress
from ..wire import Json
from . import Unable, descriptors, regions, reopening, threads
from . import calls as linux
from .calls import Calls
from .threads import Thread
from .tracee import Tracee, detach, pass_descriptors, read_file, tracing

# The copy is the supervisor's child, so that no cell can trip over it, and is born stopped.
_SIBLING_TRACED = 0x8000 | 0x2000 | signal.SIGCHLD
_SEMAPHORE_BYTES = 32


class Source:
    """A kernel's process, and what is remembered of it from one copy to the next."""

    def __init__(self, pid: int, channel_inode: int, streams: list[int]) -> None:
        self.pid = pid
        self.channel_inode = channel_inode
        self.streams = streams
        self.threads: list[Thread] = []
        # Its last image, whether it was itself loaded from one, and the parts that it maps, by inode and path.
        self.image: Json = {}
        self.was_loaded = False
        self.mapped: dict[tuple[int, str], str] = {}

    def succeed(self, other: "Source") -> None:
        self.image, self.was_loaded, self.mapped = other.image, other.was_loaded, other.mapped


class Copy:
    """A stopped fork of a kernel. It holds none of the kernel's pipes, ports or locks, only a socket to us."""

    def __init__(self, source: Source, quiet_peer: str, is_quiet: Callable[[], bool]) -> None:
        self._source = source
        self._process: Tracee | None = None
        self._control = -1
        # Our own descriptors for the files that have no name, by identity.
        self.nameless: dict[str, int] = {}
        self._semaphores: dict[int, bytes] = {}
        self._quiet_peer, self._is_quiet = quiet_peer, is_quiet

    @property
    def process(self) -> Tracee:
        assert self._process is not None
        return self._process

    def take(self, channel: int, while_stopped: Callable[[Tracee], None] | None = None) -> None:
        """Raises BlockingIOError if a frame is on its way to or from the kernel, as the copy would get half of it.

        With `while_stopped`, the kernel stays stopped until the caller sends it SIGCONT.
        """
        if not self._is_quiet():
            raise BlockingIOError
        try:
            with tracing():
                kernel = Tracee(self._source.pid)
                try:
                    kernel.stop()
                    if is_quiet := self._is_quiet():
                        self._fork(kernel)
                        if while_stopped is not None:
                            while_stopped(kernel)
                        self._strip(kernel, channel)
                        if while_stopped is not None:
                            os.kill(kernel.pid, signal.SIGSTOP)
                finally:
                    kernel.resume()
        except (OSError, ValueError, Unable) as error:
            self.close()
            raise Unable(f"no copy could be made ({error})") from None
        if not is_quiet:
            raise BlockingIOError

    def _fork(self, kernel: Tracee) -> None:
        source, folder = self._source, f"/proc/{kernel.pid}"
        self.maps = read_file(f"{folder}/maps")
        code = regions.vdso(self.maps)[-1:]
        if not code:
            raise Unable("the process has no vDSO")
        self.threads = source.threads = threads.note(kernel, source.threads, (code[0].start, code[0].end))
        calls = Calls()
        timers, pending, child = calls.put(bytes(96)), calls.put(bytes(8)), calls.put(bytes(128))
        for which in range(3):
            calls.add(linux.GETITIMER, which, timers + 32 * which)
        calls.add(linux.SIGPENDING, pending, 8)
        waited = calls.add(linux.WAITID, os.P_ALL, 0, child, os.WEXITED | os.WNOHANG | os.WNOWAIT, may_fail=True)
        forked = calls.add(linux.CLONE, _SIBLING_TRACED)
        clock = time.monotonic_ns()  # before the timers are read, so that one which has run out is seen to have
        kernel.run(calls)
        self._process = kernel.adopt(calls.result(forked))
        if read_file(f"{folder}/statm").split()[0] != read_file(f"/proc/{self.process.pid}/statm").split()[0]:
            raise Unable("some of its memory is marked to stay out of a fork")
        has_children = calls.result(waited) == 0
        ours = {f"socket:[{source.channel_inode}]": "channel"}
        for kind, fd in zip(("stdout", "stderr"), source.streams, strict=True):
            ours[f"pipe:[{os.fstat(fd).st_ino}]"] = kind
        # A child may be at the other end of any pipe.
        self.descriptors = descriptors.survey(kernel, ours, self._quiet_peer, all_pipes=not has_children)
        for each in self.descriptors:
            if each["kind"] == "nameless" and each["identity"] not in self.nameless:
                self.nameless[each["identity"]] = os.open(f"{folder}/fd/{each['fd']}", os.O_PATH)
        for region in regions.marked(self.maps, b" /dev/shm/sem."):
            self._semaphores[region.start] = os.pread(kernel.memory, _SEMAPHORE_BYTES, region.start)
        times = [seconds + micros / 1e6 for seconds, micros in struct.iter_unpack("2q", calls.read(timers, 96))]
        self.facts: Json = {
            "timers": [[times[i + 1], times[i]] for i in range(0, 6, 2)],
            "signals": calls.word(pending) & self.threads[0].mask,
            "children": has_children,
            "clock": clock,
            "missing": ["the timers from timer_create"] if read_file(f"{folder}/timers") else [],
        }

    def _strip(self, kernel: Tracee, channel: int) -> None:
        """The copy's socket reaches it over the kernel's channel, which the kernel cannot read just now."""
        theirs = next((each["fd"] for each in self.descriptors if each["kind"] == "channel"), 0)
        if not theirs:
            raise Unable("the kernel has closed its channel")
        calls = Calls()
        for each in self.descriptors:
            if each["fd"] != theirs:
                calls.add(linux.CLOSE, each["fd"], may_fail=True)
        calls.receive(theirs, 1)
        calls.add(linux.CLOSE, theirs)
        calls.add(linux.SETSID)
        self._control, far_end = socket_pair()
        try:
            pass_descriptors(channel, [far_end])
            self.process.run(calls)
        finally:
            os.close(far_end)
            if not self._is_quiet():  # the copy has died, and the kernel must not find our byte
                calls = Calls()
                calls.add(linux.RECVFROM, theirs, calls.put(b"?"), 1, 0x40, may_fail=True)
                kernel.run(calls)

    def close(self, alive: bool = True) -> None:
        if self._process is not None:
            (self._process.kill if alive else self._process.close)()
            self._process = None
        for fd in (self._control, *self.nameless.values()):
            if fd >= 0:
                os.close(fd)
        self._control, self.nameless = -1, {}

    @property
    def is_spent(self) -> bool:
        return self._process is None

    def revive(self) -> "Revival":
        """Wakes a fork of the copy, so that it can serve again. In a full sandbox it wakes the copy itself."""
        process = self.process
        try:
            with tracing():
                calls = Calls()
                forked = calls.add(linux.CLONE, _SIBLING_TRACED, may_fail=True)
                process.run(calls)
                if calls.result(forked) > 0:
                    process, calls = process.adopt(calls.result(forked)), Calls()
                    calls.add(linux.SETSID)
                    process.run(calls)
                else:
                    self._process = None
                for address, value in self._semaphores.items():  # the dead kernel may have held one
                    os.pwrite(process.memory, value, address)
                revival = Revival(process, self._source.streams, self.facts)
                revival.furnish(self._control, self.descriptors, self.nameless, self.threads, same_files=True)
        except (OSError, Unable) as error:
            if process is not self._process:
                process.kill()
            raise Unable(f"the copy failed to start ({error})") from None
        revival.news["elapsed"] = (time.monotonic_ns() - self.facts["clock"]) / 1e9
        revival.source.succeed(self._source)
        return revival


class Revival:
    """A process with a kernel's memory, on its way to being that kernel."""

    def __init__(self, process: Tracee, streams: list[int], facts: Json) -> None:
        self.pid = process.pid
        self.channel = -1
        self.source = Source(process.pid, 0, streams)
        # What the kernel is told as it wakes.
        self.news = dict(facts)
        self._process = process
        self._first: list[int] = []
        self._held: list[int] = []

    def furnish(
        self, control: int, saved: list[Json], nameless: dict[str, int], noted: list[Thread], same_files: bool
    ) -> None:
        process, source = self._process, self.source
        channel, theirs = socket_pair()
        try:
            source.channel_inode = os.fstat(theirs).st_ino
            given = {"channel": theirs, "stdout": source.streams[0], "stderr": source.streams[1], **nameless}
            self.news |= reopening.reopen(process, control, saved, given, same_files)
            for each in saved:
                if same_files and each["kind"] == "nameless":
                    reopening.compare(each, os.fstat(nameless[each["identity"]]), same_files, self.news)
            tids = threads.recreate(process, noted)
        except BaseException:
            os.close(channel)
            raise
        finally:
            os.close(theirs)
        self.channel = channel
        self.news["threads"] = {str(thread.tid): tid for thread, tid in zip(noted, tids, strict=True)}
        for thread, tid in zip(noted, tids, strict=True):
            # One that waits for a descriptor, a child or the time holds no lock that the kernel needs to wake.
            can_wait = tid != self.pid and thread.waits_in not in (-1, linux.FUTEX)
            (self._held if can_wait else self._first).append(tid)

    def start(self) -> None:
        """Lets it run, but for the threads that must not find a loss before the kernel has dealt with it."""
        self._process.close()
        for number in range(1, 65):
            if self.news["signals"] >> number - 1 & 1:
                with suppress(OSError):
                    os.kill(self.pid, number)
        self._detach(self._first)

    def release(self) -> None:
        self._process.close()
        self._detach(self._held)

    def _detach(self, tids: list[int]) -> None:
        with tracing():
            while tids:
                detach(tids.pop())
