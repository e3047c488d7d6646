"""The composer's warnings about images and PDFs, in Chromium."""

from playwright.sync_api import expect

from support.documents import pdf, picture
from support.pages import button, message_box, say, visit

PHOTO = {"name": "photo.png", "mimeType": "image/png", "buffer": picture()}
PAPER = {"name": "paper.pdf", "mimeType": "application/pdf", "buffer": pdf("Figures")}


def test_the_composer_warns_of_what_the_chosen_model_would_not_get(sayso, model, page):
    sayso.configure({"models": {"blind": {}}})
    visit(page, sayso)
    warnings = page.locator("#attachment-warnings p:visible")
    page.get_by_label("Attach files").set_input_files([PHOTO, PAPER])
    page.get_by_label("Model").select_option("blind")
    expect(warnings).to_contain_text(["cannot see images", "only a PDF's text"])

    say(page, "Look")
    expect(page.get_by_role("alert")).to_contain_text("The message was not sent")
    expect(message_box(page)).to_have_value("Look")
    assert model.requests == []

    button(page, "Remove photo.png").click()
    expect(warnings).to_contain_text(["only a PDF's text"])
    expect(warnings).to_have_count(1)
    button(page, "Send").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    expect(warnings).to_have_count(0)

    page.get_by_label("Attach files").set_input_files([PHOTO])
    expect(warnings).to_contain_text(["cannot see images"])
