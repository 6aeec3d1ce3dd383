"""Has a waiting thread make other system calls in place of its own.

Only a process itself can change its folder or its program, and seccomp cannot
change a call's arguments. So the broker traces the thread, for those calls alone.
"""

import ctypes
import errno
import os
import struct

from ..light import signal, suppress
from .calls import Call, checked, fail, libc

_DETACH, _TO_NEXT_CALL, _GET_REGISTERS, _SET_REGISTERS = 17, 24, 0x4204, 0x4205
_SEIZE, _INTERRUPT, _GET_MASK, _SET_MASK = 0x4206, 0x4207, 0x420A, 0x420B
_MARK_CALLS = 1
_CALL_STOP = signal.SIGTRAP | 0x80
_ANY_THREAD = 0x40000000
_GENERAL = 1
# Code could keep a traced thread from running, to stall the broker. That ends the sandbox.
_PATIENCE_SECONDS = 60

# The count of registers; the places of a call's number, result, arguments and address; its instruction's length.
_COUNT, _NUMBER, _RESULT, _ARGUMENTS, _ADDRESS, _LENGTH = (
    (27, 10, 10, (14, 13, 12, 7, 9, 8), 16, 2) if os.uname().machine == "x86_64" else (34, 8, 0, range(6), 32, 4)
)
_Registers = ctypes.c_uint64 * _COUNT


class Tracer:
    """Inside the block the thread is stopped. After it, its call returns the result, or the error that was raised."""

    def __init__(self, call: Call, numbers: dict[str, int]) -> None:
        self.result = 0
        self._call, self._numbers = call, numbers
        self._registers = _Registers()
        self._mask = ctypes.c_uint64()
        self._stopped_meanwhile = False
        self._replaced = False

    def _ptrace(self, request: int, address: int = 0, data: object = None) -> None:
        checked(libc.syscall(self._numbers["ptrace"], request, self._call.tid, ctypes.c_long(address), data))

    def _move(self, request: int, registers: "ctypes.Array[ctypes.c_uint64]") -> None:
        vector = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(registers), 8 * _COUNT))
        self._ptrace(request, _GENERAL, vector)

    def _wait(self) -> int:
        status = os.waitpid(self._call.tid, _ANY_THREAD)[1]
        if not os.WIFSTOPPED(status):
            fail(errno.ESRCH)
        return os.WSTOPSIG(status)

    def __enter__(self) -> "Tracer":
        self._ptrace(_SEIZE, 0, ctypes.c_long(_MARK_CALLS))
        signal.alarm(_PATIENCE_SECONDS)
        try:
            with suppress(ProcessLookupError):
                self._ptrace(_INTERRUPT)
            self._call.answer(0)
            self._wait()
            self._move(_GET_REGISTERS, self._registers)
            # Before Linux 6.17 our interrupt can make it miss the answer, and be about to call again.
            self._registers[_ADDRESS] = self._call.address
            self._ptrace(_GET_MASK, 8, ctypes.byref(self._mask))
            self._ptrace(_SET_MASK, 8, b"\xff" * 8)
        except OSError:
            self._bury()
            raise
        return self

    def _prepare(self, name: str, arguments: tuple[int, ...]) -> "ctypes.Array[ctypes.c_uint64]":
        registers = _Registers(*self._registers)
        registers[_ADDRESS] -= _LENGTH
        registers[_NUMBER] = self._numbers[name]
        for place, value in zip(_ARGUMENTS, arguments, strict=False):
            registers[place] = value
        return registers

    def run(self, name: str, *arguments: int) -> int:
        """Makes a call, which must be one that the filter does not hand over."""
        registers = self._prepare(name, arguments)
        self._move(_SET_REGISTERS, registers)
        stops = 0
        while stops < 2:  # its start and its end
            self._ptrace(_TO_NEXT_CALL)
            number = self._wait()
            stops += number == _CALL_STOP
            self._stopped_meanwhile |= number == signal.SIGSTOP
            if number not in (_CALL_STOP, signal.SIGSTOP, signal.SIGTRAP):  # a fault, which would come again
                fail(errno.EFAULT)
        self._move(_GET_REGISTERS, registers)
        result = ctypes.c_int64(registers[_RESULT]).value
        if -4096 < result < 0:
            fail(-result)
        return result

    def replace(self, name: str, *arguments: int) -> None:
        """Leaves the thread to make this call once it is let go. Its result is that of the original."""
        self._registers, self._replaced = self._prepare(name, arguments), True

    def __exit__(self, _: object, error: "BaseException | None", __: object) -> bool:
        if not self._replaced:
            self._registers[_RESULT] = -(error.errno or errno.EIO) if isinstance(error, OSError) else self.result
        try:
            self._move(_SET_REGISTERS, self._registers)
            self._ptrace(_SET_MASK, 8, ctypes.byref(self._mask))
            self._ptrace(_DETACH, 0, ctypes.c_long(signal.SIGSTOP if self._stopped_meanwhile else 0))
            signal.alarm(0)
        except OSError:
            self._bury()
        return isinstance(error, OSError)

    def _bury(self) -> None:
        """The thread has been killed, and its parent hears of that only after its tracer."""
        with suppress(OSError):
            os.waitpid(self._call.tid, _ANY_THREAD)
        signal.alarm(0)
