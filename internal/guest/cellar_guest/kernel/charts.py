"""Describes a matplotlib figure as E2B's SDKs read it: the type of chart, its axes and its series."""

import math
import re
from typing import Any

from matplotlib import category, collections, container, dates, lines, patches, text, ticker

Json = dict[str, Any]

_MAX_POINTS = 250_000
_UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def describe(figure: Any) -> Json | None:
    charts = [_chart(axes) for axes in figure.get_axes() if axes.get_label() != "<colorbar>"]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None


def _chart(axes: Any) -> Json:
    chart: Json = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    drawn = [*axes.lines, *axes.patches, *axes.collections, *axes.images, *axes.artists]
    drawn = [each for each in drawn if not isinstance(each, (text.Text, patches.Shadow))]
    marks = [each for each in drawn if not _is_rule(each)]

    def only(artists: list[Any], *kinds: type) -> bool:
        return bool(artists) and all(isinstance(each, kinds) for each in artists)

    if only(drawn, lines.Line2D):
        chart.update(_points(axes, "line", "Line", [(line, line.get_xydata()) for line in marks or drawn]))
    elif only(drawn, lines.Line2D, patches.PathPatch) and axes.lines:
        chart.update(_boxes(axes))
    elif only(marks, collections.PathCollection):
        chart.update(_points(axes, "scatter", "Group", [(each, each.get_offsets()) for each in marks]))
    elif only(marks, patches.Wedge):
        chart["type"] = "pie"
        for wedge in marks:
            angle = round(abs(float(wedge.theta2) - float(wedge.theta1)), 4)  # matplotlib works in single precision
            chart["elements"].append({"label": wedge.get_label(), "angle": angle, "radius": wedge.r})
    elif only(marks, patches.Rectangle):
        chart.update(_bars(axes))
    return chart


def _is_rule(artist: Any) -> bool:
    points: Any = artist.get_xydata() if isinstance(artist, lines.Line2D) else ()
    return len(points) == 2 and bool((points[0] == points[1]).any())


def _name(artist: Any, unnamed: str) -> str:
    label = artist.get_label()
    return unnamed if not label or label.startswith("_") else str(label)


def _labels(x_axis: Any, y_axis: Any) -> Json:
    found: Json = {}
    for name, axis in (("x", x_axis), ("y", y_axis)):
        label = axis.get_label_text()
        unit = _UNIT.search(label)
        found.update({f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])})
    return found


def _tick_labels(axis: Any) -> list[str]:
    return [label.get_text() for label in axis.get_majorticklabels()]


def _scale(axis: Any) -> str:
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return "datetime"
    ticks = list(axis.get_majorticklocs())
    if ticks and ticks == list(range(len(ticks))) and _tick_labels(axis) != [str(int(tick)) for tick in ticks]:
        return "categorical" if _has_names(axis) else str(axis.get_scale())
    return str(axis.get_scale())


def _has_names(axis: Any) -> bool:
    return isinstance(axis.get_major_locator(), (ticker.FixedLocator, category.StrCategoryLocator))


def _values(axis: Any, numbers: Any) -> list[Any]:
    """Turns places on an axis back into what was plotted there."""
    places = [None if place is None or not math.isfinite(place) else place for place in numbers.tolist()]
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return [None if place is None else dates.num2date(place).isoformat() for place in places]
    if isinstance(axis.get_major_locator(), category.StrCategoryLocator):
        names = dict(enumerate(_tick_labels(axis)))
        return [None if place is None else names.get(place, place) for place in places]
    return places


def _points(axes: Any, kind: str, unnamed: str, series: list[tuple[Any, Any]]) -> Json:
    if sum(len(points) for _, points in series) > _MAX_POINTS:
        raise ValueError("too many points")
    chart: Json = {"type": kind, **_labels(axes.xaxis, axes.yaxis), "elements": []}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale, ticks = _scale(axis), axis.get_majorticklocs()
        ticks = [dates.num2date(tick).isoformat() if scale == "datetime" else float(tick) for tick in ticks]
        chart.update({f"{name}_scale": scale, f"{name}_ticks": ticks, f"{name}_tick_labels": _tick_labels(axis)})
    for index, (artist, points) in enumerate(series):
        pairs = zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]), strict=True)
        drawn = [pair for pair in pairs if None not in pair]
        chart["elements"].append({"label": _name(artist, f"{unnamed} {index}"), "points": drawn})
    return chart


def _category(axis: Any, place: float) -> str:
    """Names a bar or a box by the nearest tick, or on an axis of numbers or dates by its own place."""
    if _has_names(axis) and (ticks := list(zip(axis.get_majorticklocs(), _tick_labels(axis), strict=False))):
        return min(ticks, key=lambda tick: abs(tick[0] - place))[1]
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return str(dates.num2date(place).isoformat())
    return f"{place:.12g}"


def _bars(axes: Any) -> Json:
    groups = [each for each in axes.containers if isinstance(each, container.BarContainer)]
    if not groups:
        return {}
    upright = groups[0].orientation != "horizontal"
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    elements = []
    for index, group in enumerate(groups):
        name = _name(group, f"Group {index}")
        for bar in group:
            value = float(bar.get_height() if upright else bar.get_width())
            place = bar.get_x() + bar.get_width() / 2 if upright else bar.get_y() + bar.get_height() / 2
            if math.isfinite(value):
                elements.append({"label": _category(across, place), "group": name, "value": value})
    return {"type": "bar", **_labels(across, along), "elements": elements}


def _boxes(axes: Any) -> Json:
    """matplotlib draws each box's whiskers, then its caps if any, its median, and its outliers."""
    first, start = axes.patches[0].get_path().vertices[:-1], axes.lines[0].get_xydata()[0]
    upright = math.isclose(start[0], (first[:, 0].min() + first[:, 0].max()) / 2) and start[1] == first[0, 1]
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    order = [0, 1] if upright else [1, 0]
    drawn = [(line.get_linestyle() == "None", line.get_xydata()[:, order]) for line in axes.lines]
    elements = []
    for box in axes.patches:
        corners = box.get_path().vertices[:-1, order]
        place = (corners[:, 0].min() + corners[:, 0].max()) / 2
        own = [each for each in drawn if len(each[1]) and math.isclose(each[1][:, 0].mean(), place, abs_tol=1e-9)]
        strokes = [points[:, 1].tolist() for is_dots, points in own if not is_dots]
        if len(strokes) < 3:
            return {}
        (first_quartile, low), (third_quartile, high) = strokes[:2]
        dots = [value for is_dots, points in own if is_dots for value in points[:, 1].tolist()]
        elements.append(
            {
                "label": _category(across, place),
                "min": low,
                "first_quartile": first_quartile,
                "median": strokes[4 if len(strokes) > 4 else 2][0],
                "third_quartile": third_quartile,
                "max": high,
                "outliers": [value for value in dots if not low <= value <= high],
            }
        )
    return {"type": "box_and_whisker", **_labels(across, along), "elements": elements}
