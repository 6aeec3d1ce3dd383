"""Gives a restored image random numbers of its own, except from the generators that a cell has seeded."""

import ctypes
import os
import sys

from ..light import Any, Callable, suppress

# For each module with a generator of its own: the functions that seed it, read its state and set its state.
_FUNCTIONS = {
    "random": ("seed", "getstate", "setstate"),
    "numpy.random": ("seed", "get_state", "set_state"),
    "torch": ("manual_seed", "get_rng_state", "set_rng_state"),
    "polars": ("set_random_seed",),
}
_seeded: set[str] = set()


def watch(module: Any) -> None:
    """Notes from now on whether the generator was seeded, which its state does not show."""
    name = module.__name__
    # Libraries often put a generator back after borrowing it.
    borrowed: list[object] = []

    def on_seed(arguments: list[object], _: object) -> None:
        (_seeded.add if arguments and arguments[0] is not None else _seeded.discard)(name)

    def on_read(_: list[object], state: object) -> None:
        if name not in _seeded:
            borrowed[:] = [*borrowed[-3:], state]

    def on_set(arguments: list[object], _: object) -> None:
        (_seeded.discard if any(state is arguments[0] for state in borrowed) else _seeded.add)(name)

    for function, after in zip(_FUNCTIONS[name], (on_seed, on_read, on_set), strict=False):
        setattr(module, function, _followed_by(getattr(module, function), after, name, function))


def _followed_by(function: Any, after: Callable[[list[object], object], None], module: str, name: str) -> object:
    def watched(*arguments: object, **options: object) -> object:
        result = function(*arguments, **options)
        after([*arguments, *options.values()], result)
        return result

    watched.__module__, watched.__doc__ = module, function.__doc__
    watched.__name__ = watched.__qualname__ = name
    vars(watched).update(__wrapped__=function)
    return watched


def seeded() -> list[str]:
    """Returns those whose state can be read."""
    return sorted(name for name in _seeded if len(_FUNCTIONS[name]) > 1)


def reseed(even_seeded: bool) -> None:
    modules: dict[str, Any] = sys.modules
    if even_seeded:
        _seeded.clear()
    names = (_FUNCTIONS.keys() & modules.keys()) - _seeded
    if "random" in names:
        modules["random"].seed()
    if "numpy.random" in names:
        modules["numpy.random"].seed(modules["numpy"].frombuffer(os.urandom(32), "u4"))
    if "torch" in names:
        modules["torch"].seed()
    if "polars" in names:
        modules["polars"].set_random_seed(int.from_bytes(os.urandom(8), "little"))
    _seeded.difference_update(names)


def refresh() -> None:
    """The C library's state for getrandom needs nothing, as Linux wipes it in a fork."""
    reseed(even_seeded=False)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["_name_sequence"] = None
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
    if ssl := sys.modules.get("_ssl"):  # which may have OpenSSL built in
        ssl.RAND_add(os.urandom(48), 48.0)
    if sqlite := sys.modules.get("_sqlite3"):
        with suppress(OSError, AttributeError):  # a build may hide the function
            ctypes.CDLL(vars(sqlite).get("__file__"), os.RTLD_NOLOAD).sqlite3_randomness(0, None)
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(maxsplit=5)[5].strip() for line in maps if b"/libcrypto" in line}
    for path in paths:
        with suppress(OSError, AttributeError):
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).RAND_poll()
