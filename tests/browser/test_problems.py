"""Errors appear beside the control that caused them, in Chromium at a phone's size."""

import pytest
from playwright.sync_api import expect

from support.model import use
from support.pages import button, open_chat, say, visit

PROBLEM = '<div class="problem" role="alert"><p>It was refused.</p></div>'
MAX_DISTANCE_PX = 130


@pytest.fixture
def phone(page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.on("dialog", lambda dialog: dialog.accept())
    return page


def assert_is_beside(control, words):
    problem = control.page.locator("#action-problem[role=alert]")
    expect(problem).to_contain_text(words)
    expect(problem).to_be_in_viewport(ratio=0.95)
    box, near = problem.bounding_box(), control.bounding_box()
    assert 0 <= box["y"] - near["y"] < MAX_DISTANCE_PX, control
    assert box["width"] >= 200
    return problem


def press_every_action(page):
    """Press each visible button that changes something, with a server that refuses it."""

    def refuse(route):
        if route.request.method == "GET":
            return route.fallback()
        return route.fulfill(status=409, content_type="text/html", body=PROBLEM)

    page.wait_for_load_state()
    page.route("**/*", refuse)
    page.evaluate("for (const form of document.forms) form.noValidate = true")
    actions = "form[hx-post] button:not([type=button]), button:is([hx-post], [hx-delete])"
    buttons = page.locator(":is(main, #panel)").locator(actions).filter(visible=True).all()
    assert buttons
    for control in buttons:
        with page.expect_response(lambda response: response.status == 409):
            control.click()
        assert_is_beside(control, "It was refused.")
    page.unroute("**/*", refuse)


def test_every_action_shows_its_error_beside_its_button(sayso, phone):
    sayso.user("dev")
    sayso.use_mcp({"name": "missing", "command": "no-such-program"}).mcp("missing", "failed")
    chat = sayso.chat_with()
    sayso.card(sayso.send(chat, use("bash", command="echo " + "long " * 400)))
    sayso.question(sayso.send(sayso.chat_with(), use("ask_user", question="Go?", options=["Yes"])))
    visit(phone, sayso)
    members = f"/projects/{sayso.project}/members"
    for path in ("/inbox", "/projects", members, "/rules", "/mcp", "/account", "/users"):
        phone.goto(sayso.url + path)
        phone.evaluate("for (const each of document.querySelectorAll('.user')) each.open = true")
        press_every_action(phone)

    phone.goto(f"{sayso.url}/conversations/{chat}")
    phone.route("**/messages", lambda route: route.fulfill(status=413, body="<html>nginx</html>"))
    say(phone, "Large")
    assert_is_beside(button(phone, "Send"), "A proxy in front of Sayso refused the request as too")
    button(phone, "Settings").click()
    phone.get_by_label("Budget").fill("plenty")
    button(phone, "Save").click()
    assert_is_beside(button(phone, "Save"), "plenty")
    expect(phone.get_by_label("Budget")).to_have_value("plenty")


def test_an_error_outlasts_updates_and_goes_when_it_is_no_longer_true(sayso, phone):
    run = sayso.send(open_chat(phone, sayso), use("bash", command="true"))
    phone.route("**/approvals/*", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    button(phone, "Allow").click()
    expect(phone.locator(".card #action-problem")).to_contain_text("Sayso is back")
    sayso.answer(run)
    expect(phone.get_by_text("Done.")).to_be_visible()
    expect(phone.locator("#action-problem")).to_have_count(0)

    # The menu closes as its button is pressed.
    phone.route("**/compact", lambda route: route.fulfill(status=409, body=PROBLEM))
    button(phone, "More").click()
    button(phone, "Summarise older turns for the model").click()
    assert_is_beside(button(phone, "More"), "It was refused.")

    sayso.use_mcp({"name": "missing", "command": "no-such-program"}).mcp("missing", "failed")
    phone.goto(f"{sayso.url}/mcp")
    phone.route("**/mcp/reconnect", lambda route: route.fulfill(status=409, body=PROBLEM))
    button(phone, "Try again").click()
    assert_is_beside(button(phone, "Try again"), "It was refused.")
    sayso.use_mcp(*({"name": name, "command": "no-such-program"} for name in ("missing", "second")))
    expect(phone.get_by_role("heading", name="second")).to_be_visible()
    expect(phone.locator("#action-problem")).to_have_text("It was refused.")
