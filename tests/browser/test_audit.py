"""The audit log's page, in a time zone far from UTC."""

import csv
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from support.model import use
from support.pages import button, visit


@pytest.fixture
def browser_options():
    return {"timezone_id": "Australia/Sydney", "locale": "en-GB"}


def test_days_are_the_browsers_own_and_the_export_follows_the_filters(sayso, page, monkeypatch):
    chat = sayso.chat_with()
    # Sydney's 5 April 2026 has 25 hours, from 13:00 UTC on the 4th to 14:00 UTC on the 5th.
    for name, day, hour in (("before", 4, 12), ("first", 4, 13), ("last", 5, 13), ("after", 5, 14)):
        moment = datetime(2026, 4, day, hour, 30, tzinfo=UTC)
        monkeypatch.setattr("sayso.store.append_only.now", lambda moment=moment: moment)
        sayso.wait_for_run(sayso.send(chat, use("list_files", path=name)))

    visit(page, sayso, "/audit")
    for label in ("Since", "Until"):
        page.get_by_label(label).fill("2026-04-05")
    page.get_by_label("Person").fill("operator")
    button(page, "Filter").click()
    expect(page.locator(".entry .gist")).to_have_text(["list_files last", "list_files first"])
    expect(page.locator(".entry time")).to_have_text(["5 Apr 2026, 23:30", "5 Apr 2026, 00:30"])
    expect(page.locator(".whose").first).to_contain_text("your conversation")
    for label in ("Since", "Until"):
        expect(page.get_by_label(label)).to_have_value("2026-04-05")

    page.get_by_label("Command, path or address").fill("ST")
    page.keyboard.press("Enter")
    page.wait_for_url("**q=ST*")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export as CSV").click()
    assert download.value.suggested_filename == "sayso-audit.csv"
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [row["arguments"] for row in rows] == ['{"path": "first"}', '{"path": "last"}']
