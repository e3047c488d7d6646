"""The chat, in Chromium."""

from playwright.sync_api import expect

from support.calls import tally
from support.documents import pdf, picture
from support.model import ErrorResponse, text, thought, use
from support.pages import button, message_box, open_chat, say, visit
from support.servers import TOKEN


def test_markdown_streams_and_a_reload_repeats_nothing(sayso, model, page):
    open_chat(page, sayso)
    turn = model.held(
        text("**Bold** start\n\n```python\nx = 1\n" + "y = 2\n```\n\nAnd then the rest.")
    )
    model.queue_replies(turn)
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
    sayso.wait_for_run(sayso.send(chat, ErrorResponse(529), turn, text("Finished.")))
    expect(page.locator(".ending")).to_have_attribute("data-status", "completed")
    expect(page.locator(".reply .prose").last).to_have_text("Finished.")
    expect(page.locator(".ending")).to_contain_text("38 tokens in, 14 out")
    expect(page.get_by_text("Hm.")).to_be_hidden()
    streamed = page.locator("#runs").inner_text()
    page.reload()
    assert page.locator("#runs").inner_text() == streamed
    assert "The model is overloaded. Attempt 2 of" in streamed


def test_stop_ends_a_command_whose_output_was_streaming(sayso, model, page):
    open_chat(page, sayso, bash="auto")
    model.queue_replies(use("bash", command="echo $((6 * 7)); sleep 300"))
    say(page, "Wait")
    expect(page.locator(".output")).to_have_text("42")
    message_box(page).fill("And then")
    message_box(page).press("Alt+Enter")
    expect(page.get_by_text("Queued.")).to_be_visible()
    button(page, "Stop").click()

    expect(page.get_by_text("Stopped.", exact=True)).to_be_visible()
    expect(page.locator(".call .status")).to_have_text("cancelled")
    expect(page.get_by_text("Done.")).to_be_visible()


def test_a_failed_run_says_why_and_retries(sayso, model, page):
    open_chat(page, sayso)
    model.queue_replies(ErrorResponse(401))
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


def test_a_conversation_can_be_started_renamed_exported_and_deleted(sayso, page):
    visit(page, sayso)
    say(page, "A plain chat")
    expect(page.get_by_role("heading", name="A plain chat")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "More").click()
    page.get_by_label("Title").fill("Renamed")
    page.get_by_label("Title").press("Enter")
    expect(page).to_have_title("Renamed · Sayso")
    expect(page.get_by_role("navigation")).to_contain_text("Renamed")

    button(page, "More").click()
    with page.expect_download() as saved:
        page.get_by_role("link", name="Export as Markdown").click()
    assert "> A plain chat" in saved.value.path().read_text()
    button(page, "Delete").click()
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    expect(message_box(page)).to_have_value("")


def test_stop_and_send_ends_the_run_and_keeps_its_words(sayso, model, page):
    open_chat(page, sayso)
    model.queue_replies(model.held(text("Half of a long reply")), text("New direction."))
    say(page, "One")
    expect(page.get_by_text("Half of a")).to_be_visible()
    expect(button(page, "Stop and send")).to_be_hidden()
    message_box(page).fill("Queued behind it")
    button(page, "Queue").click()
    expect(page.get_by_text("Queued.")).to_be_visible()
    message_box(page).fill("Two")
    button(page, "Stop and send").click()
    expect(message_box(page)).to_be_focused()
    expect(page.get_by_text("The model never saw it.")).to_be_visible()
    expect(page.locator(".reply .prose")).to_have_text(["Half of a", "New direction."])
    expect(page.get_by_text("Stopped.", exact=True)).to_be_visible()


def test_enter_in_a_composition_sends_nothing(sayso, page):
    chat = open_chat(page, sayso)
    message_box(page).fill("\u306b")
    message_box(page).dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    say(page, "\u65e5\u672c")
    expect(page.get_by_text("Done.")).to_be_visible()
    assert [run["input"] for run in sayso.items(f"/conversations/{chat}/runs")] == ["\u65e5\u672c"]


def test_files_are_attached_and_a_bad_one_loses_nothing(sayso, model, page):
    def file(name, content):
        return {"name": name, "mimeType": "application/octet-stream", "buffer": content}

    visit(page, sayso)
    attach = page.get_by_label("Attach files")
    attach.set_input_files([file("photo.png", picture()), file("bad.zip", b"PK\0\0")])
    attach.set_input_files([file("<i>paper.pdf", pdf("Figures"))])
    say(page, "Look")
    expect(page.get_by_role("alert")).to_contain_text("bad.zip cannot be read")
    button(page, "Remove bad.zip").click()
    button(page, "Send").click()

    expect(page.get_by_role("link", name="<i>paper.pdf")).to_be_visible()
    expect(page.get_by_role("img", name="photo.png")).to_have_js_property("naturalWidth", 40)
    expect(page.get_by_text("Done.")).to_be_visible()
    attach.set_input_files([file("notes.txt", b"Remember")])
    button(page, "Send").click()
    expect(page.get_by_text("Done.")).to_have_count(2)
    expect(page.locator("#chosen li")).to_have_count(0)
    kinds = [[block["type"] for block in m["content"]] for m in model.requests[-1]["messages"][::2]]
    assert kinds == [["image", "document", "text"], ["text", "text"]]


