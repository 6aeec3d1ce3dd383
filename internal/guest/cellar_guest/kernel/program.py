"""Runs source in a fork as `python main.py` would, without the cost of starting an interpreter."""

import atexit
import builtins
import gc
import os
import signal
import sys
import types
from contextlib import suppress

from .. import late
from . import libraries
from .main import become_ordinary

_NAME = "main.py"
_USUAL = ("bisect", "collections", "functools", "heapq", "itertools", "math", "random", "re", "string", "typing")


def prepare() -> None:
    """Imports once what most programs would, each time."""
    for name in _USUAL:
        __import__(name)


def store(source: bytes) -> None:
    """Writes the file that a program may read itself from, as `inspect` and a spawned process do."""
    with suppress(FileExistsError), open(_NAME, "xb") as file:
        file.write(source)


def run(source: bytes) -> int:
    become_ordinary()
    libraries.reseed()
    late.allow_other_folders()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    atexit._clear()
    streams = [
        open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False),  # noqa: SIM115
        open(1, "w", encoding="utf-8", errors="surrogateescape", closefd=False),  # noqa: SIM115
        open(2, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False),  # noqa: SIM115
    ]
    for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
        vars(sys).update({name: stream, f"__{name}__": stream})
    sys.argv, sys.path = [_NAME], [os.getcwd(), *sys.path]
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    # The frames below us still use the old one's globals.
    _previous, module = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules["__main__"] = module
    vars(module).update(__builtins__=builtins, __file__=_NAME)
    code = _execute(source, vars(module))
    _shut_down(vars(module))
    for output in (sys.stdout, sys.stderr, *streams[1:]):
        with suppress(Exception):
            output.flush()
    return code


def _execute(source: bytes, namespace: dict[str, object]) -> int:
    depth, frame = 0, sys._getframe()
    while frame.f_back is not None:
        depth, frame = depth + 1, frame.f_back
    sys.setrecursionlimit(sys.getrecursionlimit() + depth + 1)
    try:
        exec(compile(source, _NAME, "exec", dont_inherit=True), namespace)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        import linecache
        import traceback

        linecache.cache[_NAME] = (len(source), None, source.decode(errors="replace").splitlines(keepends=True), _NAME)
        show = traceback.print_exception if sys.excepthook is sys.__excepthook__ else sys.excepthook
        show(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return 1
    return 0


def _shut_down(namespace: dict[str, object]) -> None:
    """Waits for threads, and lets files that were left open write what they hold."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    for name in reversed(list(namespace)):
        if name != "__builtins__":
            namespace[name] = None
    gc.collect(0)
