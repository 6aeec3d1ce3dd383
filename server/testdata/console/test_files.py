import json
import re

import pytest
from conftest import button, go, run, upload
from playwright.sync_api import expect


def test_files_go_in_and_out(api, console, download, screenshot):
    sandbox, name = api.make(), "a #1 100%?.txt"
    api.run(
        sandbox, "import os; os.makedirs('out/ü'); os.symlink('/etc', 'link'); open('out/x.bin', 'wb').write(bytes(9))"
    )
    api.run(sandbox, "os.mkdir('/tmp/scratch')")
    page = console(api, f"{sandbox}/files")
    expect(page.locator("#file-rows tr")).to_have_text([re.compile("^out/"), re.compile("^link → /etc")])
    page.get_by_role("link", name="out/").click()
    expect(page.get_by_role("link", name="ü/")).to_be_visible()

    upload(page, {name: b"first"})
    expect(page.locator("#messages")).to_contain_text(f"Uploaded {name} to out.")
    upload(page, {name: b"<b>second</b>"})
    page.get_by_role("button", name="Replace").click()
    expect(page.locator("#file-rows")).to_contain_text("13 B")
    screenshot(page, "files")
    assert api.run(sandbox, f"open('out/{name}').read()")["text"] == "'<b>second</b>'"

    before = api.call("GET", f"/v1/sandboxes/{sandbox}")["expires"]
    saved_as, content = download(page, f"Download {name}")
    assert saved_as.startswith("a #1 100") and content == b"<b>second</b>"
    for file, shown in ((name, "<b>second</b>"), ("x.bin", "cannot be shown")):
        page.get_by_role("button", name=file, exact=True).click()
        expect(page.locator(".viewer")).to_contain_text(shown)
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
    upload(page, {"a.txt": b"found"}, "Upload a file")
    expect(page.locator("#messages")).to_contain_text("Uploaded a.txt to /home/user.")
    expect(run(page, "open('a.txt').read()").locator(".outputs")).to_have_text("'found'")
    page.get_by_label("Language").select_option("shell")
    expect(run(page, "cat ./a.txt").locator(".outputs")).to_have_text("found")
    page.get_by_role("link", name="Files").click()
    expect(page.locator("#file-rows")).to_contain_text("a.txt")
    page.get_by_label("Go to").select_option(".")
    expect(page.locator("#crumbs a")).to_have_attribute("href", f"#/{sandbox}/files/.")


def test_large_folders_large_files_links_and_broken_pictures(api, console, screenshot):
    sandbox = api.make()
    api.run(
        sandbox,
        """import os
os.mkdir("many"); [open(f"many/{i:04}", "w").close() for i in range(1002)]
open("big.csv", "w").write(("1234567," * 39 + "1234567\\n") * (1 << 17)); open("next.txt", "w").write("line\\n" * 999)
open("bad.png", "w").write("no picture"); os.symlink("next.txt", "to-file"); os.symlink("many", "to-folder")""",
    )
    page = console(api, f"{sandbox}/files")
    note, body = page.locator(".viewer .note"), page.locator(".viewer .body")
    button(page, "big.csv").click()
    expect(note).to_have_text("40 MiB · These are the first 64 KiB.")
    body.evaluate("body => body.scrollTo(500, 500)")
    for part in (note, button(page.locator(".viewer"), "Download")):
        expect(part).to_be_in_viewport()
    screenshot(page, "preview")
    button(page, "Close").click()
    button(page, "to-file → next.txt").click()
    expect(body).to_contain_text("line")
    expect(body).to_have_js_property("scrollTop", 0)
    button(page, "Close").click()
    button(page, "bad.png").click()
    expect(note).to_contain_text("This picture is damaged")
    button(page, "Close").click()
    button(page, "to-folder → many").click()
    button(page.locator("#files"), "Next").click()
    expect(page.locator("#file-rows .name")).to_have_text(["1000", "1001"])


def test_one_failed_upload_keeps_no_other_back(api, console, screenshot):
    sandbox = api.make(limits={"disk_bytes": 1 << 20})
    page = console(api, f"{sandbox}/files")
    upload(page, {"a": bytes(600_000), "huge": bytes(2 << 20), "no-room": bytes(600_000), "d": b"d"})
    expect(page.locator("#messages")).to_contain_text(
        re.compile(r"Uploaded 2 files.*upload huge\. That is over.*1 MiB.*upload no-room\..*(No space|disk)", re.DOTALL)
    )
    expect(page.locator("#file-rows .name")).to_have_text(["a", "d"])
    screenshot(page, "upload")


