"""Describes a matplotlib figure as E2B's SDKs read it: the type of chart, its axes and its series."""

import math
import re
import sys
from typing import Any

import numpy
from matplotlib import category, collections, container, dates, lines, patches, text, ticker

Json = dict[str, Any]

_MAX_POINTS = 250_000
_UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def describe(figure: Any) -> Json | None:
    charts = [_chart(axes) for axes in figure.get_axes() if axes.get_visible() and not hasattr(axes, "_colorbar")]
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

    if axes.name == "3d":  # its artists hold places on the screen
        return chart
    if only(drawn, lines.Line2D, patches.PathPatch) and (boxes := _boxes(axes)):
        chart.update(boxes)
    elif only(drawn, lines.Line2D):
        shown = marks or [line for line in drawn if line.get_transform() == axes.transData]
        chart.update(_points(axes, "line", "Line", [(line, line.get_xydata()) for line in shown]))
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
    if not isinstance(artist, lines.Line2D):
        return False
    points: Any = artist.get_xydata()
    is_flat = len(points) == 2 and bool((points[0] == points[1]).any())
    return bool(artist.get_transform() != getattr(artist.axes, "transData", None)) or is_flat and not _name(artist, "")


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
    """Includes those that a shared axis hides."""
    return [str(label) for label in axis.get_major_formatter().format_ticks(axis.get_majorticklocs())]


def _has_dates(axis: Any) -> bool:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    of_dates = re.search("Date|Period", type(converter).__name__)
    return bool(of_dates) or isinstance(axis.get_major_locator(), dates.DateLocator)


def _date(axis: Any, place: float) -> str:
    # pandas plots a regular series by the numbers of its periods.
    if period := axis.axis_name == "x" and getattr(axis.axes, "freq", None):
        return str(sys.modules["pandas"].Period(ordinal=round(place), freq=period).start_time.isoformat())
    return str(dates.num2date(place).isoformat())


def _scale(axis: Any) -> str:
    if _has_dates(axis):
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
    if _has_dates(axis):
        return [None if place is None else _date(axis, place) for place in places]
    names: dict[Any, str] = dict(enumerate(axis.units._mapping)) if isinstance(axis.units, category.UnitData) else {}
    return [names.get(place, place) for place in places]


def _points(axes: Any, kind: str, unnamed: str, series: list[tuple[Any, Any]]) -> Json:
    if sum(len(points) for _, points in series) > _MAX_POINTS:
        raise ValueError("too many points")
    chart: Json = {"type": kind, **_labels(axes.xaxis, axes.yaxis), "elements": []}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        scale, ticks = _scale(axis), axis.get_majorticklocs()
        ticks = [_date(axis, tick) if scale == "datetime" else float(tick) for tick in ticks]
        chart.update({f"{name}_scale": scale, f"{name}_ticks": ticks, f"{name}_tick_labels": _tick_labels(axis)})
    for index, (artist, points) in enumerate(series):
        pairs = zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]), strict=True)
        drawn = [pair for pair in pairs if None not in pair]
        chart["elements"].append({"label": _name(artist, f"{unnamed} {index}"), "points": drawn})
    return chart


def _categories(axis: Any, places: list[float]) -> list[str]:
    """Names each bar or box of a series by the nearest tick, unless another is nearer to that. Or else by its place."""
    middles = numpy.array(places)
    names = [each if isinstance(each, str) else f"{each:.12g}" for each in _values(axis, middles)]
    if _has_names(axis) and len(ticks := numpy.array(axis.get_majorticklocs())):
        labels = _tick_labels(axis)
        for index, place in enumerate(places):
            tick = abs(ticks - place).argmin()
            if abs(ticks[tick] - place) <= abs(ticks[tick] - middles).min() + 1e-9:
                names[index] = labels[tick]
    return names


def _bars(axes: Any) -> Json:
    groups = [each for each in axes.containers if isinstance(each, container.BarContainer)]
    if not groups:
        return {}
    upright = groups[0].orientation != "horizontal"
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    elements = []
    for index, group in enumerate(groups):
        name, bars = _name(group, f"Group {index}"), []
        for bar in group:
            value = float(bar.get_height() if upright else bar.get_width())
            place = bar.get_x() + bar.get_width() / 2 if upright else bar.get_y() + bar.get_height() / 2
            if math.isfinite(value + place):
                bars.append((place, value))
        for label, (_, value) in zip(_categories(across, [place for place, _ in bars]), bars, strict=True):
            elements.append({"label": label, "group": name, "value": value})
    return {"type": "bar", **_labels(across, along), "elements": elements}


def _is_outline(line: Any) -> bool:
    points = line.get_xydata()
    return line.get_linestyle() != "None" and len(points) in (5, 11) and bool((points[0] == points[-1]).all())


def _boxes(axes: Any) -> Json:
    """matplotlib draws each box, its whiskers, its caps if any, its median, its mean if asked, and its outliers."""
    own_lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    outlines = [] if axes.patches else [line for line in own_lines if _is_outline(line)]
    boxes = [each.get_path().vertices[:-1] for each in (*axes.patches, *outlines)]
    others = [line for line in own_lines if line not in outlines]
    if not boxes or not others or len(others[0].get_xydata()) != 2:
        return {}
    first, start = boxes[0], others[0].get_xydata()[0]
    middle = (first[:, 0].min() + first[:, 0].max()) / 2
    upright = math.isclose(start[0], middle, abs_tol=1e-9) and start[1] == first[0, 1]
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    order = [0, 1] if upright else [1, 0]
    drawn = [(line.get_linestyle() == "None", line.get_xydata()[:, order]) for line in others]
    places = [(box[:, order[0]].min() + box[:, order[0]].max()) / 2 for box in boxes]
    elements = []
    for place, label in zip(places, _categories(across, places), strict=True):
        own = [each for each in drawn if len(each[1]) and math.isclose(each[1][:, 0].mean(), place, abs_tol=1e-9)]
        strokes = [points[:, 1].tolist() for is_dots, points in own if not is_dots]
        if len(strokes) < 3 or any(len(stroke) != 2 for stroke in strokes):
            return {}
        (first_quartile, low), (third_quartile, high) = strokes[:2]
        dots = own[-1][1][:, 1].tolist() if own[-1][0] else []
        elements.append(
            {
                "label": label,
                "min": low,
                "first_quartile": first_quartile,
                "median": strokes[4 if len(strokes) > 4 else 2][0],
                "third_quartile": third_quartile,
                "max": high,
                "outliers": [value for value in dots if not low <= value <= high],
            }
        )
    return {"type": "box_and_whisker", **_labels(across, along), "elements": elements}
