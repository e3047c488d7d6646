"""What has been written but not sent, in Chromium."""

import json

from playwright.sync_api import expect

from support.model import use
from support.pages import button, message_box, open_chat, say, visit
from support.repositories import git, with_remote
from support.servers import PASSWORD
from support.teams import chat_in, project_for

STORED_FILES = """async () => {
  const done = (ask) => new Promise((resolve) => (ask.onsuccess = () => resolve(ask.result)));
  const database = await done(indexedDB.open("drafts"));
  const store = database.transaction("attachments").objectStore("attachments");
  const lists = await done(store.getAll());
  return lists.flat().map(({ name, encoding }) => name + (encoding ? ` ${encoding}` : ""));
}"""


def attach(page, **files):
    page.get_by_label("Attach files").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    )


def stored_text(page):
    return page.evaluate("JSON.stringify(localStorage)")


def test_attachments_survive_a_reload_until_they_are_sent(sayso, model, page):
    open_chat(page, sayso)
    attach(page, old="Привет".encode("cp1251"), spare=b"x", huge=b"x" * (10 * 2**20 + 1))
    expect(page.get_by_role("alert")).to_contain_text("at most 10 MB: huge")
    page.get_by_label("Encoding of old").select_option("cp1251")
    button(page, "Remove spare").click()
    assert page.evaluate(STORED_FILES) == ["old cp1251"]

    page.reload()
    expect(page.get_by_label("Encoding of old")).to_have_value("cp1251")
    say(page, "Look")
    expect(page.get_by_text("Done.")).to_be_visible()
    assert "Привет" in str(model.requests[0]["messages"])
    assert page.evaluate(STORED_FILES) == []

    button(page, "Edit in a branch").click()
    expect(button(page, "Remove old")).to_be_visible()
    assert page.evaluate(STORED_FILES) == ["old"]
    page.reload()
    expect(button(page, "Remove old")).to_be_visible()
    button(page, "Send").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert "Привет" in str(model.requests[-1]["messages"])

    attach(page, left=b"x")
    message_box(page).fill("Never sent")
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "More").click()
    button(page, "Delete").click()
    page.wait_for_url(f"{sayso.url}/")
    assert "Never sent" not in stored_text(page)
    assert page.evaluate(STORED_FILES) == []


def test_a_message_that_is_on_its_way_survives_a_reload_and_is_sent_once(sayso, model, page):
    chat = open_chat(page, sayso)
    held = []
    page.route("**/messages", lambda route: held.append(route), times=1)
    attach(page, notes=b"Remember this")
    with page.expect_request("**/messages"):
        say(page, "Look")
    expect(message_box(page)).to_have_value("")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("had not confirmed this message")
    expect(message_box(page)).to_have_value("Look")
    expect(button(page, "Remove notes")).to_be_visible()

    # This time the message arrives, and only the answer is lost.
    page.evaluate("""() => {
      const hang = (...request) => fetch(...request).then(() => new Promise(() => {}));
      document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
        if (ctx.request.method === "POST") ctx.fetch = hang;
      });
    }""")
    button(page, "Send").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("had not confirmed this message")
    button(page, "Send").click()
    page.wait_for_function("() => !JSON.stringify(localStorage).includes('Look')")
    assert page.evaluate(STORED_FILES) == []
    roles = [message["role"] for message in sayso.items(f"/conversations/{chat}/messages")]
    assert roles == ["user", "assistant"]
    assert "Remember this" in str(model.requests[0]["messages"])


def test_the_home_page_keeps_a_drafts_choices_while_its_projects_change(sayso, page):
    with_remote(sayso.folder)
    git(sayso.folder, "branch", "side")
    (spare := sayso.root / "spare").mkdir()
    other = sayso.api("POST", "/projects", {"path": str(spare)})["id"]
    visit(page, sayso, f"/?project={other}")
    project, model = page.get_by_label("Project", exact=True), page.get_by_label("Model")
    message_box(page).fill("Half typed")
    mine = project_for(sayso)
    project.select_option(mine)
    model.select_option(label="Demo (not a language model)")
    page.get_by_label("Work in a worktree").check()
    page.get_by_label("Base branch").select_option("side")

    run = sayso.send(chat_in(sayso, mine), use("ask_user", question="Which one?"))
    expect(page.locator("#composer")).to_contain_text("Another conversation is active")
    sayso.reply(run, "That one")
    expect(page.locator("#composer")).not_to_contain_text("Another conversation is active")
    for _ in range(2):
        page.reload()
        expect(project).to_have_value(mine)
        expect(model).to_have_value("demo")
        expect(page.get_by_label("Work in a worktree")).to_be_checked()
        expect(page.get_by_label("Base branch")).to_have_value("side")

    page.goto(f"{sayso.url}/inbox")
    page.goto(f"{sayso.url}/?project={other}")
    expect(project).to_have_value(other)
    sayso.api("DELETE", f"/projects/{other}")
    expect(page.get_by_role("alert")).to_contain_text("no longer available")
    expect(project).to_have_value("")
    button(page, "Send").click()
    page.wait_for_url("**/conversations/*")
    expect(message_box(page)).to_have_value("")
    assert "choices:" not in stored_text(page)


