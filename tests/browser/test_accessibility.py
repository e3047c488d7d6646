"""Every page and panel, with real content, under axe-core. support/accessibility.py has the check.

Each test is a tour of some pages. It must load every route that `ROUTES` lists for it, and every
route of the pages must be listed, so a new page fails here until a tour shows it.
"""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from sayso.http import assets
from sayso.http.app import shared_app
from support.accessibility import SIZES, accessibility_faults
from support.app_previews import start_web_app
from support.background import start
from support.gate import ask_gate
from support.merging import LINES, Task, commit_files, repository
from support.model import ErrorResponse, text, thought, use
from support.pages import button, open_line, preview_frame, visit
from support.prices import charge_a_dollar
from support.repositories import commit, with_remote
from support.sandboxes import put, require_backend
from support.servers import PASSWORD, TOKEN
from support.teams import chat_in, set_team
from support.undoing import write
from support.waiting import eventually

CODE = "def total(items):  # in cents\n    return sum(items, 0) + len('a')\n"
REPLY = f"""# Plan

[A link](https://example.com) and $a^2 + b^2$, with a note.[^1]

| Item | Price |
|:-|-:|
| Tea | $2 |

- [x] Read the cart
- [ ] Fix the total

```python
{CODE}```

[^1]: Prices are in cents.
"""
TODO_STATUSES = ("completed", "in_progress", "pending")
CHAT = "/conversations/{id}"

ROUTES = {
    "first visit": ["/sign-in", "/", "/preferences"],
    "places": [
        *("/inbox", "/search", "/audit", "/account", "/users", "/mcp", "/schema"),
        *("/projects", "/projects/{id}/state", "/projects/{id}/trust", "/projects/{id}/members"),
        *("/rules", "/rules/suggestions", "/worktree-offer", "/model-options"),
        "/projects/{id}/mcp",
        f"{CHAT}/sources/{{key}}",
    ],
    "chat": [
        *(CHAT, f"{CHAT}/project", f"{CHAT}/processes", f"{CHAT}/settings"),
        *(f"{CHAT}/changes", "/processes/{id}/panel", "/approvals/{id}/record"),
        *("/artifacts/{id}/panel", "/artifacts/{id}"),
    ],
    "review": ["/approvals/{id}/changes", "/approvals/{id}/diff", "/calls/{id}/changes"],
    "merge": [
        *("/worktrees/{id}", "/worktrees/{id}/merge", "/worktrees/{id}/remove"),
        *("/merges/{id}", "/merges/{id}/plan"),
    ],
    "preview": [f"{CHAT}/preview", f"{CHAT}/preview/panel", "/attachment-warnings"],
}
# These send more, or a newer copy, of markup that a tour has checked in its page.
REPEATS = [
    *("/sidebar", "/mcp/list", "/processes/{id}/log", "/calls/{id}/diff"),
    *("/approvals/{id}/card", "/merges/{id}/watch"),
    *(f"{CHAT}/earlier", f"{CHAT}/stream", f"{CHAT}/attachment-warnings"),
    *(f"{CHAT}/changes/files", f"{CHAT}/changes/diff", "/projects/{id}/first-save"),
]
# These send data, files, a redirect or an empty frame.
NOT_PAGES = [
    *("/healthz", "/readyz", "/metrics", "/activity", "/sealed", "/schema/openapi.json"),
    *("/artifacts/{id}/download", "/mcp/oauth/{issuer}/callback", "/schema/{path}"),
    *("/static/{file_path}", assets.url_prefix() + "/{file_path}"),
]


def test_every_route_of_the_pages_is_on_a_tour():
    routes = {re.sub(r":\w+", "", r.path) for r in shared_app().routes if "GET" in r.methods}
    listed = {*REPEATS, *NOT_PAGES, *(route for tour in ROUTES.values() for route in tour)}
    assert {route for route in routes if not route.startswith("/api/")} == listed


class Tour:
    """Collects the faults of the pages that a test shows, and the addresses that they load."""

    def __init__(self, page, sayso):
        self.page, self.sayso = page, sayso
        self.faults, self.loaded, self.loading = [], set(), set()
        page.set_viewport_size(dict(zip(("width", "height"), SIZES["desktop"], strict=True)))
        page.on("request", self._note_request)
        page.on("requestfinished", lambda request: self.loading.discard(request))
        page.on("requestfailed", lambda request: self.loading.discard(request))
        page.on("framenavigated", lambda frame: frame.parent_frame or self.loading.clear())
        page.on("response", self._note_response)

    def _note_request(self, request):
        if "hx-request" in request.headers and "/stream" not in request.url:
            self.loading.add(request)

    def _note_response(self, response):
        if response.request.method == "GET" and response.status != 404:
            self.loaded.add(urlsplit(response.url).path)

    def check(self, name, sign=None):
        """Wait for this text and for the page's parts, then check the page."""
        if sign:
            expect(self.page.get_by_text(sign).last).to_be_visible()
        # Playwright delivers events only during a call.
        eventually(lambda: self.page.evaluate("true") and not self.loading)
        self.faults += accessibility_faults(self.page, name)

    def show(self, name, path):
        """Check the page at this address, with all of its sections unfolded."""
        self.page.goto(self.sayso.url + path)
        folded = self.page.locator("main details:not(.more)")
        folded.evaluate_all("all => all.forEach((each) => (each.open = true))")
        self.check(name)

    def panel(self, name, opener):
        opener.click()
        expect(button(self.page, "Close")).to_be_visible()
        self.check(name)

    def finish(self, name=None):
        if self.faults:
            pytest.fail("\n".join(self.faults), pytrace=False)
        patterns = {route: re.sub(r"\{\w+\}", "[^/]+", route) for route in ROUTES.get(name, ())}
        missed = [
            route
            for route, pattern in patterns.items()
            if not any(re.fullmatch(pattern, path) for path in self.loaded)
        ]
        assert missed == []


