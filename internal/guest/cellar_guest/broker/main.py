"""Puts the broker together, and ends the sandbox with its supervisor or its template."""

import fcntl
import os
import select

from ..light import Callable, NoReturn, signal
from ..wire import Json
from .calls import Listener, checked, libc, start_thread
from .disk import Disk
from .family import Family
from .files import AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, Files
from .processes import Processes
from .programs import Programs
from .sockets import Sockets
from .view import AT_FDCWD, View
from .waits import Waits
from .watches import Watches

_PIDFD_OPEN = 434


def close_all_but(kept: set[int]) -> None:
    null = os.open("/dev/null", os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
    edges = [2, *sorted(kept), os.sysconf("SC_OPEN_MAX")]
    for last, following in zip(edges, edges[1:], strict=False):
        if following > last + 1:
            os.closerange(last + 1, following)


def serve(family: Family, view: View, notices: int, plan: Json) -> NoReturn:
    os.umask(0)
    os.setsid()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _take_along(family.supervisor, notices)
    numbers: dict[str, int] = plan["numbers"]
    alarm, bell = os.pipe()

    def ring() -> None:
        os.write(bell, b"!")

    listener, waits, disk = Listener(notices, family.proc), Waits(family), Disk(family, view, plan["disk"], ring)
    files = Files(family, view, disk, waits, numbers)
    sockets = Sockets(family, view, files, waits, ring)
    handlers = {
        **_file_handlers(files),
        **_process_handlers(Processes(family, listener, plan)),
        **_named(Programs(family, view, listener, numbers), "chdir execve"),
        **_named(sockets, "socket socketpair bind listen connect getsockname getpeername"),
        **_named(Watches(family, view, numbers), "inotify_init inotify_init1 inotify_add_watch"),
    }
    endings = [checked(libc.syscall(_PIDFD_OPEN, pid, 0)) for pid in (family.supervisor, os.getppid())]
    start_thread(lambda: _watch(family, alarm, [disk.check, sockets.check], endings))
    listener.serve({numbers[name]: handler for name, handler in handlers.items() if name in numbers})


def _take_along(supervisor: int, notices: int) -> None:
    """If we are killed, calls fail with ENOSYS, which the supervisor must not live to report as the code's error.

    Its signal for a parent's death comes too late. This one comes as either end of a pipe closes,
    and Linux closes the highest descriptors of a dead process first.
    """
    for end in os.pipe():
        kept = fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, notices + 1)
        os.close(end)
        fcntl.fcntl(kept, fcntl.F_SETOWN, supervisor)
        fcntl.fcntl(kept, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(kept, fcntl.F_SETFL, os.O_ASYNC)


def _watch(family: Family, alarm: int, checks: "list[Callable[[], float | None]]", endings: list[int]) -> NoReturn:
    """Runs apart from the calls, so that none of them can delay the end."""
    events = select.poll()
    for fd in (*endings, alarm):
        events.register(fd, select.POLLIN)
    wait = None
    while True:
        ready = {fd for fd, _ in events.poll(None if wait is None else wait * 1000)}
        if ready - {alarm}:
            family.end()
            os._exit(0)
        if ready:
            os.read(alarm, 4096)
        wait = min((due for check in checks if (due := check()) is not None), default=None)


def _named(owner: object, names: str) -> dict[str, Callable[..., int]]:
    return {name: getattr(owner, name) for name in names.split()}


def _process_handlers(processes: Processes) -> dict[str, Callable[..., int]]:
    return {
        **_named(processes, "kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo uname"),
        **_named(processes, "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"),
        **dict.fromkeys(("clone", "fork", "vfork"), processes.clone),
        **{name: processes.priority_setter(name) for name in ("setpriority", "ioprio_set")},
        "fcntl": processes.set_owner,
        "rt_sigaction": processes.handle_children,
    }


def _file_handlers(f: Files) -> dict[str, Callable[..., int]]:
    """Each older call is a case of a newer one."""
    here, itself = AT_FDCWD, AT_SYMLINK_NOFOLLOW
    return {
        **_named(f, "openat newfstatat statx statfs faccessat2 readlinkat getcwd mkdirat mknodat symlinkat linkat"),
        **_named(f, "unlinkat renameat2 truncate fchmodat2 fchownat utimensat futimesat utime"),
        "open": lambda call, path, flags, mode: f.openat(call, here, path, flags, mode),
        "creat": lambda call, path, mode: f.openat(call, here, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode),
        "stat": lambda call, path, result: f.newfstatat(call, here, path, result, 0),
        "lstat": lambda call, path, result: f.newfstatat(call, here, path, result, itself),
        "access": lambda call, path, mode: f.faccessat2(call, here, path, mode, 0),
        "faccessat": lambda call, folder, path, mode: f.faccessat2(call, folder, path, mode, 0),
        "readlink": lambda call, path, result, size: f.readlinkat(call, here, path, result, size),
        "mkdir": lambda call, path, mode: f.mkdirat(call, here, path, mode),
        "mknod": lambda call, path, mode: f.mknodat(call, here, path, mode),
        "symlink": lambda call, target, path: f.symlinkat(call, target, here, path),
        "link": lambda call, old, new: f.linkat(call, here, old, here, new, 0),
        "unlink": lambda call, path: f.unlinkat(call, here, path, 0),
        "rmdir": lambda call, path: f.unlinkat(call, here, path, AT_REMOVEDIR),
        "rename": lambda call, old, new: f.renameat2(call, here, old, here, new, 0),
        "renameat": lambda call, source, old, folder, new: f.renameat2(call, source, old, folder, new, 0),
        "chmod": lambda call, path, mode: f.fchmodat2(call, here, path, mode, 0),
        "fchmod": lambda call, fd, mode: f.fchmodat2(call, fd, 0, mode, 0),
        "fchmodat": lambda call, folder, path, mode: f.fchmodat2(call, folder, path, mode, 0),
        "chown": lambda call, path, user, group: f.fchownat(call, here, path, user, group, 0),
        "lchown": lambda call, path, user, group: f.fchownat(call, here, path, user, group, itself),
        "fchown": lambda call, fd, user, group: f.fchownat(call, fd, 0, user, group, 0),
        "utimes": lambda call, path, times: f.futimesat(call, here, path, times),
    }
