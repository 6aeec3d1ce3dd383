"""The steps that only the landlock back end has. backend/landlock/plan_linux.go gives their order."""

import _socket
import _thread
import ctypes
import os
import struct
import sys

from .. import layer
from ..light import Any, receive_fds, signal, socket_pair
from ..native import linux, steps
from ..wire import Json

PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION_3 = 0x20080522
_RESTRICT_SELF = 446
_SECCOMP = 317 if os.uname().machine == "x86_64" else 277
_SET_FILTER = 1
# A listener, for which a call that it has received waits whatever signal comes.
_WITH_LISTENER = 1 << 3 | 1 << 5
_ALLOW_ALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)


class Steps(steps.Steps):
    in_pid_namespace = False

    def keep_capabilities(self, kept: int) -> None:
        """With no_new_privs, not even root gets the others back by running a program."""
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        linux.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0))

    def change_user(self, user: int, group: int) -> None:
        os.setresgid(group, group, group)
        os.setresuid(user, user, user)

    def landlock(self, index: int) -> None:
        linux.call("syscall", _RESTRICT_SELF, self._fds[index], 0)

    def try_broker(self) -> None:
        """Shows at the start, and not at the first sandbox, that a listener cannot be had."""
        if (pid := os.fork()) == 0:
            try:
                _listen(_ALLOW_ALL)
            except OSError as error:
                os._exit(error.errno or 1)
            os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            raise OSError(code, f"seccomp: {os.strerror(code)}")

    def open_view(self, mounts: list[list[Any]], listing: str) -> None:
        from ..broker.family import Family
        from ..broker.view import View

        self._family = Family()
        self._view = View(self._family, mounts, listing)

    def start_broker(self, lock: int, plan: Json) -> None:
        """Returns in a child, which is to be the supervisor. This process stays as its broker."""
        from ..broker import main

        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # a broker reads its callers, and Landlock keeps them from reading it
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        ours, self._broker = socket_pair()
        self._family.supervisor = os.fork() if _thread._count() else linux.call("fork")
        if self._family.supervisor:
            try:
                main.close_all_but({ours, self._fds[lock], *self._view.descriptors()})
                self._view.settle()
                for listener in receive_fds(ours, 1, 1)[1]:
                    os.close(ours)
                    main.serve(self._family, self._view, listener, plan)
                os.wait()  # it has failed, and is saying why
            finally:
                self._family.end()
                os._exit(1)
        os.fchdir(self._view.mounts[b"/workspace"].fd)  # later, the broker would have to trace us for this
        linux.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        for fd in (ours, *self._view.descriptors()):
            os.close(fd)

    def hand_over(self, program: str) -> None:
        broker = _socket.socket(fileno=self._broker)  # which makes calls that could not be answered later
        listener = _listen(bytes.fromhex(program))
        broker.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
        broker.close()
        os.close(listener)

    def move_in(self, home: str, temporary: str) -> None:
        """Forgets the real folders that the template used."""
        os.environ["HOME"], os.environ["TMPDIR"] = home, temporary
        if not temporary:
            del os.environ["TMPDIR"]
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        sys.path_importer_cache.pop(layer.site_packages(sys.prefix), None)


def _listen(program: bytes) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return linux.call("syscall", _SECCOMP, _SET_FILTER, _WITH_LISTENER, header)