def test_a_message_is_edited_or_retried_in_a_branch(sayso, page):
    chat = open_chat(page, sayso, bash="auto")
    sayso.wait_for_run(sayso.send(chat, tally("a"), text="One"))
    sayso.wait_for_run(sayso.send(chat, text="Two"))
    expect(page.get_by_text("Done.")).to_have_count(2)
    button(page, "Edit in a branch").last.click()
    expect(message_box(page)).to_have_value("Two")
    say(page, "Other")
    expect(page.get_by_text("Done.")).to_have_count(2)
    expect(button(page, "Retry in a branch")).to_have_count(2)

    before = page.url
    button(page, "Retry in a branch").last.click()
    expect(page).not_to_have_url(before)
    expect(page.locator(".said")).to_have_text(["One", "Other"])
    assert len(sayso.items("/conversations")) == 3
    assert sayso.words_in("tally.txt") == ["a"]


def test_a_long_conversation_loads_in_stretches_and_search_leads_into_it(sayso, page):
    chat = sayso.api("POST", "/conversations")["id"]
    for number in range(75):
        run = sayso.send(chat, text=f"Message{number}x")
        if number % 25 == 24:
            sayso.wait_for_run(run)
    visit(page, sayso, f"/conversations/{chat}")
    expect(page.get_by_text("Message74x")).to_be_in_viewport()
    shown = page.locator(".said").count()
    assert shown < 75
    button(page, "Show earlier messages").click()
    expect(page.locator(".said")).to_have_text([f"Message{number}x" for number in range(75)])
    expect(page.get_by_text(f"Message{75 - shown}x")).to_be_in_viewport()

    page.get_by_role("link", name="Search").click()
    page.get_by_label("Words to find").fill("message3x")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Message3x").click()
    expect(page.get_by_text("Message3x")).to_be_in_viewport()


def test_editing_in_a_branch_keeps_the_attachments_that_are_not_removed(sayso, model, page):
    open_chat(page, sayso)
    files = [{"name": n, "mimeType": "text/plain", "buffer": f"in {n}".encode()} for n in "xy"]
    page.get_by_label("Attach files").set_input_files(files)
    say(page, "Look")
    expect(page.get_by_text("Done.")).to_be_visible()
    button(page, "Edit in a branch").click()
    button(page, "Remove y").click()
    say(page, "Look again")
    expect(page.get_by_text("Done.")).to_be_visible()
    sent = str(model.requests[-1]["messages"])
    assert ("Look again" in sent, "in x" in sent, "in y" in sent) == (True, True, False)


def test_messages_typed_while_one_is_on_its_way_are_each_sent_once(sayso, page):
    open_chat(page, sayso)
    held = []
    page.route("**/messages", lambda route: held.append(route), times=1)
    for words in ("One", "Two", "Three"):
        message_box(page).press_sequentially(f"{words}\n")
    expect(message_box(page)).to_have_value("")
    held[0].continue_()
    expect(page.locator(".said")).to_have_text(["One", "Two", "Three"])


def test_a_first_message_sent_again_starts_one_conversation_and_typing_follows_it(sayso, page):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    visit(page, sayso)
    page.route("**/conversations", lose_the_reply, times=1)
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    expect(message_box(page)).to_have_value("Hello")

    held = []
    page.route("**/conversations", lambda route: held.append(route), times=1)
    message_box(page).press_sequentially("\nand more\n")
    held[0].continue_()
    expect(page.locator(".said")).to_have_text("Hello")
    expect(message_box(page)).to_have_value("and more")
    assert len(sayso.items("/conversations")) == 1
    page.goto(sayso.url)
    expect(message_box(page)).to_have_value("")


def test_what_is_opened_in_the_latest_run_stays_in_view(sayso, page):
    sayso.send(open_chat(page, sayso), [thought("Hm.\n" * 120), text("Short.")])
    expect(page.locator(".ending")).to_have_attribute("data-status", "completed")
    page.get_by_text("Thinking").click()
    expect(button(page, "Jump to the latest")).to_be_visible()
    expect(page.get_by_text("Thinking")).to_be_in_viewport()


def test_escape_keeps_typed_settings_and_rename_starts_from_the_present_title(sayso, page):
    open_chat(page, sayso)
    say(page, "A title")
    expect(page.get_by_role("heading", name="A title")).to_be_visible()
    button(page, "More").click()
    expect(page.get_by_label("Title")).to_have_value("A title")
    page.keyboard.press("Escape")

    button(page, "Settings").click()
    page.get_by_label("Instructions").fill("Be brief.")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Instructions")).to_have_value("Be brief.")
