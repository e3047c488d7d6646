"""Question cards, MCP cards and the servers page, in Chromium."""

import json

from playwright.sync_api import expect

from support.mcp import tool
from support.model import use
from support.pages import button, card, open_chat, visit

FORM = {
    "type": "object",
    "required": ["name", "size"],
    "properties": {
        "name": {"type": "string", "title": "Your <b>name</b>", "minLength": 3},
        "decline": {"type": "integer", "title": "Count", "default": 2},
        "rush": {"type": "boolean", "title": "Rush"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["lid", "straw"]}},
        "note": {"type": "string"},
    },
}


def test_a_question_is_answered_by_a_choice_or_in_words(sayso, model, page):
    asks = [
        use("ask_user", question="Which <i>one</i>?", options=['"Tea"', "Coffee"]) for _ in "abc"
    ]
    run = sayso.send(open_chat(page, sayso), *asks)
    question = page.get_by_role("region", name="The assistant has a question")
    expect(question).to_contain_text("Which <i>one</i>?")
    button(question, '"Tea"').click()
    expect(page.get_by_text("Answered by")).to_have_count(1)

    page.reload()
    question.get_by_label("Your answer").fill("Water")
    button(question, "Answer").click()
    expect(page.get_by_text("Answered by")).to_have_count(2)
    button(question, "Skip").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert [call["result"] for call in sayso.wait_for_run(run)["tool_calls"]] == [
        'The user answered: "Tea"',
        "The user answered: Water",
        "The user chose not to answer.",
    ]


def test_a_question_spells_out_invisible_characters(sayso, page):
    ask = use("ask_user", question="Go \u202eon?", options=["Y\u200bes", "No"])
    run = sayso.send(open_chat(page, sayso), ask)
    expect(page.locator(".asked")).to_have_text("Go U+202Eon?")
    page.locator(".choices button", has_text="YU+200Bes").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert sayso.wait_for_run(run)["tool_calls"][0]["result"].endswith("Y\u200bes")


def test_an_mcp_card_shows_hints_and_a_change_and_then_a_form(sayso, notes, page):
    sayso.use_mcp(notes.entry(policy="auto")).mcp("notes")
    notes.offer(
        tool("add", description="<b>Now</b> public.", annotations={"destructiveHint": True})
    )
    run = sayso.send(open_chat(page, sayso), use("mcp__notes__add", do="ask", form=FORM))
    approval = card(page, "mcp__notes__add")
    expect(approval).to_contain_text("Destructive. This is not checked.")
    expect(approval.locator(".added")).to_have_text("+<b>Now</b> public.")
    button(approval, "Allow").click()

    form = page.get_by_role("region", name="The MCP server notes asks")
    expect(form).to_contain_text("Open until")
    form.get_by_label("Your <b>name</b>").fill("x")
    form.get_by_label("size").select_option(label="Small")
    form.get_by_label("straw").check()
    button(form, "Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("name: 'x' is too short")
    form.get_by_label("Your <b>name</b>").fill("Early")
    for field in ("Your <b>name</b>", "straw", "Count"):
        form.get_by_label(field).press("Enter")
    form.get_by_label("Your <b>name</b>").fill("Guest")
    button(form, "Submit").click()

    expect(page.get_by_text("Done.")).to_be_visible()
    sent = json.loads(sayso.wait_for_run(run)["tool_calls"][0]["result"])["content"]
    assert sent == {"name": "Guest", "decline": 2, "rush": False, "size": "s", "extras": ["straw"]}


def test_the_servers_page_follows_the_file(sayso, notes, page):
    visit(page, sayso, "/mcp")
    expect(page.get_by_text("No shared servers yet")).to_be_visible()
    sayso.use_mcp(notes.entry(policies={"drop": "deny"}), {"name": "gone", "command": "no-such"})
    expect(page.get_by_role("region", name="gone")).to_contain_text("no-such was not found")
    server = page.get_by_role("region", name="notes")
    expect(server).to_contain_text("connected")
    expect(server.locator("summary", has_text="drop")).to_contain_text("deny")


def test_oauth_sign_in_lasts_refreshes_and_ends(sayso, http_server, page):
    visit(page, sayso.use_mcp(http_server.start("oauth")), "/mcp")
    shop = page.get_by_role("region", name="shop")
    button(shop, "Sign in").click()
    expect(shop).to_contain_text("connected")
    expect(page).to_have_url(f"{sayso.url}/mcp")

    for _ in range(2):
        assert sayso.call(use("mcp__shop__add", a=1, b=1))["status"] == "succeeded"
        sayso.restart()
    assert http_server.calls[:3] == ["add", "refreshed", "add"]

    sayso.mcp("shop")
    button(shop, "Sign out").click()
    expect(shop).to_contain_text("needs sign-in")
    assert "wants a sign-in" in sayso.call(use("mcp__shop__add", a=1, b=1))["result"]
    page.goto(f"{sayso.url}/mcp/oauth/x/callback?code=a&state=forged")
    expect(page.get_by_role("heading", name="Bad Request")).to_be_visible()


def test_oauth_with_a_client_registered_by_hand(sayso, http_server, page):
    entry = http_server.start("oauth", "closed")
    visit(page, sayso.use_mcp(entry), "/mcp")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("does not let clients register themselves")

    client = {"issuer": http_server.url, "client_id": "by-hand", "client_secret": "shared"}
    sayso.use_mcp({**entry, "oauth": client}).mcp("shop", "needs_sign_in")
    button(page, "Sign in").click()
    expect(page.get_by_role("region", name="shop")).to_contain_text("connected")
