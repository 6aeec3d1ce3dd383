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


def test_a_thousand_sandboxes_no_history_and_a_dead_server(crowded, console, screenshot):
    page = console(crowded)
    rows = page.locator("#rows tr")
    expect(page.locator("#range")).to_have_text("1–25 of 1,000")
    expect(rows).to_have_count(25)
    expect(page.locator("#only-running")).to_be_hidden()
    page.get_by_role("button", name="Older").click()
    expect(rows.first).to_contain_text("thread-974")

    page.locator("#code").fill("kept = 1")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#message")).to_contain_text("Could not make a sandbox. The cap of 1000 live sandboxes")
    expect(page.locator("#code")).to_have_value("kept = 1")

    page.get_by_label("Filter sandboxes").fill("thread-123")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="thread-123").click()
    expect(page.get_by_text("This server keeps no history")).to_be_visible()
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator(".entry")).to_contain_text("Done")

    page.get_by_label("Filter sandboxes").fill("absent")
    expect(page.get_by_text("No sandbox matches.")).to_be_visible()
    page.get_by_label("Filter sandboxes").fill("")
    expect(rows).to_have_count(25)

    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    crowded.run(crowded.ids()[0], "shut down")
    expect(page.locator("#offline")).to_contain_text("The server cannot be reached")
    screenshot(page, "dead")
