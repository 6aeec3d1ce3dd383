"""Changes a caller's folder and its program. Landlock decides what may run, so nothing here has to resist a race."""

import errno
import os
import stat
import struct

from .calls import ANSWERED, CONTINUE, Call, Listener, checked, fail, libc
from .family import Family
from .files import AT_EMPTY_PATH
from .tracer import Tracer
from .view import AT_FDCWD, Found, View

_MAX_INTERPRETERS = 4
_MAX_ARGUMENTS = 1 << 18
_READ_WRITE, _PRIVATE_ANONYMOUS = 0x3, 0x22


class Programs:
    def __init__(self, family: Family, view: View, listener: Listener, numbers: dict[str, int]) -> None:
        self._family, self._view, self._listener, self._numbers = family, view, listener, numbers

    def _find(self, call: Call, path: bytes) -> Found:
        return self._view.find(call.tid, self._view.absolute(call.tid, AT_FDCWD, path))

    def chdir(self, call: Call, address: int) -> int:
        with self._find(call, call.string(address)) as found:
            if os.path.samestat(os.fstat(found.fd), os.stat(b"%d/cwd" % call.tid, dir_fd=self._family.proc)):
                return 0
            folder = os.open(found.link, os.O_RDONLY | os.O_DIRECTORY)
        try:
            theirs = call.lend(folder)
        finally:
            os.close(folder)
        with Tracer(call, self._numbers) as tracer:
            try:
                tracer.run("fchdir", theirs)
            finally:
                tracer.run("close", theirs)
        return ANSWERED

    def execve(self, call: Call, address: int, arguments: int, variables: int) -> int:
        try:
            return self._execute(call, address, arguments, variables)
        finally:
            self._listener.forget_callers()

    def _execute(self, call: Call, address: int, arguments: int, variables: int) -> int:
        path = call.string(address)
        program, leading = self._load(call, path)
        try:
            if not leading and path.startswith(b"/") and _leads_to(path, program):
                return CONTINUE
            rest = call.words(arguments, _MAX_ARGUMENTS)[1:] if leading and arguments else []
            theirs = call.lend(program)
        finally:
            os.close(program)
        with Tracer(call, self._numbers) as tracer:
            if leading:
                arguments = _place_arguments(call, tracer, leading, rest)
            tracer.replace("execveat", theirs, address + len(path), arguments, variables, AT_EMPTY_PATH)
        return ANSWERED

    def _load(self, call: Call, path: bytes) -> tuple[int, list[bytes]]:
        """Opens the program. For a script that is its interpreter, and the arguments to put first come with it."""
        leading: list[bytes] = []
        for _depth in range(_MAX_INTERPRETERS + 1):
            with self._find(call, path) as found:
                mode = os.fstat(found.fd).st_mode
                if not stat.S_ISREG(mode) or not mode & 0o111:
                    fail(errno.EACCES)
                program = os.open(found.link, os.O_RDONLY)
                try:
                    head = os.pread(program, 256, 0)
                    if head.startswith(b"\x7fELF"):
                        checked(libc.access(found.link, os.X_OK))
                        return os.dup(program), leading
                finally:
                    os.close(program)
            line = head[2:].partition(b"\n")[0].partition(b"\0")[0].strip(b" \t").replace(b"\t", b" ", 1)
            if not head.startswith(b"#!") or not line:
                fail(errno.ENOEXEC)
            interpreter, _, option = line.partition(b" ")
            leading = [interpreter, *([option.lstrip(b" \t")] if option else []), path, *leading[1:]]
            path = interpreter
        raise OSError(errno.ELOOP, "")


def _leads_to(path: bytes, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError:
        return False


def _place_arguments(call: Call, tracer: Tracer, leading: list[bytes], rest: list[int]) -> int:
    """Builds a list of arguments in new memory of the caller's, and returns its address."""
    count = len(leading) + len(rest) + 1
    text = b"".join(argument + b"\0" for argument in leading)
    start = tracer.run("mmap", 0, 8 * count + len(text), _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)
    pointers, at = [], start + 8 * count
    for argument in leading:
        pointers.append(at)
        at += len(argument) + 1
    call.write(start, struct.pack(f"{count}Q", *pointers, *rest, 0) + text)
    return start
