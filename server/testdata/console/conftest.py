"""TestConsoleInBrowsers starts the servers, and runs these tests once for each browser."""

import json
import os
import time
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER = os.environ["BROWSER_NAME"]
PATIENCE_MS = 45_000
expect.set_options(timeout=PATIENCE_MS)


def pytest_configure(config):
    config.addinivalue_line("markers", "chromium: needs a control that only Chromium's driver has")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if BROWSER == "chromium" or not item.get_closest_marker("chromium")]


def run(page, code):
    """Runs code from the box, and gives its entry."""
    page.locator("#code").fill(code)
    page.locator("#code").press("Shift+Enter")
    return page.locator(".entry").filter(has_text=code.splitlines()[0])


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def upload(page, files, label="Upload files"):
    with page.expect_file_chooser() as chooser:
        button(page, label).click()
    chooser.value.set_files([{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()])


def go(page, place):
    page.evaluate("hash => { location.hash = hash }", f"#/{place}")


class Api:
    """A client of the server, as an agent's back end would be."""

    def __init__(self, url, token="ann-token"):
        self.url, self.token = url, token
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def open(self, method, path, body=None, **headers):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers["Authorization"] = f"Bearer {self.token}"
        return self._opener.open(urllib.request.Request(self.url + path, data, headers, method=method), timeout=90)

    def call(self, method, path, body=None):
        with self.open(method, path, body) as response:
            content = response.read()
            return json.loads(content) if "json" in response.headers.get("Content-Type", "") else content

    def make(self, key="", **options):
        return self.call("POST", "/v1/sandboxes", {"key": key, **options})["id"]

    def run(self, sandbox, code):
        return self.call("POST", f"/v1/sandboxes/{sandbox}/run", {"code": code})

    def begin(self, sandbox, code):
        """Starts a cell that prints something, and gives its stream of events."""
        return self.open("POST", f"/v1/sandboxes/{sandbox}/run", {"code": code}, Accept="text/event-stream")

    def ids(self):
        return [sandbox["id"] for sandbox in self.call("GET", "/v1/sandboxes")["sandboxes"]]


@pytest.fixture
def api():
    api = Api(os.environ["NATIVE_URL"])
    yield api
    for sandbox in api.ids():
        api.call("DELETE", f"/v1/sandboxes/{sandbox}")
    for snapshot in api.call("GET", "/v1/snapshots")["snapshots"]:
        api.call("DELETE", f"/v1/snapshots/{snapshot['id']}")


@pytest.fixture
def crowded():
    return Api(os.environ["CROWDED_URL"])


@pytest.fixture
def power():
    return lambda state: Api(os.environ["POWER_URL"]).call("GET", f"/{state}")


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def download(downloads):
    """Clicks a button, and gives the name and the bytes of the file that the browser saves."""

    def download(page, label):
        if BROWSER == "chromium":
            with page.expect_download() as event:
                button(page, label).click()
            return event.value.suggested_filename, event.value.path().read_bytes()
        # Firefox tells its driver nothing of a blob that it saves. The file stays empty until it is whole.
        before, deadline = set(os.listdir(downloads)), time.monotonic() + PATIENCE_MS / 1000
        button(page, label).click()
        while time.monotonic() < deadline:
            for name in set(os.listdir(downloads)) - before:
                if not name.endswith(".part") and (content := (downloads / name).read_bytes()):
                    return name, content
            page.wait_for_timeout(50)
        pytest.fail("nothing was saved")

    return download


@pytest.fixture(scope="session")
def browser(downloads):
    with sync_playwright() as playwright:
        if BROWSER == "firefox":
            yield playwright.firefox.launch(
                channel="moz-firefox",
                downloads_path=downloads,
                executable_path=os.environ["BROWSER_PROGRAM"],
                firefox_user_prefs={
                    "network.dns.disabled": True,
                    "network.proxy.type": 0,
                    # Its driver cannot change the theme, so it always has the dark one.
                    "layout.css.prefers-color-scheme.content-override": 0,
                },
            )
            return
        yield playwright.chromium.launch(
            executable_path=os.environ["BROWSER_PROGRAM"],
            chromium_sandbox=os.geteuid() != 0,  # it cannot start as root with its sandbox
            args=[
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
            ],
        )


@pytest.fixture
def expected_errors():
    """Parts of the messages that a page may raise."""
    return []


@pytest.fixture
def new_page(browser, expected_errors):
    """Makes pages, and fails the test if a script on one of them throws."""
    contexts, errors = [], []

    def new_page(**options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}, **options}))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert [error.message for error in errors if not any(part in error.message for part in expected_errors)] == []


@pytest.fixture
def console(new_page):
    """Opens the console, signed in, at a place such as "ID/files"."""

    def console(api, place="", page=None, **options):
        page = page or new_page(**options)
        page.goto(api.url + (f"/#/{place}" if place else "/"))
        page.get_by_label("Token").fill(api.token)
        page.keyboard.press("Enter")
        expect(page.locator("#app")).to_be_visible()
        return page

    return console


@pytest.fixture
def screenshot():
    def screenshot(page, name):
        if folder := os.environ.get("CELLAR_TEST_SCREENSHOTS"):
            page.screenshot(path=os.path.join(folder, f"{BROWSER}-{name}.png"))

    return screenshot
