"""Makes popular libraries behave as they do in a notebook, once a cell imports them."""

import ctypes
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from ..light import Any, Callable, Sequence, signal, suppress
from ..recovery import randomness
from . import awaiting, edits, figures, ipython, source
from .display import display

# Outside a notebook, a table hides whatever does not fit a terminal.
_COLUMNS = 20
_SIGACTION_SIZE = 256
# Where the pid is in struct global_state of numexpr's module.hpp, counted in ints.
_NUMEXPR_PID = 13
# What SIGINT does once polars has put its handler before Python's.
_interrupt_action: list[Any] = []


def _pandas(pandas: Any) -> None:
    pandas.set_option("display.max_columns", _COLUMNS)


def _polars(polars: Any) -> None:
    randomness.watch(polars)
    os.environ.setdefault("POLARS_FMT_MAX_COLS", str(_COLUMNS))
    os.environ.setdefault("POLARS_TABLE_WIDTH", str(20 * _COLUMNS))
    signal.siginterrupt(signal.SIGINT, True)
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_SIZE)
    if callable(signal.getsignal(signal.SIGINT)) and sigaction(signal.SIGINT, None, action) == 0:
        _interrupt_action[:] = sigaction, action


def hook_interrupt() -> None:
    """Puts back polars' handler, which signal.signal removes. Without it only a kill ends a query."""
    if _interrupt_action:
        sigaction, action = _interrupt_action
        sigaction(signal.SIGINT, action, None)


def _load_as_script(load: Callable[[], None]) -> None:
    """Where __main__ has no file, DuckDB fills stdout with a progress bar."""
    main, marker = vars(sys.modules["__main__"]), "<cell>"
    main.setdefault("__file__", marker)
    try:
        load()
    finally:
        if main.get("__file__") is marker:
            del main["__file__"]


def _duckdb(duckdb: Any) -> None:
    from .queries import remember_connections

    remember_connections(duckdb)


def _matplotlib(backend_bases: Any) -> None:
    # Every back end without a window inherits this, so matplotlib.use("Agg") changes nothing.
    backend_bases.FigureManagerBase.show = lambda manager: figures.show(manager.canvas.figure, display)


def _load_without_font_cache_notice(load: Callable[[], None]) -> None:
    """A sandbox with no template builds that cache anew, and says so whenever it is slow."""
    import logging

    logging.getLogger("matplotlib.font_manager").addFilter(lambda record: "font cache" not in str(record.msg))
    load()


def _plotly(basedatatypes: Any) -> None:
    import json

    def forms(figure: Any, **_: object) -> dict[str, object]:
        return {
            "application/vnd.plotly.v1+json": json.loads(figure.to_json()),
            "text/html": figure.to_html(full_html=False, include_plotlyjs="cdn"),
            "text/plain": f"<plotly Figure with {len(figure.data)} traces>",
        }

    basedatatypes.BaseFigure._repr_mimebundle_ = forms
    basedatatypes.BaseFigure._ipython_display_ = None
    basedatatypes.BaseFigure.show = _show_plotly


def _show_plotly(fig: object, *_: object, **__: object) -> None:
    if isinstance(fig, (dict, list)):
        fig = __import__("plotly.graph_objects").graph_objects.Figure(fig)
    display(fig)


def _plotly_renderers(renderers: Any) -> None:
    renderers.show = _show_plotly


def _plotly_offline(offline: Any) -> None:
    offline.iplot = lambda figure_or_data, *_, **__: _show_plotly(figure_or_data)
    offline.init_notebook_mode = lambda connected=False: None


def _pillow(image: Any) -> None:
    image.Image.show = lambda picture, *_, **__: display(picture)


def _altair(altair: Any) -> None:
    altair.TopLevelMixin.show = lambda chart: display(chart)


def _bokeh_output(output: Any) -> None:
    output.run_notebook_hook = lambda *_, **__: None  # each display loads BokehJS by itself


def _bokeh_showing(showing: Any) -> None:
    def show(plot: Any, state: Any, *_: object, **__: object) -> None:
        page = __import__("bokeh.embed").embed.file_html(plot, "cdn")
        display({"text/html": page, "text/plain": f"<bokeh {type(plot).__name__}>"}, raw=True)
        if state.file:
            showing.save(plot, state=state)

    showing._show_with_state = show


