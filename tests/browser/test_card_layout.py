"""Every kind of card leads with a sentence and keeps its buttons in view."""

import re

from playwright.sync_api import expect

from support.forges import GitHub, set_up
from support.gate import ask_gate
from support.mcp import tool
from support.model import use
from support.pages import button, card, open_chat, visit
from support.repositories import branches, commit, git, with_remote
from support.sandboxes import put
from support.teams import project_for
from support.waiting import require_program

SIZES = ({"width": 1280, "height": 800}, {"width": 390, "height": 844})
LONG = "".join(f"line {number}\n" for number in range(80))
FORM = {"type": "object", "properties": {f"field{n}": {"type": "string"} for n in range(15)}}


def expect_at_a_glance(page, lead, buttons):
    shown = page.locator(".card")
    expect(shown.get_by_text(lead).first).to_be_in_viewport()
    expect(shown.get_by_role("heading", level=2)).to_be_in_viewport(ratio=1)
    for name in buttons:
        expect(button(shown, name)).to_be_in_viewport(ratio=1)
    filler = re.compile("No arguments|timeout_s|^background$", re.M)
    expect(shown).not_to_contain_text(filler, use_inner_text=True)


def check(page, sayso, chat, lead, buttons=("Allow", "Decline")):
    for path in (f"/conversations/{chat}", "/inbox"):
        for size in SIZES:
            page.set_viewport_size(size)
            page.goto(sayso.url + path)
            expect_at_a_glance(page, lead, buttons)


def check_call(page, sayso, chat, call, lead, buttons=("Allow", "Decline")):
    run = sayso.send(chat, call)
    sayso.wait_for_run(run, "waiting")
    check(page, sayso, chat, lead, buttons)
    sayso.api("POST", f"/runs/{run}/cancel")
    sayso.wait_for_run(run, "cancelled")


def test_the_cards_of_commands_files_and_git(unstarted, request, page):
    require_program("bwrap")
    with set_up(GitHub, unstarted):
        sayso = request.getfixturevalue("sayso")
        commit(sayso.folder, "long.txt", LONG)
        (sayso.folder / "web").mkdir()
        chat = open_chat(page, sayso, write_file="ask")
        serve = use("bash", command=LONG, cwd="web", background=True, timeout_s=5)
        for call, lead in (
            (serve, "Start 80 commands in the background in web, sandboxed and offline."),
            (use("write_file", path="a.txt", content=LONG), "Create the file a.txt."),
            (use("git_push"), re.compile(r"Push \d commits to origin/fix\.")),
            (use("open_pr", title="Fix", body=LONG), "and open a pull request from fix in "),
        ):
            check_call(page, sayso, chat, call, lead)

        contained = sayso.chat_with(mode="contained")
        put(sayso.folder / "draft.txt", LONG)
        remove = use("bash", command="rm draft.txt")
        check_call(page, sayso, contained, remove, "deleted", ("Undo", "Keep"))


def test_the_cards_of_other_programs_and_of_questions(sayso, notes, page):
    notes.offer(tool("add"))
    sayso.use_mcp(notes.entry()).mcp("notes")
    refund = {"name": "refund", "description": "Refunds.", "input_schema": {"type": "object"}}
    chat = sayso.chat_with(client_tools=[refund])
    visit(page, sayso)
    add = use("mcp__notes__add", text=LONG)
    check_call(page, sayso, chat, add, "Call add on the MCP server notes.")
    check_call(page, sayso, chat, use("client__refund"), "client to run its tool refund.")
    ask = use("ask_user", question=LONG, options=["Yes", "No"])
    check_call(page, sayso, chat, ask, "line 0", ("Yes", "No", "Answer", "Skip"))

    run = sayso.send(chat, use("mcp__notes__add", do="ask", form=FORM))
    sayso.answer(run)
    sayso.question(run)
    check(page, sayso, chat, "Send your answers to that server", ("Submit", "Decline"))
    sayso.api("POST", f"/runs/{run}/cancel")
    sayso.wait_for_run(run, "cancelled")

    project_for(sayso)
    ask_gate(sayso, "Bash", {"command": LONG})
    [outside] = sayso.items("/approvals?status=pending")
    check(page, sayso, outside["conversation_id"], "Run a command on 80 lines, outside Sayso.")