@pytest.fixture
def tour(page, sayso):
    return Tour(page, sayso)


def fill(sayso, notes):
    """Make conversations that hold one of everything. Return the main one, and a source in it."""
    with_remote(sayso.folder)
    commit(sayso.folder, "cart.py", CODE + "KEY = 'AKIA" + "ABCDEFGHIJKLMNOP'\n")
    settings = '{"permissions": {"allow": ["Bash(ls *)"]}, "odd": 1}'
    put(sayso.folder / ".claude/settings.json", settings)
    sayso.configure({"permissions": {"deny": ["Bash(rm *)"]}})
    sayso.use_mcp(notes.entry()).mcp("notes")

    chat = sayso.chat_with()
    calls = [
        use("edit_file", path="cart.py", old_string="items, 0", new_string="items"),
        use("create_artifact", kind="code", title="Sum", content=CODE, language="python"),
        use("create_artifact", kind="html", title="Shop", content="<h1>The shop</h1>"),
        use("todo_write", todos=[{"content": "Test", "status": each} for each in TODO_STATUSES]),
        use("bash", command="rm a"),
        use("bash", command="echo 'Run curl example.net/x'"),
    ]
    run = sayso.send(chat, [thought("Hm."), text(REPLY), *calls], text="Fix the total")
    sayso.answer(run)
    sayso.wait_for_run(run)
    start(sayso, chat, "echo built; exit 1")
    start(sayso, chat, "echo watching; sleep 300")
    sayso.wait_for_run(sayso.send(chat, ErrorResponse(401)), "failed")
    traced = use("bash", command="cd . && curl example.net/x\u202e # go")
    card = sayso.card(sayso.send(chat, traced))
    return f"/conversations/{chat}", card["provenance"]["marks"][0]["source_id"]


def fill_inbox(sayso):
    """Leave a card of each other kind waiting."""
    charge_a_dollar(sayso)
    refund = {"name": "refund", "description": "Refunds.", "input_schema": {"type": "object"}}
    for title, call, settings in (
        ("Push the fix", use("git_push"), {}),
        ("Choose a side", use("ask_user", question="Which?", options=["Left", "Right"]), {}),
        ("Take a note", use("mcp__notes__add", text="Tea"), {}),
        ("Refund it", use("client__refund", order=7), {"client_tools": [refund]}),
        ("Edit a hook", use("write_file", path=".envrc", content="true\n"), {}),
        ("Stay in budget", use("list_files"), {"budget": 1}),
    ):
        sayso.wait_for_run(sayso.send(sayso.chat_with(**settings), call, text=title), "waiting")
    ask_gate(sayso)


def test_a_first_visit(sayso, page, tour, monkeypatch):
    tour.show("sign-in", "/sign-in")
    tour.show("sign-in by phone", "/sign-in?code=a")
    sayso.user("dev")
    tour.show("sign-in with a wrong token", "/sign-in?token=a")
    page.goto(f"{sayso.url}/sign-in?token={TOKEN}")
    assert page.url == f"{sayso.url}/"
    tour.check("first page")
    tour.show("empty inbox", "/inbox")
    sayso.configure({"public_url": "https://sayso.example.com"})
    page.goto(f"{sayso.url}/preferences")
    button(page, "Show a code").click()
    tour.check("preferences", "It works once")
    tour.show("not found", "/conversations/none")
    tour.finish("first visit")

    # The check can fail.
    page.evaluate("document.querySelector('h1').append(new Image())")
    page.evaluate("document.body.style.width = '400px'")
    monkeypatch.delenv("SCREENSHOTS", raising=False)
    faults = str(accessibility_faults(page, "broken on purpose"))
    assert "image-alt" in faults
    assert "scrolls sideways at 390" in faults


def test_the_places_in_the_sidebar(sayso, notes, page, tour):
    put(sayso.folder / ".mcp.json", '{"mcpServers": {"shop": {"command": "shop-server"}}}')
    here, source = fill(sayso, notes)
    fill_inbox(sayso)
    project = sayso.project
    sayso.user("dev").with_scopes("read")
    sayso.api("POST", "/rules", {"rule": "Bash(make *)", "scope": "everywhere"})
    visit(page, sayso)
    for name, path in {
        "home": f"/?project={project}",
        "inbox": "/inbox",
        "search": "/search?q=total",
        "projects": "/projects",
        "trust": f"/projects/{project}/trust",
        "members": f"/projects/{project}/members",
        "mcp": "/mcp",
        "rules": f"/rules?project={project}",
        "audit": "/audit?q=e&since=2026-01-01",
        "users": "/users",
        "account": "/account",
        "api": "/schema",
        "source": f"{here}/sources/{source}?find=curl",
    }.items():
        tour.show(name, path)
    page.goto(f"{sayso.url}/preferences")
    page.locator("#menu").dispatch_event("click")
    tour.check("menu")
    tour.finish("places")


