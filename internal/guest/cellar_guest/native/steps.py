"""Carries out a plan: a list of steps, each a name and its arguments.

The host decides which steps and in what order; see backend/native/plan_linux.go.
A step that fails raises, and the process ends.
"""

import _socket
import ctypes
import errno
import fcntl
import os
import resource
import stat
import struct

from .. import layer
from ..imaging import key
from ..light import Any
from . import linux

_MNT_DETACH = 2
_MOVE_MOUNT_F_EMPTY_PATH = 4
_KEYCTL_JOIN_SESSION_KEYRING = 1
_SIOCSIFFLAGS = 0x8914
_IFF_UP_LOOPBACK_RUNNING = 0x49
_SECBIT_NO_SETUID_FIXUP = 4
# uid 0 gains nothing, capabilities cannot be kept or made ambient, and none of that can be undone.
_SECBITS_LOCKED_DOWN = 0b11101011
_PR_CAP_AMBIENT_CLEAR_ALL = 4
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_MODE_FILTER = 2


class Steps:
    # Whether a template's child is born PID 1 of a namespace of its own, which saves a fork.
    in_pid_namespace = True

    def __init__(self, fds: list[int]) -> None:
        self._fds = fds
        self._proc = -1

    def run(self, plan: list[list[Any]]) -> None:
        for name, *arguments in plan:
            try:
                getattr(self, name)(*arguments)
            except OSError as error:
                shown = " ".join(str(argument)[:100] for argument in arguments[:2])
                raise OSError(error.errno, f"step {name} {shown}: {error.strerror}") from None

    def call(self, name: str, *arguments: int | str | None) -> None:
        linux.call(name, *arguments)

    def join_cgroup(self, index: int) -> None:
        os.write(self._fds[index], b"0")

    def mkdir(self, path: str, mode: int = 0o755) -> None:
        os.makedirs(path, exist_ok=True)
        if mode != 0o755:
            os.chmod(path, mode)

    def write(self, path: str, text: str, mode: int) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(os.fsencode(text))

    def symlink(self, target: str, path: str) -> None:
        os.symlink(target, path)

    def layer(self, *arguments: Any) -> None:
        layer.create(*arguments)

    def restrict(self, path: str, attributes: int, recursive: bool) -> None:
        """Sets MOUNT_ATTR flags."""
        flags = linux.AT_RECURSIVE if recursive else 0
        linux.call("mount_setattr", linux.AT_FDCWD, path, flags, struct.pack("4Q", attributes, 0, 0, 0), 32)

    def attach(self, index: int, path: str) -> None:
        """Puts a detached mount in place. A lasting workspace may hold links from an earlier guest."""
        if os.path.realpath(path) != path:
            raise OSError(errno.ELOOP, "a link is in the way")
        if stat.S_ISDIR(os.fstat(self._fds[index]).st_mode):
            os.makedirs(path, exist_ok=True)
        elif not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self.write(path, "", 0o644)
        linux.call("move_mount", self._fds[index], "", linux.AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)

    def pivot(self, root: str) -> None:
        os.chdir(root)
        linux.call("pivot_root", ".", ".")
        linux.call("umount2", ".", _MNT_DETACH)
        os.chdir("/")

    def hold_proc(self, path: str) -> None:
        """Keeps a way to /proc/sys for after it has been made read-only."""
        self._proc = os.open(f"{path}/sys", os.O_PATH)
        self._fds.append(self._proc)

    def loopback(self) -> None:
        any_socket = _socket.socket()
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP_LOOPBACK_RUNNING))
        any_socket.close()

    def new_keyring(self) -> None:
        try:
            linux.call("keyctl", _KEYCTL_JOIN_SESSION_KEYRING, None)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EPERM):  # then nothing here can use a keyring at all
                raise

    def drop_groups(self) -> None:
        os.setgroups([])

    def become(self, user: int) -> None:
        """Changes ids, and keeps the capabilities for the steps to come."""
        linux.prctl(linux.PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        linux.prctl(linux.PR_SET_DUMPABLE, 1)

    def own_user_namespace(self, inside: int) -> None:
        """Enters a user namespace that owns nothing, maps one id, and can have no children."""
        mapping = f"{inside} {os.getuid()} 1"
        linux.call("unshare", linux.CLONE_NEWUSER)
        for path, text in (
            ("../self/setgroups", "deny"),
            ("../self/uid_map", mapping),
            ("../self/gid_map", mapping),
            ("user/max_user_namespaces", "0"),
        ):
            write_setting(path, text, self._proc)

    def rlimit(self, number: int, soft: int, hard: int) -> None:
        ceiling = resource.getrlimit(number)[1]
        if ceiling != resource.RLIM_INFINITY:
            soft, hard = min(soft, ceiling), min(hard, ceiling)
        resource.setrlimit(number, (soft, hard))

    def close_descriptors(self) -> None:
        """Closes those that came with the plan, and leaves the template's standard streams."""
        null = os.open("/dev/null", os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        for fd in (null, *self._fds):
            os.close(fd)

    def new_session(self) -> None:
        os.setsid()

    def drop_capabilities(self) -> None:
        for capability in range(64):
            try:
                linux.prctl(linux.PR_CAPBSET_DROP, capability)
            except OSError as error:
                if error.errno != errno.EINVAL or capability == 0:
                    raise
                break  # past the last one
        linux.prctl(linux.PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL)
        linux.prctl(linux.PR_SET_SECUREBITS, _SECBITS_LOCKED_DOWN)
        linux.call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
        linux.prctl(linux.PR_SET_DUMPABLE, 0)

    def lock_ptrace(self) -> None:
        key.lock()

    def seccomp(self, program: str) -> None:
        code = bytes.fromhex(program)
        buffer = ctypes.create_string_buffer(code)
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
        header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
        linux.prctl(linux.PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header)


def write_setting(path: str, text: str, folder: int | None = None) -> None:
    fd = os.open(path, os.O_WRONLY, dir_fd=folder)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)
