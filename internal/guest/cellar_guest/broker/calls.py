"""Receives the sandbox's system calls, reaches their callers' memory, and answers them."""

import _thread
import ctypes
import errno
import fcntl
import os
import struct

from ..light import Callable, NoReturn, suppress

PATH_MAX = 4096
# What a handler returns instead of a result.
CONTINUE = -1  # the kernel carries the call out
ANSWERED = -2  # the handler has answered, or will

_RECEIVE, _SEND, _IS_WAITING, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_NOTICE, _ANSWER, _ADDITION = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_EMPTY_NOTICE = bytes(_NOTICE.size)
_ADD_AND_ANSWER = 2
_SAME_PROCESSOR = 1
_PAGE = 4096
_MAX_CALLERS = 64

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def fail(code: int) -> NoReturn:
    raise OSError(code, "")


def checked(result: int) -> int:
    """Raises the error of a call to libc that failed."""
    if result < 0:
        fail(ctypes.get_errno())
    return result


def signed(word: int) -> int:
    """Reads an argument as the kernel reads an int."""
    return ((word & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


class Call:
    """One system call, whose thread waits for the answer."""

    __slots__ = ("_id", "_listener", "address", "tid")

    def __init__(self, listener: "Listener", number: int, tid: int, address: int) -> None:
        # The address is that of the instruction after the call.
        self._listener, self._id, self.tid, self.address = listener, number, tid, address

    def read(self, address: int, size: int) -> bytes:
        data = self._listener.read(self.tid, address, size) if size else b""
        if len(data) != size:
            fail(errno.EFAULT)
        return data

    def string(self, address: int) -> bytes:
        text, end, _ = self._listener.read(self.tid, address, 256).partition(b"\0")
        if not end:
            text, end, _ = self._listener.read(self.tid, address, PATH_MAX).partition(b"\0")
        if not end:
            fail(errno.ENAMETOOLONG if len(text) == PATH_MAX else errno.EFAULT)
        return text

    def words(self, address: int, most: int) -> list[int]:
        """Reads a list of pointers that ends in a null one."""
        found: list[int] = []
        while len(found) <= most:
            data = self.read(address, max(8, (_PAGE - address % _PAGE) & ~7))
            for word in memoryview(data).cast("Q"):
                if not word:
                    return found
                found.append(word)
            address += len(data)
        raise OSError(errno.E2BIG, "")

    def write(self, address: int, data: bytes) -> None:
        if not self._listener.write(self.tid, address, data):
            self.read(address, 1)  # which finds the right memory
            if not self._listener.write(self.tid, address, data):
                fail(errno.EFAULT)

    def is_waiting(self) -> bool:
        """Says whether the caller still lives, and so whether its id is still its own."""
        try:
            fcntl.ioctl(self._listener.fd, _IS_WAITING, struct.pack("Q", self._id))
        except OSError:
            return False
        return True

    def answer(self, result: int, error: int = 0) -> None:
        goes_on = result == CONTINUE
        try:
            fcntl.ioctl(self._listener.fd, _SEND, _ANSWER.pack(self._id, 0 if goes_on else result, -error, goes_on))
        except FileNotFoundError:
            pass  # it has been killed

    def lend(self, fd: int, flags: int = os.O_CLOEXEC, how: int = 0) -> int:
        """Gives the caller a copy of a descriptor, and returns its number there."""
        addition = bytearray(_ADDITION.pack(self._id, how, fd, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener.fd, _ADD_FD, addition))

    def answer_with(self, fd: int, flags: int) -> int:
        self.lend(fd, flags, _ADD_AND_ANSWER)
        return ANSWERED

    def settle(self, handler: Callable[..., int], arguments: "tuple[int, ...] | list[int]" = ()) -> None:
        try:
            result = handler(self, *arguments)
        except OSError as error:
            self.answer(0, error.errno or errno.EIO)
        except (OverflowError, ValueError):  # an argument that Python will not pass on
            self.answer(0, errno.EINVAL)
        else:
            if result != ANSWERED:
                self.answer(result)


class Listener:
    def __init__(self, fd: int, proc: int) -> None:
        self.fd = fd
        self._proc = proc
        self._memories: dict[int, int] = {}
        with suppress(OSError):  # from Linux 6.6, a call and its answer each save a wake-up
            fcntl.ioctl(fd, _SET_FLAGS, _SAME_PROCESSOR)

    def serve(self, handlers: dict[int, Callable[..., int]]) -> NoReturn:
        counts = {number: _argument_count(handler) for number, handler in handlers.items()}
        while True:
            try:
                notice = _NOTICE.unpack(fcntl.ioctl(self.fd, _RECEIVE, _EMPTY_NOTICE))
            except (FileNotFoundError, InterruptedError):  # a signal took the call back
                continue
            call = Call(self, notice[0], notice[1], notice[5])
            call.settle(handlers[notice[3]], notice[6 : 6 + counts[notice[3]]])

    def forget_callers(self) -> None:
        """Comes before each fork and exec, after which an id may stand for other memory."""
        while self._memories:
            os.close(self._memories.popitem()[1])

    def read(self, tid: int, address: int, size: int) -> bytes:
        memory = self._memories.get(tid)
        try:
            if memory is not None and (data := os.pread(memory, size, address)):
                return data
        except (OSError, OverflowError):
            fail(errno.EFAULT)
        if memory is not None or len(self._memories) >= _MAX_CALLERS:
            self.forget_callers()
        # Should the id be another's by now, Landlock refuses this for any process outside the sandbox.
        memory = self._memories[tid] = os.open(b"%d/mem" % tid, os.O_RDWR, dir_fd=self._proc)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            fail(errno.EFAULT)

    def write(self, tid: int, address: int, data: bytes) -> bool:
        try:
            return os.pwrite(self._memories[tid], data, address) == len(data)
        except (KeyError, OSError, OverflowError):
            return False


def _argument_count(handler: Callable[..., int]) -> int:
    """Counts the parameters after the call that have no default."""
    method = hasattr(handler, "__self__")
    return handler.__code__.co_argcount - len(handler.__defaults__ or ()) - method - 1


def start_thread(work: Callable[[], object]) -> None:
    """A broker that has lost a thread cannot keep its promises, so a failure ends it, and with it the sandbox."""

    def run() -> None:
        try:
            work()
        except BaseException:
            os._exit(1)

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:
        fail(errno.EAGAIN)
