"""Shows each matplotlib figure once, as a PNG."""

import io
import sys
from _weakrefset import WeakSet

from ..light import Any, Callable

_CJK_FAMILIES = (
    "Noto Sans CJK",
    "Source Han Sans",
    "Noto Sans SC",
    "Noto Sans JP",
    "WenQuanYi",
    "Droid Sans Fallback",
    "PingFang",
    "Hiragino Sans",
    "IPAexGothic",
    "IPAGothic",
    "IPAPGothic",
    "VL Gothic",
    "NanumGothic",
    "AR PL",
    "Noto Serif CJK",
)
# The figures that were displayed, and have not been drawn since. Drawing clears the mark that a change leaves.
_rendered: "WeakSet[Any]" = WeakSet()
# The figure that was shown last, until another is begun.
_latest: list[Any] = []


def _registry() -> Any:
    return getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)


def any_open() -> bool:
    registry = _registry()
    return registry is not None and bool(registry.figs)


def is_figure(value: object) -> bool:
    figure = getattr(sys.modules.get("matplotlib.figure"), "Figure", None)
    return figure is not None and isinstance(value, figure)


def forms(figure: Any) -> dict[str, Any]:
    if _is_blank(figure):
        return {"text/plain": repr(figure)}
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    figure.canvas.mpl_connect("draw_event", _on_draw)
    _mark_rendered(figure)
    return {"image/png": png.getvalue(), "text/plain": repr(figure)}


def _is_blank(figure: Any) -> bool:
    return len(figure.get_children()) <= 1  # its background


def _on_draw(event: Any) -> None:
    _rendered.discard(event.canvas.figure)


def _mark_rendered(figure: Any) -> None:
    figure.stale = False
    _rendered.add(figure)


def _is_rendered(figure: Any) -> bool:
    return not figure.stale and figure in _rendered


def show(figure: Any, display: Callable[[object], object]) -> None:
    """Displays a figure unless it is blank or was displayed as it is now, and closes it."""
    _registry().destroy_fig(figure)
    if not _is_blank(figure):
        _latest[:] = [figure]
        if not _is_rendered(figure):
            display(figure)


def show_open(display: Callable[[object], object]) -> None:
    for manager in sorted(_registry().get_all_fig_managers(), key=lambda manager: manager.num):
        show(manager.canvas.figure, display)


def close_all() -> None:
    _registry().destroy_all()


class _Unchanged:
    """Saving marks a figure as changed, and one that was displayed would be shown again."""

    def __init__(self, figure: Any) -> None:
        self._figure = figure

    def __enter__(self) -> None:
        self._rendered = _is_rendered(self._figure)

    def __exit__(self, *_: object) -> None:
        if self._rendered:
            _mark_rendered(self._figure)


def save_without_change(module: Any) -> None:
    import functools

    save = module.Figure.savefig

    @functools.wraps(save)
    def savefig(figure: Any, *args: object, **options: object) -> None:
        with _Unchanged(figure):
            save(figure, *args, **options)

    module.Figure.savefig = savefig


def save_after_show(pyplot: Any) -> None:
    """Makes plt.savefig() save the chart just shown, where it would write a blank picture."""
    import functools

    save, new_manager = pyplot.savefig, pyplot.new_figure_manager

    @functools.wraps(save)
    def savefig(*args: object, **options: object) -> object:
        if _latest and not any_open():
            return _latest[0].savefig(*args, **options)
        with _Unchanged(pyplot.gcf()):
            return save(*args, **options)

    @functools.wraps(new_manager)
    def new_figure_manager(*args: object, **options: object) -> object:
        _latest.clear()
        return new_manager(*args, **options)

    pyplot.savefig, pyplot.new_figure_manager = savefig, new_figure_manager


def adapt_fonts(font_manager: Any) -> None:
    said: set[str] = set()

    def is_news(record: Any) -> bool:
        message = record.getMessage()
        news = message not in said
        said.add(message)
        return news

    font_manager._log.addFilter(is_news)  # a missing font is reported for every label, hundreds of times
    _add_cjk_fallback(font_manager)


def _add_cjk_fallback(font_manager: Any) -> None:
    """Puts a CJK font behind whichever fonts are asked for, so that it outlasts a change of style."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.weight not in (400, "normal"), font.fname))
    path = next((font.fname for family in _CJK_FAMILIES for font in fonts if font.name.startswith(family)), None)
    find = getattr(font_manager.FontManager, "_find_fonts_by_props", None)
    if path is not None and find is not None:
        font_manager.FontManager._find_fonts_by_props = lambda *args, **options: [*find(*args, **options), path]
