"""Starting the server: its config, its port and its database."""

import socket
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from sayso.config.operator import OperatorConfig, load_operator_config
from sayso.domain.errors import CannotStart, ConfigError
from sayso.store import database
from sayso.store.connect import open_sqlite
from support.calls import tally
from support.model import use
from support.policy import TOOL_NAMES
from support.ports import free_port
from support.waiting import eventually

GUARD = "{PreToolUse: [{hooks: [{type: command, command: exit 2}]}]}"


def load(tmp_path, source):
    file = tmp_path / "sayso.yaml"
    file.write_bytes(source if isinstance(source, bytes) else source.encode())
    return load_operator_config(file, TOOL_NAMES)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("tool_policies:\n  bash: dney", "line 2: `dney` is not a policy\nhelp: use auto, ask or"),
        ("tool_policies:\n  bash: no", "line 2: `false` is not a policy"),
        ("tool_policies:\n  bash:", "line 2: `null` is not a policy"),
        ("tool_policies:\n  bsah: ask", "line 2: `bsah` is not a tool\nhelp: did you mean `bash`?"),
        ("\ntool_polices: {}", "line 2: `tool_polices` is not a known key\nhelp: did you mean"),
        ("tool_policies:\n  bash: deny\n  bash: auto", "line 3: `bash` is already on line 2"),
        ("model:\n\tname: x", "help: indent with spaces"),
        (
            "limits:\n  steps: many",
            "line 2: `many` is not valid\nhelp: it should be a valid integer",
        ),
        ("public_url: example.com", "line 1: `example.com` is not a web address"),
        ("a: !!bool maybe", "help: put the value in quotes"),
        ("a: !!timestamp x", "help: put the value in quotes"),
        ("- a", "help: give keys with values"),
        ("a: &a [*a]", "nested too deeply"),
        (b"# caf\xe9\nmodel: {}", "line 1: this is not UTF-8"),
    ],
)
def test_a_mistake_in_the_config_names_its_line_and_mend(tmp_path, source, error):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, source)
    assert str(raised.value).startswith(str(tmp_path / "sayso.yaml"))
    assert error in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding):
    config = load(tmp_path, "tool_policies:\r\n  bash: Deny \r\n  grep: ASK".encode(encoding))
    assert config.tool_policies == {"bash": "deny", "grep": "ask"}


@pytest.mark.parametrize("source", ["", "# nothing\n", "---\n", "tool_policies:\n#  bash: ask\n"])
def test_an_empty_config_means_the_defaults(tmp_path, source):
    assert load(tmp_path, source) == OperatorConfig()


def test_a_list_whose_entries_are_commented_out_is_empty(tmp_path):
    source = "sandbox:\n  network:\n    allowedDomains:\n    # - example.com\n"
    assert load(tmp_path, source).sandbox.network.allowed_domains == []


def test_a_malformed_config_stops_the_start_with_52(process):
    process.configure("tool_policies: {bash: dney}")
    code, said = process.refuses_to_start()
    assert code == 52
    assert f"{process.config}/sayso.yaml, line 1: `dney` is not a policy" in said


def test_a_broken_edit_keeps_the_last_good_config_and_is_shown(sayso):
    chat = sayso.chat()
    sayso.configure("tool_policies: {bash: deny}")
    assert sayso.statuses(sayso.send(chat, tally("a"))) == ["denied"]
    sayso.configure("tool_policies: {bash: atuo}")
    assert sayso.statuses(sayso.send(chat, tally("a"))) == ["denied"]
    assert "is not a policy" in sayso.request("GET", "/").text


@pytest.mark.parametrize(
    ("good", "broken"),
    [
        ("permissions: {deny: [Read(key)]}", "permisions: {deny: [Read(key)]}"),
        ("tool_policies: {read_file: deny}", "permissions: {deny: ['Read(key']}"),
        (f"hooks: {GUARD}", f"hoks: {GUARD}"),
    ],
)
def test_no_part_of_a_broken_edit_applies(sayso, good, broken):
    (sayso.folder / "key").write_text("secret")
    chat = sayso.chat()
    for source, status in ((good, "denied"), (broken, "denied"), ("", "succeeded")):
        sayso.configure(source)
        assert sayso.statuses(sayso.send(chat, use("read_file", path="key"))) == [status]


