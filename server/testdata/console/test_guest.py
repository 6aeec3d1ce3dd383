"""What a guest sends must stay still. The fixtures name only a listener of this file's own."""

import http.server
import threading
import time

import pytest
from conftest import BROWSER, button
from playwright.sync_api import expect

# Each asks the listener for /NAME if it gets its way. What has the id "go" is clicked.
SCRIPTS = {
    "script": "<script>new Image().src = 'URL'</script>",
    "handler": """<img src="data:," onerror="new Image().src = 'URL'">""",
    "script-link": """<a id="go" href="javascript:void(new Image().src = 'URL')">go</a>""",
    "svg-script": """<svg xmlns="http://www.w3.org/2000/svg" onload="new Image().src = 'URL'"/>""",
}
LOADS = {
    "image": '<img src="URL">',
    "style": '<style>@import "URL";</style>',
    "background": '<p style="background: url(URL)">text</p>',
    "body": '<body background="URL">',
    "sheet": '<link rel="stylesheet" href="URL">',
    "frame": '<iframe src="URL"></iframe>',
    "svg-image": '<svg xmlns="http://www.w3.org/2000/svg"><image href="URL" width="9" height="9"/></svg>',
}
MOVES = {
    "refresh": '<meta http-equiv="refresh" content="0; url=URL">',
    "link": '<a id="go" target="_self" href="URL">go</a>',
    "pop-up": '<a id="go" target="_blank" href="URL">go</a>',
    "form": '<form method="post" action="URL"><input name="removeAttribute" hidden><button id="go">go</button></form>',
    "svg-link": '<svg xmlns="http://www.w3.org/2000/svg" height="30"><a><set attributeName="href" to="URL"/>'
    '<text id="go" y="20">go</text></a></svg>',
}
FIXTURES = {**SCRIPTS, **LOADS, **MOVES}

NO_DISARMING = "export function disarm() {}"
NO_GUARD = """export function guestFrame() {
    const node = document.createElement("iframe");
    return { node, show: (markup) => (node.srcdoc = markup) };
}"""


class Listener(http.server.ThreadingHTTPServer):
    def __init__(self):
        self.connections, self.asked = 0, set()
        super().__init__(("127.0.0.1", 0), Recorder)
        self.url = f"http://127.0.0.1:{self.server_port}/"

    def verify_request(self, request, address):
        self.connections += 1
        return True


class Recorder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.add(self.path[1:])
        self.send_response(204)
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def expected_errors():
    """Firefox reports what a policy blocks as an error of the page."""
    return ["settings blocked", "blocked by CSP", "frame-ancestors"]


def drop_policy(api, page):
    page.route(f"{api.url}/", lambda route: route.fulfill(body=api.call("GET", "/"), content_type="text/html"))


@pytest.fixture
def listener():
    with Listener() as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,)).start()
        yield listener
        listener.shutdown()


@pytest.fixture
def provoke(api, console, new_page, listener):
    """Displays every fixture and clicks what can be clicked, with some of the console's modules replaced."""

    def provoke(modules, extra="", policy=True):
        sandbox, page = api.make(), new_page(bypass_csp=not policy and BROWSER == "chromium")
        if not policy and BROWSER == "firefox":  # whose driver cannot bypass one
            drop_policy(api, page)
        for name, body in modules.items():
            page.route(
                f"**/{name}", lambda route, _, body=body: route.fulfill(body=body, content_type="text/javascript")
            )
        bundles = [
            {
                "image/svg+xml" if name.startswith("svg") else "text/html": markup.replace("URL", listener.url + name)
                + extra
            }
            for name, markup in FIXTURES.items()
        ]
        api.run(sandbox, f"display(*{bundles!r}, raw=True)")
        console(api, sandbox, page)
        frames = page.locator(".entry iframe")
        expect(frames).to_have_count(len(FIXTURES))
        for i, markup in enumerate(FIXTURES.values()):
            if 'id="go"' in markup:
                frames.nth(i).content_frame.locator("#go").click(no_wait_after=True)
        return page

    return provoke


def wait_until(page, condition):
    deadline = time.monotonic() + 45
    while not condition() and time.monotonic() < deadline:
        page.wait_for_timeout(50)


def test_the_fixtures_all_work_without_the_guards(provoke, listener):
    page = provoke({"frame.js": NO_GUARD}, policy=False)
    wait_until(page, lambda: listener.asked >= set(FIXTURES))
    assert listener.asked >= set(FIXTURES)


def test_the_sandbox_and_the_policy_hold_by_themselves(provoke, listener):
    page = provoke({"disarm.js": NO_DISARMING})
    page.wait_for_timeout(500)
    assert listener.asked == set()
    assert len(page.context.pages) == 1


def test_the_frame_does_not_so_much_as_connect(provoke, listener, api):
    page = provoke({}, extra=f'<link rel="preconnect" href="{listener.url}"><p>shown</p>')
    page.wait_for_timeout(500)
    assert listener.connections == 0
    assert len(page.context.pages) == 1 and page.url.startswith(api.url)
    assert [frame.url for frame in page.main_frame.child_frames] == ["about:srcdoc"] * len(FIXTURES)
    for frame in page.main_frame.child_frames:
        assert "shown" in frame.content()
        assert frame.frame_element().get_attribute("sandbox") == "allow-same-origin"


def test_the_page_takes_no_markup_and_cannot_be_framed(api, console):
    page = console(api)
    with pytest.raises(Exception, match="TrustedHTML|blocked by CSP"):
        page.evaluate("document.body.innerHTML = '<b>'")

    def can_be_framed():
        page.goto(f"{api.url}/healthz")  # even the same origin may not
        page.evaluate("""new Promise(onload =>
            document.body.append(Object.assign(document.createElement("iframe"), { src: "/", onload })))""")
        return page.frames[1].locator("#token, #title").count() > 0

    assert not can_be_framed()
    drop_policy(api, page)
    assert can_be_framed()


def test_guest_text_stays_text(api, console):
    markup = "<img id=injected src=x>"
    sandbox = api.make(markup + "\u202e", metadata={markup: markup})
    api.run(sandbox, f"m = {markup!r}; print(m); display(m); open(m, 'w').write(m); raise ValueError(m)")
    page = console(api, sandbox)
    for part in ("#rows a", "#title"):
        expect(page.locator(part)).to_have_text(markup + "\\u202e")
    for part in (".code", ".stdout", ".outputs > div > pre", ".traceback", ".remark:last-child"):
        expect(page.locator(part)).to_contain_text(markup)
    page.get_by_role("link", name="Details").click()
    expect(page.locator("#details dl").nth(1)).to_have_text(markup * 2)
    page.get_by_role("link", name="Files").click()
    page.get_by_role("button", name=markup, exact=True).click()
    expect(page.locator(".viewer pre")).to_contain_text(markup)
    assert page.locator("#injected").count() == 0


def test_markdown_is_behind_the_same_guards(api, console, listener):
    sandbox = api.make()
    text = f"# Title\n\n![]({listener.url}a) [go]({listener.url}b) " + SCRIPTS["handler"].replace("URL", listener.url)
    api.run(sandbox, f"display({{'text/markdown': {text!r}}}, raw=True)")
    page = console(api, sandbox)
    button(page, "Enlarge").click()
    for place in (".viewer", ".entry"):
        expect(page.locator(f"{place} iframe")).to_have_attribute("sandbox", "allow-same-origin")
        expect(page.frame_locator(f"{place} iframe").locator("h1")).to_have_text("Title")
    page.frame_locator(".viewer iframe").get_by_text("go").click()
    page.wait_for_timeout(500)
    assert listener.connections == 0
