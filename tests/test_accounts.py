"""Users' names, their tokens as an administrator sees them, and what each scope is said to do."""

import html
import re
import unicodedata
from pathlib import Path
from urllib.parse import quote

import pytest

import sayso as package
from sayso.accounts.names import look_alike, name_key, parse_new_name
from sayso.accounts.scopes import ALL_SCOPES_LABEL, SCOPE_LABELS
from sayso.domain.errors import Invalid
from sayso.http.access import READ
from sayso.http.app import create_app
from support.calls import tally
from support.merging import Task, repository
from support.repositories import git
from support.servers import PASSWORD
from support.teams import chat_in, project_for, refusal, set_team
from support.undoing import write


@pytest.mark.parametrize(
    ("name", "other_spellings"),
    [
        ("José", ["JOSÉ", "jose\u0301", " José\u00a0", "\ufeffJosé\r\n", "Jo\u200bsé\u202e"]),
        ("李雷", ["李\ufe00雷"]),
        ("O'Brien", ["o\u2019brien", "O\u02bcBrien"]),
        ("Strauß", ["STRAUSS"]),
        ("I\u015f\u0131k", ["\u0131\u015f\u0131k", "IŞIK"]),
        ("İpek", ["ipek"]),
        ("Οδυσσέας", ["ΟΔΥΣΣΈΑΣ"]),
        ("dev", ["\uff44\uff45\uff56"]),
        ("प्रिया", []),
        ("иван@example.com", []),
        ("علیرضا", ["علی\u200cرضا"]),  # noqa: RUF001
    ],
)
def test_spellings_of_one_name_are_the_same_name(name, other_spellings):
    assert parse_new_name(unicodedata.normalize("NFD", name)) == name
    assert {name_key(each) for each in (name, *other_spellings)} == {name_key(name)}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("", "1 to 64"),
        ("\u3164", "1 to 64"),
        ("a" + "\u0301\u0316" * 500_000, "1 to 64"),
        ("Mary Ann", "in place of each space"),
        ("dev(browser)", "leave out `(`"),
        ("a/b", "leave out `/`"),
        ("a\nb", "leave out U+000A"),
        ("a\ud800", "leave out U+D800"),
        ("-dev", "start it with"),
        ("..", "start it with"),
        ("\uff2fperator", "first administrator"),
        ("SAYSO_TOKEN", "first administrator"),
        ("\u043eperator", "look alike"),
        ("\u043e\u0440\u0435\u0433\u0430\u0442\u043e\u0433", "first administrator"),
    ],
    ids=range(14),
)
def test_a_name_that_is_refused_says_why(name, reason):
    with pytest.raises(Invalid) as raised:
        parse_new_name(name)
    assert reason in raised.value.help


@pytest.mark.parametrize(
    ("name", "other", "expected"),
    [
        ("\u0430\u0441\u0435", "ace", True),  # Cyrillic
        ("\u0410\u041d\u041c\u0415\u0422", "Ahmet", True),  # Cyrillic capitals
        ("\u0396\u039f\u0395", "zoe", True),  # Greek
        ("\u03a1\u039f\u039c", "\u0420\u041e\u041c", True),  # Greek and Cyrillic
        ("\u0408\u043e\u0455\u0435\u0301", "José", True),
        ("AIice", "alice", True),
        ("Al", "Ai", False),
        ("Jose", "José", False),
        ("Иван", "Ivan", False),
        ("李雷", "李蕾", False),
        ("dev1", "dev2", False),
    ],
)
def test_names_that_look_alike_are_recognized(name, other, expected):
    assert look_alike(name, other) == look_alike(other, name) == expected


