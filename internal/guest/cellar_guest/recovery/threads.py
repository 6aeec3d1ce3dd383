"""Decides whether a forked copy can do without the threads that fork leaves behind."""

import bisect
import os
import sys
import time
from collections import Counter
from contextlib import suppress
from types import FrameType

_FFT = ("pypocketfft", "pyduccfft")
# These start their threads again in a forked child.
_FORK_SAFE = ("libarrow", "libparquet", "libopenblas", "libscipy_openblas", "libjemalloc", *_FFT)
# A copy does without the Python threads of these, or is mended.
_DISPENSABLE = ("tqdm", "joblib")
# Python is among them, since its addresses lie about on the stacks of libraries' threads too.
_SYSTEM = ("libc.", "libc-", "libm.", "libpthread", "libstdc++", "libc++", "libgcc", "ld-", "[", "libpython", "python")
# These read ahead after a call has returned, and a copy would wait for the work that was under way.
_READ_AHEAD = ("pyarrow._acero", "pyarrow._csv", "pyarrow._dataset", "pyarrow._json")
_STACK_BYTES = 8192
_REST_SECONDS = 1
# The file of the library that each native thread was found to belong to.
_owners: dict[int, str] = {}


def python_threads() -> dict[int, list[str]]:
    """Returns, for each other Python thread, the files on its stack from the outermost in."""
    stacks = {}
    own = sys.modules["_thread"].get_ident()
    for ident, innermost in sys._current_frames().items():
        if ident != own:
            files = []
            frame: FrameType | None = innermost
            while frame is not None:
                files.append(frame.f_code.co_filename)
                frame = frame.f_back
            stacks[ident] = [file for file in reversed(files) if not file.endswith("/threading.py")]
    return stacks


def _native_threads() -> list[int]:
    known = {os.getpid()}
    if threading := sys.modules.get("threading"):
        known.update(thread.native_id for thread in threading.enumerate())
    return [tid for name in os.listdir("/proc/self/task") if (tid := int(name)) not in known]


def _is_fork_safe(library: str) -> bool:
    return os.path.basename(library).startswith(_FORK_SAFE) or _package(library) == "numexpr"


def unrest() -> str:
    """Waits until every native thread sleeps. It looks twice, since one may wake another as it lies down."""
    deadline = time.monotonic() + _REST_SECONDS
    reads_ahead = any(name in sys.modules for name in _READ_AHEAD)
    while reads_ahead and any(_is_running(tid) for _ in range(2) for tid in _native_threads()):
        if time.monotonic() > deadline:
            return "a library's threads were still at work after the cell"
        time.sleep(0.001)
    return ""


def _is_running(tid: int) -> bool:
    with suppress(OSError), open(f"/proc/self/task/{tid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith((b"R", b"D"))
    return False


def any_busy() -> bool:
    """Says whether another Python thread may be running a cell's work."""
    return any(not _is_idle(files) for files in python_threads().values())


def _is_idle(files: list[str]) -> bool:
    waiting_worker = len(files) == 1 and files[0].endswith("/concurrent/futures/thread.py")
    return waiting_worker or bool(files) and _package(files[0]) in _DISPENSABLE


def obstacle(after_fork: bool) -> str:
    """Says why a copy would not work, or returns "".

    BLAS ends its threads as a fork begins, and until then they may spin and hide
    their owner. So an unknown thread counts only after the fork.
    """
    native = _native_threads()
    for tid in _owners.keys() - native:
        del _owners[tid]
    for files in python_threads().values():
        package = _package(files[0]) if files else ""
        if package and package not in _DISPENSABLE:
            return f"{package} runs threads of its own, which a copy would lack"
        if native and not after_fork and not _is_idle(files) and _may_use_blas(files, native):
            return "a background thread may be inside BLAS or an FFT, which a fork would disturb"
    for tid in native:
        owner = _owner(tid, patient=after_fork)
        if owner is not None and not _is_fork_safe(owner) and (owner or after_fork):
            return f"{_name(owner)} runs threads of its own, which a copy would lack"
    return ""


def _name(library: str) -> str:
    """Gives the name that a user knows, such as polars for _polars_runtime_32/_polars_runtime.abi3.so."""
    name = _package(library) or os.path.basename(library)
    return name.partition(".")[0].partition("_runtime")[0].lstrip("_") or "a library"


def _may_use_blas(files: list[str], native: list[int]) -> bool:
    runs_user_code = any(file.startswith("<cell ") or _package(file) for file in files)
    owners = (os.path.basename(_owner(tid, patient=False) or "") for tid in native)
    return runs_user_code and any(not owner or "blas" in owner or owner.startswith(_FFT) for owner in owners)


def _package(file: str) -> str:
    return file.replace("/dist-packages/", "/site-packages/").partition("/site-packages/")[2].partition("/")[0]


def _owner(tid: int, patient: bool) -> str | None:
    """Names the library whose code a thread sleeps in: "" if that is unknown, None if the thread is gone."""
    for _ in range(20 if patient else 1):
        if tid in _owners:
            break
        try:
            with open(f"/proc/self/task/{tid}/syscall") as file:
                fields = file.read().split()
            if len(fields) > 2 and (library := _library_on_stack(int(fields[-2], 16))):
                _owners[tid] = library
            elif patient:
                time.sleep(0.001)  # it is running, or about to end
        except OSError:
            return "" if os.path.exists(f"/proc/self/task/{tid}") else None
    return _owners.get(tid, "")


def _library_on_stack(pointer: int) -> str:
    """Returns the library that most of a stack's return addresses lie in. Threads have no other label."""
    code = []
    with open("/proc/self/maps") as maps:
        for line in maps:
            fields = line.split(maxsplit=5)
            if len(fields) == 6 and "x" in fields[1]:
                start, end = (int(address, 16) for address in fields[0].split("-"))
                code.append((start, end, fields[5].strip()))
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        stack = os.pread(memory.fileno(), _STACK_BYTES, pointer & ~7)
    votes: Counter[str] = Counter()
    for word in memoryview(stack).cast("Q"):
        start, end, name = code[bisect.bisect(code, (word,)) - 1]
        if start <= word < end and not os.path.basename(name).startswith(_SYSTEM):
            votes[name] += 1
    return votes.most_common(1)[0][0] if votes else ""
