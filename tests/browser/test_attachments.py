"""Naming an attachment's encoding on the page."""

from playwright.sync_api import expect

from support.pages import button, open_chat, say


def test_only_a_file_that_is_not_unicode_offers_an_encoding_and_keeps_the_choice(
    sayso, model, page
):
    open_chat(page, sayso)
    contents = {"first.txt": b"a", "plain.txt": "é".encode(), "dos.txt": "щи = 1".encode("cp866")}
    files = [{"name": n, "mimeType": "text/plain", "buffer": b} for n, b in contents.items()]
    page.get_by_label("Attach files").set_input_files(files)

    page.get_by_label("Encoding of dos.txt").select_option(label="Cyrillic (DOS)")
    expect(page.get_by_label("Encoding of plain.txt")).to_be_hidden()
    button(page, "Remove first.txt").click()
    say(page, "Look")

    expect(page.get_by_text("Done.")).to_be_visible()
    expect(page.get_by_text("Read as cp866.")).to_be_visible()
    plain, dos, _ = (block["text"] for block in model.requests[-1]["messages"][0]["content"])
    assert "\né\n" in plain
    assert "\nщи = 1\n" in dos
