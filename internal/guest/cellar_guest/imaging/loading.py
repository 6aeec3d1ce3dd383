"""Turns a new process into the kernel that an image describes.

An image is untrusted. The supervisor only looks at the files that it names: the
new process opens them, as confined as any kernel, and before it has any part.
"""

import ctypes
import os
import struct
import time

from ..light import signal, socket_pair, suppress
from ..wire import Json
from . import Unable, guard, machine, regions, threads, vdso
from . import calls as linux
from .calls import AREA, AREA_SIZE, Calls
from .copies import Revival
from .key import PAGE
from .runs import IN_SPAN, MAP, Runs
from .tracee import MAX_PASSED, Tracee, get_rseq, pass_descriptors, read_file, tracing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Store(Protocol):
        @property
        def mappable(self) -> bool: ...
        def open(self, name: str, /) -> int: ...


_TOP = 0x7FFF_FFFF_F000
_ADVICE = {"hg": 14, "nh": 15, "wf": 18}
_MADV_DONTNEED, _MADV_POPULATE_WRITE = 4, 23
_PR_SET_SECCOMP, _PR_SET_MM, _PR_SET_MM_MAP, _PR_SET_NO_NEW_PRIVS = 22, 35, 14, 38
_ARCH_REQ_XCOMP_PERM, _AMX_TILES = 0x1023, 18
_RSEQ_UNREGISTER = 1
# The clock has been set or restarted if it is this far from where the date says it should be.
_CLOCK_TOLERANCE = 10**9
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, struct.error)


def check(description: Json, layer: str, roots: dict[str, str]) -> None:
    try:
        machine.check(description, layer, roots)
    except _MALFORMED as error:
        raise Unable(f"the image is malformed ({error!r})") from None


def read(description: Json, store: "Store", address: int, size: int) -> bytes:
    """Returns memory that no file backs, on any machine."""
    data = bytearray(size)
    for start, length, part, offset in Runs(description["runs"]).within(address, address + size):
        with open(store.open(description["parts"][part]), "rb", buffering=0) as file:
            os.preadv(file.fileno(), [memoryview(data)[start - address : start - address + length]], offset)
    return bytes(data)


def load(description: Json, store: "Store", streams: list[int]) -> Revival:
    """Returns it stopped. No cell's code may run meanwhile, as it could open a part for writing through /proc."""
    loader = _Loader(description, store)
    try:
        with tracing():
            return loader.run(streams)
    except BaseException as error:
        loader.abandon()
        if isinstance(error, _MALFORMED):
            raise Unable(f"the image is malformed ({error!r})") from None
        if isinstance(error, OSError) and not loader.in_store:
            raise Unable(f"the image could not be loaded ({error})") from None
        raise
    finally:
        loader.close()


