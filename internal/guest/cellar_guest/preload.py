"""Imports and exercises modules once, so that forked kernels find the work done."""

import importlib
import io
import sys

from . import late
from .kernel import display, libraries
from .light import Any


def load(modules: list[str], optional: bool = False) -> str:
    """With `optional`, returns what failed instead of exiting."""
    libraries.install()
    failures = []
    for name in modules:
        try:
            importlib.import_module(name)
            if name == "matplotlib":
                importlib.import_module("matplotlib.pyplot")
        except (Exception, SystemExit) as error:
            # The host reads the last line alone, and NumPy's errors have dozens.
            failure = f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
            if not optional:
                fix = "install it with Environment.Packages, or leave it out"
                raise SystemExit(f"cannot preload {failure}; {fix}") from None
            failures.append(failure)
    if modules:
        try:
            for _ in range(3):  # the interpreter specialises code that has run a few times
                display.bundle(exercise())
            _draw()
        except Exception:
            pass  # only speed depends on it, and a version may lack what is exercised
    return "; ".join(failures)


def finish() -> None:
    """Imports what else forks will need, and gets the heap ready for them."""
    from . import immortal

    late.load()
    immortal.freeze()


def exercise() -> object:
    """Does what a first cell typically does. A spare does it again, to take the page faults in advance."""
    pandas: Any = sys.modules.get("pandas")
    if pandas is None:
        return 0
    table = pandas.read_csv(io.StringIO("name,count,price\nx,1,2.5\ny,2,4.0\nx,3,0.5\n"))
    table.groupby("name")["price"].mean()
    table = pandas.DataFrame({"name": ["x", "y", "x"], "count": [1, 2, 3]})
    str(table.groupby("name")["count"].sum())
    return table.groupby("name").sum()


def _draw() -> None:
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return
    pandas: Any = sys.modules.get("pandas")
    figure, axes = pyplot.subplots()
    axes.plot([0, 1], label="line")
    if pandas is not None:
        pandas.Series([1, 2]).plot.bar(ax=axes)
    axes.legend()
    display.bundle(figure)
    pyplot.close(figure)
    # Or every fork would begin by closing these fonts.
    sys.modules["matplotlib.font_manager"]._get_font.cache_clear()
