import json
import re

import pytest
from playwright.sync_api import expect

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


def run(page, code):
    page.locator("#code").fill(code)
    page.locator("#code").press("Shift+Enter")
    return page.locator(".entry").filter(has_text=code.splitlines()[0])


def contrast(cell):
    """The WCAG ratio between an element's text and what is behind it, in its frame or the page."""
    return cell.evaluate("""cell => {
        const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
            .map(c => c < 0.04 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
            .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
        let behind = cell;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)")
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
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        screenshot(page, theme)
        assert contrast(cell) > 7

    api.run(sandbox, """display({"text/html": '<td><b style="background: yellow">marked</b>'}, raw=True)""")
    api.run(sandbox, "import absent")
    assert contrast(page.frame_locator(".entry:has-text('marked') iframe").get_by_text("marked")) > 7
    expect(page.locator(".traceback")).to_contain_text("ModuleNotFoundError")
    expect(page.locator(".hint")).to_contain_text("absent")
    screenshot(page, "error")

    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 360, "height": 1400})
    fits = "[document.documentElement, main, side].every(part => part.scrollWidth <= part.clientWidth)"
    for link, part in (("Cells", "#timeline"), ("Files", "#file-list"), ("Details", "#details"), ("‹", "#list")):
        page.get_by_role("link", name=link).click()
        expect(page.locator(part)).to_be_visible()
        screenshot(page, f"phone-{part[1:]}")
        assert page.evaluate(fits)
    expect(page.locator("#main")).to_be_hidden()


def test_a_cell_streams_in_a_new_sandbox_and_stops(api, console, screenshot):
    page = console(api)
    entry = run(page, "import time; x = 42; print('1%\\r\\x1b[1m99%'); time.sleep(600)")
    expect(entry.locator(".stdout")).to_have_text("99%")
    expect(entry).to_contain_text("Running")

    # Another console sees it running too.
    [sandbox] = api.ids()
    other = console(api, sandbox)
    expect(other.locator(".entry .stdout")).to_have_text("99%")
    api.make("idle")
    other.get_by_role("button", name="Running").click()
    expect(other.locator("#count")).to_have_text("2")
    expect(other.locator("#rows tr")).to_have_count(1)
    expect(other.locator("#rows").get_by_role("img", name="Running")).to_be_visible()
    screenshot(page, "running")

    page.get_by_role("button", name="Stop").click()
    expect(entry).to_contain_text("Stopped")
    expect(other.locator(".entry")).to_contain_text("Stopped")
    expect(run(page, "x + 1").locator(".outputs")).to_have_text("43")
    page.get_by_label("Language").select_option("shell")
    expect(run(page, "echo $((6 * 7)); exit 3")).to_contain_text(re.compile("exit 3.*42"))
    api.run(sandbox, "'from an agent'")
    expect(page.locator(".entry").first).to_contain_text("from an agent")
    expect(page.locator(".entry")).to_have_count(4)  # its own calls are not shown twice


def test_floods_and_host_functions_do_not_hang_the_box(api, console):
    page = console(api, api.make(functions=[{"name": "lookup"}]))
    flood = run(page, "for i in range(300_000): print(i)")
    expect(flood).to_contain_text("Done")
    text = flood.locator(".stdout").text_content()
    assert len(text) <= 100_000 and text.endswith("299999") and "output cut" in text
    expect(run(page, "lookup()")).to_contain_text("the console cannot answer host functions")


def test_files_go_in_and_out(api, console, screenshot):
    sandbox, name = api.make(), "a #1 100%?.txt"
    api.run(
        sandbox, "import os; os.makedirs('out/ü'); os.symlink('/etc', 'link'); open('out/x.bin', 'wb').write(bytes(9))"
    )
    api.run(sandbox, "os.mkdir('/tmp/scratch')")
    page = console(api, f"{sandbox}/files")
    expect(page.locator("#file-rows tr")).to_have_text([re.compile("^out/"), re.compile("^linklink")])
    page.get_by_role("link", name="out/").click()
    expect(page.get_by_role("link", name="ü/")).to_be_visible()

    def upload(content):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Upload").click()
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})

    upload(b"first")
    expect(page.locator("#message")).to_have_text(f"Uploaded {name} to out.")
    upload(b"<b>second</b>")
    page.get_by_role("button", name="Replace").click()
    expect(page.locator("#file-rows")).to_contain_text("13 B")
    screenshot(page, "files")
    assert api.run(sandbox, f"open('out/{name}').read()")["text"] == "'<b>second</b>'"

    before = api.call("GET", f"/v1/sandboxes/{sandbox}")["expires"]
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {name}").click()
    assert download.value.path().read_bytes() == b"<b>second</b>"
    assert download.value.suggested_filename.startswith("a #1 100")
    for file, shown in ((name, "<b>second</b>"), ("x.bin", "cannot be shown")):
        page.get_by_role("button", name=file, exact=True).click()
        expect(page.locator("#preview-body")).to_contain_text(shown)
        screenshot(page, "preview")
        page.keyboard.press("Escape")
    page.get_by_label("Go to").select_option("/tmp")
    page.get_by_role("link", name="scratch/").click()
    expect(page.locator("#crumbs a")).to_have_text(["/tmp", "scratch"])
    page.get_by_role("link", name="Details").click()
    expect(page.locator("#details")).to_contain_text("pandas")
    assert api.call("GET", f"/v1/sandboxes/{sandbox}")["expires"] == before


def test_in_a_sandbox_of_e2bs_the_console_works_where_the_sdk_does(api, console):
    with api.open("POST", "/v2/sandboxes", {}, **{"X-API-Key": api.token}) as response:
        sandbox = json.load(response)["sandboxID"]
    page = console(api, sandbox)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a file").click()
    chooser.value.set_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"found"})
    expect(page.locator("#message")).to_have_text("Uploaded a.txt to /home/user.")
    expect(run(page, "open('a.txt').read()").locator(".outputs")).to_have_text("'found'")
    page.get_by_label("Language").select_option("shell")
    expect(run(page, "cat ./a.txt").locator(".outputs")).to_have_text("found")
    page.get_by_role("link", name="Files").click()
    expect(page.locator("#file-rows")).to_contain_text("a.txt")
    page.get_by_label("Go to").select_option(".")
    expect(page.locator("#crumbs a")).to_have_attribute("href", f"#/{sandbox}/files/.")


@pytest.mark.parametrize("tab", ["cells", "files"])
def test_a_watched_sandbox_expires(api, console, tab):
    sandbox = api.make("brief")
    page = console(api, f"{sandbox}/{tab}")
    expect(page.locator("#title")).to_have_text("brief")
    api.call("POST", f"/v1/sandboxes/{sandbox}/renew", {"ttl_seconds": 3.5 if tab == "files" else 0.1})
    expect(page.locator("#state")).to_contain_text("This sandbox has ended. The sandbox expired after")
    expect(page.locator("#composer")).to_be_hidden()
    expect(page.locator("#rows tr")).to_have_count(0)


def test_everything_works_by_keyboard(api, console, screenshot):
    ids = [api.make(key) for key in ("c", "b", "a")]
    page = console(api)
    keys, focused = page.keyboard, page.locator(":focus")

    def tab_to(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(12):
            keys.press(key)
            ring = "e => [e, e.closest('tr, form') ?? e].some(part => getComputedStyle(part).outlineStyle !== 'none')"
            assert focused.evaluate(ring)
            if target.evaluate("target => target === document.activeElement"):
                return
        pytest.fail(f"{key} does not reach {target}")

    tab_to(page.locator("#rows a").first)
    keys.press("ArrowDown")
    expect(focused).to_have_text("b")
    api.make("newer")
    expect(page.locator("#rows tr")).to_have_count(4)
    expect(focused).to_have_text("b")
    screenshot(page, "focus")
    api.call("DELETE", f"/v1/sandboxes/{ids[1]}")
    expect(focused).to_have_text("c")

    keys.press("Enter")
    expect(page.locator("#title")).to_have_text("c")
    tab_to(page.locator("#code"))
    keys.type("if True:\nprint(6 * 7)")
    keys.press("Control+Enter")
    expect(page.locator(".stdout")).to_have_text("42")
    tab_to(page.get_by_role("button", name="Edit"))
    api.run(ids[0], "'later'")
    expect(page.locator(".entry")).to_have_count(2)
    keys.press("Enter")
    expect(focused).to_have_value("if True:\n    print(6 * 7)")

    tab_to(page.locator("#kill"), "Shift+Tab")
    keys.press("Enter")
    expect(focused).to_have_text("Cancel")
    screenshot(page, "kill")
    keys.press("Enter")
    expect(focused).to_have_text("Kill")
    assert ids[0] in api.ids()
    keys.press("Enter")
    tab_to(page.get_by_role("button", name="Kill sandbox"))
    keys.press("Enter")
    expect(page.locator("#state")).to_contain_text("This sandbox has ended.")
    expect(focused).to_have_id("title")
    assert ids[0] not in api.ids()
    screenshot(page, "ended")


def test_a_question_is_not_answered_by_the_one_before_it(api, console):
    page = console(api, api.make())
    page.locator("#kill").click()
    page.evaluate("""() => new Promise(resolve => {
        document.getElementById("confirm").addEventListener("close", () => setTimeout(resolve));
        for (const id of ["confirm-no", "kill"]) document.getElementById(id).click();
    })""")
    page.get_by_role("button", name="Kill sandbox").click()
    expect(page.locator("#state")).to_contain_text("This sandbox has ended.")
