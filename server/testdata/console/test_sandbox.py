import re

import pytest
from conftest import button, go, run
from playwright.sync_api import expect

SLEEP = "import time; x = 42; print('begun'); time.sleep(600)"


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

    button(entry, "Stop").click()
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
    flood = run(page, "for i in range(40_000): print(i)")
    expect(flood).to_contain_text("Done")
    text = flood.locator(".stdout").text_content()
    assert len(text) <= 100_000 and text.endswith("39999") and "output cut" in text
    expect(run(page, "lookup()")).to_contain_text("the console cannot answer host functions")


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
        for _ in range(20):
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
    tab_to(button(page, "Edit"))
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


def test_an_agents_cell_is_waited_for_and_stopped(api, console, screenshot):
    sandbox = api.make()
    with api.begin(sandbox, SLEEP) as stream:
        page = console(api, sandbox)
        agents, own = page.locator(".entry").filter(has_text="begun"), run(page, "x = 0")
        expect(own.locator("header")).to_contain_text("Waiting")
        screenshot(page, "waiting")
        button(own, "Stop").click()
        expect(own).to_contain_text(re.compile("Stopped.*None of the code ran"))
        behind = run(page, "x + 1")
        expect(behind.locator("header")).to_contain_text("Waiting")
        button(agents, "Stop").click()
        assert b'"status":"cancelled"' in stream.read()
    expect(agents).to_contain_text(re.compile("Stopped.*Variables were kept", re.DOTALL))
    expect(behind.locator(".outputs")).to_have_text("43")


def test_drafts_and_running_cells_are_not_lost(api, console):
    hers, his = api.make("hers"), api.make("his")
    page = console(api, hers)
    box, entry = page.locator("#code"), page.locator(".entry")
    box.fill(SLEEP)
    button(page, "Run").dblclick()
    expect(entry.locator(".stdout")).to_have_text("begun")
    box.fill("draft")
    button(entry, "Edit").click()
    button(page, "Cancel").click()
    go(page, his)
    expect(box).to_have_value("")
    go(page, hers)
    expect(box).to_have_value("draft")
    page.reload()
    expect(box).to_have_value("draft")
    page.wait_for_timeout(1000)  # for a hang-up to have its effect, if it has one
    page.reload()
    expect(entry.locator("header")).to_contain_text("Running")
    button(entry, "Stop").click()
    expect(entry).to_contain_text("Stopped")

    button(page, "Sign out").click()
    button(page.locator("dialog"), "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_errors_and_the_end_are_in_view_when_scrolled_down(api, console):
    sandbox = api.make()
    api.run(sandbox, "for i in range(60): open(f'{i:02}', 'w').close()\nimport os; os.symlink('absent', 'zz')")
    for _ in range(5):
        api.run(sandbox, "print('line\\n' * 40)")
    page = console(api, f"{sandbox}/files")
    button(page, "zz → absent").click()
    expect(page.locator("#messages .bad")).to_be_in_viewport()
    page.get_by_role("link", name="Cells").click()
    page.locator(".entry").nth(5).scroll_into_view_if_needed()
    api.call("DELETE", f"/v1/sandboxes/{sandbox}")
    expect(page.locator("#state")).to_contain_text("It was closed.")
    expect(page.locator("#state")).to_be_in_viewport()
    expect(page.locator("#title")).not_to_be_in_viewport()


def test_details_are_exact_and_up_to_date(api, console):
    sandbox = api.make(limits={"timeout_seconds": 0.5, "shell_timeout_seconds": 30})
    page = console(api, f"{sandbox}/details")
    details = page.locator("#details")
    expect(details).to_contain_text(re.compile("Cell0.5 s.*pandas"))
    api.call("POST", f"/v1/sandboxes/{sandbox}/run", {"code": "1", "kernel": "second", "timeout_seconds": 30})
    add = (
        "cd $(python -c 'import site; print(site.getsitepackages()[0])') && mkdir added-1.0.dist-info && "
        "printf 'Name: added\\nVersion: 1.0\\n' >added-1.0.dist-info/METADATA"
    )
    assert api.call("POST", f"/v1/sandboxes/{sandbox}/shell", {"command": add})["status"] == "ok"
    expect(details).to_contain_text(re.compile("second.*added1.0"))
