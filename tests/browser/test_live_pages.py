"""Pages that stay true while they are open: the inbox's outcomes, Settings, banners and lists."""

from playwright.sync_api import expect

from support.accessibility import check_accessibility
from support.calls import tally
from support.merging import Task, repository
from support.model import use
from support.pages import button, open_chat, visit
from support.repositories import branches, commit, script, with_remote
from support.sandboxes import put
from support.teams import chat_in, project_for, set_team
from support.undoing import write


def letter(page, card):
    return page.locator(f"#letter-{card['id']}")


def answer_dialogs(page, *answers):
    """Accept or dismiss the next dialogs in turn. Returns the list that collects them."""
    seen = []

    def answer(dialog):
        is_accepted = answers[len(seen)]
        seen.append(dialog.message or dialog.type)
        dialog.accept() if is_accepted else dialog.dismiss()

    page.on("dialog", answer)
    return seen


def test_the_inbox_shows_what_came_of_each_card_in_its_place(sayso, page):
    remote = with_remote(sayso.folder)
    script(remote / "hooks/pre-receive", "echo No pushes on Fridays >&2; exit 1")
    first = sayso.card(push := sayso.send(sayso.chat(), use("git_push")))
    slow = use("bash", command="until test -e go; do sleep 0.1; done; echo Went")
    visit(page, sayso, "/inbox")

    commit(sayso.folder)
    button(page, "Allow").click()
    expect(letter(page, first)).to_contain_text("held back")
    expect(letter(page, first)).to_contain_text("Nothing was pushed. The new card is below.")
    second = sayso.card(push)
    button(letter(page, second), "Allow").click()
    expect(letter(page, second).locator(".outcome .status")).to_have_text("failed")
    expect(letter(page, second)).to_contain_text("No pushes on Fridays")
    assert branches(remote) == {}
    sayso.wait_for_run(push)

    third = sayso.card(run := sayso.send(sayso.chat(), slow))
    page.get_by_label("Note for the assistant").fill("Take your time.")
    button(letter(page, third), "Allow").click()
    expect(letter(page, third)).to_contain_text("It is still running.")
    (sayso.folder / "go").touch()
    expect(letter(page, third).locator(".result")).to_contain_text("Went")
    said = letter(page, third).inner_text()
    assert (said.count("succeeded"), said.count("Take your time.")) == (1, 1)
    sayso.wait_for_run(run)

    fourth = sayso.card(run := sayso.send(sayso.chat(), tally("a")))
    expect(letter(page, fourth)).to_be_visible()
    sayso.answer(run, False)
    statuses = page.locator(".outcome .status")
    expect(statuses).to_have_text(["held back", "failed", "succeeded", "declined"])
    check_accessibility(page, "inbox outcomes")
    button(page, "Clear the answered cards").click()
    expect(page.locator(".letter")).to_have_count(0)


def test_an_open_card_follows_who_may_answer_it(sayso, page):
    sayso.user("reviewer")
    chat = chat_in(sayso, project := project_for(sayso))
    sayso.card(sayso.send(chat, tally("a")))
    visit(page, sayso, f"/conversations/{chat}")
    (inbox := page.context.new_page()).goto(f"{sayso.url}/inbox")
    expect(button(inbox, "Allow")).to_be_visible()

    set_team(sayso, project, approvers=["reviewer"])
    for each in (page, inbox):
        expect(each.locator(".card")).to_contain_text("reviewer has to answer")
        expect(button(each, "Allow")).to_have_count(0)
    set_team(sayso, project)
    expect(button(inbox, "Allow")).to_be_visible()
    button(page, "Allow").click()
    expect(inbox.locator(".outcome .status")).to_have_text("succeeded")
    expect(page.locator(".card")).to_have_count(0)


def test_settings_are_not_lost_by_closing_or_leaving(sayso, page):
    path = f"/conversations/{open_chat(page, sayso)}"
    button(page, "Settings").click()
    state = page.locator(".save-state")
    page.get_by_label("Budget").fill("5.0")
    button(page, "Save").click()
    expect(state).to_have_text("Saved.")
    page.get_by_label("grep").select_option("deny")
    expect(state).to_have_text("You have unsaved changes.")

    asked = answer_dialogs(page, False, False, False, False, True)
    button(page, "Close").click()
    page.keyboard.press("Escape")
    button(page, "Changes").click()
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.assign('/inbox'))")
    assert asked == ["You have changes that are not saved. Discard them?"] * 3 + ["beforeunload"]
    expect(page.get_by_label("grep")).to_have_value("deny")

    button(page, "Close").click()
    expect(page.locator("#panel")).to_be_hidden()
    assert "tool_policies" not in sayso.api("GET", path)["settings"]


