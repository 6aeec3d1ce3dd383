"""TestConsoleInChromium starts the servers and runs these tests."""

import json
import os
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 45_000
expect.set_options(timeout=PATIENCE_MS)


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

    def ids(self):
        return [sandbox["id"] for sandbox in self.call("GET", "/v1/sandboxes")["sandboxes"]]


@pytest.fixture
def api():
    api = Api(os.environ["NATIVE_URL"])
    yield api
    for sandbox in api.ids():
        api.call("DELETE", f"/v1/sandboxes/{sandbox}")


@pytest.fixture
def crowded():
    return Api(os.environ["CROWDED_URL"])


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.environ["CELLAR_TEST_CHROMIUM"],
            chromium_sandbox=os.geteuid() != 0,  # it cannot start as root with its sandbox
            args=[
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--no-proxy-server",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )


@pytest.fixture
def new_page(browser):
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
    assert errors == []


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
            page.screenshot(path=os.path.join(folder, f"{name}.png"), animations="disabled")

    return screenshot
