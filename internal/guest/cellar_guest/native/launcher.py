"""Builds a template's confinement and starts it there, then clones host folders on request.

This is the one process that sees the host's files, so it runs under -I -S and
imports only the standard library. It is PID 1 above the template and all its
sandboxes, and ends, taking them along, when the host hangs up.
"""

import os
import struct
import sys

from .. import layer
from ..light import NoReturn, from_json, receive_fds, send_fd, signal, socket_pair, suppress
from ..wire import Json
from . import linux
from .steps import Steps, write_setting

_REQUESTS_FD = 3
_TEMPLATE_FD = 4
_OPEN_TREE_CLONE = 1
_MS_PRIVATE = 1 << 18
# By then the host has given up.
_CLONE_SECONDS = 60


def main() -> None:
    os.umask(0o022)
    os.closerange(_TEMPLATE_FD + 1, os.sysconf("SC_OPEN_MAX"))  # whatever the host itself inherited
    plan = from_json(sys.stdin.buffer.read())
    compile_guest()
    try:
        Steps([]).run(plan["launcher"])
        _start_template(plan)
    except OSError as error:
        sys.exit(error.strerror)
    os.close(_TEMPLATE_FD)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    _clone_folders(_REQUESTS_FD)
    os._exit(0)


def compile_guest() -> None:
    """The template sees our files read-only, so their bytecode has to be written now."""
    package = os.path.dirname(os.path.dirname(__file__))
    marker = f"{package}/__pycache__/{sys.implementation.cache_tag}.done"
    if not os.path.exists(marker):
        import compileall

        compileall.compile_dir(package, quiet=2)
        with suppress(OSError), open(marker, "w"):
            pass


def _start_template(plan: Json) -> None:
    ours, theirs = socket_pair()
    pid = os.fork()
    if pid == 0:
        os.close(ours)
        _confine(plan, theirs)
    os.close(theirs)
    # Only a process outside a user namespace can map a range of ids into it.
    if not os.read(ours, 1):
        os._exit(1)  # the child has said why
    write_setting(f"/proc/{pid}/uid_map", plan["id_map"])
    write_setting(f"/proc/{pid}/gid_map", plan["id_map"])
    os.write(ours, b"!")
    os.close(ours)


def _confine(plan: Json, launcher: int) -> NoReturn:
    try:
        os.close(_REQUESTS_FD)
        steps = Steps([])
        steps.run(plan["root"])
        os.write(launcher, b"?")
        if os.read(launcher, 1):
            os.close(launcher)
            steps.run(plan["namespaces"])
            if os.fork() == 0:  # PID 1 of the new namespace
                steps.run(plan["template"])
                command = layer.command(plan["layer"], "native.template", str(_TEMPLATE_FD), *plan["preload"])
                os.execve(command[0], command, plan["env"])
    except OSError as error:
        print(error.strerror, file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _clone_folders(host: int) -> None:
    """Serves each request in a child, since a dead file server would hold it for ever."""
    while True:
        request, answers = receive_fds(host, 1 << 16, 1)
        if not request:
            return
        for answer in answers:
            try:
                if os.fork() == 0:
                    try:
                        os.close(host)
                        signal.alarm(_CLONE_SECONDS)
                        _clone_folder(answer, *from_json(request))
                    finally:
                        os._exit(0)
            except OSError:
                pass  # the host sees the answer's socket close
            os.close(answer)


def _clone_folder(answer: int, path: str, attributes: int) -> None:
    """Answers with a detached mount of the path, which a sandbox can attach without seeing its origin."""
    try:
        tree = linux.call("open_tree", linux.AT_FDCWD, path, _OPEN_TREE_CLONE | linux.AT_RECURSIVE | os.O_CLOEXEC)
        settings = struct.pack("4Q", attributes, 0, _MS_PRIVATE, 0)
        linux.call("mount_setattr", tree, "", linux.AT_EMPTY_PATH | linux.AT_RECURSIVE, settings, 32)
        send_fd(answer, b"ok", tree)
    except OSError as error:
        os.write(answer, str(error.strerror).encode())
