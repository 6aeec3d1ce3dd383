import re

import nbformat
import pytest
from conftest import BROWSER, button, run
from playwright.sync_api import expect

FITS = "[document.documentElement, main, side].every(part => part.scrollWidth <= part.clientWidth)"
TABLE = """import pandas as pd
sales = pd.read_csv("sales.csv")
sales.pivot_table("revenue", "region", "quarter", margins=True, aggfunc="sum")"""
CHART = """by_quarter = sales.pivot_table("revenue", "quarter", "region")
by_quarter.plot.bar(figsize=(7.4, 2.1), rot=0, xlabel="").legend(ncols=3, frameon=False);"""
SALES = "region,quarter,revenue\n" + "".join(
    f"{region},Q{quarter + 1},{revenue}\n"
    for region, revenues in {
        "Americas": (412, 455, 501, 588),
        "Asia": (238, 301, 376, 462),
        "Europe": (355, 342, 398, 431),
    }.items()
    for quarter, revenue in enumerate(revenues)
)


def contrast(cell):
    """The WCAG ratio between an element's text and what is behind it, in its frame or the page."""
    return cell.evaluate("""cell => {
        const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
            .map(c => c < 0.04 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
            .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
        let behind = cell;
        while (getComputedStyle(behind).backgroundColor.startsWith("rgba"))
            behind = behind.parentElement ?? behind.ownerDocument.defaultView.frameElement;
        const ratio = light(getComputedStyle(cell).color) / light(getComputedStyle(behind).backgroundColor);
        return Math.max(ratio, 1 / ratio);
    }""")


def test_tables_and_charts_in_both_themes_and_on_a_phone(api, console, screenshot):
    for key in ("nightly-forecast", "ticket-48211", "churn-notebook", "invoice-audit"):
        api.run(api.make(key), "1 / 0" if "ticket" in key else "1")
    sandbox = api.make("quarterly-report", metadata={"user": "ann"})
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/sales.csv", SALES.encode())
    api.run(sandbox, TABLE)
    api.run(sandbox, CHART)
    page = console(api, sandbox, viewport={"width": 1280, "height": 1040})
    cell = page.frame_locator(".entry iframe").last.get_by_role("cell", name="588")
    chart = page.locator(".entry img")
    expect(cell).to_be_in_viewport()
    expect(chart).not_to_have_js_property("naturalWidth", 0)
    expect(page.locator("#rows tr").first).to_have_text(re.compile(r"quarterly-report\d+[sm]\d+m[\d.]+ MiB\d+%"))
    for theme in ("light", "dark") if BROWSER == "chromium" else ("dark",):
        page.emulate_media(color_scheme=theme)
        screenshot(page, theme)
        assert contrast(cell) > 7

    api.run(sandbox, "import absent")
    expect(page.locator(".traceback")).to_contain_text("ModuleNotFoundError")
    expect(page.locator(".hint")).to_contain_text("absent")
    expect(page.locator(".entry").first).to_contain_text("Variables were kept")
    screenshot(page, "error")

    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 360, "height": 800})
    tabs = [(tab, f"#{tab.lower()}") for tab in ("Cells", "Files", "Terminal", "Ports", "Snapshots", "Details")]
    for link, part in (*tabs, ("‹", "#list")):
        page.get_by_role("link", name=link).first.click()
        expect(page.locator(part)).to_be_visible()
        screenshot(page, f"phone-{part[1:]}")
        assert page.evaluate(FITS)
    expect(page.locator("#main")).to_be_hidden()


def test_lines_keep_their_length_and_text_leaves_room_for_a_chart(api, console):
    page = console(api, api.make())
    wide = run(page, "import pandas as pd; print(pd.DataFrame([[10**12] * 14] * 2).to_string())").locator(".stdout")
    expect(wide).to_contain_text("1000000000000")
    assert wide.evaluate("pre => pre.scrollWidth > pre.clientWidth && pre.clientHeight < 90") and page.evaluate(FITS)
    button(page, "Wrap lines").click()
    assert wide.evaluate("pre => pre.scrollWidth === pre.clientWidth")

    code = """import sys, time, matplotlib.pyplot as plt
for i in range(60): print(i, file=sys.stderr, flush=True); time.sleep(.005); print(i, flush=True); time.sleep(.005)
plt.figure(figsize=(6, 30)); plt.plot([1, 2]);"""
    entry = run(page, code)
    expect(entry.locator("img")).to_be_visible()
    page.reload()
    expect(entry.locator("img")).not_to_have_js_property("naturalWidth", 0)
    expect(entry).not_to_contain_text("Not shown")
    assert entry.locator("img").bounding_box()["width"] > 400
    button(entry, "Enlarge").click()
    expect(page.locator(".viewer img")).to_be_visible()
    assert page.locator(".viewer img").evaluate("img => img.height === img.naturalHeight")