def test_a_stale_push_says_what_is_new_and_its_note_reaches_the_model(sayso, model, page):
    remote = with_remote(sayso.folder)
    page.set_viewport_size(SIZES[0])
    sayso.send(open_chat(page, sayso), use("git_push"))
    page.get_by_label("Note").fill("Tag it afterwards.")
    commit(sayso.folder, "late.txt")
    git(sayso.folder, "commit", "--amend", "--message", "\u267b\ufe0f Tidy")
    button(page, "Allow").click()

    again = card(page, "git_push")
    expect(again.locator(".stale")).to_contain_text("Nothing was pushed.")
    expect(again.locator(".stale li")).to_have_text(["It would now send 2 commits, not 1 commit."])
    expect_at_a_glance(page, "Push 2 commits to origin/main.", ("Allow", "Decline"))
    head = git(sayso.folder, "rev-parse", "HEAD")[:12]
    marked = again.locator(":has(> .status.new):visible")
    expect(marked).to_contain_text([f"{head} \u267b\ufe0f Tidy new", f"commit {head} new"])
    expect(marked).to_have_count(2)
    expect(page.locator(".record")).to_contain_text(re.compile("by you,.*held back", re.S))
    assert branches(remote) == {}

    button(page, "Allow").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert "Tag it afterwards." in model.results()[0]["content"]


def test_always_allow_keeps_an_edit_and_saves_a_rule_for_it(sayso, page):
    sayso.send(open_chat(page, sayso), use("bash", command="touch theirs"))
    command = page.get_by_role("textbox", name="command")
    rules = page.get_by_label("Rules, one per line")
    buttons = page.locator(".card button:visible")

    def green_buttons():
        colours = "all => all.map(b => [b.innerText, getComputedStyle(b).backgroundColor])"
        return [name for name, colour in buttons.evaluate_all(colours) if "255, 255" not in colour]

    page.get_by_text("Always allow").click()
    expect(button(page, "Allow, and save 1 rule")).to_be_visible()
    expect(button(page, "Allow once")).to_be_visible()
    assert green_buttons() == ["Allow, and save 1 rule"]
    proposed = rules.input_value()

    page.get_by_text("Edit, then allow").click()
    command.fill("mkdir first")
    expect(rules).to_have_value(re.compile("mkdir"))
    page.get_by_text("Edit, then allow").click()
    expect(page.get_by_role("alert")).to_have_text("Allow this edit, or discard it.")
    button(page, "Discard the edit").click()
    expect(command).to_be_hidden()
    expect(rules).to_have_value(proposed)

    page.get_by_text("Always allow").click()
    page.get_by_text("Edit, then allow").click()
    command.fill("mkdir mine")
    page.get_by_text("Always allow").click()
    expect(command).to_be_visible()
    expect(rules).to_have_value(re.compile("mkdir"))
    rules.fill("Bash(touch *)")
    expect(page.locator(".tried")).to_contain_text("A call like the edited one would still ask.")
    rules.fill("Bash(mkdir m*)")
    expect(page.locator(".tried")).to_contain_text("mkdir m*")
    expect(page.locator(".tried")).not_to_contain_text("would still ask")
    assert green_buttons() == ["Allow as edited, and save 1 rule"]
    button(page, "Allow as edited, and save 1 rule").click()

    expect(page.get_by_text("Done.")).to_be_visible()
    assert [(sayso.folder / name).exists() for name in ("mine", "theirs")] == [True, False]
    assert [rule["rule"] for rule in sayso.items("/rules")] == ["Bash(mkdir m*)"]
