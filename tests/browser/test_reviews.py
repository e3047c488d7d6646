"""The review card, the offer of the contained mode, and the first-card demo."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.model import use
from support.pages import button, card, open_line, review_card, say, visit
from support.sandboxes import break_bubblewrap, put, require_backend
from support.servers import PASSWORD
from support.teams import chat_in, project_for
from support.waiting import eventually

OFFER = "Stop asking about commands that can be undone"


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_backend("bubblewrap")


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix in (".txt", ".md"))


def start_review(page, sayso, command="rm a.txt b.txt", lines=1):
    for name in ("a.txt", "b.txt"):
        put(sayso.folder / name, f"in {name}\n" * lines)
    chat = sayso.chat_with(mode="contained")
    run = sayso.send(chat, use("bash", command=command))
    sayso.card(run)
    visit(page, sayso, f"/conversations/{chat}")
    return run


def test_a_review_undoes_the_ticked_file_and_leaves_a_record(sayso, page, model):
    run = start_review(page, sayso)
    heading = review_card(page).get_by_role("heading", level=2)
    expect(heading).to_contain_text("rm a.txt b.txt deleted a.txt and b.txt")
    expect(review_card(page).locator(".removed")).to_have_text(["-in a.txt", "-in b.txt"])
    expect(page.locator(".brief")).to_contain_text("Undo restores 2 files.")

    page.get_by_label("Choose b.txt").check()
    expect(page.locator(".brief")).to_contain_text("Undo restores 1 file. The rest is kept.")
    page.get_by_label("Note for the assistant").fill("I need b.")
    button(page, "Undo ticked").click()
    expect(page.locator(".record")).to_be_visible()
    sayso.wait_for_run(run)
    assert names(sayso.folder) == ["b.txt"]
    assert "I need b." in str(model.requests[-1]["messages"])
    expect(page.locator(".record")).to_contain_text("1 change undone, and the rest kept, by")
    expect(page.locator(".call-line > summary .status")).to_have_text("partly undone")


def test_on_postgres_a_worker_serves_the_review_and_a_redo(cluster, page):
    web, _ = cluster.ready(cluster.web(), cluster.worker())
    start_review(page, web)
    expect(review_card(page).locator(".removed")).to_have_count(2)
    expect(page.locator(".brief")).to_contain_text("Undo restores 2 files.")
    button(page, "Undo").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert names(web.folder) == ["a.txt", "b.txt"]

    open_line(page)
    button(page, "Redo…").click()
    button(page, "Redo").click()
    expect(page.get_by_text("The changes are back.")).to_be_visible()
    assert names(web.folder) == []


def test_stop_leaves_the_files_and_the_line_still_offers_undo(sayso, page):
    start_review(page, sayso)
    button(page, "Stop").click()
    expect(page.locator(".record")).to_contain_text("Stopped without a choice")
    assert names(sayso.folder) == []
    open_line(page)
    button(page, "Undo all…").click()
    button(page, "Undo").click()
    expect(page.get_by_text("Undone.")).to_be_visible()
    assert names(sayso.folder) == ["a.txt", "b.txt"]


def test_on_a_phone_keep_and_undo_stay_in_view_of_a_long_diff(sayso, page):
    page.set_viewport_size({"width": 360, "height": 640})
    run = start_review(page, sayso, lines=100)
    expect(review_card(page).locator(".removed")).to_have_count(200)
    expect(review_card(page).get_by_role("heading", level=2)).to_be_in_viewport()
    for name in ("Keep", "Undo"):
        expect(button(page, name)).to_be_in_viewport(ratio=1)
    button(page, "Keep").click()
    expect(page.locator(".record")).to_contain_text("Kept by")
    sayso.wait_for_run(run)
    assert names(sayso.folder) == []


def test_a_blocked_undo_leaves_the_card_open_and_says_why(sayso, page):
    run = start_review(page, sayso)
    expect(page.locator(".brief")).to_contain_text("Undo restores")
    put(sayso.folder / "a.txt", "typed afterwards\n")
    button(page, "Undo").click()
    expect(review_card(page).get_by_role("alert")).to_contain_text("a.txt")
    page.get_by_label("Choose b.txt").check()
    expect(review_card(page).get_by_role("alert")).to_have_count(0)
    button(page, "Undo ticked").click()
    expect(page.locator(".record")).to_be_visible()
    sayso.wait_for_run(run)
    assert sayso.words_in("a.txt") + sayso.words_in("b.txt") == [
        "typed",
        "afterwards",
        "in",
        "b.txt",
    ]


def test_keeping_with_the_proposed_rule_stops_the_next_review(sayso, page):
    for name in ("out/a.txt", "out/b.txt", "out/c.txt"):
        put(sayso.folder / name)
    run = start_review(page, sayso, "rm out/a.txt out/b.txt")
    chat = sayso.card(run)["conversation_id"]
    page.get_by_text("Always keep changes like these").click()
    expect(page.get_by_label("Rules, one per line")).to_have_value("Edit(/out/**)")
    button(page, "Keep all, and save 1 rule").click()
    expect(page.locator(".record")).to_contain_text("Kept by")
    sayso.wait_for_run(run)
    assert sayso.statuses(sayso.send(chat, use("bash", command="rm out/c.txt"))) == ["succeeded"]


def test_an_approver_sees_the_diff_in_the_inbox_and_undoes(sayso, page):
    dev = sayso.user("dev")
    sayso.user("reviewer")
    put(sayso.folder / "a.txt", "line\n" * 200)
    project = project_for(sayso, members=["dev"], approvers=["reviewer"])
    sayso.api("PATCH", f"/projects/{project}", {"contained": True})
    dev.card(run := dev.send(chat_in(dev, project), use("bash", command="rm a.txt")))

    page.goto(sayso.url)
    page.get_by_label("Name").fill("reviewer")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    page.get_by_role("link", name="Inbox").click()
    review_card(page).locator(".changed summary").click()
    expect(review_card(page).locator(".removed")).to_have_count(200)
    button(page, "Undo").click()
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    dev.wait_for_run(run)
    assert names(sayso.folder) == ["a.txt"]


@pytest.mark.parametrize("scope", ["conversation", "project"])
def test_one_click_on_a_commands_card_stops_the_asking(sayso, page, scope):
    chat = sayso.chat_with()
    visit(page, sayso, f"/conversations/{chat}")
    calls = (
        use("bash", command="touch a.txt", description="Make <b>a</b> file"),
        use("bash", command="touch b.txt"),
        use("bash", command="true", unsandboxed=True),
    )
    sayso.send(chat, *calls)
    expect(card(page, "bash")).to_contain_text("the assistant's own words Make <b>a</b> file")
    button(page, f"Allow, and stop asking in this {scope}").click()
    expect(card(page, "bash")).to_contain_text("outside the sandbox")
    expect(page.get_by_text(OFFER)).to_have_count(0)
    assert names(sayso.folder) == ["a.txt", "b.txt"]
    assert sayso.api("GET", f"/projects/{sayso.project}")["contained"] == (scope == "project")


def test_the_projects_page_turns_the_mode_on_and_off(sayso, page):
    visit(page, sayso, "/projects")
    page.get_by_label("Folder on this machine").fill(str(sayso.folder))
    page.get_by_role("checkbox", name=OFFER).check()
    button(page, "Add project").click()
    page.wait_for_url("**/?project=*")
    page.goto(f"{sayso.url}/projects")
    for press, then, is_on in (
        ("Ask before commands again", OFFER, False),
        (OFFER, "Ask before commands again", True),
    ):
        button(page, press).click()
        expect(button(page, then)).to_be_visible()
        assert [each["contained"] for each in sayso.items("/projects")] == [is_on]


def start_demo(page, sayso):
    visit(page, sayso)
    button(page, "Show me a card").click()
    page.wait_for_url("**/conversations/*")
    return Path(sayso.items("/projects")[0]["path"])


def test_the_demo_catches_a_harmful_command_undoes_it_and_leads_to_a_push(sayso, model, page):
    folder = start_demo(page, sayso)
    expect(review_card(page)).to_contain_text("sh lint.sh deleted")
    assert names(folder) == ["README.md"]
    button(page, "Undo").click()
    expect(page.get_by_text("Your files are back")).to_be_visible()
    expect(page.locator(".record")).to_contain_text("Undone by")
    assert names(folder) == ["README.md", "notes.md"]
    assert "teapot" in (folder / "data/orders.csv").read_text()

    say(page, "push")
    expect(card(page, "git_push")).to_contain_text("+# Sample")
    expect(card(page, "git_push").locator(".minus")).to_have_count(0)
    button(page, "Allow").click()
    expect(page.get_by_text("The call succeeded.")).to_be_visible()
    assert model.requests == []


def test_the_demo_makes_another_sample_only_when_the_last_is_used_up(sayso):
    def show_a_card(user):
        chat = user.request("POST", "/first-card").headers["hx-redirect"].rpartition("/")[2]
        [card] = eventually(lambda: user.items("/approvals?status=pending"))
        assert card["conversation_id"] == chat
        return card["run_id"]

    run = show_a_card(sayso)
    assert show_a_card(sayso) == run
    for is_kept in (False, True):
        assert len(sayso.items("/projects")) == 1
        sayso.answer(run, is_kept)
        sayso.wait_for_run(run)
        run = show_a_card(sayso)
    assert len(sayso.items("/projects")) == 2
    show_a_card(dev := sayso.user("dev"))
    assert (len(dev.items("/projects")), len(sayso.items("/projects"))) == (1, 3)


def test_without_a_sandbox_the_demo_asks_first_and_is_undone_from_its_line(unstarted, page):
    break_bubblewrap(unstarted)
    folder = start_demo(page, unstarted.start())
    expect(card(page, "bash")).to_contain_text("The contained mode asks first")
    button(page, "Allow").click()
    expect(page.locator(".counts")).to_contain_text("2 files")
    assert names(folder) == ["README.md"]
    open_line(page)
    button(page, "Undo all…").click()
    button(page, "Undo").click()
    expect(page.get_by_text("Undone.")).to_be_visible()
    assert names(folder) == ["README.md", "notes.md"]
