"""Every route and page, as a stranger, as another user, and with each scope."""

import re

import pytest

from sayso.http import assets
from sayso.http.app import create_app
from support.seed import seed_project

PUBLIC = {"/healthz", "/readyz", "/sign-in", "/sealed", "/static/{file_path}"}
PUBLIC.add(assets.url_prefix() + "/{file_path}")
ALL = {"read", "chat", "settings", "approve"}
# The first that fits holds. A token needs one of the scopes, or with ALL, every one of them.
NEEDS = (
    (r"\w+ /(api/)?(users|account)|(PUT|POST) .*/members", ALL),
    (r"\w+ /api/gate", {"gate"}),
    (r"GET /api/me$|POST /sign-out", set()),
    (r"GET /mcp/oauth|POST /mcp/", {"settings"}),
    (r"GET /conversations/.*/preview", {"chat"}),
    (r"GET |POST .*/(check|test|try|draft|backtest|phone)$", {"read"}),
    (r"POST /(api/)?(approvals|questions|merges)/", {"approve"}),
    (r"PATCH /api/conversations|POST /conversations/.*/(title|settings)$", {"chat", "settings"}),
    (r"\w+ /(api/)?(projects|rules)", {"settings"}),
    (r"\w+ /(api/)?(conversations|runs|calls|undos|processes|worktrees)", {"chat"}),
)
FOR_ADMINISTRATORS = r"\w+ /(api/)?users|GET /metrics|GET /mcp/oauth|POST /mcp/"


@pytest.fixture
def things(sayso):
    sayso.owner = sayso.user("owner")
    return seed_project(sayso, sayso.owner)


def routes(sayso):
    found = {
        (method, re.sub(r":\w+", "", route.path))
        for route in create_app(sayso.runtime).app.routes
        for method in route.methods - {"OPTIONS", "HEAD"}
    }
    paths = sayso.request("GET", "/schema/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} < found
    # What ends a thing, or the session itself, comes last.
    return sorted(
        ((method, path) for method, path in found if path not in PUBLIC),
        key=lambda route: (route[1] == "/sign-out", route[0] == "DELETE", route),
    )


def visit(user, method, path, things):
    """A stream's own text is not waited for."""
    path = re.sub(r"(\w+)/\{\w+\}", lambda m: f"{m[1]}/{things.get(m[1], 'x')}", path)
    query = {"q": "count", "after": "0", "before": "9", "name": "a", "path": "a.txt"}
    with user.http.stream(method, user.url + path, params=query) as response:
        is_stream = "event-stream" in response.headers.get("content-type", "")
        return response.status_code, "" if is_stream else response.read().decode()


def state(sayso):
    tables = (
        "conversation",
        "run",
        "approval",
        "question",
        "saved_rule",
        "project",
        "member",
        "user_grant",
        "edit",
        "blob",
    )
    return [sayso.sql(f"SELECT * FROM {table}") for table in tables]


def test_a_stranger_gets_nothing(sayso, things):
    before, stranger = state(sayso), sayso.with_token(None)
    assert {visit(stranger, *route, things)[0] for route in routes(sayso)} == {401}
    assert state(sayso) == before


@pytest.mark.both_databases
def test_another_users_things_are_not_there(sayso, things):
    before, other = state(sayso), sayso.user("other")
    made_up = {kind: f"{id[:-4]}zzzz" for kind, id in things.items()}
    for method, path in routes(sayso):
        if path == "/first-card":
            continue  # it makes things of that user's own
        if (method, path) == ("POST", "/api/conversations"):
            other.api("DELETE", f"/conversations/{other.api(method, '/conversations')['id']}")
            continue
        status, said = visit(other, method, path, things)
        assert status < 500, (method, path)
        assert "marmots" not in said.lower(), (method, path)
        if "{id}" in path:
            as_for_none = re.sub(r"\w{4}(?=`|</code>)", "zzzz", said)
            assert status == 404, (method, path)
            assert as_for_none == re.sub(
                r"\w{4}(?=`|</code>)", "zzzz", visit(other, method, path, made_up)[1]
            )
            if method == "GET":
                assert visit(sayso.owner, method, path, things)[0] == 200, path
        elif re.match(FOR_ADMINISTRATORS, f"{method} {path}"):
            assert status == 403, (method, path)
    assert state(sayso) == before


@pytest.mark.parametrize(
    "scopes",
    [{"gate"}, *({scope} for scope in sorted(ALL)), *(ALL - {scope} for scope in sorted(ALL))],
    ids=lambda scopes: "+".join(sorted(scopes)),
)
def test_a_token_does_only_what_its_scopes_allow(sayso, things, scopes):
    token = sayso.owner.with_scopes(*scopes)
    for method, path in routes(sayso):
        if path == "/first-card":
            assert (visit(token, method, path, things)[0] == 200) == (
                {"chat", "settings"} <= scopes
            )
            continue
        needs = next(needs for fits, needs in NEEDS if re.match(fits, f"{method} {path}"))
        is_allowed = needs is not ALL and (not needs or bool(needs & scopes))
        status, said = visit(token, method, path, things)
        assert status < 500, (method, path)
        assert (status == 403 and "scope to" in said) != is_allowed, (method, path, said)
