"""No page offers a control that would be refused."""

from playwright.sync_api import expect

from support.calls import tally
from support.pages import button, message_box
from support.teams import chat_in, project_for


def sign_in_with(page, sayso, *scopes):
    token = sayso.with_scopes(*scopes).http.headers["authorization"].split()[1]
    page.goto(f"{sayso.url}/sign-in?token={token}", wait_until="commit")
    page.wait_for_url(f"{sayso.url}/")


def test_a_token_with_few_scopes_turns_off_what_it_cannot_do(sayso, page):
    chat = sayso.chat()
    sign_in_with(page, sayso, "read", "approve")
    page.goto(f"{sayso.url}/conversations/{chat}")
    expect(page.get_by_text("lacks the scopes chat, settings.")).to_be_visible()
    expect(message_box(page)).to_be_disabled()
    expect(page.get_by_role("link", name="Account")).to_have_count(0)

    run = sayso.send(chat, tally("a"))
    expect(button(page, "Stop")).to_be_disabled()
    page.get_by_text("Always allow").click()
    expect(page.get_by_role("button", name="Allow, and save")).to_be_disabled()
    page.get_by_text("Always allow").first.click()
    button(page, "Allow").click()
    expect(button(page, "Decline")).to_have_count(0)
    assert sayso.statuses(run) == ["succeeded"]

    button(page, "Settings").click()
    expect(page.get_by_text("can lower a budget, but cannot raise one")).to_be_visible()

    page.goto(f"{sayso.url}/projects")
    expect(button(page, "Add project")).to_be_disabled()
    expect(button(page, "Remove")).to_be_disabled()
    page.goto(f"{sayso.url}/rules")
    page.get_by_label("New rule").fill("Bash")
    button(page, "Try on past calls").click()
    expect(page.locator("#draft-result")).to_contain_text("1 past call")
    expect(button(page, "Save")).to_have_count(0)


def test_settings_offers_no_loosening_to_an_owner_who_may_only_tighten(sayso, page):
    dev = sayso.user("dev")
    project = project_for(sayso, members=["dev"], second_person=True)
    chat = chat_in(dev, project, untrusted_content="ask", tool_policies={"grep": "ask"})
    sign_in_with(page, dev, "read", "chat", "settings", "approve")
    page.goto(f"{sayso.url}/conversations/{chat}")
    expect(page.locator("#token-limits")).to_have_count(0)
    button(page, "Settings").click()

    grep = page.get_by_label("grep", exact=True)
    expect(grep.locator("option:enabled")).to_have_text(["ask", "deny"])
    expect(page.get_by_label("After outside content")).to_be_disabled()
    grep.select_option("deny")
    button(page, "Save").click()
    expect(grep.locator("option:enabled")).to_have_text(["deny"])
    assert dev.api("GET", f"/conversations/{chat}")["settings"]["untrusted_content"] == "ask"
