"""The inbox, the panels, and the pages around the chat."""

import re

from playwright.sync_api import expect

from support.calls import tally
from support.model import use
from support.pages import button, card, message_box, open_chat, say, visit
from support.repositories import with_remote
from support.sandboxes import put


def test_the_inbox_counts_cards_and_answers_them_in_place(sayso, page):
    visit(page, sayso, "/inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    calls = (tally("a"), use("ask_user", question="Which?", options=["Left"]), tally("b"))
    for call in calls:
        sayso.wait_for_run(sayso.send(sayso.chat(), call), "waiting")
    expect(page).to_have_title("(3) Inbox · Sayso")
    expect(page.get_by_role("link", name="Inbox 3")).to_be_visible()
    expect(page.locator(".card")).to_have_count(3)

    page.get_by_label("Note").last.fill("Half typed")
    button(page, "Allow").first.dblclick()
    expect(page.locator(".card")).to_have_count(2)
    button(page, "Left").click()
    expect(page).to_have_title("(1) Inbox · Sayso")
    expect(page.locator(".card")).to_have_count(1)
    expect(page.get_by_label("Note")).to_have_value("Half typed")
    button(page, "Decline").click()
    expect(page).to_have_title("Inbox · Sayso")
    assert sayso.words_in("tally.txt") == ["a"]


def test_notifications_are_opt_in_and_the_theme_is_kept(sayso, page):
    # A headless browser shows none, so this one writes them down.
    page.add_init_script("""window.shown = [];
        window.Notification = class {
            static permission = "granted";
            static requestPermission = async () => "granted";
            constructor(title, { body }) { shown.push(`${title}: ${body}`); }
        };""")
    visit(page, sayso, "/preferences")
    sayso.card(sayso.send(sayso.chat(), tally("a"), text="Unheard"))
    expect(page).to_have_title(re.compile(r"^\(1\)"))
    page.get_by_label("Notify me").check()
    sayso.card(sayso.send(sayso.chat(), tally("a"), text="Heard"))
    expect(page).to_have_title(re.compile(r"^\(2\)"))
    assert page.evaluate("shown") == ["Heard: A card is waiting for you."]

    page.get_by_label("Theme").select_option("dark")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.get_by_label("Notify me")).to_be_checked()


def test_a_phone_signs_in_by_its_code(sayso, page, browser):
    sayso.configure({"public_url": sayso.url})
    visit(page, sayso, "/preferences")
    button(page, "Show a code").click()
    expect(page.get_by_role("img", name="A code for a phone")).to_be_visible()
    with browser.new_context(viewport={"width": 360, "height": 640}) as context:
        (phone := context.new_page()).goto(page.locator("#phone code").inner_text())
        button(phone, "Sign in on this device").click()
        sayso.send(sayso.chat(), tally("a"))
        phone.wait_for_url(f"{sayso.url}/")  # with its scripts, which the menu needs
        phone.get_by_role("button", name="Menu").click()
        phone.get_by_role("link", name="Inbox").click()
        button(phone, "Allow").click()
        expect(phone.get_by_text("Nothing is waiting")).to_be_visible()
    assert sayso.items("/approvals")[0]["answered_by"] == "phone (SAYSO_TOKEN)"


def test_settings_say_where_each_value_comes_from_and_keep_what_they_do_not_show(sayso, page):
    sayso.configure({"tool_policies": {"web_fetch": "ask"}})
    unshown = {"permissions": {"deny": ["Bash(rm *)"]}, "tool_policies": {"mcp__a__*": "deny"}}
    visit(page, sayso, path := f"/conversations/{sayso.chat_with(**unshown)}")
    button(page, "Settings").press("Enter")
    panel = page.get_by_role("complementary")
    expect(panel).to_be_focused()
    expect(panel.locator(".tool-list > div", has_text="web_fetch")).to_contain_text(
        "From sayso.yaml"
    )

    panel.get_by_role("combobox", name="Model From").fill("other")
    panel.get_by_role("combobox", name=re.compile("^Mode ")).select_option("plan")
    panel.get_by_role("combobox", name=re.compile("^Effort ")).select_option("xhigh")
    panel.get_by_label("Instructions").fill("Be brief.")
    panel.get_by_label("After outside content").check()
    panel.get_by_label("grep").select_option("deny")
    button(page, "Save").click()
    expect(panel.locator(".tool-list > div", has_text="grep")).to_contain_text(
        "From this conversation"
    )
    expect(page.locator("#model")).to_have_text("other")
    expect(panel.get_by_role("combobox", name=re.compile("^Effort "))).to_have_value("xhigh")
    assert sayso.api("GET", path)["settings"] == {
        **unshown,
        "tool_policies": {"mcp__a__*": "deny", "grep": "deny"},
        "mode": "plan",
        "effort": "xhigh",
        "instructions": "Be brief.",
        "untrusted_content": "ask",
    }

    button(page, "Close").click()
    button(page, "Settings").press("Enter")
    expect(panel).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Settings")).to_be_focused()


