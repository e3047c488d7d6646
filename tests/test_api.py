"""The JSON API's own behaviour: shapes, limits, paging and conflicts."""

import re
import socket
from itertools import islice, takewhile

import pytest

from support.calls import tally
from support.model import ErrorResponse, text, use
from support.repositories import branches, git, with_remote
from support.servers import TOKEN
from support.waiting import eventually

pytestmark = pytest.mark.both_databases


def refusal(response):
    return response.status_code, response.json()["code"], response.json()["detail"]


def test_patch_replaces_settings_whole_and_is_audited(sayso):
    path = f"/conversations/{sayso.chat(grep='deny')}"
    settings = {"tool_policies": {"bash": "auto", "mcp__later__*": "deny"}}
    assert sayso.api("PATCH", path, {"settings": settings})["settings"] == settings
    assert sayso.api("PATCH", path, {"title": "New"})["settings"] == settings

    tools = {tool["name"]: tool for tool in sayso.items(f"{path}/tools")}
    assert [tools[name]["policy"] for name in ("bash", "grep", "git_push")] == [
        "auto",
        "auto",
        "ask",
    ]
    assert tools["bash"]["source"] == "this conversation's settings"
    assert sayso.items("/audit")[1]["arguments"] == {
        "before": {"settings": {"tool_policies": {"grep": "deny"}}},
        "after": {"settings": settings},
    }
    assert sayso.api("PATCH", path, {"settings": {}})["settings"] == {}


def test_a_bad_patch_names_the_mistake_and_changes_nothing(sayso):
    path = f"/api/conversations/{sayso.chat(bash='deny')}"
    before = sayso.request("GET", path).json()
    for body, words in (
        ({"settings": {"tool_policies": {"bash": "atuo"}}}, "did you mean `auto`?"),
        ({"settings": {"tool_policies": {"bash": None}}}, "`null` is not a policy"),
        ({"title": "x", "settings": {"tool_policies": {"bsah": "ask"}}}, "did you mean `bash`?"),
        ({"settings": {"tool_policies": {"mcp__s": "ask"}}}, "mcp__server__tool"),
        ({"settings": {"tool_policy": {}}}, "did you mean `tool_policies`?"),
        ({"setings": {}}, "did you mean `settings`?"),
        ({"settings": None}, "settings: `null` is not valid"),
        ({"title": 5}, "title: `5` is not valid"),
    ):
        status, code, detail = refusal(sayso.request("PATCH", path, body))
        assert (status, code) == (400, "invalid_request")
        assert words in detail
    assert sayso.request("GET", path).json() == before


def test_if_match_stops_a_lost_update(sayso):
    path = f"/api/conversations/{sayso.chat()}"
    headers = {"if-match": sayso.request("GET", path).headers["etag"]}
    first = sayso.request("PATCH", path, {"title": "One"}, headers=headers)
    assert refusal(sayso.request("PATCH", path, {"title": "Two"}, headers=headers))[0] == 412
    assert sayso.request("GET", path).json()["title"] == "One"
    assert sayso.request("PATCH", path, {}, headers={"if-match": first.headers["etag"]}).is_success


