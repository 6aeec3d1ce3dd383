"""Writes and loads the image of a kernel that has only done its imports, which the host keeps in its cache.

It is one file: the pages, the description, where that begins, and the host's checksum.
"""

import errno
import os
import sys

from .. import late
from ..imaging import Unable
from ..imaging.key import PAGE
from ..light import from_json, suppress, to_json
from ..wire import Json
from .context import Context
from .kernels import Kernel
from .link import Call

_PLACE_BYTES, _CHECKSUM_BYTES = 8, 4
_RETRY_SECONDS = 0.002


class _File:
    """A store that lays its parts end to end, and names each by its offset."""

    mappable = True

    def __init__(self, fd: int) -> None:
        self._fd, self.size = fd, 0

    def add(self, content: bytes | bytearray | memoryview) -> str:
        start = self.size
        with open(self._fd, "wb", closefd=False) as file:
            file.seek(start)
            file.write(content)
        self.size += len(content) + -len(content) % PAGE
        return str(start)

    def keep(self, name: str) -> None:
        raise Unable("it has been saved before")

    def share(self, name: str) -> bool:
        return False

    def open(self, name: str) -> int:
        return os.dup(self._fd)


def serve(context: Context, kernel: Kernel, call: Call, operation: str) -> None:
    """The file is closed before any cell runs, since a cell could open it again for writing."""
    try:
        (_write if operation == "write_image" else _load)(context, kernel)
        call.finish()
    except BlockingIOError:
        context.loop.after(_RETRY_SECONDS, lambda: serve(context, kernel, call, operation))
        return
    except Exception as error:
        call.fail(OSError(errno.EIO, repr(error)))
    os.close(context.cached_image)
    context.cached_image = -1


def _write(context: Context, kernel: Kernel) -> None:
    frozen, file = kernel.freeze(), _File(context.cached_image)
    try:
        image = frozen.write(file)
    finally:
        frozen.close()
    if frozen.missing or image["nameless"]:
        raise Unable("a module holds what one file cannot")
    for run in (*image["runs"], *image["spans"]):
        run[2:4] = 0, int(image["parts"][run[2]]) + run[3]
    for mapped in image["files"]:
        mapped.pop("part", None)  # so that an update of the system's libraries outdates it
    image |= {"parts": ["all"], "digests": "", "base": {}, "sources": _sources(context)}
    file.add(to_json(image) + file.size.to_bytes(_PLACE_BYTES, "little"))


def _sources(context: Context) -> Json:
    """Stamps the files that the template imported, and the folders where it would find others."""
    stamps = {}
    own = tuple(f"{folder}/" for folder in (context.layer, *context.roots.values()))
    for path in (*late.PATH, *(vars(module).get("__file__") for module in _modules())):
        if isinstance(path, str) and not path.startswith(own):
            stamps[path] = _stamp(path)
    return stamps


def _modules() -> list[object]:
    return [module for module in sys.modules.values() if type(module) is type(sys)]


def _stamp(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_ctime_ns
    return 0


def _load(context: Context, kernel: Kernel) -> None:
    fd = context.cached_image
    size = os.fstat(fd).st_size
    end = size - _PLACE_BYTES - _CHECKSUM_BYTES
    start = int.from_bytes(os.pread(fd, _PLACE_BYTES, end), "little")
    image = from_json(os.pread(fd, end - start, start)) | {"sizes": [size]}
    for path, stamp in image.pop("sources").items():
        if _stamp(path) != stamp:
            raise Unable(f"{path} has changed")
    kernel.load_image(image, _File(fd))
    kernel.wake(lambda _: None)  # if it dies, the first cell starts a plain one