def test_a_project_shows_its_branch_changes_and_other_runs_and_reverts_an_edit(sayso, page):
    with_remote(sayso.folder)
    sayso.card(sayso.send(sayso.chat(), tally("a"), text="The other one"))
    chat = open_chat(page, sayso)
    expect(page.locator("#branch")).to_contain_text("main")
    expect(page.get_by_text("Also active in this folder")).to_contain_text("The other one")

    sayso.wait_for_run(
        sayso.send(chat, use("edit_file", path="README.md", old_string="Demo", new_string="New"))
    )
    button(page, "Changes").click()
    expect(page.locator("#panel .added")).to_have_text("+# New")
    page.locator(".call-line > summary").click()
    button(page, "Undo…").click()
    button(page, "Undo").click()
    expect(page.locator(".call-line > summary .status")).to_have_text("undone")
    expect(page.get_by_text("This conversation has no changes to files.")).to_be_visible()
    page.get_by_label("Whose changes").select_option("uncommitted")
    expect(page.get_by_text("Everything is committed.")).to_be_visible()


def test_rules_are_listed_tried_suggested_saved_and_revoked(sayso, page):
    sayso.configure({"permissions": {"deny": ["Bash(rm *)"]}})
    sayso.answer(run := sayso.send(sayso.chat_with(), use("bash", command="make test")))
    sayso.wait_for_run(run)
    visit(page, sayso, "/rules")
    page.get_by_label("Show the rules for").select_option(sayso.project)
    expect(page.locator("section", has_text="From sayso.yaml")).to_contain_text("Bash(rm *)")

    def tried():
        page.get_by_label("Command, path").fill("make test")
        button(page, "Try").click()
        return page.locator("#verdict")

    expect(tried()).to_contain_text("It would ask.")
    expect(page.get_by_text("Allows make test with exactly these arguments.")).to_have_count(2)
    button(page, "Save for this project").click()
    expect(button(page, "Revoke Bash(make test)")).to_be_visible()
    expect(tried()).to_contain_text("It would run.")
    button(page, "Revoke Bash(make test)").click()
    expect(page.get_by_text("on a card saves one")).to_be_visible()

    page.get_by_label("Policy").select_option("deny")
    for rule in ("Bsah(make *)", "Bash(make *)"):
        page.get_by_label("New rule").fill(rule)
        button(page, "Save").click()
        expect(page.get_by_role("alert")).to_have_count(int(rule[1] == "s"))
    expect(button(page, "Revoke Bash(make *)")).to_be_visible()
    expect(tried()).to_contain_text("It would be denied.")


def test_trust_holds_for_the_content_that_was_shown(sayso, page):
    file = put(
        sayso.folder / ".claude/settings.json", '{"permissions": {"allow": ["Bash(make *)"]}}'
    )
    chat = open_chat(page, sayso)
    page.get_by_role("link", name="Review this project's settings").click()
    expect(page.get_by_role("main")).to_contain_text("Bash(make *)")
    file.write_text('{"permissions": {"allow": ["Bash(npm *)"]}}')
    button(page, "Trust these files").click()
    expect(page.get_by_role("alert")).to_contain_text("have changed")

    page.reload()
    for label, then, policy in (
        ("Trust these files", "Stop trusting them", "auto"),
        ("Stop trusting them", "Trust these files", "ask"),
    ):
        button(page, label).click()
        expect(button(page, then)).to_be_visible()
        assert sayso.check(chat, "npm test")["policy"] == policy


def test_the_audit_log_is_filtered_and_paged(sayso, page):
    run = sayso.send(sayso.chat(), [*(use("list_files") for _ in range(50)), tally("<b>a</b>")])
    sayso.answer(run, False)
    sayso.wait_for_run(run)
    visit(page, sayso, "/audit")
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".entry")).to_have_count(3)
    page.get_by_label("Decision").select_option("declined")
    button(page, "Filter").click()
    expect(page.locator(".entry")).to_contain_text(["echo <b>a</b>"])
    page.locator(".entry summary").click()
    page.get_by_role("link", name="In its conversation").click()
    expect(page.get_by_text("Declined by")).to_be_in_viewport()
    expect(card(page, "bash")).to_have_count(0)


def test_a_job_is_reached_from_its_call_and_leads_back(sayso, page):
    sayso.configure({"jobs": {"dispatch": True}})
    chat = open_chat(page, sayso, spawn_job="auto")
    sayso.send(chat, use("spawn_job", prompt="Count."), tally("a"))
    page.get_by_role("link", name="Open the job").click()
    expect(page.locator(".said")).to_have_text("Count.")
    expect(message_box(page)).to_be_hidden()
    button(page, "Allow").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    page.get_by_role("link", name="another conversation").click()
    expect(page.locator(".call .status")).to_have_text("succeeded")


def test_a_named_model_is_picked_and_older_turns_are_summarised(sayso, model, page):
    sayso.configure({"models": {"local": {"id": "small-7b", "url": model.url}}})
    visit(page, sayso)
    page.get_by_label("Model").select_option("local")
    for count in (1, 2, 3):
        say(page, f"Message {count}")
        expect(page.get_by_text("Done.")).to_have_count(count)
    assert model.requests[-1]["model"] == "small-7b"

    model.one_shot_script.append("They counted.")
    button(page, "More").click()
    button(page, "Summarise older turns for the model").click()
    expect(page.locator(".run .notice")).to_contain_text("summar")
    expect(page.locator(".said")).to_have_count(3)
