"""Makes popular libraries behave as they do in a notebook, once a cell imports them."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import figures
from .display import display


def _pandas(pandas: Any) -> None:
    # Outside a notebook it hides whatever does not fit a terminal of 80 columns.
    pandas.set_option("display.max_columns", 20)


def _matplotlib(backend_bases: Any) -> None:
    # Every back end without a window inherits this, so matplotlib.use("Agg") changes nothing.
    backend_bases.FigureManagerBase.show = lambda manager: figures.show(manager.canvas.figure, display)


def _hide_font_cache_notice() -> None:
    """A sandbox with no template builds that cache anew, and says so whenever it is slow."""
    import logging

    logging.getLogger("matplotlib.font_manager").addFilter(lambda record: "font cache" not in str(record.msg))


def _plotly(basedatatypes: Any) -> None:
    def forms(figure: Any, **_: object) -> dict[str, object]:
        return {
            "application/vnd.plotly.v1+json": json.loads(figure.to_json()),
            "text/html": figure.to_html(full_html=False, include_plotlyjs="cdn"),
            "text/plain": f"<plotly Figure with {len(figure.data)} traces>",
        }

    basedatatypes.BaseFigure._repr_mimebundle_ = forms
    basedatatypes.BaseFigure.show = lambda figure, *_, **__: display(figure)


def _pillow(image: Any) -> None:
    image.Image.show = lambda picture, *_, **__: display(picture)


def _ipython(module: Any) -> None:
    module.display = display


def _multiprocessing(context: Any) -> None:
    # Workers started any other way cannot find the functions that cells define.
    context._default_context._default_context = context._concrete_contexts["fork"]


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "pandas": _pandas,
    "matplotlib.backend_bases": _matplotlib,
    "matplotlib.font_manager": figures.adapt_fonts,
    "matplotlib.pyplot": figures.save_after_show,
    "plotly.basedatatypes": _plotly,
    "PIL.Image": _pillow,
    "IPython.core.display_functions": _ipython,
    "multiprocessing.context": _multiprocessing,
}


def _adapt(module: ModuleType) -> None:
    with suppress(Exception):  # a version that has changed inside is better left as it is
        _ADAPTERS[module.__name__](module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "IPython" and _imported_by_cell() and PathFinder.find_spec(name, path) is None:
            return importlib.util.spec_from_file_location(name, os.path.join(os.path.dirname(__file__), "ipython.py"))
        if name not in _ADAPTERS or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        if loader is None or not spec.has_location:
            return None

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            if name == "matplotlib.font_manager":
                _hide_font_cache_notice()
            loader.exec_module(module)
            _adapt(module)

        loader.exec_module = exec_module
        return spec


def _imported_by_cell() -> bool:
    """Libraries that look for IPython must go on finding none."""
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame.f_code.co_filename.startswith("<cell ")


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        for name in _ADAPTERS.keys() & sys.modules.keys():
            _adapt(sys.modules[name])


def reseed() -> None:
    """Gives a forked kernel its own random numbers. fork itself does that only for `random`."""
    modules: dict[str, Any] = sys.modules
    if "numpy.random" in modules:
        modules["numpy.random"].seed(memoryview(os.urandom(32)).cast("I").tolist())
    if "torch" in modules:
        modules["torch"].seed()
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
