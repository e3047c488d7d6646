"""Artifacts and blobs."""

import re

import pytest

from support.model import use

pytestmark = pytest.mark.both_databases


def made(sayso, chat, call):
    return sayso.wait_for_run(sayso.send(chat, call))["tool_calls"][0]


def create(sayso, chat, **arguments):
    call = use("create_artifact", **{"kind": "code", "title": "Plan", "content": "one"} | arguments)
    return re.search(r"art_\w+", made(sayso, chat, call)["result"])[0]


def test_an_artifact_keeps_its_versions(sayso):
    chat = sayso.api("POST", "/conversations")["id"]
    id = create(sayso, chat)
    made(sayso, chat, use("update_artifact", artifact_id=id, content="two", title="Better"))
    made(sayso, chat, use("update_artifact", artifact_id=id, content="three"))

    [latest] = sayso.restart().items(f"/conversations/{chat}/artifacts")
    assert (latest["version"], latest["title"], latest["content"]) == (3, "Better", "three")
    assert sayso.api("GET", f"/artifacts/{id}?version=1")["content"] == "one"
    assert sayso.request("GET", f"/api/artifacts/{id}?version=4").status_code == 404


def test_a_download_has_a_safe_name_and_is_never_shown_as_a_page(sayso):
    chat = sayso.chat()
    for arguments, name in (
        ({"title": "tool.py", "language": "python"}, "tool.py"),
        ({"title": '../"é"\r\nSet-Cookie: a', "kind": "html"}, "%C3%A9-Set-Cookie-a.html"),
        ({"title": "???", "language": "unheard-of"}, "artifact.txt"),
    ):
        response = sayso.request("GET", f"/artifacts/{create(sayso, chat, **arguments)}/download")
        assert response.headers["content-disposition"] == f"attachment; filename*=UTF-8''{name}"
        assert (response.headers["content-type"], response.text) == (
            "application/octet-stream",
            "one",
        )


def test_a_large_result_is_stored_whole_and_can_be_paged_through(sayso):
    chat = sayso.chat(bash="auto")
    whole = "".join(f"é{n}\n" for n in range(1, 15_001))
    call = made(sayso, chat, use("bash", command="seq 15000 | sed s/^/é/"))
    assert len(call["result"]) <= 30_000
    assert call["result"].endswith("é15000\n")
    key, offset = re.search(r'key "(\w+)" and offset (\d+)', call["result"]).groups()

    read, more = call["result"][: int(offset)], True
    while more:
        page = made(sayso, chat, use("read_blob", key=key, offset=len(read)))["result"]
        text, _, note = page.rpartition("\n\n[")
        read, more = read + text, "Go on" in note
    assert read == whole
    assert sayso.request("GET", f"/api/conversations/{chat}/blobs/{key}").text == whole
    assert "has only" in made(sayso, chat, use("read_blob", key=key, offset=len(whole)))["result"]


def test_blobs_and_artifacts_belong_to_their_conversation(sayso):
    mine, other = sayso.chat(bash="auto"), sayso.chat()
    key = made(sayso, mine, use("bash", command="seq 15000"))["blob_id"]
    id = create(sayso, mine)

    assert "has no blob" in made(sayso, other, use("read_blob", key=key))["result"]
    assert sayso.request("GET", f"/api/conversations/{other}/blobs/{key}").status_code == 404
    assert (
        made(sayso, other, use("update_artifact", artifact_id=id, content="x"))["status"]
        == "failed"
    )
    assert sayso.api("GET", f"/artifacts/{id}")["version"] == 1

    sayso.api("DELETE", f"/conversations/{mine}")
    for path in (f"/api/artifacts/{id}", f"/api/conversations/{mine}/blobs/{key}"):
        assert sayso.request("GET", path).status_code == 404
