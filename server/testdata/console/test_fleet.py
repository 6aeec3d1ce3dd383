import pytest
from conftest import button, go, run
from playwright.sync_api import expect

PREFIX = "projects/acme-production/agents/analyst/sessions/"


def test_the_list_sorts_and_tells_similar_keys_apart(api, console, screenshot):
    large, spinning, _ = (api.make(PREFIX + name) for name in ("large", "spinning", "idle"))
    api.run(large, "held = b'x' * (200 << 20)")
    page = console(api)
    names = page.locator("#rows bdi > :last-child")
    expect(names).to_have_text(["idle", "spinning", "large"])
    assert names.evaluate_all("names => names.every(name => name.scrollWidth <= name.clientWidth)")
    button(page, "Memory").click()
    expect(names.first).to_have_text("large")
    # Many threads get their share of a loaded machine too.
    spin = "lambda: hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"
    api.run(spinning, f"import hashlib, threading\nfor _ in range(8): threading.Thread(target={spin}).start()")
    button(page, "CPU").click()
    page.reload()
    expect(names.first).to_have_text("spinning")
    expect(page.locator("#rows .dot").first).to_have_attribute("title", "Using CPU")
    screenshot(page, "sorted")


def test_snapshots_forks_pauses_and_usage(api, console, screenshot):
    sandbox = api.make("source")
    api.run(sandbox, "x = 1")
    page = console(api, f"{sandbox}/snapshots")
    messages = page.locator("#messages")
    page.get_by_label("Name of the snapshot").fill("before")
    button(page, "Take a snapshot").dblclick()
    expect(page.locator("#snapshot-rows b")).to_have_text(["before"])
    api.run(sandbox, "x = 2")
    screenshot(page, "snapshots")

    button(page, "Fork").click()
    expect(messages).to_contain_text("This is a fork of source")
    expect(run(page, "x").locator(".outputs")).to_have_text("2")
    go(page, f"{sandbox}/snapshots")
    button(page, "Roll back: before").click()
    button(page, "Roll back").click()
    expect(messages).to_contain_text("Rolled back to before")
    assert api.run(sandbox, "x")["text"] == "1"

    button(page, "Pause").click()
    expect(page.locator("#rows tr").last).to_contain_text("paused")
    for tab, text in (("Details", "pandas"), ("Ports", "No links"), ("Files", "Resume the sandbox")):
        page.get_by_role("link", name=tab).click()
        expect(page.locator(f"#{tab.lower()}")).to_contain_text(text)
    screenshot(page, "paused")
    assert api.call("GET", f"/v1/sandboxes/{sandbox}")["state"] == "paused"
    button(page, "Resume").click()
    expect(button(page, "Pause")).to_be_visible()

    api.call("DELETE", f"/v1/sandboxes/{sandbox}")
    page.locator("#share").click()
    expect(page.locator("#usage")).to_contain_text("MiB of 8 GiB")
    expect(page.locator("#snapshot-rows")).to_contain_text("of source")
    screenshot(page, "usage")
    button(page, "Fork: before").click()
    expect(messages).to_contain_text("made from before")
    expect(run(page, "x").locator(".outputs")).to_have_text("1")
    go(page, "usage")
    button(page, "Delete: before").click()
    button(page, "Delete snapshot").click()
    expect(page.get_by_text("No snapshots yet")).to_be_visible()


def test_a_terminal_lasts_through_a_reload(api, console, screenshot):
    sandbox = api.make("workbench")
    page = console(api, f"{sandbox}/terminal")
    screen = page.locator(".xterm-rows")

    def enter(line):
        expect(button(page, "End the shell")).to_be_visible()
        expect(page.locator("#terminal-open")).to_be_hidden()
        page.keyboard.type(line)
        page.keyboard.press("Enter")

    button(page, "Open a terminal").click()
    enter(r"n=6; printf '\e[32m<b>%s\e[0m \e]8;;http://127.0.0.1/\e\\%s\e]8;;\e\\\n' $((n * 7)) li'nk'")
    expect(screen).to_contain_text("<b>42 link")
    assert screen.locator("[class*=underline]:not(.xterm-cursor)").count() == 0
    screenshot(page, "terminal")
    enter(r"printf '\e[c'; read -rsd c; echo ask'ed'")  # the terminal answers this once, and not again after the reload
    expect(screen).to_contain_text("asked")
    page.set_viewport_size({"width": 400, "height": 800})
    page.reload()
    button(page, "Back to the shell").click()
    expect(screen).to_contain_text("asked")
    enter("echo $((n + 1)):$(($(stty size | cut -d' ' -f2) < 60))")
    expect(screen).to_contain_text("7:1")
    expect(screen).not_to_contain_text("2c")
    page.keyboard.press("Shift+Tab")
    expect(button(page, "End the shell")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Open a terminal")).to_be_visible()
    assert api.call("GET", f"/v1/sandboxes/{sandbox}/commands")["commands"] == []
    assert api.call("GET", f"/console/sandboxes/{sandbox}")["history"]["kept"] == []


def test_a_preview_link_is_made_and_revoked(api, console, screenshot):
    sandbox = api.make("site")
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/index.html", b"<h1>served</h1>")
    page = console(api, f"{sandbox}/ports")
    page.get_by_role("spinbutton", name="Port").fill("8000")
    page.get_by_label("Command that starts").fill("python -m http.server 8000")
    button(page, "Make a link").click()
    with page.context.expect_page() as opened:
        page.locator("#port-rows a").click()
    expect(opened.value.locator("h1")).to_have_text("served")
    assert opened.value.evaluate("[opener, document.referrer, sessionStorage.length]") == [None, "", 0]
    opened.value.close()
    screenshot(page, "ports")
    button(page, "Revoke the link to port 8000").click()
    button(page, "Revoke link").click()
    expect(page.get_by_text("No links yet")).to_be_visible()


def test_a_cell_has_a_language(api, console):
    page = console(api, api.make())
    page.get_by_label("Language").select_option(label="Bash")
    expect(run(page, "n=6")).to_contain_text("Done")
    entry = run(page, "echo $((n * 7))")
    expect(entry.locator(".outputs")).to_have_text("42")
    page.reload()
    expect(entry.locator("header")).to_contain_text("Bash cell 2")
    button(entry, "Edit").click()
    expect(page.get_by_label("Language")).to_have_value("bash")


def test_a_slow_terminal_is_opened_once(api, console):
    sandbox = api.make()
    page = console(api, f"{sandbox}/terminal")
    page.route("**/commands", lambda route: None)  # held until the route is removed
    with page.expect_request("**/commands"):
        button(page, "Open a terminal").press("Enter")
    first = page.locator(".xterm").element_handle()
    page.keyboard.press("Enter")
    assert first.evaluate("terminal => terminal.isConnected")
    page.unroute("**/commands")
    expect(page.locator("#terminal-open")).to_be_hidden()
    assert len(api.call("GET", f"/v1/sandboxes/{sandbox}/commands")["commands"]) == 1


@pytest.mark.chromium
def test_a_held_key_presses_a_button_once(api, console):
    page = console(api, api.make())
    button(page, "Kill").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.down("Enter")  # it is still down, so this is a repeat
    assert page.locator("dialog[open]").count() == 1
