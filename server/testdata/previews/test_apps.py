"""TestPreviewsInChromium starts the server and runs these tests."""

import json
import os
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

URL, TOKEN = os.environ["CELLAR_URL"], os.environ["CELLAR_TOKEN"]
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


def call(method, path, body=""):
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    request = urllib.request.Request(URL + path, data, {"Authorization": f"Bearer {TOKEN}"}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as response:
        return json.loads(response.read() or "null")


@pytest.fixture
def sandbox():
    path = "/v1/sandboxes/" + call("POST", "/v1/sandboxes")["id"]
    yield path
    call("DELETE", path)


@pytest.fixture(params=["localhost", "previews.test"])
def preview(request, sandbox):
    """The server answers below localhost too, whatever its own domain."""

    def preview(port, command):
        made = call("POST", sandbox + "/previews", {"port": port, "command": command})
        return made["url"].replace("previews.test", request.param), made["id"]

    return preview


@pytest.fixture(scope="session")
def browser():
    rules = "MAP *.previews.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.environ["CELLAR_TEST_CHROMIUM"],
            chromium_sandbox=os.geteuid() != 0,  # it cannot start as root with its sandbox
            args=["--disable-gpu", "--disable-quic", "--no-proxy-server", f"--host-resolver-rules={rules}"],
        )


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


STREAMLIT = """
import streamlit as st
if st.button("Add"):
    st.session_state.count = st.session_state.get("count", 0) + 1
st.text(f"Count: {st.session_state.get('count', 0)}")
if upload := st.file_uploader("Data"):
    st.text(f"Got: {upload.read().decode()}")
"""


def test_streamlit_answers_takes_uploads_and_wakes(sandbox, preview, page):
    call("PUT", sandbox + "/files/app.py", STREAMLIT)
    # Without an address, it asks an outside host for its own.
    flags = "--server.headless true --server.address 127.0.0.1 --browser.gatherUsageStats false"
    link, name = preview(8501, f"streamlit run app.py {flags}")
    page.goto(link)
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_text("Count: 1")).to_be_visible()
    page.locator("input[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"sent"})
    expect(page.get_by_text("Got: sent")).to_be_visible()

    call("POST", sandbox + "/pause")  # with the page's WebSocket open
    page.reload()
    expect(page.get_by_text("Count: 0")).to_be_visible()
    call("DELETE", f"{sandbox}/previews/{name}")
    page.reload()
    expect(page.get_by_text("was revoked")).to_be_visible()


def test_vite_updates_a_module_in_place(sandbox, preview, page):
    module = "document.querySelector('h1')!.textContent = {!r} as string; import.meta.hot.accept()"
    call("PUT", sandbox + "/files/index.html", '<h1></h1><script type="module" src="/main.ts"></script>')
    call("PUT", sandbox + "/files/main.ts", module.format("first"))
    link, _ = preview(5173, "node /mnt/vite/node_modules/vite/bin/vite.js")
    with page.expect_console_message(lambda message: "[vite] connected" in message.text):
        page.goto(link)
    expect(page.locator("h1")).to_have_text("first")
    page.evaluate("window.kept = true")
    call("PUT", sandbox + "/files/main.ts", module.format("second"))
    expect(page.locator("h1")).to_have_text("second")
    assert page.evaluate("window.kept")


# What a page can read: its own storage, that of a window at an address, and an answer from there.
READ = """async (address) => {
  const stored = (window) => JSON.stringify([window.sessionStorage, window.localStorage, window.document.cookie]);
  const attempt = async (read) => { try { return await read(); } catch { return "refused"; } };
  return [
    stored(window),
    await attempt(() => stored(window.other)),
    await attempt(async () => (await fetch(address, { credentials: "include" })).text()),
  ];
}"""


def read_from(page, address):
    with page.expect_popup() as opened:
        page.evaluate("address => { window.other = open(address); }", address)
    opened.value.wait_for_url(address + "**")
    return page.evaluate(READ, address)


def test_a_page_reads_neither_the_consoles_token_nor_another_link(sandbox, preview, page):
    console = URL.replace("127.0.0.1", "localhost") + "/"
    page.goto(console)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#app")).to_be_visible()
    own, window, answer = read_from(page, console)
    assert TOKEN in own and TOKEN in window and "<html" in answer  # the control

    (link, _), (other, _) = preview(8000, "python -m http.server 8000"), preview(8000, "")
    page.goto(link)
    for address in (console, other):
        own, window, answer = read_from(page, address)
        assert (TOKEN in own, window, answer) == (False, "refused", "refused")
