"""Lists of system calls for a stopped process to make, so that a thousand of them cost one stop."""

import struct

from .key import PAGE

# The numbers are amd64's.
CLOSE, LSEEK, MMAP, MPROTECT, MUNMAP, BRK, SIGACTION, PREAD, WRITE, OPEN = 3, 8, 9, 10, 11, 12, 13, 17, 1, 2
MREMAP, MADVISE, GETITIMER, RECVFROM, RECVMSG, GETSOCKNAME, GETPEERNAME = 25, 28, 36, 45, 47, 51, 52
SOCKETPAIR, GETSOCKOPT, CLONE, FCNTL, FLOCK, FCHDIR, UMASK, SETSID, SIGPENDING = 53, 55, 56, 72, 73, 81, 95, 112, 127
SIGALTSTACK, PRCTL, ARCH_PRCTL, SETRLIMIT, FUTEX, SET_TID_ADDRESS, RESTART = 131, 157, 158, 160, 202, 218, 219
CLOCK_NANOSLEEP, EPOLL_CTL, WAITID, SET_ROBUST_LIST, GET_ROBUST_LIST = 230, 233, 247, 273, 274
TIMERFD_CREATE, TIMERFD_SETTIME, SIGNALFD, EVENTFD, EPOLL_CREATE, DUP3, PIPE = 283, 286, 289, 290, 291, 292, 293
GETRANDOM, RSEQ = 318, 334

READ_WRITE, READ_RUN = 3, 5
SHARED, PRIVATE, FIXED, ANONYMOUS, GROWS_DOWN, NO_RESERVE, NO_REPLACE = 1, 2, 0x10, 0x20, 0x100, 0x4000, 0x100000

# Each traced process has this area, far from all that Linux hands out: a page for LOOP, and then room for a list.
AREA = 0x1000_0000_0000
AREA_SIZE = 32 << 20
LIST = AREA + PAGE

# An entry is a call's number, six arguments, and a word that says if it may fail, which its result replaces.
_ENTRY = struct.Struct("8q")
LOOP = bytes.fromhex(
    "488b03 4885c0 7833"  # next: load the number from [rbx]; if it is negative, go to done
    "488b7b08 488b7310 488b5318 4c8b5320 4c8b4328 4c8b4b30 0f05"  # load the arguments; syscall
    "48874338 4885c0 750a"  # swap the result with the last word; if that was set, go to skip
    "48817b3800f0ffff 7706"  # if the result is an error, go to done
    "4883c340 ebc5"  # skip: add an entry's size to rbx; go to next
    "cc"  # done: int3
)
_ZEROS = (0,) * 6


class Calls:
    def __init__(self) -> None:
        self._data = bytearray()
        self._entries: list[bytes] = []
        # The list as the process left it.
        self.answer = b""

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, data: bytes) -> int:
        """Returns the address that the data will have. A zero byte follows it."""
        address = LIST + len(self._data)
        self._data += data + bytes(8 - len(data) % 8)
        return address

    def add(self, number: int, *arguments: int, may_fail: bool = False) -> int:
        self._entries.append(_ENTRY.pack(number, *arguments, *_ZEROS[len(arguments) :], may_fail))
        return len(self._entries) - 1

    def receive(self, socket: int, count: int) -> None:
        """Takes descriptors that came with one byte. They get the lowest free numbers."""
        size = 16 + 4 * count
        piece = self.put(struct.pack("2Q", self.put(b"?"), 1))
        self.add(RECVMSG, socket, self.put(struct.pack("7Q", 0, 0, piece, 1, self.put(bytes(size)), size, 0)), 0x40)

    def pack(self) -> tuple[bytes, int, int]:
        """Returns what to write at LIST, and the addresses of the first entry and of the end."""
        first = LIST + len(self._data)
        packed = b"".join((self._data, *self._entries, b"\xff" * 8))
        return packed, first, first + len(self._entries) * _ENTRY.size

    def entry(self, index: int) -> tuple[int, ...]:
        return _ENTRY.unpack_from(self.answer, len(self._data) + index * _ENTRY.size)

    def result(self, index: int) -> int:
        return self.entry(index)[7]

    def read(self, address: int, size: int) -> bytes:
        return self.answer[address - LIST : address - LIST + size]

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")
