"""The Changes panel: live updates, undo by file, comments, and a long list."""

from playwright.sync_api import expect

from support.model import use
from support.pages import button, open_chat
from support.undoing import bash, run_calls, write

LINES = "".join(f"line {n}\n" for n in range(1, 11))


def file_row(page, path):
    return page.locator(f'#changed-files details[data-path="{path}"]')


def test_comments_survive_an_update_and_a_reload_and_go_as_one_message(sayso, page):
    write(sayso.folder, {"a.txt": LINES})
    chat = open_chat(page, sayso, bash="auto")
    button(page, "Changes").click()
    expect(page.get_by_text("This conversation has no changes to files.")).to_be_visible()
    run_calls(sayso, chat, bash("sed -i 's/line 5/<b>five/' a.txt"))

    file_row(page, "a.txt").locator(".added").click()
    page.keyboard.type("Spell")
    run_calls(sayso, chat, bash("sed -i '1i zero' a.txt; echo b > b.txt"))
    expect(file_row(page, "b.txt").locator(".added")).to_have_text("+b")
    page.keyboard.type(" it out.")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Comment on a.txt, line 6")).to_have_value(
        "Spell it out.", timeout=15_000
    )

    file_row(page, "b.txt").locator(".lines").press("ArrowDown")
    page.keyboard.press("Enter")
    page.keyboard.type("Why b?")
    run_calls(sayso, chat, bash("echo c > b.txt"))
    page.reload()
    button(page, "Changes").click()
    expect(page.get_by_label("Comment on a.txt, line 6")).to_have_value("Spell it out.")
    expect(page.get_by_text("Line 1 is no longer in this diff: b")).to_be_visible()

    page.route("**/comments", lambda route: route.abort(), times=1)
    button(page, "Send comments").click()
    expect(page.locator("#comments").get_by_role("alert")).to_contain_text("could not be reached")
    button(page, "Send comments").click()
    expect(page.locator(".said").last).to_have_text(
        "My comments on the changes: > File a.txt, line 6: <b>five Spell it out. "
        "> File b.txt, line 1: b Why b?"
    )
    expect(page.locator(".comment")).to_have_count(0)
    expect(button(page, "Send comments")).to_be_hidden()


def test_one_runs_change_to_a_file_is_undone_and_redone_on_a_phone(sayso, page):
    page.set_viewport_size({"width": 390, "height": 844})
    write(sayso.folder, {"a b.txt": LINES})
    chat = open_chat(page, sayso, bash="auto")
    first = run_calls(sayso, chat, bash("sed -i 's/line 2/two/' 'a b.txt'"))["id"]
    run_calls(sayso, chat, bash("sed -i 's/line 9/nine/' 'a b.txt'"))
    button(page, "Changes").click()
    expect(page.locator("#panel .added")).to_have_text(["+two", "+nine"])
    page.get_by_label("Whose changes").select_option(first)
    expect(page.locator("#panel .added")).to_have_text(["+two"])

    button(page, "Undo this file…").click()
    button(page, "Undo").click()
    expect(page.get_by_text("This run has no changes to files.")).to_be_visible()
    assert (sayso.folder / "a b.txt").read_text() == LINES.replace("line 9", "nine")
    button(page, "Redo…").click()
    button(page, "Redo").click()
    expect(page.locator("#panel .added")).to_have_text(["+two"])


def test_of_500_files_only_the_diffs_in_view_are_fetched(sayso, page):
    chat = open_chat(page, sayso, bash="auto")
    run_calls(sayso, chat, use("bash", command="for n in $(seq 100 599); do seq 40 > f$n; done"))
    fetched = []
    page.on("request", lambda request: "/changes/diff" in request.url and fetched.append(request))
    button(page, "Changes").click()
    expect(page.locator("#changed-files details")).to_have_count(500)
    assert fetched == []

    button(page, "Open all").click()
    expect(file_row(page, "f100").locator(".added")).to_have_count(40)
    page.get_by_label("Filter by path").fill("F599")
    expect(page.locator("#changed-files details")).to_have_count(1)
    expect(file_row(page, "f599").locator(".added")).to_have_count(40)
    assert len(fetched) < 30
