"""Starting in a worktree, merging it, and removing it, on the page."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.accessibility import check_accessibility
from support.merging import LINES, Task, commit_files, repository
from support.model import text, use
from support.pages import button, say, visit
from support.repositories import git
from support.teams import chat_in, set_team
from support.undoing import write


def test_a_worktree_is_preselected_beside_other_work_then_merged_and_undone(sayso, page):
    project = repository(sayso)
    git(sayso.folder, "branch", "release")
    visit(page, sayso)
    choice = page.get_by_label("Work in a worktree of its own")
    expect(choice).not_to_be_checked()

    sayso.question(sayso.send(chat_in(sayso, project), use("ask_user", question="Which?")))
    page.reload()
    expect(choice).to_be_checked()
    expect(page.get_by_label("Base branch")).to_have_value("main")
    check_accessibility(page, "worktree offer")
    page.get_by_label("Base branch").select_option("release")
    sayso.model.queue_replies([use("write_file", path="c.txt", content="new\n")], text("Written."))
    say(page, "Add a file")
    expect(page.locator("#runs")).to_contain_text("Written.")
    worktree = sayso.items("/worktrees")[0]
    assert worktree["base"] == "release"
    expect(page.locator("#branch")).to_contain_text(worktree["branch"])

    button(page, "Merge…").click()
    panel = page.locator("#panel")
    expect(panel).to_contain_text("release is not checked out")
    page.locator("#merge-into").select_option("main")
    expect(panel).to_contain_text("It changes 1 file")
    expect(panel.locator(".added")).to_have_text("+new")
    check_accessibility(page, "worktree plan")

    write(Path(worktree["path"]), {"late.txt": "unseen\n"})
    button(page, "Merge").click()
    expect(panel).to_contain_text("has changed since that plan")
    assert not (sayso.folder / "c.txt").exists()
    page.get_by_label("Commit message").fill("Add two files")
    button(page, "Merge").click()
    expect(panel).to_contain_text("There is nothing to merge")
    assert git(sayso.folder, "log", "-1", "--format=%s") == "Add two files"
    assert (sayso.folder / "c.txt").read_text() == "new\n"
    check_accessibility(page, "worktree merged")

    button(page, "Undo…").click()
    button(page, "Undo the merge").click()
    expect(panel.locator(".status")).to_have_text("undone")
    assert not (sayso.folder / "c.txt").exists()


def test_a_conflict_goes_to_the_model_and_a_worktree_left_behind_is_removed(sayso, page):
    task = Task.start(sayso, repository(sayso), title="Reword it")
    commit_files(sayso.folder, {"a.txt": "mine\n"})
    commit_files(task.folder, {"a.txt": "theirs\n"})
    visit(page, sayso, f"/conversations/{task.chat}")
    button(page, "Merge…").click()
    expect(page.locator("#panel .problem li")).to_have_text(
        "a.txt: Both this work and main changed the same lines."
    )

    command = "git merge main; echo both > a.txt; git commit -qam Resolve"
    sayso.model.queue_replies([use("bash", command=command)], text("Resolved."))
    button(page, "Ask the assistant to resolve them").click()
    expect(page.locator("#runs")).to_contain_text("these files conflict")
    expect(page.locator("#runs")).to_contain_text("Resolved.")
    button(page, "Merge…").click()
    button(page, "Merge").click()
    expect(page.locator("#panel .status")).to_have_text("merged")
    assert (sayso.folder / "a.txt").read_text() == "both\n"

    write(task.folder, {"draft.txt": "unsaved\n"})
    sayso.api("DELETE", f"/conversations/{task.chat}")
    page.goto(f"{sayso.url}/projects")
    expect(page.locator(".project-worktrees")).to_contain_text("left behind")
    check_accessibility(page, "worktree projects")
    page.get_by_role("link", name=task.branch).click()
    button(page, "Remove the worktree…").click()
    expect(page.locator(".caution li")).to_have_text("draft.txt")
    button(page, "Archive them and remove it").click()
    expect(page.locator(".merge")).to_contain_text("Its unsaved files are on the server")
    assert not task.folder.exists()


@pytest.mark.both_databases
def test_a_request_to_merge_reaches_the_second_persons_inbox(sayso, page):
    project, dev = repository(sayso), sayso.user("dev")
    set_team(sayso, project, members=["dev"], second_person=True)
    task = Task.start(dev, project, settings={})
    write(task.folder, {"a.txt": LINES + "more\n", ".envrc": "true\n"})
    task.merge()

    visit(page, sayso, "/inbox")
    expect(page.locator("#sidebar .count")).to_have_text("1")
    page.get_by_role("link", name="Review the merge").click()
    expect(page.locator(".merge .caution")).to_contain_text(".envrc is protected")
    button(page, "Merge").click()
    expect(page.locator(".merge .status")).to_have_text("merged")
    assert (sayso.folder / "a.txt").read_text().endswith("more\n")
