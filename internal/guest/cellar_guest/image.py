"""Sets a sandbox up inside an image, once the bootstrap has unpacked the guest there."""

import ctypes
import errno
import glob
import importlib.util
import json
import os
import resource
import site
import struct
import sys
import sysconfig
from contextlib import suppress

from . import layer
from .wire import Json

_SUPERVISOR_PROCESSES = 8


def main(plan: Json) -> None:
    """Builds the package layer over this interpreter's packages, and starts again on the layer's."""
    supervisor = plan["supervisor"]
    for root in supervisor["roots"].values():
        os.makedirs(root, exist_ok=True)
        if not os.access(root, os.W_OK):
            raise PermissionError(f"user {os.getuid()} cannot write to {root}")
    if supervisor["roots"]["."] == "/workspace":  # otherwise the machine is not ours
        with suppress(OSError):  # the image has files there, or the back end has mounted the workspace
            os.symlink("/workspace", "/mnt/data")
            os.chmod("/mnt", 0o555)
    folder = supervisor["layer"]
    prefixes = [path for path in plan.get("prefixes", []) if os.path.isdir(path)]
    candidates = (*map(layer.site_packages, prefixes), *site.getsitepackages(), site.USER_SITE)
    site_dirs = [path for path in candidates if path and os.path.isdir(path)]
    layer.create(folder, folder, _base_executable(), site_dirs, [plan["guest"], *_pip_wheel()])

    for name in ("PYTHONSAFEPATH", "PIP_USER", "PIP_TARGET", "PIP_PREFIX"):  # these would go round the layer
        os.environ.pop(name, None)
    scripts = [f"{path}/bin" for path in prefixes]
    os.environ["PATH"] = ":".join([f"{folder}/bin", *scripts, os.environ.get("PATH", os.defpath)])
    os.environ.update(plan.pop("env"))
    if processes := plan.get("processes"):
        ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        hard = processes + _SUPERVISOR_PROCESSES
        if ceiling == resource.RLIM_INFINITY or hard <= ceiling:  # otherwise a stricter limit already holds
            resource.setrlimit(resource.RLIMIT_NPROC, (processes, hard))
    # A core limit of 1, unlike 0, also stops dumps to a host's crash handler.
    for kind, most in ((resource.RLIMIT_CORE, 1), (resource.RLIMIT_NOFILE, 4096)):
        hard = resource.getrlimit(kind)[1]
        limit = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (limit, limit))
    if os.getpid() == 1:
        _shield_limits()
    command = layer.command(folder, "standalone", json.dumps(plan))
    os.execv(command[0], command)


def _shield_limits() -> None:
    """Refuses prlimit aimed at the supervisor, which the kernel allows as it shares a uid with user code."""
    from .native import linux

    calls = {"x86_64": (0xC000003E, 302), "aarch64": (0xC00000B7, 261)}
    if os.uname().machine not in calls:
        return
    architecture, prlimit = calls[os.uname().machine]
    load, equals, verdict, refuse, allow = 0x20, 0x15, 0x06, 0x50000 | errno.EPERM, 0x7FFF0000
    program = (
        (load, 0, 0, 4),
        (equals, 0, 4, architecture),  # another architecture has other numbers, so none of its calls pass
        (load, 0, 0, 0),
        (equals, 0, 3, prlimit),
        (load, 0, 0, 16),
        (equals, 0, 1, 1),  # the process id
        (verdict, 0, 0, refuse),
        (verdict, 0, 0, allow),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    # An emulator, as for an image of another architecture, has no seccomp. The container's limits hold without it.
    with suppress(OSError):
        linux.prctl(linux.PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))


def _base_executable() -> str:
    executable = os.path.realpath(sys.executable)
    if sys.prefix != sys.base_prefix and executable.startswith(sys.prefix + "/"):  # a venv made with --copies
        return f"{sys.base_prefix}/bin/python3.{sys.version_info[1]}"
    return executable


def _pip_wheel() -> list[str]:
    if importlib.util.find_spec("pip"):
        return []
    folders = (f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled", "/usr/share/python-wheels")
    return [wheel for folder in folders for wheel in glob.glob(f"{folder}/pip-*.whl")][:1]
