"""Replaces the kernel's interpreter with a fresh one, and hands it the variables and the rest of the cell.

A process cannot unload NumPy, so this is the only way for another version of a preloaded package to take effect.
"""

import importlib
import io
import linecache
import marshal
import os
import pickle
import signal
import sys
import tempfile
import types
import zlib
from contextlib import suppress
from typing import Any

from .. import layer
from ..recovery import handles, threads
from .channel import channel

_MOST_BYTES = 64 << 20


class _Bounded(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise pickle.PicklingError("the variables are too large")
        return super().write(data)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, replaced: set[str]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._replaced = replaced

    def reducer_override(self, value: Any) -> Any:
        is_module = isinstance(value, types.ModuleType)
        origin = value.__name__ if is_module else getattr(value, "__module__", None) or type(value).__module__
        if origin == "__main__" and isinstance(value, types.FunctionType) and not value.__closure__:
            names = ("__defaults__", "__kwdefaults__", "__annotations__", "__doc__")
            attributes = {name: getattr(value, name) for name in names}
            return _function, (marshal.dumps(value.__code__),), (vars(value), attributes)
        if origin == "__main__" or origin.partition(".")[0] in self._replaced:
            raise pickle.PicklingError(f"a variable holds something from {origin}")
        return (importlib.import_module, (origin,)) if is_module else NotImplemented


def _function(code: bytes) -> object:
    return types.FunctionType(marshal.loads(code), vars(sys.modules["__main__"]))


def attempt(
    kernel: str, replaced: set[str], variables: dict[str, Any], work: object, workspace: str, env: dict[str, str]
) -> None:
    """Returns only if something would be lost."""
    # If the new interpreter fails and the standby takes over, it must not try again.
    tried = (
        f"{sys.prefix}/handover-{zlib.crc32(kernel.encode())}-{os.stat(layer.site_packages(sys.prefix)).st_mtime_ns}"
    )
    if os.path.exists(tried) or threads.python_threads() or handles.has_children():
        return
    sources = {name: entry for name, entry in linecache.cache.items() if name.startswith("<cell ")}
    # `import a.b` binds only a, and a fresh a may lack b.
    bound = {value.__name__ for value in variables.values() if isinstance(value, types.ModuleType)}
    submodules = [name for name in list(sys.modules) if name.rpartition(".")[0] in bound and _is_named(name, sources)]
    here = os.getcwd()
    with suppress(Exception), tempfile.TemporaryFile() as file:
        _Pickler(packed := _Bounded(), replaced).dump(variables)
        pickle.dump((work, (here, sys.path, sources, submodules, packed.getvalue())), file)
        file.seek(0)
        open(tried, "x").close()
        passed = (channel.socket.fileno(), file.fileno())
        try:
            os.chdir(workspace)
            for fd in passed:
                os.set_inheritable(fd, True)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until the new kernel can handle it
            command = layer.command(sys.prefix, "kernel.main", *map(str, passed))
            os.execve(command[0], command, env)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            os.set_inheritable(passed[0], False)
            os.chdir(here)


def _is_named(module: str, sources: dict[str, Any]) -> bool:
    return any(f"import {module}" in line for entry in sources.values() for line in entry[2])


def read(fd: int) -> tuple[Any, Any]:
    """Returns, in the new interpreter, the work that was handed over and what `unpack` takes."""
    with open(fd, "rb") as file:
        work, state = pickle.load(file)
    return work, state


def unpack(state: Any, namespace: dict[str, Any]) -> None:
    here, sys.path[:], sources, submodules, variables = state
    linecache.cache.update(sources)
    try:
        os.chdir(here)
        for name in submodules:
            importlib.import_module(name)
        namespace.update(pickle.loads(variables))
    except Exception as error:
        print(f"The variables do not load with the new packages: {type(error).__name__}: {error}", file=sys.stderr)
        os._exit(1)  # the standby still has them
