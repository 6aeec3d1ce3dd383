"""Keeps signals and scheduling inside the sandbox, and counts its processes.

A call goes on only if it is aimed at its own caller. The broker makes the others
itself, as a caller could be held up until the id had passed to another process.
"""

import ctypes
import errno
import os
import struct

from ..light import Callable, signal, suppress
from ..wire import Json
from .calls import CONTINUE, Call, Listener, checked, fail, libc, signed
from .family import GROUP, THREADS, Family

_SA_RESTART = 0x10000000
_UTS_FIELD = 65
_SIGINFO_SIZE, _RLIMIT_SIZE, _SCHED_ATTR_SIZE, _LONGEST_CPU_SET = 128, 16, 48, 1024


class Processes:
    def __init__(self, family: Family, listener: Listener, plan: Json) -> None:
        self._family, self._listener, self._numbers = family, listener, plan["numbers"]
        self._limit, self._reserve = plan["processes"], plan["reserve"]
        self._counter, self._ceiling = os.open(plan["counter"], os.O_RDONLY) if plan["counter"] else -1, plan["ceiling"]
        # Exits go unseen, so this is too high until the next count.
        self._at_most = 1

    def clone(self, call: Call) -> int:
        family = self._family
        self._listener.forget_callers()
        if self._counter >= 0:
            # The host shares a container's limit, and a Go program that cannot start a thread dies.
            headroom = max(self._ceiling // 8, min(self._ceiling // 3, 128)) // (
                2 if call.tid == family.supervisor else 1
            )
            if int(os.pread(self._counter, 32, 0)) >= self._ceiling - headroom:
                fail(errno.EAGAIN)
        if self._at_most >= self._limit:
            self._at_most = sum(family.stat(pid, THREADS) for pid in family.members())
            if self._at_most >= self._limit + (self._reserve if call.tid == family.supervisor else 0):
                fail(errno.EAGAIN)
        self._at_most += 1
        return CONTINUE

    def kill(self, call: Call, pid: int, number: int) -> int:
        family, pid, number = self._family, signed(pid), signed(number)
        caller = family.status(call.tid, b"Tgid")
        if pid == caller:
            return CONTINUE
        if pid == -1:
            for member in family.members():
                if member not in (caller, family.supervisor):
                    with suppress(OSError):
                        family.kill(member, number)
        elif pid <= 0:
            group = -pid or family.stat(caller, GROUP)
            self._check_group(group)
            os.killpg(group, number)
        else:
            self._signal(pid, number)
        return 0

    def _signal(self, pid: int, number: int) -> None:
        try:
            # Like a PID 1, the supervisor takes no signal from its sandbox.
            self._family.kill(pid, 0 if pid == self._family.supervisor else number)
        except (FileNotFoundError, PermissionError):
            fail(errno.ESRCH)

    def _check_group(self, group: int) -> None:
        """The sandbox has sessions of its own, so a group with one member in it has no outsider."""
        family = self._family
        if group == family.supervisor:
            fail(errno.EPERM)
        led = family.has(group) and family.stat(group, GROUP) == group
        if group <= 1 or not (led or any(family.stat(pid, GROUP) == group for pid in family.members())):
            fail(errno.ESRCH)

    def pidfd_send_signal(self, call: Call, fd: int, number: int) -> int:
        self._signal(self._family.descriptor_fact(call.tid, signed(fd), b"Pid"), signed(number))
        return 0

    def _is_caller(self, call: Call, pid: int) -> bool:
        return signed(pid) in (call.tid, self._family.status(call.tid, b"Tgid"))

    def _aim(self, pid: int, name: str, *arguments: object) -> int:
        """Makes a call, if the process or thread that it names is the sandbox's and not its supervisor."""
        family, pid = self._family, signed(pid)
        if pid <= 0:
            fail(errno.EINVAL)
        if pid == family.supervisor:
            fail(errno.EPERM)
        if not family.has(pid):
            fail(errno.ESRCH)
        words = [signed(each) if isinstance(each, int) else each for each in arguments]
        return checked(libc.syscall(self._numbers[name], *words))

    def tkill(self, call: Call, tid: int, number: int) -> int:
        return CONTINUE if self._is_caller(call, tid) else self._aim(tid, "tkill", tid, number)

    def tgkill(self, call: Call, pid: int, tid: int, number: int) -> int:
        return CONTINUE if self._is_caller(call, pid) else self._aim(pid, "tgkill", pid, tid, number)

    def rt_sigqueueinfo(self, call: Call, pid: int, number: int, info: int) -> int:
        if self._is_caller(call, pid):
            return CONTINUE
        return self._aim(pid, "rt_sigqueueinfo", pid, number, call.read(info, _SIGINFO_SIZE))

    def rt_tgsigqueueinfo(self, call: Call, pid: int, tid: int, number: int, info: int) -> int:
        if self._is_caller(call, pid):
            return CONTINUE
        return self._aim(pid, "rt_tgsigqueueinfo", pid, tid, number, call.read(info, _SIGINFO_SIZE))

    def prlimit64(self, call: Call, pid: int, resource: int, _new: int, old: int) -> int:
        """The allowlist lets no new limit through to here."""
        if signed(pid) < 0:
            fail(errno.ESRCH)
        limit = ctypes.create_string_buffer(_RLIMIT_SIZE)
        self._aim(pid, "prlimit64", pid, resource, None, limit)
        if old:
            call.write(old, limit.raw)
        return 0

    def sched_setaffinity(self, call: Call, pid: int, size: int, address: int) -> int:
        mask = call.read(address, min(size, _LONGEST_CPU_SET))
        return self._aim(pid, "sched_setaffinity", pid, len(mask), mask)

    def sched_setattr(self, call: Call, pid: int, address: int, flags: int) -> int:
        attributes = struct.pack("I", _SCHED_ATTR_SIZE) + call.read(address + 4, _SCHED_ATTR_SIZE - 4)
        return self._aim(pid, "sched_setattr", pid, attributes, flags)

    def sched_setparam(self, call: Call, pid: int, address: int) -> int:
        return self._aim(pid, "sched_setparam", pid, call.read(address, 4))

    def sched_setscheduler(self, call: Call, pid: int, policy: int, address: int) -> int:
        return self._aim(pid, "sched_setscheduler", pid, policy, call.read(address, 4))

    def priority_setter(self, name: str) -> Callable[..., int]:
        """The allowlist lets these name only a process, and no group or user."""
        return lambda _call, kind, pid, priority: self._aim(pid, name, kind, pid, priority)

    def set_owner(self, call: Call, _fd: int, _command: int, owner: int) -> int:
        """F_SETOWN chooses who gets a descriptor's SIGIO."""
        if signed(owner) and not self._is_caller(call, owner):
            fail(errno.EPERM)
        return CONTINUE

    def handle_children(self, call: Call, number: int, action: int) -> int:
        """Has calls start again after SIGCHLD's handler.

        A signal interrupts a call that the broker has yet to receive, and no
        shell expects EINTR from fork or stat because an earlier child has ended.
        """
        if action and signed(number) == signal.SIGCHLD:
            with suppress(OSError):
                (flags,) = struct.unpack("Q", call.read(action + 8, 8))
                call.write(action + 8, struct.pack("Q", flags | _SA_RESTART))
        return CONTINUE

    def uname(self, call: Call, address: int) -> int:
        real = os.uname()
        fields = (real.sysname, "sandbox", real.release, real.version, real.machine, "(none)")
        call.write(address, b"".join(os.fsencode(field).ljust(_UTS_FIELD, b"\0") for field in fields))
        return 0