@pytest.mark.parametrize("watcher", ["its own", "another"])
def test_displays_are_updated_and_cleared(api, console, watcher):
    sandbox = api.make()
    code = """import os, time
from IPython.display import HTML, clear_output
def step(name):
    while not os.path.exists(name): time.sleep(.02)
print("early"); bar = display(HTML("<b>0%</b>"), display_id=True); word = display("one", display_id=True)
step("a"); bar.update(HTML("<b>50%</b>")); word.update("two")
step("b"); bar.update("plain")
step("c"); clear_output(wait=True); display("last")"""
    page = console(api, sandbox)
    stream = run(page, code) if watcher == "its own" else api.begin(sandbox, code)
    pieces, bold = page.locator(".outputs > *"), page.frame_locator(".entry iframe").locator("b")
    expect(bold).to_have_text("0%")
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/a", b"")
    expect(bold).to_have_text("50%")
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/b", b"")
    expect(pieces).to_have_text(["early", "'plain'", "'two'"])
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/c", b"")
    expect(pieces).to_have_text(["'last'"])
    del stream  # hanging up sooner would have stopped the cell


def test_every_form_is_readable_or_explained(api, console, screenshot):
    pages = [
        "<style>body { background: #111; color: #eee }</style><p>text</p>",
        '<body style="background: navy; color: white"><p>text</p>',
        "<style>body { background: black }</style><p>text</p>",
        "<style>body { color: white }</style><p>text</p>",
        "<style>body { color: #222 }</style><p>text</p>",
        '<p style="background: yellow">text</p>',
    ]
    plotly = '<div><script src="plotly.js"></script><div style="height: 100%"></div></div>'
    svg = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 300 30"><circle cx="15" cy="15" r="12"/></svg>'
    bundles = [{"text/html": markup} for markup in pages] + [
        {"image/svg+xml": svg},
        {"text/markdown": "# Title\n\n| a | b |\n|---|---|\n| `1` | **2** |"},
        {"application/json": {"a": [1]}, "text/plain": "<JSON object>"},
        {"application/vnd.plotly.v1+json": {}, "text/html": plotly, "text/plain": "<plotly Figure>"},
        {"application/pdf": "AAAA", "text/plain": "<PDF>"},
        {"image/png": "AAAA"},
    ]
    page = console(api, api.make(), viewport={"width": 1280, "height": 1500}, color_scheme="dark")
    run(page, f"display(*{bundles!r}, raw=True)")
    pieces = page.locator(".outputs > *")
    for _ in ("as it streams", "from the history"):
        frames = [pieces.nth(i).frame_locator("iframe") for i in range(8)]
        for frame in frames[:6]:
            assert contrast(frame.locator("p")) > 7
        assert frames[6].locator("svg").evaluate("svg => svg.getBoundingClientRect().width") > 300
        expect(frames[7].locator("td strong")).to_have_text("2")
        assert frames[7].locator(":root").evaluate("root => root.scrollHeight <= root.clientHeight")
        expect(pieces.nth(8)).to_have_text('{ "a": [ 1 ] }')
        expect(pieces.nth(9)).to_contain_text("needs JavaScript")
        expect(pieces.nth(9).get_by_text("<plotly Figure>")).to_be_visible()
        expect(pieces.nth(10)).to_contain_text("does not draw application/pdf")
        expect(pieces.nth(11)).to_contain_text("This picture is damaged")
        screenshot(page, "forms")
        page.reload()


def test_the_history_downloads_as_a_notebook(api, console, download):
    sandbox = api.make("a/report")
    api.run(sandbox, "print('hi'); display({'application/json': [1], 'image/png': 'A' * (3 << 20)}, raw=True); 6 * 7")
    api.run(sandbox, "display({'application/pdf': 'AAAA'}, raw=True); 1 / 0")
    api.call("POST", f"/v1/sandboxes/{sandbox}/shell", {"command": "echo ho"})
    page = console(api, sandbox)
    expect(page.locator(".entry")).to_have_count(3)
    saved_as, content = download(page, "Download as a notebook")
    assert saved_as == "a-report.ipynb"
    notebook = nbformat.reads(content.decode(), as_version=4)
    nbformat.validate(notebook)
    first, second, third = notebook.cells
    assert [output.output_type for output in first.outputs] == ["stream", "display_data", "execute_result"]
    assert first.outputs[1].data["application/json"] == [1] and first.outputs[2].data["text/plain"] == "42"
    assert second.outputs[-1].ename == "ZeroDivisionError"
    assert (third.source, third.outputs[0].text) == ("%%bash\necho ho", "ho\n")


