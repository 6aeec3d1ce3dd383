"""What an image needs of the place where it is restored."""

import os
import sys
import zlib

from .. import late
from ..light import suppress
from ..wire import Json
from . import Unable, obstacle

# Raised whenever a description, or what a supervisor says to a waking kernel, changes its meaning.
FORMAT = 1
# Libraries choose their instructions once, by these. The other flags come and go with updates of Linux.
_INSTRUCTIONS = (
    *("abm", "adx", "aes", "amx", "apx", "avx", "bmi", "clflushopt", "clwb", "cx16", "f16c", "fma", "fsgsbase", "gfni"),
    *("movbe", "movdir", "pclmul", "pni", "popcnt", "rdpid", "rdrand", "rdseed", "rdtscp", "rtm", "sha", "sse", "ssse"),
    *("vaes", "vpclmul", "waitpkg", "xsave", "ospke"),
)
_SAMPLE_BYTES = 4096


def describe(layer: str, roots: dict[str, str]) -> Json:
    return {
        "format": FORMAT,
        "python": sys.version,
        "processor": _processor(),
        "packages": sorted(_packages(layer)),
        "places": [layer, *sorted(roots.values())],
    }


def check(saved: Json, layer: str, roots: dict[str, str]) -> None:
    if reason := obstacle():
        raise Unable(reason)
    here = describe(layer, roots)
    if saved["format"] != FORMAT:
        raise Unable(f"its memory is stored in format {saved['format']}, and this Cellar reads format {FORMAT}")
    if saved["python"] != here["python"]:
        raise Unable(f"it was saved under Python {saved['python'].split()[0]}, and this is another Python")
    if saved["processor"] != here["processor"]:
        raise Unable("it was saved on another kind of processor")
    # Its packages are partly imported, and the rest must come from the same version. A new one does no harm.
    if gone := sorted(set(saved["packages"]) - set(here["packages"])):
        raise Unable(f"it was saved with {', '.join(gone[:3])}, which the environment no longer has")
    if saved["places"] != here["places"]:
        raise Unable("the sandbox's folders are in other places now")


def _processor() -> str:
    with open("/proc/cpuinfo", "rb") as file:
        flags = next(line for line in file if line.startswith(b"flags")).decode().split()
    return " ".join(sorted(flag for flag in flags if flag.startswith(_INSTRUCTIONS)))


def _packages(layer: str) -> set[str]:
    """Leaves out those that were installed in the sandbox, which are saved with its files."""
    found: set[str] = set()
    for folder in late.PATH:
        if not folder.startswith(f"{layer}/"):
            with suppress(OSError):
                names = os.listdir(folder)
                found.update(name.rpartition(".")[0] for name in names if name.endswith((".dist-info", ".egg-info")))
    return found


def pythons_paths() -> tuple[str, ...]:
    """Returns how the paths begin that belong to the interpreter or a package, rather than to the system."""
    folders = [folder for folder in (*late.PATH, sys.base_prefix) if folder not in ("", "/", "/usr")]
    return os.readlink("/proc/self/exe"), *(f"{os.path.realpath(folder)}/" for folder in folders)


def sample(path: str) -> int:
    """Tells a library that was only installed again from another build. Its first page holds the build's id."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        fd = file.fileno()
        last = max(os.fstat(fd).st_size - _SAMPLE_BYTES, 0)
        return zlib.crc32(os.pread(fd, _SAMPLE_BYTES, 0) + os.pread(fd, _SAMPLE_BYTES, last))
