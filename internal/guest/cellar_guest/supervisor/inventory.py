"""Describes what is in the sandbox."""

import os
import sys
from contextlib import suppress

from .. import layer
from ..wire import Json
from .context import Context
from .memory import disk_in_use, read_fields
from .processes import cpu_seconds


def describe_python(context: Context, request: Json) -> Json:
    reply: Json = {"python": ".".join(map(str, sys.version_info[:3]))}
    if "packages" in request["wanted"]:
        reply["packages"] = _packages(context)
    return reply


def describe(context: Context, request: Json) -> Json:
    wanted, reply = request["wanted"], describe_python(context, request)
    # Under a broker, too, /proc shows nothing above us.
    if os.getpid() != 1 and (sys.platform != "linux" or os.path.exists(f"/proc/{os.getppid()}")):
        # The processes and the scratch file system are not the sandbox's alone.
        return reply
    if "memory" in wanted:
        pids = [name for name in os.listdir("/proc") if name.isdigit()]
        reply["memory"] = sum(read_fields(f"/proc/{pid}/smaps_rollup").get(b"Pss", 0) for pid in pids)
    if "cpu_seconds" in wanted:
        reply["cpu_seconds"] = cpu_seconds()
    if "disk" in wanted:
        reply["disk"] = disk_in_use(context.roots["/tmp"])
    return reply


def _packages(context: Context) -> list[str]:
    versions: dict[str, str] = {}
    for folder in (layer.site_packages(context.layer), *sys.path):
        with suppress(OSError):
            for entry in os.listdir(folder):
                stem, _, suffix = entry.rpartition(".")
                name, _, version = stem.partition("-")
                if suffix in ("dist-info", "egg-info") and version:
                    versions.setdefault(name.lower().replace("_", "-"), version.partition("-")[0])
    return sorted(f"{name}=={version}" for name, version in versions.items())
