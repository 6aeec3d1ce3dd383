"""Starts a confined template, and adopts whatever is orphaned below it.

It does by hand what the end of a PID namespace would: when the host hangs up
or the template dies, it kills all that is left, and removes their files.
"""

import os
import select
import sys

from .. import layer
from ..broker.family import Family
from ..light import NoReturn, from_json, signal, suppress
from ..native import linux
from ..native.launcher import compile_guest
from ..wire import Json
from .steps import Steps

_HOST_FD, _TEMPLATE_FD, _RULESET_FD, _LOCK_FD = 3, 4, 5, 6


def main() -> None:
    os.umask(0o022)
    os.closerange(_LOCK_FD + 1, os.sysconf("SC_OPEN_MAX"))  # whatever the host itself inherited
    plan = from_json(sys.stdin.buffer.read())
    compile_guest()
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if (template := os.fork()) == 0:
        _confine(plan)
    os.close(_TEMPLATE_FD)
    family = Family()
    while _HOST_FD not in select.select([_HOST_FD, signals], [], [])[0]:
        if signal.SIGTERM in os.read(signals, 1 << 16) or not _bury_orphans(family, template):
            break
    family.end()
    if select.select([_HOST_FD], [], [], 0)[0]:  # otherwise the host does it, and faster
        _remove(plan["folder"])
    os._exit(0)


def _confine(plan: Json) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        Steps([_RULESET_FD]).run(plan["steps"])
        for fd in (_HOST_FD, _RULESET_FD, _LOCK_FD):
            os.close(fd)
        command = layer.command(plan["layer"], "landlock.template", str(_TEMPLATE_FD), *plan["arguments"])
        os.execve(command[0], command, plan["env"])
    except OSError as error:
        print(error.strerror, file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _bury_orphans(family: Family, template: int) -> bool:
    """Kills what a dead broker has left. Its supervisor dies with it, which wakes us. Says if the template lives."""
    while pid := os.waitpid(-1, os.WNOHANG)[0]:
        if pid == template:
            return False
    for pid in family.orphans(template):
        with suppress(OSError):
            family.kill(pid, signal.SIGKILL)
    return True


def _remove(top: str) -> None:
    """The next start removes what this cannot."""
    import shutil

    with suppress(RecursionError):
        for folder, _, _ in os.walk(top):
            with suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(top, ignore_errors=True)