def test_an_idempotency_key_sends_a_message_once(sayso):
    chat = sayso.chat()
    path, headers = f"/api/conversations/{chat}/messages", {"idempotency-key": "k"}
    first = sayso.request("POST", path, {"text": "Hi"}, headers=headers)
    sayso.restart()
    again = sayso.request("POST", path, {"text": "Hi"}, headers=headers)

    assert (first.status_code, again.json()["id"]) == (202, first.json()["id"])
    assert (
        refusal(sayso.request("POST", path, {"text": "Other"}, headers=headers))[1] == "key_reused"
    )
    assert len(sayso.items(f"/conversations/{chat}/runs")) == 1


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"{", 400, "not usable JSON"),
        (b"", 400, "data"),
        (b'{"text": "\xff"}', 400, "not usable JSON"),
        (b'{"text": "\\ud800"}', 400, "not usable JSON"),
        (b'{"text": "a\\u0000"}', 400, "NUL"),
        (b'{"text": " "}', 400, "blank"),
        (b"[]", 400, "not a JSON object"),
        (b'{"text":' + b"[" * 40 + b"]" * 40 + b"}", 400, "more than 32 levels"),
        (b"[" * 500_000, 400, "more than 32 levels"),
        (b'{"text": "' + b"x" * 200_001 + b'"}', 400, "200000"),
        (b" " * 1_048_577, 413, "over 1 MB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_body_is_refused_with_its_cause(sayso, content, status, words):
    chat = sayso.chat()
    refused = refusal(sayso.request("POST", f"/api/conversations/{chat}/messages", content=content))
    assert refused[0] == status
    assert words in refused[2]
    assert sayso.items(f"/conversations/{chat}/runs") == []


def test_the_queue_has_an_end(sayso):
    chat = sayso.chat()
    sayso.card(sayso.send(chat, tally("a")))
    for _ in range(50):
        sayso.send(chat)
    response = sayso.request("POST", f"/api/conversations/{chat}/messages", {"text": "More"})
    assert refusal(response)[:2] == (409, "queue_full")


def test_bad_queries_and_unknown_things_are_clear_errors(sayso):
    run = sayso.send(sayso.chat())
    for path, status, words in (
        ("/approvals?status=pendng", 400, "did you mean `pending`?"),
        ("/audit?since=soon", 400, "is not a time"),
        ("/audit?cursor=x", 400, "is not a cursor"),
        ("/projects?limit=0", 400, "limit"),
        (f"/runs/{run}?wait=9999", 400, "wait"),
        ("/runs/x", 404, "There is no run `x`."),
        ("/conversations/x/events", 404, "There is no conversation `x`."),
        ("/nothing", 404, "Not Found"),
    ):
        refused = refusal(sayso.request("GET", f"/api{path}"))
        assert refused[0] == status
        assert words in refused[2]


def test_every_list_pages_without_gaps_or_repeats(sayso):
    for word in "abc":
        (folder := sayso.root / word).mkdir()
        sayso.api("POST", "/projects", {"path": str(folder)})
        chat = sayso.chat()
    for word in "abc":
        run = sayso.send(chat, tally(word))
        sayso.answer(run)
        sayso.wait_for_run(run)

    own = (f"/conversations/{chat}/{part}" for part in ("runs", "messages"))
    for path in ("/projects", "/conversations", "/approvals", "/audit", *own):
        page = sayso.api("GET", f"{path}?limit=2")
        items = page["items"]
        assert page["next"]
        while page["next"]:
            page = sayso.api("GET", f"{path}?limit=2&cursor={page['next']}")
            items += page["items"]
        assert items == sayso.items(path)


def test_deleting_a_conversation_stops_it_and_keeps_its_audit(sayso):
    chat = sayso.chat()
    card = sayso.card(sayso.send(chat, tally("a")))
    sayso.send(chat)
    with sayso.events(chat) as events:
        sayso.api("DELETE", f"/conversations/{chat}")
        list(events)

    assert (
        sayso.request("POST", f"/api/approvals/{card['id']}", {"approved": True}).status_code == 404
    )
    assert sayso.items("/conversations") == []
    assert sayso.decisions(chat) == ["ask", "cancelled"]
    assert sayso.items("/audit?since=2000-01-01") != []
    assert sayso.items("/audit?since=2999-01-01T00:00:00%2B02:00") == []


def test_a_project_must_be_a_folder_that_is_not_saysos(sayso):
    for body, words in (
        ({"path": "relative"}, "not a full path"),
        ({"path": str(sayso.root / "missing")}, "not a folder"),
        ({"path": str(sayso.data)}, "Sayso's own"),
        ({"name": "x"}, "give one of"),
        ({"repo_url": str(sayso.root / "missing.git")}, "could not be cloned"),
        ({"repo_url": "--upload-pack=touch ran"}, "could not be cloned"),
    ):
        assert words in refusal(sayso.request("POST", "/api/projects", body))[2]
    assert sayso.items("/projects") == []


def test_a_project_can_be_cloned_worked_in_and_forgotten(sayso):
    remote = with_remote(sayso.folder)
    git(sayso.folder, "push", "origin", "main")
    project = sayso.api("POST", "/projects", {"repo_url": str(remote)})
    chat = sayso.api("POST", "/conversations", {"project_id": project["id"]})["id"]
    reads = [use("read_file", path=path) for path in ("README.md", "../../sayso.db")]
    assert sayso.statuses(sayso.send(chat, reads)) == ["succeeded", "denied"]

    assert refusal(sayso.request("DELETE", f"/api/projects/{project['id']}"))[1] == "project_in_use"
    sayso.api("DELETE", f"/conversations/{chat}")
    sayso.api("DELETE", f"/projects/{project['id']}")
    assert sayso.items("/projects") == []
    assert "main" in branches(project["path"])


def test_a_stream_cut_after_any_event_resumes_to_the_same_transcript(sayso):
    chat = sayso.chat()
    live = []
    with sayso.events(chat) as events:
        run = sayso.send(chat, ErrorResponse(529), [text("Counting."), tally("a")])
        for event in (event for event in events if "id" in event):
            live.append(event)
            status = event.get("run", {}).get("status")
            if status == "waiting":
                sayso.answer(run)
            if status == "completed":
                break

    assert {e["type"] for e in live} == {
        "conversation",
        "run",
        "message",
        "notice",
        "call",
        "approval",
    }
    for cut in range(len(live)):
        with sayso.events(chat, last=cut and live[cut - 1]["id"]) as events:
            assert list(islice(events, len(live) - cut)) == live[cut:]


def test_a_client_that_joins_in_mid_reply_gets_the_text_once(sayso, model):
    chat, turn = sayso.chat(), model.held(text("12345678"))
    sayso.send(chat, turn)
    for _ in range(2):
        with sayso.events(chat) as events:
            delta = next(event for event in events if event["type"] == "delta")
            assert (delta["text"], delta["replace"]) == ("1234", True)

    with sayso.events(chat) as events:
        next(event for event in events if event["type"] == "delta")
        turn.hold.set()
        *deltas, stored = takewhile(lambda event: event["type"] != "run", events)
    assert [each["text"] for each in deltas] in ([], ["5678"])
    assert (stored["message"]["id"], stored["message"]["text"]) == (delta["message_id"], "12345678")


def test_the_api_describes_itself_from_local_assets(sayso):
    document = sayso.request("GET", "/schema/openapi.json").json()
    assert "post" in document["paths"]["/api/approvals/{id}"]
    for name in re.findall(r"#/components/schemas/([^']+)", str(document)):
        assert name in document["components"]["schemas"]

    page = sayso.request("GET", "/schema").text
    assert "POST /api/approvals/{id}" in page
    for address in re.findall(r'(?:src|href)="([^"#]+)"', page):
        assert sayso.request("GET", address).is_success


def test_a_client_that_leaves_in_mid_request_is_not_logged_as_a_fault(sayso, caplog):
    caplog.set_level("INFO", "sayso.trail")
    host, port = sayso.url.removeprefix("http://").split(":")
    head = f"Host: {host}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n\r\n"
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"POST /api/conversations HTTP/1.1\r\n{head}{{".encode())

    def statuses():
        facts = (getattr(record, "facts", {}) for record in caplog.records)
        return [each["status"] for each in facts if each.get("route") == "/api/conversations"]

    assert eventually(statuses) == [400]
    assert "failed unexpectedly" not in caplog.text
