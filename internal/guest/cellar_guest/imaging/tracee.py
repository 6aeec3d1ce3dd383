"""A process that the supervisor has stopped, and can make system calls in."""

import _socket
import ctypes
import os
import struct
from time import monotonic

from ..light import signal, suppress
from . import Unable, key
from . import calls as linux
from .calls import AREA, AREA_SIZE, LIST, LOOP, Calls
from .key import PAGE

# Places in the registers.
RBX, R10, R9, R8, RAX, RDX, RSI, RDI, CALL, RIP, FS_BASE = 5, 7, 8, 9, 10, 12, 13, 14, 15, 16, 21
REGISTERS = struct.Struct("27q")
# Linux passes at most 253 in one message.
MAX_PASSED = 250

_CONT, _GETREGS, _SETREGS, _DETACH, _SYSCALL = 7, 12, 13, 17, 24
_GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT, _GETSIGMASK, _SETSIGMASK = 0x4204, 0x4205, 0x4206, 0x4207, 0x420A, 0x420B
_GET_RSEQ = 0x420F
_MARK_CALLS, _DIE_WITH_TRACER = 1, 1 << 20
_EXTENDED_STATE = 0x202
_ANY_THREAD = 0x40000000
_AT_CALL = signal.SIGTRAP | 0x80
_ALL_BUT_TRAP = (1 << 64) - 1 - (1 << signal.SIGTRAP - 1)
_MADV_NOHUGEPAGE = 15
_STOP_SECONDS, _RUN_SECONDS = 5, 120
_SIGNALS = (*range(1, 32), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1))

_buffer = ctypes.create_string_buffer(16 << 10)
_BUFFER = ctypes.addressof(_buffer)
_vector = (ctypes.c_size_t * 2)()


class tracing:
    """Holds back signals, which would expose the key, and lets a wait for SIGCHLD have a time limit."""

    call = None

    def __enter__(self) -> None:
        tracing.call = tracing.call or key.opener()
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def __exit__(self, *_: object) -> None:
        signal.raise_signal(signal.SIGCHLD)  # we may have taken the one that told of a death
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    assert tracing.call is not None
    if (result := tracing.call(request, tid, address, data)) < 0:
        raise OSError(-result, f"ptrace: {os.strerror(-result)}")


def _get(request: int, tid: int, address: int, size: int) -> bytes:
    ptrace(request, tid, address, _BUFFER)
    return ctypes.string_at(_BUFFER, size)


def _set(request: int, tid: int, address: int, value: bytes) -> None:
    _buffer.raw = value
    ptrace(request, tid, address, _BUFFER)


def get_registers(tid: int) -> list[int]:
    return list(REGISTERS.unpack(_get(_GETREGS, tid, 0, REGISTERS.size)))


def set_registers(tid: int, registers: list[int]) -> None:
    _set(_SETREGS, tid, 0, REGISTERS.pack(*registers))


def get_mask(tid: int) -> int:
    return int.from_bytes(_get(_GETSIGMASK, tid, 8, 8), "little")


def set_mask(tid: int, mask: int) -> None:
    _set(_SETSIGMASK, tid, 8, mask.to_bytes(8, "little"))


def get_rseq(tid: int) -> list[int]:
    """Returns the address, size and signature with which the thread has registered for restartable sequences."""
    return list(struct.unpack("QII", _get(_GET_RSEQ, tid, 24, 16)))


def get_extended(tid: int) -> bytes:
    _vector[:] = [_BUFFER, len(_buffer)]
    ptrace(_GETREGSET, tid, _EXTENDED_STATE, ctypes.addressof(_vector))
    return ctypes.string_at(_BUFFER, _vector[1])


def set_extended(tid: int, state: bytes) -> None:
    _buffer.raw = state
    _vector[:] = [_BUFFER, len(state)]
    ptrace(_SETREGSET, tid, _EXTENDED_STATE, ctypes.addressof(_vector))


def detach(tid: int, deliver: int = 0) -> None:
    with suppress(OSError):  # it has been killed
        ptrace(_DETACH, tid, 0, deliver)


def let_go(tid: int, status: int) -> None:
    """Frees a thread that stopped only after we had given up waiting for it."""
    with tracing():
        detach(tid, 0 if status >> 16 else os.WSTOPSIG(status))


def read_file(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        pieces = []
        while piece := os.read(fd, 1 << 14):
            pieces.append(piece)
        return b"".join(pieces)
    finally:
        os.close(fd)


def state_of(tid: int) -> bytes:
    try:
        return read_file(f"/proc/{tid}/stat").rpartition(b") ")[2][:1]
    except (FileNotFoundError, ProcessLookupError):
        return b"X"


def has_ended(tid: int) -> bool:
    return state_of(tid) in b"ZX"


def await_stop(tid: int, seconds: float = _STOP_SECONDS) -> int:
    """Returns the signal, with any event above it. A death is left for the supervisor's loop to collect."""
    deadline = monotonic() + seconds
    while True:
        try:
            if stop := os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | _ANY_THREAD):
                return stop.si_status
        except ChildProcessError:
            raise ProcessLookupError("the process has ended") from None
        if signal.sigtimedwait([signal.SIGCHLD], 0.005) is None:
            if has_ended(tid):
                raise ProcessLookupError("the process has ended")
            if monotonic() > deadline:
                raise Unable(f"a thread did not stop within {seconds} s")