def test_a_note_an_edit_and_an_answer_survive_a_reload(sayso, page):
    calls = use("bash", command="echo asked"), use("ask_user", question="Which one?")
    run = sayso.send(open_chat(page, sayso), *calls)
    page.get_by_label("Note for the assistant").fill("My note")
    page.locator(".editor summary").click()
    page.locator("[name=text-0]").fill("echo edited")

    page.goto(f"{sayso.url}/inbox")
    expect(page.get_by_label("Note for the assistant")).to_have_value("My note")
    expect(page.locator("[name=text-0]")).to_be_visible()
    expect(button(page, "Allow")).to_be_hidden()
    button(page, "Allow as edited").click()
    page.get_by_label("Your answer").fill("Half of it")
    assert "My note" not in stored_text(page)

    page.reload()
    expect(page.get_by_label("Your answer")).to_have_value("Half of it")
    sayso.reply(run, "Answered elsewhere")
    ended = sayso.wait_for_run(run)
    assert "edited" in ended["tool_calls"][0]["result"]
    page.goto(f"{sayso.url}/conversations/{ended['conversation_id']}")
    page.wait_for_function("() => !JSON.stringify(localStorage).includes('Half of it')")


def test_a_form_is_kept_without_its_secrets(sayso, notes, page):
    sayso.use_mcp(notes.entry(policy="auto")).mcp("notes")
    fields = {
        "city": {"type": "string"},
        "rush": {"type": "boolean", "default": True},
        "size": {"type": "string", "enum": ["small", "large"]},
        "apiKey": {"type": "string", "title": "Yours"},
    }
    form = {"type": "object", "properties": fields}
    calls = use("mcp__notes__add", do="ask", form=form), use("ask_user", question="Your password?")
    run = sayso.send(open_chat(page, sayso), *calls)
    page.get_by_label("city").fill("Oslo")
    page.get_by_label("rush").uncheck()
    page.get_by_label("size").select_option(label="large")
    page.get_by_label("Yours").fill("hunter2")
    assert "hunter2" not in stored_text(page)

    page.reload()
    expect(page.get_by_label("city")).to_have_value("Oslo")
    button(page, "Submit").click()
    page.get_by_label("Your answer").fill("hunter2")
    assert "hunter2" not in stored_text(page)
    button(page, "Skip").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    sent = json.loads(sayso.wait_for_run(run)["tool_calls"][0]["result"])["content"]
    assert sent == {"city": "Oslo", "rush": False, "size": "large"}


def test_drafts_are_not_left_for_the_next_user(sayso, page):
    def write():
        attach(page, private=b"x")
        message_box(page).fill("Private words")
        assert page.evaluate(STORED_FILES) == ["private"]

    def assert_nothing_is_left():
        page.wait_for_load_state()
        assert "Private" not in stored_text(page)
        assert page.evaluate(STORED_FILES) == []

    sayso.user("dev")
    visit(page, sayso)
    write()
    page.context.clear_cookies()  # The session ends, and the same user signs in again.
    visit(page, sayso)
    expect(message_box(page)).to_have_value("Private words")
    expect(button(page, "Remove private")).to_be_visible()

    other_tab = page.context.new_page()
    other_tab.goto(sayso.url)
    button(page, "Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    message_box(other_tab).fill("Private, and typed after signing out")
    assert_nothing_is_left()

    visit(page, sayso)
    write()
    page.context.clear_cookies()
    page.reload()
    page.get_by_label("Name").fill("dev")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").click()
    expect(message_box(page)).to_have_value("")
    assert_nothing_is_left()


def test_full_storage_is_reported_and_the_message_can_still_be_sent(sayso, model, page):
    quota = {"origin": sayso.url, "quotaSize": 1}
    page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", quota)
    open_chat(page, sayso)
    attach(page, notes=b"Remember this" * 1000)
    expect(page.get_by_role("alert")).to_contain_text("could not keep the attachments")

    page.evaluate("""() => {
      for (let size = 2 ** 23; size >= 1; size /= 2) {
        try { localStorage.filler = (localStorage.filler ?? "") + "x".repeat(size); } catch {}
      }
    }""")
    message_box(page).fill("Too much to keep")
    expect(page.get_by_role("alert")).to_contain_text("no room to keep this draft")
    button(page, "Send").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    sent = str(model.requests[0]["messages"])
    assert ("Too much to keep" in sent, "Remember this" in sent) == (True, True)
