"""A call's changes on its line, and Undo, Redo and Rewind with their plans."""

import pytest
from playwright.sync_api import expect

from support.model import use
from support.pages import button, message_box, open_line, visit
from support.repositories import git, with_remote
from support.sandboxes import put


def after_commands(page, sayso, *commands):
    """Run each command as a message of its own, and open the conversation."""
    chat = sayso.chat(bash="auto")
    for command in commands:
        sayso.wait_for_run(sayso.send(chat, use("bash", command=command), text=f"Run {command}"))
    visit(page, sayso, f"/conversations/{chat}")
    return chat


def files(sayso):
    return {path.name: path.read_text() for path in sayso.folder.glob("*.txt")}


@pytest.mark.both_databases
def test_a_line_counts_its_changes_and_undoes_some_then_all_then_redoes(sayso, page):
    put(sayso.folder / "old.txt", "one\ntwo\n")
    put(sayso.folder / "kept.txt", "a\n")
    after_commands(page, sayso, "rm old.txt; echo b >> kept.txt; echo new > new.txt")
    changed = files(sayso)
    expect(page.locator(".counts")).to_have_text("3 files, +2 \u22122")
    line = open_line(page)
    expect(line.locator(".removed")).to_have_text(["-one", "-two"])

    page.get_by_label("Choose old.txt").check()
    button(page, "Undo the ticked files…").click()
    expect(line.locator(".steps li")).to_have_text(["old.txt Bring this file back."])
    expect(line.locator(".plan")).to_be_focused()
    assert files(sayso) == changed
    button(page, "Undo").click()
    expect(line.locator("> summary .status")).to_have_text("partly undone")
    assert files(sayso) == changed | {"old.txt": "one\ntwo\n"}

    button(page, "Undo all…").click()
    button(page, "Undo").click()
    expect(line.locator("> summary .status")).to_have_text("undone")
    assert files(sayso) == {"old.txt": "one\ntwo\n", "kept.txt": "a\n"}

    expect(button(page, "Redo…")).to_have_count(2)
    button(page, "Redo…").last.click()
    button(page, "Redo").click()
    expect(line.locator("> summary .status")).to_have_text("partly undone")
    assert files(sayso) == changed | {"old.txt": "one\ntwo\n"}


def test_later_work_is_named_beside_the_button_and_a_changed_plan_is_shown_again(sayso, page):
    note = put(sayso.folder / "note.txt", "mine\n")
    after_commands(page, sayso, "echo theirs > note.txt")
    line = open_line(page)
    button(page, "Undo…").click()
    expect(button(page, "Undo")).to_be_visible()
    note.write_text("typed afterwards\n")
    button(page, "Undo").click()
    expect(line.get_by_role("alert")).to_contain_text("note.txt")
    expect(button(page, "Undo")).to_have_count(0)
    assert note.read_text() == "typed afterwards\n"
    button(page, "Close").click()
    expect(button(page, "Undo…")).to_be_focused()


def test_long_lists_and_diffs_load_on_demand_and_secrets_stay_hidden(sayso, page):
    put(sayso.folder / ".env", "API_KEY=correct-horse-battery-9431\n")
    copy = "cp .env 'a <b>&+.txt'; seq 500 > big.txt; mkdir many; cd many; touch $(seq 150)"
    put(sayso.folder / "copy.sh", copy)
    after_commands(page, sayso, "sh copy.sh")
    line = open_line(page)
    expect(line.locator(".added")).to_contain_text("+API_KEY=[masked secret")
    line.locator("summary", has_text="big.txt created").click()
    expect(line.locator(".added")).to_have_count(501)
    button(page, "Show more (52 left)").click()
    expect(line.get_by_role("checkbox")).to_have_count(152)
    assert "correct-horse" not in page.content()

    page.get_by_label("Choose a <b>&+.txt").check()
    page.get_by_label("Choose many/99").check()
    button(page, "Undo the ticked files…").click()
    button(page, "Undo").click()
    expect(page.get_by_text("Undone.")).to_be_visible()
    assert list(files(sayso)) == ["big.txt"]
    assert len(list((sayso.folder / "many").iterdir())) == 149


def test_on_a_phone_nothing_covers_the_buttons_of_an_undo(sayso, page):
    page.set_viewport_size({"width": 360, "height": 640})
    after_commands(page, sayso, "seq 100 > a.txt")
    open_line(page)
    for name in ("Undo…", "Cancel"):
        expect(button(page, name)).to_be_in_viewport(ratio=1)
        expect(page.locator("#latest")).to_be_hidden()
        button(page, name).click()


def test_gits_changes_are_in_words_and_uncertain_ones_are_marked(sayso, page):
    with_remote(sayso.folder)
    after_commands(page, sayso, "git branch feature")
    sayso.sql("UPDATE edit SET is_uncertain = true")
    line = open_line(page)
    expect(line.locator(".changed")).to_contain_text("branch feature")
    expect(line.locator(".changed .status")).to_have_text("uncertain")
    button(page, "Undo…").click()
    button(page, "Undo").click()
    expect(line.locator("> summary .status")).to_have_text("undone")
    assert "feature" not in git(sayso.folder, "branch")


def test_rewind_shows_its_plan_can_be_redone_and_can_branch(sayso, page):
    chat = after_commands(page, sayso, "echo 1 > a.txt", "echo 2 > b.txt", "echo 3 > c.txt")
    turn = page.get_by_role("group", name="You").nth(1)
    button(turn, "Rewind to here…").click()
    expect(turn.locator(".steps code")).to_have_text(["b.txt", "c.txt"])
    button(turn, "Rewind the files").click()
    expect(page.locator(".call .status")).to_have_text(["succeeded", "undone", "undone"])
    assert list(files(sayso)) == ["a.txt"]
    button(turn, "Redo…").click()
    button(turn, "Redo").click()
    expect(page.locator(".call .status")).to_have_text(["succeeded"] * 3)

    put(sayso.folder / "c.txt", "typed afterwards\n")
    button(turn, "Rewind to here…").click()
    expect(turn.get_by_role("alert")).to_contain_text("c.txt")
    button(turn, "Leave these out…").click()
    button(turn, "Rewind, and edit in a branch").click()
    expect(message_box(page)).to_have_value("Run echo 2 > b.txt")
    assert chat not in page.url
    assert files(sayso) == {"a.txt": "1\n", "c.txt": "typed afterwards\n"}


def test_opening_a_project_starts_its_first_save_and_shows_the_progress(sayso, page, monkeypatch):
    lines, started = ["Saving 10 of 5,000 files"], []
    chat = sayso.chat()
    checkpoints = sayso.runtime.permission_loader.checkpoints
    monkeypatch.setattr(checkpoints, "warm", started.append)
    monkeypatch.setattr(checkpoints, "progress", lambda root: lines[0])
    visit(page, sayso, f"/conversations/{chat}")
    expect(page.locator(".saving")).to_have_text(lines[0])
    assert started == [str(sayso.folder)]
    lines[0] = None
    expect(page.locator(".saving")).to_have_count(0)