def test_settings_follow_a_patch_and_saving_never_undoes_one_silently(sayso, page):
    path = f"/conversations/{open_chat(page, sayso)}"
    button(page, "Settings").click()
    state, instructions = page.locator(".save-state"), page.get_by_label("Instructions")
    expect(instructions).to_have_value("")
    sayso.api("PATCH", path, {"settings": {"instructions": "Theirs"}})
    expect(instructions).to_have_value("Theirs")

    instructions.fill("Mine")
    deny = {"tool_policies": {"grep": "deny"}}
    sayso.api("PATCH", path, {"settings": {"instructions": "Theirs", **deny}})
    expect(page.get_by_label("grep")).to_have_value("deny")
    expect(instructions).to_be_focused()
    expect(state).to_have_text("You have unsaved changes.")
    sayso.api("PATCH", path, {"settings": {"instructions": "Newer", **deny}})
    expect(state).to_contain_text("“Instructions” was changed elsewhere, to “Newer”.")

    asked = answer_dialogs(page, False, True)
    button(page, "Save").click()
    assert sayso.api("GET", path)["settings"]["instructions"] == "Newer"
    button(page, "Save").click()
    expect(state).to_have_text("Saved.")
    assert len(asked) == 2
    assert sayso.api("GET", path)["settings"] == {"instructions": "Mine", **deny}

    # A change that the page has not heard of yet makes the server refuse the save.
    page.route("**/settings", lambda r: r.abort() if r.request.method == "GET" else r.continue_())
    sayso.api("PATCH", path, {"settings": {"instructions": "Mine", "effort": "low"}})
    instructions.fill("Again")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    page.unroute("**/settings")
    expect(page.locator("[name=effort]")).to_have_value("low")
    button(page, "Save").click()
    expect(state).to_have_text("Saved.")
    assert sayso.api("GET", path)["settings"] == {"instructions": "Again", "effort": "low"}


def test_banners_come_and_go_with_their_causes(sayso, page):
    visit(page, sayso, "/mcp")
    sayso.configure("servers: [", "mcp.yaml")
    expect(page.get_by_role("alert")).to_contain_text("mcp.yaml")
    sayso.configure("servers: []", "mcp.yaml")
    sayso.configure("permissions: [")
    expect(page.locator("#banners .problem")).to_contain_text(["sayso.yaml"])
    expect(page.locator("#mcp-error")).to_have_count(0)
    sayso.configure({})
    sayso.stop()
    expect(page.locator("#offline")).to_contain_text("The connection to Sayso is lost")
    sayso.start()
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_merge_follows_a_run_and_an_answer_from_elsewhere(sayso, page):
    task = Task.start(sayso, project := repository(sayso))
    visit(page, sayso, f"/conversations/{task.chat}")
    page.route("**/worktrees/*/merge", lambda route: route.abort(), times=1)  # It is tried again.
    button(page, "Merge…").click()
    expect(page.locator("#panel")).to_contain_text("There is nothing to merge")
    sayso.wait_for_run(sayso.send(task.chat, use("write_file", path="c.txt", content="new\n")))
    page.get_by_label("Commit message").fill("Half typed")
    asked = answer_dialogs(page, False, True)
    button(page, "Close").click()
    button(page, "Close").click()
    assert len(asked) == 2

    dev = sayso.user("dev")
    set_team(sayso, project, members=["dev"], second_person=True)
    theirs = Task.start(dev, project, settings={})
    write(theirs.folder, {"d.txt": "more\n"})
    merge = theirs.merge()["id"]
    page.goto(f"{sayso.url}/merges/{merge}")
    expect(button(page, "Decline")).to_be_visible()
    sayso.api("POST", f"/merges/{merge}", {"approved": False})
    expect(page.locator(".merge .status")).to_have_text("declined")


def test_members_keep_both_an_edit_here_and_a_change_from_elsewhere(sayso, page):
    for name in ("dev", "other"):
        sayso.user(name)
    path = f"/projects/{(project := project_for(sayso))}/members"
    visit(page, sayso, path)
    page.locator("[name='role:dev']").select_option("member")
    expect(page.locator(".save-state")).to_have_text("You have unsaved changes.")

    page.route(f"**{path}", lambda r: r.abort() if r.request.method == "GET" else r.continue_())
    set_team(sayso, project, approvers=["other"])
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    page.unroute(f"**{path}")
    expect(page.locator("[name='role:other']")).to_have_value("approver")
    button(page, "Save").click()
    expect(page.locator(".save-state")).to_have_text("Saved.")
    team = sayso.api("GET", path)
    assert (team["members"], team["approvers"]) == (["dev", "other"], ["other"])


def test_lists_show_what_is_added_here_or_elsewhere(sayso, page):
    visit(page, sayso, "/account")
    page.get_by_label("Name of a new token").fill("nightly")
    button(page, "Make the token").click()
    expect(page.locator("#tokens")).to_contain_text("nightly")
    expect(page.locator("#new-token pre")).to_be_visible()
    expect(page.get_by_label("Name of a new token")).to_have_value("")

    page.goto(f"{sayso.url}/users")
    sayso.user("zoe")
    page.get_by_text("Manage", exact=True).click()
    page.get_by_label("New password for zoe").fill("half typed")
    sayso.user("amy")
    expect(page.locator(".user")).to_have_count(2)
    expect(page.get_by_label("New password for zoe")).to_be_visible()
    expect(page.get_by_label("New password for zoe")).to_have_value("half typed")

    page.goto(f"{sayso.url}/projects")
    project = project_for(sayso)
    expect(page.locator("#projects")).to_contain_text(str(sayso.folder))
    file = put(sayso.folder / ".claude/settings.json", '{"permissions": {"allow": ["Bash(a)"]}}')
    page.get_by_role("link", name="Review its settings").click()
    button(page, "Trust these files").click()
    expect(page.locator("#trust-state")).to_have_text("You trust these files.")
    file.write_text('{"permissions": {"allow": ["Bash(b)"]}}')
    expect(page.locator("#trust-state")).to_contain_text("are not trusted")
    expect(button(page, "Trust these files")).to_have_count(0)

    page.goto(f"{sayso.url}/rules?project={project}")
    page.get_by_label("New rule").fill("Half typed")
    sayso.api("POST", "/rules", {"rule": "Bash(rm *)", "policy": "deny", "scope": "everywhere"})
    expect(button(page, "Revoke Bash(rm *)")).to_be_visible()
    expect(page.get_by_label("New rule")).to_have_value("Half typed")
