"""What a fork does not copy of each thread, and how a new thread becomes that one."""

import errno
import os
import struct
import time

from ..light import Any, suppress
from . import calls as linux
from . import tracee
from .calls import Calls
from .tracee import CALL, FS_BASE, R10, RAX, RDI, RDX, RIP, RSI, Tracee

# What Linux leaves as the result of a call that it means to start again.
_RESTARTS = (-512, -513, -514, -516)
_PR_SET_NAME, _PR_GET_NAME, _PR_GET_TID_ADDRESS = 15, 16, 40
_THREAD_TRACED = 0x52F00
_ON_STACK = 1
_ROBUST_LIST_SIZE = 24
# musl keeps a thread's id this far into its control block, and glibc at the address that Linux knows.
_MUSL_TID = 0x30
_FUTEX_WAIT_UNTIL, _FUTEX_PRIVATE = 9, 128
_SECOND = 10**9
_TIME = struct.Struct("2q")


class Thread:
    def __init__(self) -> None:
        self.tid = self.mask = self.tid_address = self.robust_list = 0
        self.registers: list[int] = []
        self.rseq: list[int] = []
        self.extended = self.signal_stack = self.name = b""
        # The system call that it sleeps in, or -1.
        self.waits_in = -1

    def to_json(self) -> list[object]:
        binary = [each.rstrip(b"\0").hex() for each in (self.extended, self.signal_stack, self.name)]
        numbers = [self.tid, self.mask, self.tid_address, self.robust_list, self.waits_in]
        return [numbers, self.registers, self.rseq, binary, len(self.extended)]

    @staticmethod
    def from_json(saved: list[Any]) -> "Thread":
        thread = Thread()
        numbers, thread.registers, thread.rseq, binary, size = saved
        thread.tid, thread.mask, thread.tid_address, thread.robust_list, thread.waits_in = numbers
        extended, signal_stack, thread.name = map(bytes.fromhex, binary)
        thread.extended, thread.signal_stack = extended.ljust(min(size, 1 << 16), b"\0"), signal_stack.ljust(24, b"\0")
        return thread


def note(process: Tracee, earlier: list[Thread], vdso: tuple[int, int]) -> list[Thread]:
    """Describes the stopped threads, each ready to go on. What the last look found out is not asked again."""
    known = {thread.tid: thread for thread in earlier}
    threads = []
    for tid in process.stopped:
        thread, before = Thread(), known.get(tid)
        thread.tid, thread.mask, thread.rseq = tid, tracee.get_mask(tid), tracee.get_rseq(tid)
        thread.registers, thread.extended = tracee.get_registers(tid), tracee.get_extended(tid)
        _rewind(thread, before)
        if tid == process.pid:
            process.install_loop(vdso)
        # One that has slept is past its set-up. The main thread runs cells, which can change anything.
        settled = before is not None and before.waits_in >= 0 and tid != process.pid
        if before is not None and settled and before.registers[FS_BASE] == thread.registers[FS_BASE]:
            thread.tid_address, thread.robust_list = before.tid_address, before.robust_list
            thread.signal_stack, thread.name = before.signal_stack, before.name
        else:
            _ask(process, thread)
        threads.append(thread)
    return threads


def _rewind(thread: Thread, before: Thread | None) -> None:
    registers = thread.registers
    call, registers[CALL] = registers[CALL], -1
    if call < 0:
        return
    if call == linux.RESTART and registers[RAX] in _RESTARTS:
        # It is still in a call that an earlier stop interrupted, and only Linux and that look know which.
        if before is not None and before.waits_in >= 0 and before.registers[RIP] == registers[RIP] - 2:
            call = before.waits_in
        else:
            registers[RAX] = -errno.EINTR
    if registers[RAX] in _RESTARTS:
        registers[RAX], registers[RIP] = call, registers[RIP] - 2
        thread.waits_in = call
    elif registers[RAX] == -errno.EINTR:
        thread.waits_in = call


def _ask(process: Tracee, thread: Thread) -> None:
    calls = Calls()
    address, robust, stack, name = (calls.put(bytes(24)) for _ in range(4))
    calls.add(linux.PRCTL, _PR_GET_TID_ADDRESS, address)
    calls.add(linux.GET_ROBUST_LIST, 0, robust, robust + 8)
    calls.add(linux.SIGALTSTACK, 0, stack)
    calls.add(linux.PRCTL, _PR_GET_NAME, name)
    process.run(calls, thread.tid)
    thread.tid_address, thread.robust_list = calls.word(address), calls.word(robust)
    thread.signal_stack, thread.name = calls.read(stack, 24), calls.read(name, 16)


def recreate(process: Tracee, threads: list[Thread]) -> list[int]:
    """Gives a process with one thread all of these, stopped, and returns their new ids. It makes no more calls."""
    calls = Calls()
    for _ in threads[1:]:
        calls.add(linux.CLONE, _THREAD_TRACED)
    if calls:
        process.run(calls)
    tids = [process.pid, *map(calls.result, range(len(calls)))]
    for tid, thread in zip(tids, threads, strict=True):
        if tid != process.pid:
            tracee.await_stop(tid)
        calls = Calls()
        calls.add(linux.SET_TID_ADDRESS, thread.tid_address)
        calls.add(linux.SET_ROBUST_LIST, thread.robust_list, _ROBUST_LIST_SIZE)
        calls.add(linux.PRCTL, _PR_SET_NAME, calls.put(thread.name))
        base, flags, size = struct.unpack("QIQ", thread.signal_stack)
        calls.add(linux.SIGALTSTACK, calls.put(struct.pack("QIQ", base, flags & ~_ON_STACK, size)), 0)
        address, size, signature = thread.rseq
        if address and not tracee.get_rseq(tid)[0]:  # a fork keeps its own
            calls.add(linux.RSEQ, address, size, 0, signature)
        process.run(calls, tid)
        for place in (thread.tid_address, thread.registers[FS_BASE] + _MUSL_TID):
            with suppress(OSError):
                if os.pread(process.memory, 4, place) == struct.pack("i", thread.tid):
                    os.pwrite(process.memory, struct.pack("i", tid), place)
        tracee.set_extended(tid, thread.extended)
        tracee.set_mask(tid, thread.mask)
        tracee.set_registers(tid, thread.registers)
    return tids


def move_deadlines(process: Tracee, threads: list[Thread], step: int) -> None:
    """Makes up for a step of the monotonic clock in the calls that wait until a time on it."""
    # None ends before the kernel has put Python's own clock right.
    soonest = time.monotonic_ns() + _SECOND // 2
    for thread in threads:
        registers, address = thread.registers, 0
        if thread.waits_in == linux.FUTEX and registers[RSI] & ~_FUTEX_PRIVATE == _FUTEX_WAIT_UNTIL:
            address = registers[R10]
        elif thread.waits_in == linux.CLOCK_NANOSLEEP and registers[RSI] & 1 and registers[RDI] == time.CLOCK_MONOTONIC:
            address = registers[RDX]
        if address:
            seconds, rest = _TIME.unpack(os.pread(process.memory, _TIME.size, address))
            if seconds < 1 << 40:  # later means never
                deadline = max(seconds * _SECOND + rest + step, soonest)
                os.pwrite(process.memory, _TIME.pack(*divmod(deadline, _SECOND)), address)