@pytest.mark.both_databases
def test_a_name_in_any_script_works_everywhere(sayso):
    names = ["José", "李雷", "O'Brien", "a+b@example.com"]
    users = [sayso.user(name) for name in names]
    assert [user.api("GET", "/me")["user"] for user in users] == names
    twin = {"name": "JOSE\u0301", "password": PASSWORD}
    assert refusal(sayso, "POST", "/users", twin) == (409, "name_taken")
    cyrillic = {"name": "\u0408\u043e\u0455\u0435\u0301", "password": PASSWORD}
    assert refusal(sayso, "POST", "/users", cyrillic) == (409, "name_taken")
    sayso.user("Jose")
    assert sayso.with_token(None).signed_in("o\u2019brien").api("GET", "/me")["user"] == "O'Brien"

    project = project_for(sayso, members=["josé"], approvers=["李雷"])
    assert sayso.api("GET", f"/projects/{project}/members")["members"] == ["José", "李雷"]
    card = users[0].card(run := users[0].send(chat_in(users[0], project), tally("a")))
    answered = users[1].api("POST", f"/approvals/{card['id']}", {"approved": False})
    assert answered["answered_by"] == "李雷 (browser)"
    users[0].wait_for_run(run)

    for name in names:
        grant = {"kind": "git", "target": "example.com"}
        granted = sayso.request("POST", f"/users/{quote(name)}/grants", data=grant)
        page = html.unescape(sayso.request("GET", granted.headers["hx-redirect"]).text)
        assert re.search(r'"entry user"[^>]* open>.*?<bdi>(.*?)<', page, re.S)[1] == name
        sayso.api("DELETE", f"/users/{quote(name)}")
    assert [user["name"] for user in sayso.items("/users")] == ["Jose"]


def test_a_users_name_is_the_author_of_a_merge_if_git_has_none(sayso):
    user = sayso.user("José.O'Brien-李雷")
    set_team(sayso, project := repository(sayso), members=["josé.o'brien-李雷"])
    git(sayso.folder, "config", "--remove-section", "user")
    task = Task.start(user, project, settings={})
    write(task.folder, {"a.txt": "changed\n"})
    task.merge()
    assert git(sayso.folder, "log", "-1", "--format=%an") == "José.O'Brien-李雷"


def test_guesses_at_all_spellings_of_a_name_count_together(sayso):
    sayso.user("José")
    stranger = sayso.with_token(None)
    statuses = [
        stranger.request("POST", "/sign-in", data={"name": name, "password": "wrong"}).status_code
        for name in ("a\0", "José", "josé", "JOSÉ", "Jose\u0301", "Jo\u200bsé", "jOsé")
    ]
    assert statuses == [401] * 6 + [429]


@pytest.mark.both_databases
def test_an_administrator_sees_and_ends_a_users_tokens_and_sessions(sayso):
    dev, lead = sayso.user("dev"), sayso.user("lead", admin=True)
    reader, writer = dev.with_scopes("read"), dev.with_scopes("chat")

    def working():
        return [each.request("GET", "/api/me").is_success for each in (dev, reader, writer)]

    session, read, chat = lead.items("/users/dev/tokens")
    assert (session["is_session"], read["name"], chat["scopes"]) == (True, "read", ["chat"])
    assert "sayso_" not in lead.request("GET", "/api/users/dev/tokens").text
    assert refusal(dev, "GET", "/users/lead/tokens") == (403, "not_admin")
    assert refusal(lead, "DELETE", f"/users/lead/tokens/{read['id']}") == (404, "not_found")

    lead.api("DELETE", f"/users/dev/tokens/{read['id']}")
    assert working() == [True, False, True]
    [entry] = [each for each in sayso.items("/audit?user=lead") if "revoked" in each["reason"]]
    assert entry["reason"] == "The token `read` of dev was revoked."

    assert "no token or session" in sayso.cli("users", "tokens", "dev", "--revoke", "", code=1)
    listed = sayso.cli("users", "tokens", "dev", "--revoke", session["id"])
    assert re.fullmatch(rf"{chat['id']}\ttoken\tchat\t[\d-]+\tchat\n", listed)
    assert working() == [False, False, True]

    dev.signed_in("dev")
    lead.api("DELETE", "/users/dev/tokens")
    assert working() == [False, False, False]
    assert "has no tokens" in sayso.cli("users", "tokens", "lead", "--revoke-all")
    assert lead.request("GET", "/api/me").status_code == 401


