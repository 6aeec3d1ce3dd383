"""Sets a sandbox up inside an image, once the bootstrap has unpacked the guest there."""

import glob
import importlib.util
import json
import os
import resource
import site
import sys
import sysconfig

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
    folder = supervisor["layer"]
    prefixes = [path for path in plan["prefixes"] if os.path.isdir(path)]
    candidates = (*map(layer.site_packages, prefixes), *site.getsitepackages(), site.USER_SITE)
    site_dirs = [path for path in candidates if path and os.path.isdir(path)]
    layer.create(folder, folder, _base_executable(), site_dirs, [plan["guest"], *_pip_wheel()])

    for name in ("PYTHONSAFEPATH", "PIP_USER", "PIP_TARGET", "PIP_PREFIX"):  # these would go round the layer
        os.environ.pop(name, None)
    scripts = [f"{path}/bin" for path in prefixes]
    os.environ["PATH"] = ":".join([f"{folder}/bin", *scripts, os.environ.get("PATH", os.defpath)])
    os.environ.update(plan.pop("env"))
    if processes := plan["processes"]:
        ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        hard = processes + _SUPERVISOR_PROCESSES
        if ceiling == resource.RLIM_INFINITY or hard <= ceiling:  # otherwise a stricter limit already holds
            resource.setrlimit(resource.RLIMIT_NPROC, (processes, hard))
    command = layer.command(folder, "standalone", json.dumps(plan))
    os.execv(command[0], command)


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
