"""Imports an environment's modules once, and forks a supervisor for each sandbox.

A request is nothing but a socket. The child reads its plan from that, so no
sandbox's details pass through memory that later ones inherit.
"""

import _thread
import os
import select
import sys
import warnings

from .. import imaging, late, preload, wire
from ..light import NoReturn, from_json, receive_fds, signal, suppress
from ..recovery import descriptors
from ..supervisor.main import supervise
from . import linux
from .steps import Steps

_MAX_FDS = 128
_WRITE_BASE = b"\1"
_CLOSE_ON_EXEC_ALLOW_SEALING = 3
# The first sandbox has the processors for this long, unless a second is asked for.
_FIRST_CELL_SECONDS = 0.1


def main(steps: type[Steps] = Steps) -> None:
    host = int(sys.argv[1])
    modules = sys.argv[2:]
    if modules:
        from .. import heap

        heap.reserve_arenas(len(modules))
        preload.load(modules)
        _finish()
        _check_forkable(modules)
        heap.join_mappings()
        heap.fill_gaps()
        heap.use_huge_pages()
    else:
        preload.load([])
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    base = linux.call("memfd_create", "base", _CLOSE_ON_EXEC_ALLOW_SEALING)
    inherited = descriptors.survey({host, own_pids, base})
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    sys.stdout.flush()
    os.write(host, b"ready")
    while True:
        request, fds = receive_fds(host, 1, 1)
        if not request:
            os._exit(0)
        if request == _WRITE_BASE:
            _write_base(base, fds[0])
            os.close(fds[0])
            continue
        try:
            if steps.in_pid_namespace:
                linux.call("unshare", linux.CLONE_NEWPID)
            try:
                if _fork_supervisor() == 0:
                    _become_sandbox(fds[0], [own_pids, host], base, inherited, steps)
            finally:
                if steps.in_pid_namespace:
                    linux.call("setns", own_pids, linux.CLONE_NEWPID)
        except OSError as error:
            _report(fds[0], error)
        os.close(fds[0])
        if not late.loaded:
            select.select([host], [], [], _FIRST_CELL_SECONDS)
            _finish()


def _finish() -> None:
    if not imaging.obstacle(try_it=False):
        __import__("cellar_guest.imaging.copies")  # every sandbox makes a standby, and would load its own
    __import__("cellar_guest.supervisor.restores")
    __import__("cellar_guest.imaging.loading")
    preload.finish()


def _write_base(file: int, request: int) -> None:
    """The child answers the request with the parts' names when it is done."""
    with suppress(OSError):
        if _fork_supervisor() == 0:
            try:
                # The work would scribble on the heap that it copies, so another fork does it.
                memory, pagemap = (os.open(f"/proc/self/{name}", os.O_RDONLY) for name in ("mem", "pagemap"))
                if _fork_supervisor():
                    os.wait()
                else:
                    from ..imaging import base

                    os.write(request, " ".join(base.write(file, memory, pagemap)).encode())
            finally:
                os._exit(0)


def _fork_supervisor() -> int:
    """Leaves out Python's fork hooks, which cost more than the fork. They run when the supervisor forks a kernel."""
    # A .pth file may have started a thread, and only os.fork can then mend the interpreter's locks.
    return os.fork() if _thread._count() else linux.call("fork")


def _check_forkable(modules: list[str]) -> None:
    from ..recovery import threads

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (pid := os.fork()) == 0:  # BLAS ends its threads now
            os._exit(0)
    os.waitpid(pid, 0)
    reason = threads.obstacle(after_fork=True)
    if not reason and threads.python_threads():
        reason = "a module started a thread, which a copy would lack"
    if not reason and descriptors.shared_memory():
        reason = "a module mapped shared memory, which would link all sandboxes"
    if reason:
        sys.exit(f"cannot preload {', '.join(modules)}: {reason}; leave that module out, and import it in a cell")


def _become_sandbox(
    connection: int, templates: list[int], base: int, inherited: list[descriptors.Descriptor], steps: type[Steps]
) -> NoReturn:
    try:
        for fd in templates:
            os.close(fd)
        os.set_inheritable(connection, False)  # a passed descriptor would otherwise reach every command
        start, fds = receive_fds(connection, wire.CHUNK, _MAX_FDS)
        buffer = bytearray(start)
        while (frame := wire.take_frame(buffer)) is None:
            if not (data := os.read(connection, wire.CHUNK)):
                os._exit(1)
            buffer += data
        plan = from_json(frame[2])
        plan["supervisor"]["base"] = base
        if plan["cached_image"]:  # it comes last, and outlasts the steps
            plan["supervisor"]["cached_image"] = fds.pop()
        steps(fds).run(plan["steps"])
        # Siblings would otherwise share the positions of files that modules left open.
        descriptors.release(inherited)
        late.shun_other_folders()
        for descriptor in inherited:
            descriptor.restore()
        supervise(connection, connection, plan["supervisor"])
    except OSError as error:
        _report(connection, error)
    finally:
        os._exit(1)


def _report(connection: int, error: OSError) -> None:
    with suppress(OSError):
        os.write(connection, wire.frame(wire.DONE, 0, wire.encode({"error": error.strerror})))