class _Loader:
    def __init__(self, description: Json, store: "Store") -> None:
        # An error of the store is no reason to do without the image.
        self.in_store = False
        self._image, self._store = description, store
        self._pid, self._control = 0, -1
        self._process: Tracee | None = None
        self._nameless: dict[str, int] = {}
        self._mapped: dict[tuple[int, str], str] = {}

    def abandon(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
        if self._process is not None:
            self._process.close()

    def close(self) -> None:
        for fd in (self._control, *self._nameless.values()):
            if fd >= 0:
                os.close(fd)

    def run(self, streams: list[int]) -> Revival:
        image = self._image
        self._check_addresses()
        replaced = [_is_replaced(file) for file in image["files"]]
        process = self._start()
        self._make_nameless()
        self._empty(process)
        first = self._map_areas(process, replaced)
        runs = image["runs"]
        if self._store.mappable:
            first += [[*span, MAP] for span in image["spans"]]
            runs = [run for run in runs if run[4] != IN_SPAN]
        self._fill(process, first, runs)
        noted = [threads.Thread.from_json(thread) for thread in image["threads"]]
        revival = Revival(process, streams, image["facts"])
        revival.news |= {"is_copy": True, "clock_step": self._clock_step(), "missing": list(image["facts"]["missing"])}
        self._finish(process, replaced, revival.news["missing"])
        if step := revival.news["clock_step"]:
            threads.move_deadlines(process, noted, step)
        revival.furnish(self._control, image["descriptors"], self._nameless, noted, same_files=False)
        source = revival.source
        source.image, source.was_loaded, source.mapped = image | {"base": {}}, True, self._mapped
        return revival

    def _check_addresses(self) -> None:
        """Nothing may land on the loop or its list, which would let the image act while the process holds parts."""
        image = self._image
        stretches = [(area[0], area[1] - area[0]) for area in image["areas"]]
        for start, size, *_ in (*stretches, *image["runs"], *image["spans"], *image["vdso"]["pieces"]):
            if size <= 0 or start < AREA + AREA_SIZE and start + size > AREA - (1 << 20):
                raise ValueError("an address is out of range")
        pieces = image["vdso"]["pieces"]
        if not 0 < pieces[-1][0] - pieces[0][0] < 1 << 20:
            raise ValueError("the vDSO is out of range")

    def _start(self) -> Tracee:
        """Runs a program rather than fork, so that Linux hands out addresses far from those of the parts."""
        self._control, theirs = socket_pair()
        try:
            command = [os.readlink("/proc/self/exe"), "-I", "-S", "-c", "import os; os.read(0, 1)"]
            libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
            actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
            self._pid = os.posix_spawn("/proc/self/exe", command, libraries, file_actions=actions)
        finally:
            os.close(theirs)
        for attempt in range(1000, -1, -1):
            try:
                # Until its program has been loaded, it is as closed to others as we are.
                self._process = Tracee(self._pid)
                break
            except PermissionError:
                if not attempt:
                    raise
                time.sleep(0.0001 if attempt > 900 else 0.005)
        assert self._process is not None
        self._process.stop()
        # Under a broker we are open to others, so that may still have been our own memory.
        self._process.close()
        self._process.memory = os.open(f"/proc/{self._pid}/mem", os.O_RDWR)
        return self._process

    def _open(self, part: int) -> int:
        name, size = self._image["parts"][part], self._image["sizes"][part]
        self.in_store = True
        fd = self._store.open(name)
        self.in_store = False
        if os.fstat(fd).st_size != size:
            os.close(fd)
            raise ValueError("a part has the wrong size")
        return fd

    def _make_nameless(self) -> None:
        for identity, file in self._image["nameless"].items():
            try:
                # Those from /tmp and the like count against the disk, as they did.
                folder = next(place for place in self._image["places"] if file["path"].startswith(f"{place}/"))
                fd = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
            except (StopIteration, OSError):
                fd = ctypes.CDLL(None).memfd_create(b"restored", 1)
            self._nameless[identity] = fd
            for part in file["parts"]:
                with open(self._open(part), "rb", buffering=0) as source:
                    done = 0
                    while sent := os.sendfile(fd, source.fileno(), done, 1 << 30):
                        done += sent

    def _empty(self, process: Tracee) -> None:
        image, pieces = self._image, regions.vdso(read_file(f"/proc/{process.pid}/maps"))
        here = vdso.describe(process.memory, pieces)
        process.install_loop((pieces[-1].start, pieces[-1].end))
        calls = Calls()
        address, size, signature = get_rseq(process.pid)
        if address:
            calls.add(linux.RSEQ, address, size, _RSEQ_UNREGISTER, signature)
        for fd in map(int, os.listdir(f"/proc/{process.pid}/fd")):
            if fd:
                calls.add(linux.CLOSE, fd)
        calls.add(linux.SETSID)
        start, end = vdso.park(calls, pieces, image["vdso"], [(area[0], area[1]) for area in image["areas"]])
        calls.add(linux.MUNMAP, 0, AREA)
        calls.add(linux.MUNMAP, end, _TOP - end)
        process.run(calls)
        vdso.settle(process, here, start, image["vdso"], image["in_vdso"])

    def _map_areas(self, process: Tracee, replaced: list[bool]) -> list[list[int]]:
        """Returns the runs that stand in for files which have been replaced."""
        files, calls, opened, stand_ins = self._image["files"], Calls(), -1, []
        for start, end, protection, file, offset, shared, flags, is_stored in self._image["areas"]:
            size = end - start
            if file >= 0 and not replaced[file]:
                if file != opened:
                    calls.add(linux.CLOSE, 1, may_fail=True)
                    self._open_file(calls, files[file])
                    opened = file
                kind = (linux.SHARED if shared else linux.PRIVATE) | linux.NO_REPLACE
                calls.add(linux.MMAP, start, size, linux.READ_WRITE if is_stored else protection, kind, 1, offset)
                continue
            if file >= 0 and (length := min(size, files[file]["size"] - offset)) > 0:
                stand_ins.append([start, length, files[file]["part"], offset, 0])
            access = linux.READ_WRITE if is_stored or file >= 0 else protection
            kind = linux.ANONYMOUS | linux.NO_RESERVE | linux.NO_REPLACE | linux.GROWS_DOWN * ("gd" in flags)
            calls.add(linux.MMAP, start, size, access, kind | linux.PRIVATE, -1, 0)
            for flag in flags:
                if flag in _ADVICE:
                    calls.add(linux.MADVISE, start, size, _ADVICE[flag], may_fail=flag != "wf")
        calls.add(linux.CLOSE, 1, may_fail=True)
        process.run(calls)
        return stand_ins

    def _open_file(self, calls: Calls, file: Json) -> None:
        if "nameless" in file:
            pass_descriptors(self._control, [self._nameless[file["nameless"]]])
            calls.receive(0, 1)
        else:
            access = os.O_RDWR if file.get("writable") else os.O_RDONLY
            calls.add(linux.OPEN, calls.put(os.fsencode(file["path"])), access | os.O_NONBLOCK)

    def _fill(self, process: Tracee, *layers: list[list[int]]) -> None:
        """Lays each list of runs over the last. Parts that cannot be mapped are fetched one at a time."""
        mappable = self._store.mappable
        needed = sorted({run[2] for runs in layers for run in runs})
        if mappable and len(needed) <= MAX_PASSED:
            self._fill_from(process, needed, [run for runs in layers for run in runs])
            return
        for runs in layers:
            by_part: dict[int, list[list[int]]] = {}
            for run in runs:
                by_part.setdefault(run[2], []).append(run)
            for part, its_runs in by_part.items():
                self._fill_from(process, [part], its_runs)

    def _fill_from(self, process: Tracee, parts: list[int], runs: list[list[int]]) -> None:
        fds: list[int] = []
        mappable = self._store.mappable
        try:
            for part in parts:
                fds.append(self._open(part))
                if mappable:
                    path = os.readlink(f"/proc/self/fd/{fds[-1]}").removesuffix(" (deleted)")
                    self._mapped[os.fstat(fds[-1]).st_ino, path] = self._image["parts"][part]
            pass_descriptors(self._control, fds)
        finally:
            for fd in fds:
                os.close(fd)
        calls, numbers = Calls(), {part: number for number, part in enumerate(parts, 1)}
        calls.receive(0, len(parts))
        for address, size, part, offset, how in runs:
            if how == MAP and mappable:
                kind = linux.PRIVATE | linux.FIXED | linux.NO_RESERVE
                calls.add(linux.MMAP, address, size, linux.READ_WRITE, kind, numbers[part], offset)
                continue
            if size > 4 * PAGE:
                calls.add(linux.MADVISE, address, size, _MADV_POPULATE_WRITE, may_fail=True)
            calls.add(linux.PREAD, numbers[part], address, size, offset)
        for number in numbers.values():
            calls.add(linux.CLOSE, number)
        process.run(calls)

    def _clock_step(self) -> int:
        saved, now = self._image["facts"]["clock"], time.monotonic_ns()
        step: int = now - saved - max(time.time_ns() - self._image["date"], 0)
        return step if abs(step) > _CLOCK_TOLERANCE or now < saved else 0

    def _finish(self, process: Tracee, replaced: list[bool], missing: list[str]) -> None:
        image, calls = self._image, Calls()
        for start, end, protection, file, _, _, _, is_stored in image["areas"]:
            if protection != linux.READ_WRITE and (is_stored or file >= 0 and replaced[file]):
                calls.add(linux.MPROTECT, start, end - start, protection)
        layout = struct.pack("12QIi", *image["layout"], 0, 0, -1)
        calls.add(linux.PRCTL, _PR_SET_MM, _PR_SET_MM_MAP, calls.put(layout), len(layout))
        actions = calls.put(bytes.fromhex(image["actions"]))
        for number in range(1, 65):
            if number not in (signal.SIGKILL, signal.SIGSTOP):
                calls.add(linux.SIGACTION, number, actions + 32 * (number - 1), 0, 8)
        if image["features"] >> _AMX_TILES & 1:
            calls.add(linux.ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _AMX_TILES)
        for kind, *limit in image["limits"]:
            calls.add(linux.SETRLIMIT, kind, calls.put(struct.pack("2q", *limit)), may_fail=True)
        calls.add(linux.UMASK, image["umask"])
        # Not chdir, for which a broker would have to trace it too.
        calls.add(linux.OPEN, calls.put(os.fsencode(image["folder"])), os.O_PATH, may_fail=True)
        entered = calls.add(linux.FCHDIR, 1, may_fail=True)
        calls.add(linux.CLOSE, 1, may_fail=True)
        if self._store.mappable and (mapped := [*image["spans"], *(run for run in image["runs"] if run[4] == MAP)]):
            program = guard.compile_filter(mapped)
            calls.add(linux.PRCTL, _PR_SET_NO_NEW_PRIVS, 1)
            calls.add(
                linux.PRCTL, _PR_SET_SECCOMP, 2, calls.put(struct.pack("HP", len(program) // 8, calls.put(program)))
            )
        process.run(calls)
        if calls.result(entered) < 0:
            missing.append(f"the working directory {image['folder']}")
        calls = Calls()
        calls.add(linux.MADVISE, linux.LIST + PAGE, AREA_SIZE - 2 * PAGE, _MADV_DONTNEED)  # what the long lists took
        process.run(calls)


def _is_replaced(file: Json) -> bool:
    """Says whether the stored content has to stand in for a mapped file, and raises if there is none."""
    if "nameless" in file:
        return False
    with suppress(OSError):
        info = os.stat(file["path"])
        if info.st_size == file["size"] and info.st_mtime_ns == file.get("time", info.st_mtime_ns):
            return False
        if info.st_size == file["size"] and "part" not in file and machine.sample(file["path"]) == file["sample"]:
            return False
    if "part" not in file:
        raise Unable(f"{file['path']} has changed since it was saved")
    return True