def test_a_mistyped_deny_makes_reads_and_changes_ask(sayso):
    sayso.configure("tool_policies: {bash: auto}")
    chat = sayso.chat()
    assert sayso.statuses(sayso.send(chat, tally("a"))) == ["succeeded"]
    sayso.configure("tool_policies: {bash: denied}")
    run = sayso.send(chat, [use("list_files"), tally("b")])
    for tool in ("list_files", "bash"):
        card = sayso.card(run)
        assert (card["tool"], "sayso.yaml has a mistake" in card["reason"]) == (tool, True)
        sayso.answer(run)


def test_a_taken_port_is_a_clear_error(process):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process.port = taken.getsockname()[1]
        code, said = process.refuses_to_start()
    assert code == 1
    assert f"Port {process.port} on 127.0.0.1 is already in use." in said


@pytest.mark.sqlite_only
def test_a_second_server_on_one_database_is_refused(process):
    process.start()
    code, said = process.refuses_to_start("--port", str(free_port()))
    assert code == 1
    assert f"Another Sayso server (process {process.process.pid})" in said
    assert process.request("GET", "/healthz").is_success


def test_a_project_flag_adds_its_folder_once_and_the_cwd_is_not_config(process):
    (process.root / "sayso.yaml").write_text("not: [valid")
    process.start("--project", "project").kill()
    process.start("--project", "project")
    assert [project["path"] for project in process.items("/projects")] == [str(process.folder)]


def test_the_database_can_be_placed_by_url_and_is_private(unstarted):
    file = unstarted.folder / "elsewhere.db"
    unstarted.env["SAYSO_DATABASE_URL"] = f"sqlite:///{file}"
    assert unstarted.start().call(use("read_file", path="elsewhere.db"))["status"] == "denied"
    assert file.stat().st_mode & 0o077 == 0


def test_the_migrations_make_the_tables_that_the_code_expects(tmp_path):
    open_sqlite(tmp_path / "a.db").close()
    engine = database.sqlite_engine(tmp_path / "a.db", writes=False)
    with engine.connect() as connection:
        but_the_index = {"include_name": lambda name, *_: "search_index" not in (name or "")}
        context = MigrationContext.configure(connection, opts=but_the_index)
        assert compare_metadata(context, SQLModel.metadata) == []
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    engine.dispose()


def test_a_database_that_is_newer_or_no_database_is_refused(tmp_path):
    open_sqlite(tmp_path / "new.db").close()
    with closing(sqlite3.connect(tmp_path / "new.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CannotStart, match="written by a newer Sayso"):
        open_sqlite(tmp_path / "new.db")

    (tmp_path / "text.db").write_text("Just words. " * 100)
    with pytest.raises(CannotStart, match="file is not a database"):
        open_sqlite(tmp_path / "text.db")


@pytest.mark.sqlite_only
def test_a_locked_database_is_a_clear_error_and_loses_no_result(unstarted, monkeypatch, caplog):
    monkeypatch.setattr(database, "_LOCK_WAIT_SECONDS", 0.1)
    sayso = unstarted.start()
    chat = sayso.chat(bash="auto")
    command = "echo a >> tally.txt; until [ -e go ]; do sleep 0.05; done; echo finished"
    run = sayso.send(chat, use("bash", command=command))
    eventually(lambda: sayso.words_in("tally.txt"))

    with closing(sqlite3.connect(sayso.data / "sayso.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        refused = sayso.request("POST", f"/api/conversations/{chat}/messages", {"text": "Hi"})
        (sayso.folder / "go").touch()
        eventually(lambda: "database is locked" in caplog.text)

    assert (refused.status_code, refused.json()["code"]) == (503, "storage_failed")
    assert [call["result"] for call in sayso.wait_for_run(run)["tool_calls"]] == [
        "finished\n[Created: go, tally.txt]"
    ]
    assert sayso.words_in("tally.txt") == ["a"]
