import re

from conftest import button, run
from playwright.sync_api import expect


def test_the_token_is_checked_and_goes_only_in_a_header(api, new_page, screenshot):
    api.make("hers")
    page, requests = new_page(), []
    page.on("request", lambda request: requests.append(request))
    page.goto(api.url)
    token = page.get_by_label("Token")
    expect(token).to_be_focused()
    for wrong in ("wrong", "tök en"):
        token.fill(wrong)
        token.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not one of this server’s tokens")
    screenshot(page, "sign-in")

    token.fill(" CELLAR_TOKEN=ann-token ")  # as the server prints it
    token.press("Enter")
    expect(page.get_by_role("link", name="hers")).to_be_visible()
    page.reload()
    page.get_by_role("link", name="hers").click()
    expect(page.locator("#title")).to_have_text("hers")
    assert page.context.cookies() == []
    assert page.evaluate("localStorage.length") == 0
    assert "ann-token" not in page.url + page.content()
    assert all(request.url.startswith(api.url) and "ann-token" not in request.url for request in requests)

    page.get_by_role("button", name="Sign out").click()
    expect(token).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
    assert "hers" not in page.content()

    token.fill("bob-token")
    token.press("Enter")
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    screenshot(page, "empty")
    page.goto(f"{api.url}/#/{api.ids()[0]}")
    expect(page.locator("#state")).to_contain_text("not this tenant’s")


def test_a_token_that_stops_working_signs_out(api, console):
    page = console(api)
    page.route("**/*", lambda route: route.continue_(headers={**route.request.headers, "authorization": "Bearer old"}))
    expect(page.get_by_role("alert")).to_contain_text("not one of this server’s tokens")
    assert page.evaluate("sessionStorage.length") == 0


def test_a_thousand_sandboxes_no_history_and_a_restart(crowded, console, power, screenshot):
    page = console(crowded)
    rows, box, messages = page.locator("#rows tr"), page.locator("#code"), page.locator("#messages")
    expect(page.locator("#pager")).to_contain_text("1–25 of 1,000")
    expect(rows).to_have_count(25)
    expect(page.locator("#only-running")).to_be_hidden()
    run(page, "kept = 1")
    expect(messages).to_contain_text("Not sent, and the code is still in the box. The cap of 1000 live sandboxes")
    expect(box).to_have_value("kept = 1")

    terms = page.get_by_label("Filter sandboxes")
    for text, count in (("user_id=1", 5), ("user_id=1 plan=free", 2), ("absent", 0), ("plan=free", 25)):
        terms.fill(text)
        expect(rows).to_have_count(count)
    button(page, "Next").click()
    expect(page).to_have_url(re.compile(r"\?filter=plan%3Dfree&page=2"))
    page.reload()
    expect(page.locator("#pager")).to_contain_text("26–50 of 334")
    expect(terms).to_have_value("plan=free")
    page.get_by_role("link", name="thread-924").click()
    expect(page.get_by_text("This server keeps no history")).to_be_visible()
    expect(run(page, "1")).to_contain_text("Done")
    button(page, "Stop the running cell").click()
    expect(messages).to_contain_text("has been interrupted")

    power("off")
    expect(page.locator("#offline")).to_contain_text("The server cannot be reached")
    run(page, "unsent = 1")
    expect(messages).to_contain_text("Not sent")
    expect(page.locator(".entry")).to_have_count(1)
    screenshot(page, "dead")
    power("on")
    for _ in range(2):
        expect(page.locator("#state")).to_contain_text("The server restarted")
        expect(box).to_have_value("unsent = 1")
        page.reload()
    button(page, "Run in a new sandbox").click()
    expect(page.locator(".entry")).to_contain_text(re.compile("Done.*unsent = 1"))
    expect(page.locator("#offline")).to_be_hidden()
