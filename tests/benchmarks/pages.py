"""Times opening a conversation of 2,000 messages, in Chromium, until its last reply is painted."""

import statistics
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from support.model import ScriptedModel, text, use
from support.pages import visit
from support.servers import SubprocessServer
from support.waiting import require_program

REPLY = (
    "Here is **what I found**:\n\n- one thing\n- another\n\n```python\nprint(total(items))\n```\n"
)
PAINTED = """addEventListener("DOMContentLoaded", () => {
    requestAnimationFrame(() => setTimeout(() => (window.painted = performance.now())));
});"""


def fill(sayso, chat):
    """Four messages a run: a question, two replies that each make a call, and an answer."""
    for number in range(500):
        turns = [[text(REPLY), use("read_file", path="a.txt")] for _ in range(2)]
        sayso.wait_for_run(sayso.send(chat, *turns, text(REPLY), text=f"Question {number}"))
        sayso.model.requests.clear()
        if number % 100 == 99:
            print(f"Stored {4 * (number + 1):,} messages.")


def main():
    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        sayso = SubprocessServer(Path(root), ScriptedModel())
        sayso.model.checks = False
        (sayso.folder / "a.txt").write_text("A line of the file.\n" * 20)
        try:
            print("Storing 2,000 messages ...")
            fill(sayso.start(), chat := sayso.chat())
            browser = require_program("chromium", "chromium-headless-shell")
            page = playwright.chromium.launch(executable_path=browser).new_page()
            page.add_init_script(PAINTED)
            visit(page, sayso)
            times = []
            for _ in range(20):
                page.goto(f"{sayso.url}/conversations/{chat}")
                while not (painted := page.evaluate("window.painted")):
                    page.wait_for_timeout(50)
                assert page.locator(".said").last.inner_text() == "Question 499"
                # The browser's own timing is that of the loader, which then fetches the page.
                response = sayso.request("GET", f"/conversations/{chat}").raise_for_status()
                times.append((response.elapsed.total_seconds() * 1000, painted))
                page.wait_for_timeout(300)
            served, painted = (statistics.median(each) for each in zip(*times, strict=True))
            print(f"2,000 messages: served in {served:.0f} ms, painted at {painted:.0f} ms")
        finally:
            sayso.stop()


if __name__ == "__main__":
    main()
