"""System calls that the standard library lacks. The numbers hold on amd64 and arm64."""

import ctypes
import os

PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_CAPBSET_DROP = 24
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47

CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
AT_FDCWD = -100
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000

_NUMBERS = {"open_tree": 428, "move_mount": 429, "mount_setattr": 442}
_NUMBERS |= {
    "x86_64": {"pivot_root": 155, "keyctl": 250, "capset": 126, "memfd_create": 319},
    "aarch64": {"pivot_root": 41, "keyctl": 219, "capset": 91, "memfd_create": 279},
}.get(os.uname().machine, {})
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Makes a call by its name, and raises OSError if it fails."""
    words = [
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    ]
    number = _NUMBERS.get(name)
    result: int = getattr(_libc, name)(*words) if number is None else _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, first: int, second: int | bytes = 0) -> None:
    call("prctl", option, first, second, 0, 0)
