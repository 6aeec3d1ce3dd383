def chart_of(sandbox, code):
    execution = sandbox.run_code(f"import datetime, matplotlib.pyplot as plt\n{code}\nplt.show()")
    assert execution.error is None and execution.results[0].png
    return execution.results[0].chart


def test_lines_and_points(sandbox):
    line = chart_of(
        sandbox,
        "plt.plot([datetime.date(2024, 1, day) for day in (1, 2, 3)], [1, 10, 100], label='a'); plt.axhline(5)\n"
        "plt.yscale('log'); plt.ylabel('Speed (m/s)'); plt.title('T')",
    )
    assert (line.type, line.title, line.x_scale, line.y_scale, line.y_unit) == ("line", "T", "datetime", "log", "m/s")
    assert [(each.label, tuple(each.points[1])) for each in line.elements] == [("a", ("2024-01-02T00:00:00+00:00", 10))]
    scatter = chart_of(sandbox, "plt.scatter(['p', 'q', 'r'], [1, float('nan'), 3])")
    assert (scatter.type, scatter.x_scale, scatter.elements[0].label) == ("scatter", "categorical", "Group 0")
    assert [tuple(point) for point in scatter.elements[0].points] == [("p", 1), ("r", 3)]


def test_bars_pies_and_boxes(sandbox):
    bars = chart_of(sandbox, "plt.barh(['p', 'q'], [3, 4], label='g'); plt.ylabel('who')")
    assert bars.x_label == "who"
    assert [(bar.label, bar.group, bar.value) for bar in bars.elements] == [("p", "g", 3), ("q", "g", 4)]
    pie = chart_of(sandbox, "plt.pie([1, 9], labels=['p', 'q'])")
    assert [(each.label, each.angle, each.radius) for each in pie.elements] == [("p", 36, 1), ("q", 324, 1)]
    for way in ("patch_artist=True", "patch_artist=True, orientation='horizontal'", "showmeans=True", "notch=True"):
        code = f"plt.boxplot([[1, 2, 3, 4, 50], [7, 8, 9]], {way})"
        box, other = chart_of(sandbox, code).elements
        figures = (box.min, box.first_quartile, box.median, box.third_quartile, box.max, box.outliers)
        assert (figures, other.label, other.median) == ((1, 2, 3, 4, 4, [50]), "2", 8)


def test_values_are_those_plotted_whatever_the_ticks_show(sandbox):
    days = "days = [datetime.date(2024, month, 1) for month in (1, 2, 3)]\n"
    for code in (
        "plt.plot(days, [1, 3, 2]); plt.xticks(days)",
        "import pandas; pandas.Series([1, 3, 2], pandas.DatetimeIndex(days)).plot()",
    ):
        line = chart_of(sandbox, days + code)
        assert (line.x_scale, line.elements[0].points[1][0][:10]) == ("datetime", "2024-02-01")
    years = chart_of(sandbox, "plt.bar([2018, 2019, 2020], [1, 2, 3]); plt.xticks([2018, 2020])")
    assert [bar.label for bar in years.elements] == ["2018", "2019", "2020"]
    shared = chart_of(sandbox, "for axes in plt.subplots(2, sharex=True)[1]: axes.bar(['p', 'q'], [1, 2])")
    assert [bar.label for bar in shared.elements[0].elements] == ["p", "q"]
    code = "plt.plot([1, 2], [1, 3], label='a'); plt.plot([1, 2], [5, 5], label='flat'); plt.axline((0, 0), slope=1)"
    assert [each.label for each in chart_of(sandbox, code).elements] == ["a", "flat"]
    assert chart_of(sandbox, "plt.axes(projection='3d').scatter([1], [2], [3])").type == "unknown"


def test_several_axes_and_mixtures(sandbox):
    code = "f, (a, b) = plt.subplots(2); f.suptitle('Both'); a.plot([1, 3, 2]); b.plot([1, 3, 2]); b.bar([1], [1])"
    both = chart_of(sandbox, code)
    assert (both.title, [each.type for each in both.elements]) == ("Both", ["line", "unknown"])