# Each route that does more than read, with the words that must admit to it. The first that fits
# holds. A new route that fits none needs a line here, and perhaps more words in its scope's label.
ROUTE_WORDS = (
    (r"\w+ /account", "tokens, sessions and password"),
    (r"\w+ /users|\w+ .*/members", "all users and members"),
    (r"GET /metrics", "read the metrics"),
    (r"POST /phone", "sign a phone in"),
    (r"POST .*/(check|test|try|draft|backtest)$", "try rules"),
    (r"DELETE /gate", "withdraw their cards"),
    (r"\w+ /gate", "ask about the calls"),
    (r"POST /(approvals|questions)/{id}$", "answer cards and questions"),
    (r"POST /merges/", "make, decline and undo merges"),
    (r"\w+ .*/mcp/", "manage MCP sign-ins and connections"),
    (r"POST /projects/{id}/trust", "trust projects"),
    (r"PATCH /projects|POST /projects/{id}/contained", "turn the contained mode on or off"),
    (r"POST /projects$|DELETE /projects/{id}$", "add and remove projects"),
    (r"POST /rules$|DELETE /rules/{id}$", "save and revoke rules"),
    (r"POST /first-card", "start, rename|add and remove projects"),
    (r"POST /conversations$|POST .*/(branch|branches|import)$", "start, rename"),
    (r"DELETE /conversations/{id}$", "delete conversations"),
    (r"POST .*/title$", "rename"),
    (r"PATCH /conversations|POST .*/settings$", "(tighten|loosen) their settings"),
    (r"POST .*/(messages|attachments|comments|withdraw|compact|retry)$", "send messages"),
    (r"POST .*/(resolve|pull-request)$|DELETE .*/steering/", "send messages"),
    (r"POST .*/(cancel|stop)$", "stop runs and processes"),
    (r"POST .*/(revert|rewind)$", "undo changes"),
    (r"DELETE /worktrees|POST /worktrees/{id}/remove", "remove worktrees"),
    (r"POST /worktrees/{id}/merge", "request merges"),
    (r"GET .*/preview", "use app previews"),
    (r"POST /calls/{id}/(claim|result)", "run client tools"),
)
# The checks of a scope that are made inside a route, by the action that their refusal names.
CHECK_WORDS = {
    "answer a card": "answer cards",
    "bring back what was undone on a review card": "bring back changes that a review undid",
    "change a project's mode": "turn the contained mode on or off",
    "end the plan mode": "accept plans",
    "merge a change to a settings file": "merge changes to settings files",
    "raise a budget": "raise their budgets",
    "revoke a rule": "revoke rules",
    "save a rule": "save and revoke rules",
    "turn the contained mode on": "turn the contained mode on",
}


def guarded_routes(sayso):
    """Yield each route that needs a scope, other than a plain read, with what it needs."""
    for route in create_app(sayso.runtime).app.routes:
        path = re.sub(r":\w+", "", route.path).removeprefix("/api")
        for method in route.methods - {"OPTIONS", "HEAD"}:
            handler = next(h for h in route.route_handlers if method in h.http_methods)
            needs = handler.opt.get("needs")
            if needs and (needs.any_of or needs.all_of) and (method, needs) != ("GET", READ):
                yield f"{method} {path}", needs


def test_each_scopes_label_admits_to_all_that_it_allows(sayso):
    routes = list(guarded_routes(sayso))
    assert len(routes) > 80
    for route, needs in routes:
        words = next((words for fits, words in ROUTE_WORDS if re.match(fits, route)), None)
        assert words, f"No label is known to cover {route}."
        labels = [SCOPE_LABELS[scope] for scope in (*needs.any_of, *needs.all_of)]
        for label in [ALL_SCOPES_LABEL] if len(needs.all_of) == 4 else labels:
            assert re.search(words, label, re.I), route

    source = "".join(path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
    checks = re.findall(r'\.needs\(Right\.(\w+), to="(.+?)"\)', source)
    assert {action for _, action in checks} == set(CHECK_WORDS)
    for scope, action in checks:
        assert CHECK_WORDS[action] in SCOPE_LABELS[scope.lower()].lower(), action


def test_the_page_and_the_manual_give_the_same_labels(sayso):
    page = html.unescape(re.sub("</?code>", "`", sayso.request("GET", "/account").text))
    manual = " ".join((Path(__file__).parent.parent / "docs/teams.md").read_text().split())
    for label in (*SCOPE_LABELS.values(), ALL_SCOPES_LABEL):
        assert label in page
        assert label in manual
