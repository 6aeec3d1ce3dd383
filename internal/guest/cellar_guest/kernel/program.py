"""Runs source in a fork as `python main.py` would, without the cost of starting an interpreter."""

import atexit
import builtins
import gc
import os
import signal
import site
import sys
import types
import weakref
from contextlib import suppress

from .. import late
from . import libraries
from .main import become_ordinary

_NAME = "main.py"
_FLUSH_FAILED = 120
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
    site.setquit()
    # The collections at the end must cost only what the program made.
    gc.freeze()
    # The frames below us still use the old one's globals.
    previous, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    namespace = vars(sys.modules["__main__"])
    namespace.update(__builtins__=builtins, __file__=os.path.abspath(_NAME))
    code = _execute(source, namespace)

    # These are the interpreter's own steps. A program's stdout may need its globals, or die with them.
    _flush(vars(sys).get("stdout"))
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    if not _flush(vars(sys).get("stdout"), vars(sys).get("stderr")):
        code = _FLUSH_FAILED
    _flush(*streams[1:])
    holder = _hold_weakly(namespace)
    gc.collect()  # which also orders a file before its buffer, so that the next one loses none of its content
    del namespace
    sys.modules["__main__"] = previous
    sys.stdin, sys.stdout, sys.stderr = streams
    gc.collect()
    if survivor := holder():
        for name in reversed(list(survivor.__globals__)):
            if name != "__builtins__":
                survivor.__globals__[name] = None
        gc.collect()
    _flush(*streams[1:])
    return code


def _hide_own_frames() -> None:
    """Gives the program the whole of the recursion limit, also of one that it sets."""
    depth, frame = 1, sys._getframe()  # some versions count the call of exec
    while frame.f_back is not None:
        depth, frame = depth + 1, frame.f_back
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit

    def setrecursionlimit(limit: int, /) -> None:
        set_limit(limit + depth if 0 < limit < 2**31 - depth else limit)

    setrecursionlimit(get_limit())
    vars(sys).update(setrecursionlimit=setrecursionlimit, getrecursionlimit=lambda: get_limit() - depth)


def _execute(source: bytes, namespace: dict[str, object]) -> int:
    _hide_own_frames()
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


def _flush(*outputs: object) -> bool:
    flushed = True
    for output in outputs:
        try:
            if output is not None and not getattr(output, "closed", False):
                output.flush()  # type: ignore[attr-defined]
        except Exception:
            flushed = False
    return flushed


def _hold_weakly(namespace: dict[str, object]) -> weakref.ref[types.FunctionType]:
    """Returns a way back to the globals, for when a library's cache or a thread keeps them alive."""
    holder = namespace["__holder__"] = types.FunctionType((lambda: None).__code__, namespace)
    return weakref.ref(holder)
