"""Keeps ptrace for the supervisor, though kernels and commands inherit its seccomp filters.

A filter lets ptrace through only with a random key as its sixth argument, which the call itself ignores.
The key lives in one page that a fork gets blank, and goes from there straight into a register.
So it is never in Python's heap or on the stack, of which each kernel gets a copy.
"""

import ctypes
import errno
import struct

from ..light import Callable
from ..native import linux

PAGE = 4096
ARCHITECTURE = 0xC000003E
LOAD, EQUALS, AT_LEAST, VERDICT = 0x20, 0x15, 0x35, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
_PTRACE, _PTRACE_CONT, _FIRST_X32_CALL = 101, 7, 1 << 30
_MADV_WIPEONFORK = 18

_FILTER = (
    (LOAD, 0, 0, 4),
    (EQUALS, 0, 7, ARCHITECTURE),  # another has other numbers
    (LOAD, 0, 0, 0),
    (AT_LEAST, 5, 0, _FIRST_X32_CALL),
    (EQUALS, 0, 5, _PTRACE),
    (LOAD, 0, 0, 56),
    (EQUALS, 0, 2, 0),  # the key's low half
    (LOAD, 0, 0, 60),
    (EQUALS, 1, 0, 0),  # its high half
    (VERDICT, 0, 0, FAIL | errno.EPERM),
    (VERDICT, 0, 0, ALLOW),
)
_FILTER_AT = 64
_LOW, _HIGH = _FILTER_AT + 6 * 8 + 4, _FILTER_AT + 8 * 8 + 4
_CALL = b"".join(
    (
        b"\x49\x89\xca",  # mov r10, rcx
        b"\x44\x8b\x0d" + struct.pack("i", _HIGH - 10),  # mov r9d, [_HIGH]
        b"\x49\xc1\xe1\x20",  # shl r9, 32
        b"\x8b\x05" + struct.pack("i", _LOW - 20),  # mov eax, [_LOW]
        b"\x49\x09\xc1",  # or r9, rax
        b"\xb8" + struct.pack("i", _PTRACE),  # mov eax, _PTRACE
        b"\x0f\x05",  # syscall
        b"\x45\x31\xc9",  # xor r9d, r9d
        b"\xc3",  # ret
    )
)
_PAGE_CONTENT = _CALL.ljust(_FILTER_AT) + b"".join(struct.pack("HBBI", *step) for step in _FILTER)

_mmap = ctypes.CDLL(None).mmap
_mmap.restype, _mmap.argtypes = ctypes.c_long, [ctypes.c_long] * 6
_Call = ctypes.PYFUNCTYPE(*[ctypes.c_long] * 5)
_page = 0


def _new_page() -> int:
    page: int = _mmap(0, PAGE, 3, 0x22, -1, 0)
    if page == -1:
        raise OSError(errno.ENOMEM, "mmap: no memory")
    ctypes.memmove(page, _PAGE_CONTENT, len(_PAGE_CONTENT))
    return page


def lock() -> None:
    """From now on, only this very process can call ptrace."""
    global _page
    page = _new_page()
    for half in (_LOW, _HIGH):
        linux.call("syscall", 318, page + half, 4, 0)  # getrandom, past the C library's buffer
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.prctl(linux.PR_SET_SECCOMP, 2, struct.pack("HP", len(_FILTER), page + _FILTER_AT))
    try:
        linux.call("madvise", page, PAGE, _MADV_WIPEONFORK)
    except OSError:  # a key that cannot be kept from forks is thrown away
        linux.call("munmap", page, PAGE)
    else:
        _page = page


def opener() -> Callable[[int, int, int, int], int]:
    """Returns ptrace, which gives a negative errno on failure. A signal's handler would put the key on the stack."""
    global _page
    _page = _page or _new_page()
    linux.call("mprotect", _page, PAGE, 5)
    call: Callable[[int, int, int, int], int] = _Call(_page)
    return call


def works() -> bool:
    try:
        from .tracee import ptrace, tracing

        with tracing():
            ptrace(_PTRACE_CONT, 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False
