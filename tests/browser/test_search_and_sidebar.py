from playwright.sync_api import expect

from support.model import text, use
from support.pages import visit
from support.recent import add_conversations, add_project


def test_each_kind_of_hit_opens_at_its_place(sayso, page):
    chat = sayso.api("POST", "/conversations", {"title": "Planning"})["id"]
    filler = text("A line.\n\n" * 60)
    long = text(
        "A line.\n\n" * 60
        + "## Die **Übersicht**\n\n- `a_b` 2*3*4 [link](https://example.com/zebra)"
    )
    question = use("ask_user", question="Which?", options=["Tea"])
    turns = [filler, question], [long, question], filler
    run = sayso.send(chat, *turns, text="Größe messen")
    sayso.question(run)
    body = {"text": "Use metres", "steer": True}
    sayso.api("POST", f"/conversations/{chat}/messages", body)
    sayso.reply(run, "Rooibos")
    sayso.reply(run, "Tea")
    sayso.wait_for_run(run)

    visit(page, sayso)
    words = {"übersicht": "Übersicht", "GROSSE": "Größe", "rooi": "Rooibos", "metres": "metres"}
    for query, word in words.items():
        page.get_by_role("link", name="Search").click()
        page.get_by_label("Words to find").fill(query)
        page.keyboard.press("Enter")
        expect(page.locator(".hit mark")).to_have_text(word)
        page.locator(".hit").click()
        expect(page.locator(":target").get_by_text(word).first).to_be_in_viewport()

    # An excerpt has no markup, unless that is where the word is.
    for query, shown in (("übersicht", "Die Übersicht a_b 2*3*4 link"), ("zebra", ".com/zebra)")):
        page.goto(f"{sayso.url}/search?q={query}")
        expect(page.locator(".hit")).to_contain_text(shown)


def test_the_sidebar_keeps_its_order_under_the_pointer_and_its_state_between_pages(sayso, page):
    project = add_project(sayso, "shop")
    chats = add_conversations(sayso, "order", 25, project, days_old=2)
    add_conversations(sayso, "loose", 25, days_old=3)
    visit(page, sayso)
    sidebar = page.locator("#conversations")
    rows = sidebar.locator("li")
    id = rows.nth(3).get_attribute("id").removeprefix("link-")
    assert id in chats

    rows.nth(3).hover()
    sayso.card(sayso.send(id, use("bash", command="true")))
    sidebar.dispatch_event("refresh")
    expect(rows.nth(3)).to_contain_text("waiting")
    expect(sidebar.get_by_text("Needs an answer")).to_have_count(0)
    page.mouse.move(700, 400)
    expect(sidebar.locator("#group-waiting li")).to_have_id(f"link-{id}")

    rows.last.click()
    expect(sidebar.locator("[aria-current]")).to_be_in_viewport()
    sidebar.locator("summary", has_text="shop").click()
    page.reload()
    expect(sidebar.locator(f"#group-{project} li").first).to_be_hidden()
    expect(sidebar.locator("#group-none li").first).to_be_visible()