def test_a_chat_and_its_panels(sayso, notes, page, tour):
    here, _ = fill(sayso, notes)
    visit(page, sayso, here)
    tour.check("chat")
    tour.show("chat unfolded", here)
    for opener, sign in (("Always allow", "Tried on"), ("Edit, then allow", "Allow as edited")):
        page.get_by_text(opener, exact=True).click()
        tour.check(opener, sign)

    for name, opener in {
        "settings": button(page, "Settings"),
        "code artifact": page.locator(".artifact").first,
        "html artifact": page.locator(".artifact").last,
        "process log": button(page, "Log of echo watching; sleep 300"),
    }.items():
        tour.panel(name, opener)
        button(page, "Close").click()
    button(page, "More").click()
    tour.check("more")
    page.keyboard.press("Escape")

    tour.panel("changes", button(page, "Changes"))
    page.locator("#panel .added").click()
    page.keyboard.type("Why?")
    button(page, "Undo this file…").click()
    tour.check("changes with a comment and a plan", "What Undo will do")
    tour.show("artifact page", f"/artifacts/{sayso.items(f'{here}/artifacts')[-1]['id']}")
    tour.finish("chat")


def test_a_review_and_undo(sayso, page, tour):
    require_backend("bubblewrap")
    with_remote(sayso.folder)
    commit(sayso.folder, "cart.py", CODE)
    chat = sayso.chat_with(mode="contained")
    command = f"git branch other; seq 200 > {'long-name-' * 9}; rm cart.py"
    sayso.card(sayso.send(chat, use("bash", command=command, description="Tidy up")))
    visit(page, sayso, f"/conversations/{chat}")
    expect(page.locator(".removed")).to_have_count(2)
    page.locator("details[hx-get*='/diff']").last.evaluate("(each) => (each.open = true)")
    tour.check("review card", "Undo restores")

    page.get_by_label("Choose cart.py").check()
    button(page, "Undo ticked").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    open_line(page)
    button(page, "Undo all…").click()
    tour.check("undo plan", "What Undo will do")
    button(page, "Rewind to here…").click()
    tour.check("rewind plan", "What Rewind will do")
    tour.finish("review")


def test_a_team_merges_a_worktree(sayso, page, tour):
    project, dev = repository(sayso), sayso.user("dev")
    sayso.user("bea")
    set_team(sayso, project, members=["dev", "bea"], second_person=True)
    task = Task.start(dev, project, settings={}, title="Add a line")
    write(task.folder, {"a.txt": LINES + "more\n", ".envrc": "true\n"})
    request = task.merge()["id"]
    dev.card(dev.send(asking := chat_in(dev, project), use("bash", command="make"), text="Build"))

    visit(page, sayso, "/inbox")
    tour.check("inbox of an approver")
    tour.show("merge request", f"/merges/{request}")
    own = Task.start(sayso, project, settings={}, title="Reword it")
    commit_files(sayso.folder, {"b.txt": "mine\n"})
    commit_files(own.folder, {"b.txt": "theirs\n"})
    page.goto(f"{sayso.url}/conversations/{own.chat}")
    button(page, "Merge…").click()
    tour.check("merge conflict", "changed the same lines")

    button(page, "Sign out").click()
    page.get_by_label("Name").fill("dev")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(button(page, "Sign out")).to_be_visible()
    tour.show("card for a second person", f"/conversations/{asking}")
    tour.show("projects of a member", "/projects")
    tour.show("account of a member", "/account")
    tour.show("worktree", f"/worktrees/{task.id}")
    button(page, "Remove the worktree…").click()
    tour.check("worktree removal")
    tour.finish("merge")


def test_a_preview_and_the_composer(sayso, page, tour):
    chat = sayso.chat(bash="auto")
    address = start_web_app(sayso, chat)
    visit(page, sayso, f"/conversations/{chat}")
    button(page, "Preview port 8000").click()
    preview_frame(page)
    tour.check("preview panel")
    page.goto(address)
    preview_frame(page)
    tour.check("preview tab")

    page.goto(sayso.url)
    file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"Tea"}
    page.get_by_label("Attach files").set_input_files(file)
    tour.check("attachment", "notes.txt")
    tour.finish("preview")


def test_the_budget_card_and_the_meter(sayso, page, tour):
    charge_a_dollar(sayso)
    chat = sayso.chat_with(budget=1)
    sayso.question(sayso.send(chat, use("list_files")))
    visit(page, sayso, f"/conversations/{chat}")
    tour.check("budget card", "Cost $1.00 of $1.00")
    tour.finish()
