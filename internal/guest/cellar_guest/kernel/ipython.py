"""Loads the real IPython when a cell first needs it. That takes as long as thousands of plain cells."""

import sys
from importlib.machinery import PathFinder

from ..light import Any, Callable
from .channel import channel

_shell: Any = None


def is_installed() -> bool:
    return _shell is not None or PathFinder.find_spec("IPython") is not None


def is_loaded() -> bool:
    return _shell is not None


def shell() -> Any:
    global _shell
    if _shell is None:
        if getattr(sys.modules.get("IPython"), "is_stand_in", False):  # pip has installed the real one since
            for name in [name for name in sys.modules if name.partition(".")[0] == "IPython"]:
                del sys.modules[name]
        from . import ipython_shell

        _shell = ipython_shell.start()
    return _shell


def autoreloads() -> bool:
    magics = _shell.magics_manager.registry.get("AutoreloadMagics") if _shell is not None else None
    return bool(getattr(getattr(magics, "_reloader", None), "enabled", False))


def shows_all_values() -> bool:
    """Notebooks set this on the shell's class, which needs no shell, or with %config."""
    kind = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return getattr(_shell or kind, "ast_node_interactivity", None) == "all"


def own_names() -> list[str]:
    """Returns the names that IPython has put among the user's."""
    return list(_shell.user_ns_hidden) + ["__builtin__"] if _shell is not None else []


class Events:
    """Tells IPython's extensions, such as autoreload, when a cell begins and ends."""

    def __init__(self, code: str, number: int) -> None:
        self._cell = (code, number)

    def __enter__(self) -> None:
        if _shell is not None:
            _shell.begin_cell(*self._cell)

    def __exit__(self, *_: object) -> None:
        if _shell is not None:
            _shell.end_cell()


def load_before_displays(functions: Any) -> None:
    """IPython's display functions only print until there is a shell."""
    import functools

    def loading(function: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(function)
        def call(*arguments: object, **options: object) -> object:
            if channel.pid:  # a template has no cells
                shell()
            return function(*arguments, **options)

        return call

    for name in ("display", "clear_output", "publish_display_data"):
        setattr(functions, name, loading(getattr(functions, name)))
