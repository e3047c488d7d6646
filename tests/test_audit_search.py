"""Finding and exporting audit entries, in the API, on the page and with `sayso audit`."""

import csv
import html
import io
import json
import re
from urllib.parse import urlencode

import pytest

from support.model import use
from support.teams import chat_in, project_for

pytestmark = pytest.mark.both_databases


def decline_all(user, chat, *commands, by=None):
    run = user.send(chat, [use("bash", command=command) for command in commands])
    for _ in commands:
        (by or user).api("POST", f"/approvals/{user.card(run)['id']}", {"approved": False})
    user.wait_for_run(run)


def asked(user, **filters):
    entries = user.items(f"/audit?decision=ask&{urlencode(filters)}")
    return [entry["arguments"]["command"] for entry in entries]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def export_from_page(user, **filters):
    page = user.request("GET", f"/audit?{urlencode(filters)}").text
    link = re.search(r'href="([^"]+)" download>Export as JSON Lines', page)[1]
    return json_lines(user.request("GET", html.unescape(link)).text)


def test_a_search_finds_commands_as_they_were_typed(sayso):
    push, quoted, percent, lines, accents = commands = (
        "git  push origin",
        'echo "a b" C:\\new',
        "echo 100%_done [x]",
        "cd a\npm2 start",
        "cat U\u0308bersicht.md 報告 Größe",
    )
    decline_all(sayso, sayso.chat_with(), *commands)
    for phrase, found in {
        "GIT PUSH": [push],
        '"a b"': [quoted],
        "\\new": [quoted],
        "new": [quoted],
        "%": [percent],
        "_done [x]": [percent],
        "a pm2": [lines],
        "übersicht": [accents],
        "報告": [accents],
        "GRÖSSE": [accents],
        "größe": [accents],
        " ": list(commands),
        "npm": [],  # It is only in the stored form of the line break.
        "command": [],  # It is only the argument's name.
        "5831": [],  # It is only in the escape for 報.
        ".*": [],
    }.items():
        assert asked(sayso, q=phrase) == found, phrase

    sayso.api("POST", "/rules", {"rule": "Bash(make *)", "scope": "everywhere"})
    assert [entry["decision"] for entry in sayso.items("/audit?q=MAKE")] == ["rule_saved"]
    for path in ("/audit", "/api/audit", "/api/audit/export"):
        for query, problem in ((f"q={'a' * 201}", "over 200"), ("person=%00", "NUL")):
            refused = sayso.request("GET", f"{path}?{query}")
            assert (refused.status_code, problem in refused.text) == (400, True)


def test_entries_name_people_and_projects_for_good_and_only_to_their_readers(sayso):
    dev, bea, outsider = map(sayso.user, ("dev", "bea", "outsider"))
    project = project_for(sayso, members=["dev", "bea"], approvers=["bea"])
    chat = chat_in(dev, project)
    decline_all(dev, chat, "echo dev", by=bea)
    other = sayso.api("POST", "/projects", {"path": str(sayso.home), "name": "Own"})["id"]
    decline_all(sayso, chat_in(sayso, other), "echo operator")

    def decisions(**filters):
        return [
            (e["owner"], e["decision"])
            for e in sayso.items(f"/audit?tool=bash&{urlencode(filters)}")
        ]

    assert decisions(person="DEV") == [("dev", "ask"), ("dev", "declined")]
    assert decisions(person="bea") == [("dev", "declined")]
    assert decisions(person="operator") == [("operator", "ask"), ("operator", "declined")]
    assert decisions(user="operator") == [("operator", "declined")]
    for reader, seen in ((dev, ["echo dev"]), (bea, ["echo dev"]), (outsider, [])):
        assert asked(reader, q="echo") == seen
        assert json_lines(reader.request("GET", "/api/audit/export").text) == reader.items("/audit")
    assert '"dev"' not in outsider.request("GET", "/audit").text

    wanted = sayso.items(f"/audit?q=echo&person=dev&project_id={project}&decision=ask")
    assert len(wanted) == 1
    assert export_from_page(bea, q="echo", person="dev", project=project, decision="ask") == wanted
    flags = ("--search", "echo", "--decision", "ask", "--outcome", "declined")
    assert json_lines(sayso.cli("audit", *flags, "--person", "dev")) == wanted
    assert json_lines(sayso.cli("audit", *flags, "--project", ".")) == wanted
    assert sayso.cli("audit", "--person", "nobody") == "No entry matches.\n"

    sayso.api("DELETE", "/users/dev")
    sayso.api("DELETE", f"/conversations/{chat}")
    sayso.api("DELETE", f"/projects/{project}")
    [entry] = sayso.items("/audit?person=dev&decision=ask")
    assert (entry["owner"], entry["project"]) == ("dev", "project")
    row = sayso.request("GET", "/audit?person=dev").text
    assert "<bdi>dev</bdi>" in row
    assert "<bdi>project</bdi>" in row


def test_an_export_has_every_batch_and_no_formula(sayso, monkeypatch):
    monkeypatch.setattr("sayso.audit.export._BATCH_ENTRIES", 2)
    arguments = {"text": 'a;=1+1, -2;"@x" \\', "numbers": [1, -2]}
    names = ("=1+1", "a;+1", "plain")
    sayso.wait_for_run(sayso.send(sayso.chat_with(), [use(name, **arguments) for name in names]))

    entries = sayso.items("/audit")
    assert json_lines(sayso.request("GET", "/api/audit/export").text) == entries
    assert json_lines(sayso.cli("audit")) == entries

    response = sayso.request("GET", "/api/audit/export?format=csv&decision=invalid")
    assert response.headers["content-disposition"].endswith("sayso-audit.csv")
    text = response.content.decode().replace("\r\n", "\n")
    assert text == sayso.cli("audit", "--format", "csv", "--decision", "invalid")
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["tool"] for row in rows] == ["'=1+1", "a;'+1", "plain"]
    assert [json.loads(row["arguments"]) for row in rows] == [arguments] * 3
    assert not re.search(r'[,;][ "\\]*[=+@]', text)