def pass_descriptors(socket: int, fds: list[int]) -> None:
    borrowed = _socket.socket(fileno=socket)
    try:
        borrowed.sendmsg([b"?"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))])
    finally:
        borrowed.detach()


class Tracee:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        # The main thread comes first.
        self.stopped: list[int] = []
        # The registers and signal mask of each thread that has made calls for us.
        self._borrowed: dict[int, tuple[list[int], int]] = {}

    def close(self) -> None:
        if self.memory >= 0:
            os.close(self.memory)
            self.memory = -1

    def kill(self) -> None:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGKILL)
        self.close()

    def stop(self) -> None:
        """Stops every thread, also those that start meanwhile."""
        seen: set[int] = set()
        new = [self.pid]
        while new:
            seen.update(new)
            for tid in [tid for tid in new if self._interrupt(tid)]:
                try:
                    while not (status := await_stop(tid)) >> 8:  # a signal came first, and is passed on
                        ptrace(_INTERRUPT, tid)
                        ptrace(_CONT, tid, 0, status)
                    self.stopped.append(tid)
                except ProcessLookupError:
                    if tid == self.pid:
                        raise
            new = [tid for name in os.listdir(f"/proc/{self.pid}/task") if (tid := int(name)) not in seen]

    def _interrupt(self, tid: int) -> bool:
        try:
            ptrace(_SEIZE, tid, 0, _MARK_CALLS | _DIE_WITH_TRACER)
            ptrace(_INTERRUPT, tid)
        except OSError:
            if tid == self.pid or not has_ended(tid):
                raise
            return False
        return True

    def resume(self) -> None:
        """Lets it go on as if nothing had happened. Linux starts an interrupted call again."""
        try:
            for tid, (registers, mask) in self._borrowed.items():
                set_registers(tid, registers)
                set_mask(tid, mask)
        except OSError:
            self.kill()  # a thread is stuck in our calls
        for tid in self.stopped:
            detach(tid)
        self.close()

    def _borrow(self, tid: int) -> list[int]:
        if tid not in self._borrowed:
            self._borrowed[tid] = get_registers(tid), get_mask(tid)
            set_mask(tid, _ALL_BUT_TRAP)
        registers = self._borrowed[tid][0].copy()
        registers[CALL] = -1  # or Linux would first restart the call that we interrupted
        return registers

    def install_loop(self, vdso: tuple[int, int]) -> None:
        with suppress(OSError):
            if os.pread(self.memory, len(LOOP), AREA) == LOOP:
                return
        instruction = vdso[0] + os.pread(self.memory, vdso[1] - vdso[0], vdso[0]).index(b"\x0f\x05")
        flags = linux.PRIVATE | linux.ANONYMOUS | linux.NO_RESERVE | linux.NO_REPLACE
        self._call(instruction, linux.MMAP, AREA, AREA_SIZE, linux.READ_WRITE, flags, -1, 0)
        self._call(instruction, linux.MPROTECT, AREA, PAGE, linux.READ_WRITE | linux.READ_RUN)
        os.pwrite(self.memory, LOOP, AREA)
        calls = Calls()
        calls.add(linux.MPROTECT, AREA, PAGE, linux.READ_RUN)
        calls.add(linux.MADVISE, LIST, AREA_SIZE - PAGE, _MADV_NOHUGEPAGE, may_fail=True)
        self.run(calls)

    def _call(self, instruction: int, *call: int) -> None:
        registers = self._borrow(self.pid)
        for place, value in zip((RIP, RAX, RDI, RSI, RDX, R10, R8, R9), (instruction, *call), strict=False):
            registers[place] = value
        set_registers(self.pid, registers)
        for _ in ("entry", "exit"):
            ptrace(_SYSCALL, self.pid)
            while await_stop(self.pid) != _AT_CALL:
                ptrace(_SYSCALL, self.pid)
        if (result := get_registers(self.pid)[RAX]) < 0:
            raise OSError(-result, os.strerror(-result))

    def run(self, calls: Calls, tid: int = 0) -> None:
        """Has a thread make the calls, and raises the error of the first that must not fail and does."""
        tid = tid or self.pid
        packed, first, end = calls.pack()
        if len(packed) > AREA_SIZE - PAGE:
            raise Unable("the process has too many mappings or descriptors")
        os.pwrite(self.memory, packed, LIST)
        registers = self._borrow(tid)
        registers[RIP], registers[RBX] = AREA, first
        set_registers(tid, registers)
        while registers[RIP] != AREA + len(LOOP):
            ptrace(_CONT, tid)
            status = await_stop(tid, _RUN_SECONDS)
            if status in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGSYS):
                raise Unable(f"the process got signal {status} while it was traced")
            registers = get_registers(tid)
        calls.answer = os.pread(self.memory, len(packed), LIST)
        if registers[RBX] != end:
            number, *_, result = calls.entry((registers[RBX] - first) // 64)
            raise OSError(-result, f"system call {number}: {os.strerror(-result)}")

    def adopt(self, pid: int) -> "Tracee":
        """Takes a process that this one has cloned with CLONE_PTRACE, and that has run nothing yet."""
        try:
            await_stop(pid)
            child = Tracee(pid)
        except BaseException:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
            raise
        child.stopped.append(pid)
        return child
