"""Completing slash commands and mentions in the composer."""

import pytest
from playwright.sync_api import expect

from support.accessibility import check_accessibility
from support.pages import button, message_box, open_chat, visit
from support.sandboxes import put


@pytest.fixture(autouse=True)
def files(sayso):
    header = "---\ndescription: Reviews <b>one</b> file\nargument-hint: [file]\n---\n"
    put(sayso.folder / ".claude/commands/review.md", f"{header}Review $ARGUMENTS with care.")
    put(sayso.folder / ".claude/commands/release.md", "Cut a release.")
    put(sayso.folder / "src/app.py", "APP = 1")
    put(sayso.folder / "src/my notes.md", "Notes.")


def options(page):
    return page.get_by_role("listbox", name="Suggestions").get_by_role("option")


def test_completing_by_keyboard_and_seeing_what_was_added(sayso, page):
    open_chat(page, sayso)
    box = message_box(page)
    box.press_sequentially("/re")
    expect(options(page)).to_have_text(
        ["/release Cut a release.", "/review [file] Reviews <b>one</b> file"]
    )
    box.press("Escape")
    expect(options(page)).to_have_count(0)
    box.press("Backspace")
    expect(options(page)).to_have_count(2)
    box.press("ArrowDown")
    expect(box).to_have_attribute("aria-activedescendant", "completion-1")
    box.press("Enter")
    box.press_sequentially("@src")
    expect(options(page)).to_have_count(3)
    box.press("Tab")
    expect(options(page)).to_have_text(["@src/app.py", '@"src/my notes.md"'])
    expect(page.get_by_role("option", selected=True)).to_have_count(0)
    box.press("ArrowUp")
    box.press("Enter")
    # A loose match is offered, but Enter sends.
    box.press_sequentially("for @sap")
    expect(options(page)).to_have_text(["@src/app.py"])
    box.press("Enter")

    typed = '/review @"src/my notes.md" for @sap'
    for _ in ("live", "reloaded"):
        expect(page.locator(".said")).to_have_text(typed)
        expect(page.locator(".additions a")).to_have_text(["/review", "src/my notes.md"])
        expect(page.get_by_text("from .claude/commands/review.md")).to_be_visible()
        expect(page.get_by_text("Done.")).to_be_visible()
        page.reload()

    # Sent again, the message gets its additions once.
    before = page.url
    button(page, "Retry in a branch").click()
    page.wait_for_url(lambda url: url != before)
    expect(page.get_by_text("Done.")).to_be_visible()
    expect(page.locator(".turn .file")).to_have_count(2)
    page.locator(".run").hover()
    button(page, "Edit in a branch").click()
    expect(box).to_have_value(typed)
    expect(page.locator("#chosen li")).to_have_count(0)


@pytest.mark.parametrize("browser_options", [{"has_touch": True}])
def test_completing_by_touch_on_the_home_page(sayso, page):
    sayso.chat()
    page.set_viewport_size({"width": 390, "height": 844})
    visit(page, sayso)
    message_box(page).press_sequentially("/")
    expect(options(page)).to_have_count(2)
    check_accessibility(page, "completions")
    options(page).last.tap()
    expect(message_box(page)).to_be_focused()
    message_box(page).press_sequentially("@app")
    options(page).get_by_text("@src/app.py").tap()
    expect(message_box(page)).to_have_value("/review @src/app.py ")
    button(page, "Send").tap()
    expect(page.locator(".additions a")).to_have_text(["/review", "src/app.py"])
