"""All that a program could leave in its sandbox for the next to find. If it differs, the host takes a new sandbox."""

import os
import resource
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from .. import UNDER_GVISOR
from .context import Context

# File times move in steps, so a change in the same step as the last one would not show.
_TIME_STEP = 0.011
_MAX_ENTRIES = 10_000
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_TABLES = ("/proc/sysvipc/shm", "/proc/sysvipc/msg", "/proc/sysvipc/sem")


def _entries(context: Context) -> list[tuple[str, int, int, int]]:
    paths = [*context.roots.values(), context.layer, *(["/dev/shm"] if context.shared_memory else [])]
    found = []
    for path in paths:
        with suppress(OSError):
            info = os.lstat(path)
            found.append((path, info.st_ino, info.st_mode, info.st_ctime_ns))
            if stat.S_ISDIR(info.st_mode) and path not in context.mounts and len(paths) < _MAX_ENTRIES:
                paths += [f"{path}/{name}" for name in sorted(os.listdir(path))]
    return found


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(4096)
    return b""


def _digest(path: str) -> int:
    digest = 0
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 16):
            digest = hash(digest.to_bytes(8, "little", signed=True) + piece)
    return digest


def _outline(entries: list[tuple[str, int, int, int]]) -> object:
    if len(entries) >= _MAX_ENTRIES:
        return object()  # which equals nothing
    inherited = [resource.getrlimit(limit) for limit in _LIMITS], os.getpriority(os.PRIO_PROCESS, 0)
    cores = (os.sched_getaffinity(0), os.sched_getscheduler(0)) if hasattr(os, "sched_getaffinity") else None
    closing_ports = _read("/proc/net/sockstat").partition(b" tw ")[2].split()[:1]
    return entries, inherited, cores, closing_ports, [_read(table) for table in _TABLES]


def rule_out_queues() -> None:
    """A POSIX message queue outlasts its process, and nothing lists it."""
    if hasattr(resource, "RLIMIT_MSGQUEUE") and not UNDER_GVISOR:  # which has no such limit
        resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0))


def watch(context: Context) -> Callable[[], bool]:
    """Returns a function that tells whether the sandbox is still as it is now."""
    newest = max(entry[3] for entry in _entries(context)) / 1e9
    time.sleep(min(max(newest + _TIME_STEP - time.time(), 0), _TIME_STEP))
    entries = _entries(context)
    outline = _outline(entries)
    # On tmpfs, a write through mmap leaves a file's times as they were.
    digests = {path: _digest(path) for path, _, mode, _ in entries if stat.S_ISREG(mode) and path not in context.mounts}
    return lambda: _outline(_entries(context)) == outline and all(_digest(path) == digests[path] for path in digests)