def test_an_svg_that_cannot_be_drawn_is_explained(api, console):
    svg = '<s:svg xmlns:s="http://www.w3.org/2000/svg" viewBox="0 0 30 30"><s:circle cx="15" cy="15" r="12"/></s:svg>'
    page = console(api, api.make())
    expect(run(page, f"display({ {'image/svg+xml': svg}!r}, raw=True)")).to_contain_text("SVG could not be drawn")


def test_text_is_readable_wherever_its_colours_are_set(api, console):
    pages = [
        '<div style="color: white"><p>text</p></div>',
        '<div style="background: #111"><p>text</p></div>',
        '<form style="background: #111"><input name="parentElement" hidden><p>text</p></form>',
        '<p style="color: black">text</p><b style="color: white">odd</b><i style="color: navy">more</i>',
    ]
    page = console(api, api.make())
    run(page, f"display(*{[{'text/html': markup} for markup in pages]!r}, raw=True)")
    for i in range(len(pages)):
        assert contrast(page.locator(".outputs > *").nth(i).frame_locator("iframe").locator("p")) > 7, pages[i]


def test_no_part_of_an_svg_is_out_of_reach(api, console):
    wide = '<svg width="3000" height="20"><text x="2900" y="15">end</text></svg>'
    tall = '<svg viewBox="0 0 300 3000"><text y="15">top</text></svg>'
    page = console(api, api.make())
    run(page, f"display(*{[{'image/svg+xml': svg} for svg in (wide, tall)]!r}, raw=True)")
    pieces = page.locator(".outputs > *")
    assert pieces.first.frame_locator("iframe").locator("svg").evaluate("svg => svg.clientWidth") == 3000
    button(pieces.last, "Enlarge").click()
    assert page.frame_locator(".viewer iframe").locator("svg").evaluate("svg => svg.clientHeight") >= 3000


def test_markdown_keeps_its_columns_in_view_and_its_source_at_hand(api, console):
    source = f"| a | b | c |\n|---|:-:|--:|\n| {'word ' * 60} | [link](http://example.invalid/b) | 1 |"
    page = console(api, api.make())
    entry = run(page, f"display({ {'text/markdown': source, 'text/plain': '<Markdown>'}!r}, raw=True)")
    cells = entry.frame_locator("iframe").locator("td")
    for i, side in enumerate(("start", "center", "right")):
        expect(cells.nth(i)).to_have_css("text-align", re.compile(side))
    assert cells.last.evaluate("cell => cell.getBoundingClientRect().right <= cell.ownerDocument.body.clientWidth")
    expect(entry.locator("details pre")).to_contain_text("http://example.invalid/b")


def test_nested_bars_backspaces_and_links_settle_as_in_a_terminal(api, console):
    nested = "".join(f"\router {i}\n\rinner 0\x1b[A\n\rinner 1\x1b[A\n\r       \x1b[A" for i in range(3))
    text = f"first\r\n{nested}\router done\n1/3\b\b\b2/3\b\b\b\n\x1b]8;;http://a.invalid\x1b\\link\x1b]8;;\a\x1b(B\n"
    page = console(api, api.make())
    entry = run(page, f"print({text!r}, end='')")
    expect(entry).to_contain_text("Done")
    assert entry.locator(".stdout").text_content() == "first\nouter done\n2/3\nlink"


def test_json_keeps_every_digit(api, console, download):
    ids = [2**53 + 1, -(10**30) - 1]
    page = console(api, api.make())
    entry = run(page, f"display({ {'application/json': {'ids': ids}}!r}, raw=True)")
    for _ in ("as it streams", "from the history"):
        expect(entry.locator(".outputs")).to_have_text(f'{{ "ids": [ {ids[0]}, {ids[1]} ] }}')
        page.reload()
    notebook = nbformat.reads(download(page, "Download as a notebook")[1].decode(), as_version=4)
    assert notebook.cells[0].outputs[0].data["application/json"] == {"ids": ids}


def test_the_window_has_no_scroll_bar_of_its_own(api, console):
    assert console(api).evaluate("document.documentElement.scrollHeight <= innerHeight")