def _tqdm_notebook(notebook: Any) -> None:
    """Nothing here can show a widget."""
    plain: Any = sys.modules["tqdm.std"]
    notebook.tqdm = notebook.tqdm_notebook = plain.tqdm
    notebook.trange = notebook.tnrange = plain.trange


def _numba(caching: Any) -> None:
    """numba caches a notebook's functions only under IPython's file names."""
    base = getattr(caching, "IPythonCacheLocator", None) or caching._IPythonCacheLocator

    class CellLocator(base):  # type: ignore[misc, valid-type]
        def get_cache_path(self) -> str:
            return os.path.expanduser("~/.cache/numba/cells")

        @classmethod
        def from_function(cls, function: object, file: str) -> object:
            return cls(function, file) if file.startswith("<cell ") else None

    caching.CacheImpl._locator_classes.append(CellLocator)


def _multiprocessing(context: Any) -> None:
    # Workers started any other way cannot find the functions that cells define.
    context._default_context._default_context = context._concrete_contexts["fork"]


def _offer_submodule(package: Any, name: str) -> None:
    """In a notebook something has always imported it, so cells use it after importing only its package."""
    if name not in vars(package):

        def find(wanted: str) -> object:
            if wanted != name:
                raise AttributeError(f"module {package.__name__!r} has no attribute {wanted!r}")
            __import__(f"{package.__name__}.{name}")
            return sys.modules[f"{package.__name__}.{name}"]

        vars(package).setdefault("__getattr__", find)


_ADAPTERS: dict[str, Callable[[Any], None]] = {
    "asyncio": awaiting.adapt_asyncio,
    "importlib": lambda package: _offer_submodule(package, "util"),
    "linecache": source.share_with,
    "random": randomness.watch,
    "numpy.random": randomness.watch,
    "torch": randomness.watch,
    "pandas": _pandas,
    "polars": _polars,
    "duckdb": _duckdb,
    "matplotlib.backend_bases": _matplotlib,
    "matplotlib.figure": figures.save_without_change,
    "matplotlib.font_manager": figures.adapt_fonts,
    "matplotlib.pyplot": figures.save_after_show,
    "plotly.basedatatypes": _plotly,
    "plotly.io._renderers": _plotly_renderers,
    "plotly.offline.offline": _plotly_offline,
    "PIL.Image": _pillow,
    "altair": _altair,
    "bokeh.io.output": _bokeh_output,
    "bokeh.io.showing": _bokeh_showing,
    "tqdm.notebook": _tqdm_notebook,
    "pytest": edits.adapt_pytest,
    "numba.core.caching": _numba,
    "IPython.core.display_functions": ipython.load_before_displays,
    "multiprocessing.context": _multiprocessing,
}
_LOADERS = {"matplotlib.font_manager": _load_without_font_cache_notice, "duckdb": _load_as_script}


def _adapt(module: ModuleType) -> None:
    with suppress(Exception):  # a version that has changed inside is better left as it is
        _ADAPTERS[module.__name__](module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "IPython" and _imported_by_cell() and PathFinder.find_spec(name, path) is None:
            from ..recovery import own_code

            return own_code.spec(name, os.path.join(os.path.dirname(__file__), "ipython_standin.py"))
        if name not in _ADAPTERS or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        if loader is None or not spec.has_location:
            return None

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            if name in _LOADERS:
                _LOADERS[name](lambda: loader.exec_module(module))
            else:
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
        count = os.environ.get("PYTHON_CPU_COUNT", "")
        if sys.version_info < (3, 13) and count.isdecimal():  # later versions read it themselves
            os.cpu_count = lambda: int(count)


def fit_memory(limit: int) -> None:
    """Tells DuckDB, which would plan for the host's memory and be killed where it could spill to disk."""
    if limit:
        os.environ.setdefault("SLURM_MEM_PER_NODE", str(limit // 10**6))


def keep_threads(old_pid: int) -> None:
    """numexpr takes a new pid for a fork, and would start a second set of threads that deadlocks with the first."""
    if path := getattr(sys.modules.get("numexpr.interpreter"), "__file__", None):
        with suppress(OSError, ValueError):
            state = (ctypes.c_int * (_NUMEXPR_PID + 1)).in_dll(ctypes.CDLL(path), "gs")
            if state[_NUMEXPR_PID] == old_pid:
                state[_NUMEXPR_PID] = os.getpid()


def reseed() -> None:
    """Gives a forked kernel its own random numbers."""
    modules: dict[str, Any] = sys.modules
    randomness.reseed(even_seeded=True)
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
