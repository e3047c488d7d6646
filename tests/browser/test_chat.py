"""The chat, in Chromium."""

from playwright.sync_api import expect

from support.model import Refusal, text, thought, use
from support.pages import button, message_box, open_chat, say, visit
from support.servers import TOKEN


def test_markdown_streams_and_a_reload_repeats_nothing(sayso, model, page):
    open_chat(page, sayso)
    turn = model.held(
        text("**Bold** start\n\n```python\nx = 1\n" + "y = 2\n```\n\nAnd then the rest.")
    )
    model.will(turn)
    say(page, "Hello")
    for _ in ("streamed", "loaded"):
        expect(page.locator("strong", has_text="Bold")).to_have_count(1)
        expect(page.locator("pre code")).to_contain_text("x =")
        page.reload()

    turn.hold.set()
    expect(page.locator(".reply")).to_contain_text("And then the rest.")
    expect(page.locator("strong", has_text="Bold")).to_have_count(1)
    expect(page.locator(".said")).to_have_text("Hello")
    expect(button(page, "Copy")).to_be_visible()
    expect(button(page, "Stop")).to_be_hidden()


def test_the_stream_opens_even_if_its_script_is_slow_to_load(sayso, page):
    def slowly(route):
        page.wait_for_timeout(300)
        route.continue_()

    page.route("**/hx-sse.min.js", slowly)
    sayso.send(open_chat(page, sayso))
    expect(page.get_by_text("Done.")).to_be_visible()


def test_the_streamed_page_equals_the_loaded_one(sayso, page):
    chat = open_chat(page, sayso, bash="auto")
    turn = [thought("Hm."), text("Looking."), use("list_files"), use("bash", command="false")]
    sayso.settled(sayso.send(chat, Refusal(529), turn, text("Finished.")))
    expect(page.locator(".ending")).to_have_attribute("data-status", "completed")
    expect(page.locator(".reply").last).to_have_text("Finished.")
    streamed = page.locator("#runs").inner_text()
    page.reload()
    assert page.locator("#runs").inner_text() == streamed
    assert "The model is overloaded. Trying again" in streamed


def test_stop_ends_a_command_whose_output_was_streaming(sayso, model, page):
    open_chat(page, sayso, bash="auto")
    model.will(use("bash", command="echo $((6 * 7)); sleep 300"))
    say(page, "Wait")
    expect(page.locator(".output")).to_have_text("42")
    say(page, "And then")
    expect(page.get_by_text("Queued.")).to_be_visible()
    button(page, "Stop").click()

    expect(page.get_by_text("Stopped.", exact=True)).to_be_visible()
    expect(page.locator(".call .status")).to_have_text("cancelled")
    expect(page.get_by_text("Done.")).to_be_visible()


def test_a_failed_run_says_why_and_retries(sayso, model, page):
    open_chat(page, sayso)
    model.will(Refusal(401))
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("did not accept the API key")
    button(page, "Retry").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    expect(button(page, "Retry")).to_be_hidden()


def test_a_draft_survives_a_reload_and_a_failed_send(sayso, model, page):
    open_chat(page, sayso)
    box = message_box(page)
    box.fill("one")
    box.press("Shift+Enter")
    box.press_sequentially("two")
    page.reload()
    sayso.stop()
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    expect(box).to_have_value("one\ntwo")

    sayso.start()
    box.press("Enter")
    expect(page.get_by_text("Done.")).to_be_visible()
    expect(box).to_have_value("")
    assert model.requests[0]["messages"][0]["content"][0]["text"] == "one\ntwo"


def test_the_view_follows_output_only_from_the_bottom(sayso, page):
    chat = open_chat(page, sayso)
    sayso.send(chat, text("line\n\n" * 60 + "First end"))
    expect(page.get_by_text("First end")).to_be_in_viewport()

    page.mouse.move(600, 300)
    page.mouse.wheel(0, -800)
    expect(button(page, "Jump to the latest")).to_be_visible()
    sayso.send(chat, text("Second end"))
    expect(page.get_by_text("Second end")).to_be_attached()
    expect(page.get_by_text("Second end")).not_to_be_in_viewport()
    button(page, "Jump to the latest").click()
    expect(page.get_by_text("Second end")).to_be_in_viewport()


def test_signing_in_by_form_and_out_again(sayso, page):
    page.goto(sayso.url)
    page.get_by_label("Token").fill("wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    page.get_by_label("Token").fill(TOKEN)
    button(page, "Sign in").click()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.goto(sayso.url).status == 401


def test_a_conversation_can_be_started_and_deleted(sayso, page):
    visit(page, sayso)
    say(page, "A plain chat")
    expect(page.get_by_role("heading", name="A plain chat")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    expect(message_box(page)).to_have_value("")