@pytest.mark.chromium
def test_a_folder_is_dropped_or_picked(api, console, tmp_path):
    for folder in ("data/empty", "data/inner", "picked"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("data/inner/a.txt", "b.txt", "picked/c.txt"):
        (tmp_path / name).write_text(name)
    sandbox = api.make()
    page = console(api, f"{sandbox}/files")
    expect(page.get_by_text("This folder is empty")).to_be_visible()
    data = {"items": [], "files": [str(tmp_path / "data"), str(tmp_path / "b.txt")], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 800, "y": 400, "data": data})
    expect(page.locator("#messages")).to_contain_text("Uploaded 2 files")
    with page.expect_file_chooser() as chooser:
        button(page, "Upload a folder").click()
    chooser.value.set_files(tmp_path / "picked")
    expect(page.locator("#messages")).to_contain_text("Uploaded picked/c.txt")
    arrived = {file["path"] for file in api.call("GET", f"/v1/sandboxes/{sandbox}/files?depth=0")["files"]}
    assert arrived >= {"data/empty", "data/inner/a.txt", "b.txt", "picked/c.txt"}


def test_messages_and_dialogs_stay_with_their_sandbox(api, console):
    hers, his = api.make("hers", limits={"disk_bytes": 1 << 20}), api.make("his")
    api.call("PUT", f"/v1/sandboxes/{hers}/files/a", b"old")
    page = console(api, f"{hers}/files")
    dialog, messages, held = page.locator("dialog"), page.locator("#messages"), []
    page.route("**/files/b", lambda route: held.append(route))
    upload(page, {"a": b"new", "b": b"b", "huge": bytes(2 << 20)})
    expect(messages).to_contain_text("Uploading b")
    go(page, his)
    expect(page.locator("#title")).to_have_text("his")
    with page.expect_response("**/stat?path=huge"):
        held[0].continue_()
    page.wait_for_timeout(200)
    assert dialog.count() == 0 and messages.text_content() == ""
    go(page, f"{hers}/files")
    button(page, "Replace").click()
    expect(messages).to_contain_text("Could not upload huge")

    for opener in ("Kill", "a"):
        button(page, opener).click()
        expect(dialog).to_be_visible()
        page.evaluate("history.back()")
        expect(page.locator("#title")).to_have_text("his")
        expect(dialog).to_have_count(0)
        expect(messages).to_be_empty()
        page.evaluate("history.forward()")
    assert api.ids() == [hers, his]


def test_the_pager_is_in_view_at_the_end_of_a_page(api, console):
    sandbox = api.make()
    api.run(sandbox, "for i in range(1100): open(f'{i:04}', 'w').close()")
    page = console(api, f"{sandbox}/files")
    names, turn = page.locator("#file-rows .name"), page.locator("#file-pager button").last
    names.nth(999).scroll_into_view_if_needed()
    expect(turn).to_be_in_viewport()
    turn.click()
    expect(names.first).to_have_text("1000")
    expect(names.first).to_be_in_viewport()


def test_a_double_click_opens_one_folder(api, console):
    sandbox = api.make()
    api.run(sandbox, "import os; os.makedirs('outer/inner')")
    page = console(api, f"{sandbox}/files")
    page.get_by_role("link", name="outer/").click()
    page.get_by_role("link", name="inner/").dispatch_event("click", {"detail": 2})
    assert page.evaluate("location.hash").endswith("/files/outer")


def test_a_preview_fits_a_phone_and_shows_a_failed_download(api, console):
    sandbox, name = api.make(), "long-name-" * 24
    api.call("PUT", f"/v1/sandboxes/{sandbox}/files/{name}", b"line\n" * 99)
    page = console(api, f"{sandbox}/files", viewport={"width": 360, "height": 700})
    button(page, name).click()
    expect(page.locator(".viewer pre")).to_be_visible()
    assert page.locator(".viewer .body").bounding_box()["height"] > 250
    api.call("DELETE", f"/v1/sandboxes/{sandbox}/files/{name}")
    button(page.locator(".viewer"), "Download").click()
    expect(page.locator(".viewer .bad")).to_contain_text("Could not download")
