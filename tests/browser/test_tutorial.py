"""Follows docs/tutorial.md in a browser. `make screenshots` saves its pictures into the manual."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.manual import code_blocks, doc
from support.pages import button, review_card, say, visit
from support.repositories import git

TUTORIAL = doc("tutorial.md")


@pytest.fixture
def picture(page, tmp_path):
    """Take a screenshot. By the end of the test, each of the tutorial's must have been taken."""
    folder, taken = Path(os.environ.get("MANUAL_IMAGES", tmp_path)), []

    def take(name):
        page.mouse.move(0, 0)
        page.screenshot(path=folder / f"{name}.png", caret="initial")
        taken.append(name)

    yield take
    assert taken == re.findall(r"\(images/([\w-]+)\.png\)", TUTORIAL)


def link(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def test_a_new_user_can_follow_the_tutorial(process, page, picture, tmp_path_factory):
    commit, push, rule, reset, add_file = (each.strip() for each in code_blocks(TUTORIAL, "text"))
    process.env = {name: value for name, value in process.env.items() if "ANTHROPIC" not in name}
    process.data = tmp_path_factory.mktemp("sayso")  # The pictures show its path.
    page.set_viewport_size({"width": 1280, "height": 800})
    visit(page, sayso := process.start())
    expect(page.get_by_text("No model is connected")).to_be_visible()
    picture("home")

    button(page, "Show me a card").click()
    expect(review_card(page)).to_contain_text("sh lint.sh deleted")
    folder = Path(sayso.items("/projects")[0]["path"])
    assert not (folder / "notes.md").exists()
    picture("review-card")
    button(page, "Undo").click()
    expect(page.get_by_text("Your files are back")).to_be_visible()
    assert (folder / "notes.md").exists()

    say(page, commit)
    expect(page.get_by_text("The call succeeded.")).to_be_visible()
    button(page, "Changes").click()
    page.locator("#changed-files .added").click()
    page.keyboard.type("Say which time zone.")
    picture("changes")
    button(page, "Close").click()

    say(page, push)
    expect(page.get_by_text("Push 2 commits to origin/main")).to_be_in_viewport()
    expect(button(page, "Allow")).to_be_in_viewport()
    picture("push-card")
    sayso.restart()
    link(page, "Inbox").click()
    page.wait_for_url("**/inbox")
    button(page, "Allow").click()
    expect(page.locator("main")).to_contain_text("succeeded")
    assert git(f"{folder}.git", "log", "-1", "--format=%s") == "Say when orders ship"
    expect(page.get_by_text("Needs an answer")).to_be_hidden()
    picture("inbox")

    link(page, "Rules").click()
    page.get_by_label("Show the rules for").select_option(label="Sample")
    expect(page.get_by_label("Scope")).to_contain_text("In Sample")
    page.get_by_label("Policy").select_option("deny")
    page.get_by_label("New rule").fill(rule)
    button(page, "Save").click()
    expect(button(page, f"Revoke {rule}")).to_be_visible()
    expect(page.get_by_text("Looking at your past cards")).to_be_hidden()
    picture("rules")
    link(page, "A first card").click()
    say(page, reset)
    expect(page.locator(".call-line").last).to_contain_text("denied")
    assert git(folder, "log", "-1", "--format=%s") == "Say when orders ship"
    link(page, "Audit log").click()
    page.locator(".audit summary", has_text="git reset --hard").click()
    picture("audit")

    link(page, "New conversation").click()
    page.get_by_label("Work in a worktree of its own").check()
    say(page, add_file)
    expect(page.get_by_text("The call succeeded.")).to_be_visible()
    button(page, "Merge…").click()
    expect(page.locator("#panel")).to_contain_text("It changes 1 file")
    assert not (folder / "RETURNS.md").exists()
    picture("merge")
    button(page, "Merge").click()
    expect(button(page, "Undo…")).to_be_visible()
    assert "30 days" in (folder / "RETURNS.md").read_text()
