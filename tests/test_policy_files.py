"""Settings files as people save them, and what holds while one has a mistake in it."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.config.document import parse_document
from sayso.domain.errors import ConfigError
from support.model import use

DIARY = {"permissions": {"deny": ["Read(/📒 diary/**)"]}}
GOOD = {"permissions": {"deny": ["Read(private.txt)"], "ask": ["Bash(make *)"]}}
MISSING_COMMA = '{"permissions": {"allow": ["Read" "Edit"], "deny": ["Read(private.txt)"]}}'


def parse(source, name="settings.json", encoding="utf-8"):
    return parse_document(Path(name), source.encode(encoding))


def write(sayso, content, name=".claude/settings.json"):
    (sayso.folder / name).parent.mkdir(exist_ok=True)
    (sayso.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def reading(sayso, chat, path):
    call = {"tool": "read_file", "arguments": {"path": path}}
    return sayso.api("POST", f"/conversations/{chat}/check", call)


def policies(sayso, chat):
    """Of reading the denied file, and its neighbour."""
    return [reading(sayso, chat, path)["policy"] for path in ("private.txt", "public.txt")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.json", json.dumps(DIARY)),
        ("a.json", json.dumps(DIARY, ensure_ascii=False, indent="\t").replace("\n", "\r\n")),
        ("a.json", json.dumps(DIARY).replace("/", "\\/")),
        (
            "a.json",
            '// Mine\r{"permissions": /* "x" */ {"deny": ["Read(/📒 diary/**)", // y\n],},}',
        ),
        ("a.yaml", json.dumps(DIARY, indent="\t")),
        ("a.yaml", json.dumps(DIARY)[1:-1]),
        ("a.yaml", f"# Pasted\n{json.dumps(DIARY)}"),
    ],
)
def test_every_spelling_gives_the_same_value(name, source, encoding):
    assert parse(source, name, encoding).value == DIARY


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.text('/*,]}"\\\xa0\u2028 '),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None)
@given(values, st.booleans(), st.sampled_from(["a.json", "a.yaml"]))
def test_any_json_is_read_as_it_was_written(value, is_ascii, name):
    source = json.dumps({"first": value, "last": 1}, ensure_ascii=is_ascii, indent=1)
    document = parse(source, name)
    assert document.value == {"first": value, "last": 1}
    assert f"line {source.count(chr(10))}:" in str(document.error(("last",), "here", None))


def test_a_value_keeps_its_line_and_a_number_its_text():
    document = parse('{/* a\nb */ "args": [\n1.10,\n[true]],\n"x": 1e3}')
    assert document.as_written(document.value, ()) == {"args": ["1.10", ["true"]], "x": "1e3"}
    assert str(document.error(("args", 1, 0), "here", None)) == "settings.json, line 4: here"


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('"a": ["b" "c"]', "line 3: a comma or a closing bracket is missing\nhelp: look just bef"),
        ('"a" 1', "line 3: a colon is missing"),
        ("a: 1", "line 3: a key in double quotes is missing"),
        ('"a": [,]', "line 3: a JSON value is missing"),
        ('"a": True', "line 3: a JSON value is missing"),
        ("'a': 1", "line 3: it holds a single quote"),
        ("“a”: 1", "line 3: it holds a curly quote"),
        ('"a":\xa01', "line 3: it holds a no-break space"),
        ('"a": "C:\\work"', "line 3: it holds an unknown escape\nhelp: write a backslash as \\\\"),
        ('"a": "b', "line 3: a string holds a line break"),
        ('"a": "\\ud83d"', "line 3: a \\u escape is only half of a character"),
        ('"first": 2', "line 3: `first` is already on line 2"),
        ("# note", "line 3: it holds a # comment"),
        ("/* note", "line 3: this comment is not closed"),
        ("<<<<<<< HEAD", "line 3: it holds a merge conflict"),
        ('"a": {', "line 4: the file ends too early"),
        ('"a": 1} {', "line 3: there is more after the end of the JSON"),
        ('"a": ' + "[" * 5_000, "it is nested too deeply"),
        ('"a": ' + "[" * 200 + "]" * 200, "it is nested too deeply"),
        ('"a": ' + "1" * 5_000, "a number has too many digits"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_json_names_its_line_and_cause(line, error):
    with pytest.raises(ConfigError) as raised:
        parse(f'{{\n"first": 1,\n{line}\n}}\n')
    assert error in str(raised.value)


def test_a_deny_with_an_escaped_emoji_holds(sayso):
    write(sayso, DIARY)
    verdict = reading(sayso, sayso.chat_with(), "📒 diary/monday.txt")
    assert (verdict["policy"], verdict["rule"]) == ("deny", "Read(/📒 diary/**)")


@pytest.mark.parametrize("broken", [MISSING_COMMA, '{"permisions": {"deny": ["Read(a)"]}}', ""])
def test_the_last_good_denies_hold_across_a_restart_until_the_file_is_mended(sayso, broken):
    write(sayso, GOOD)
    chat = sayso.chat_with()
    assert policies(sayso, chat) == ["deny", "auto"]

    write(sayso, broken)
    assert policies(sayso, chat) == ["deny", "ask"]
    assert policies(sayso.restart(), chat) == ["deny", "ask"]
    source = reading(sayso, chat, "private.txt")["source"]
    assert source == "the last good version of .claude/settings.json"
    assert reading(sayso, chat, "public.txt")["proposals"] == []

    write(sayso, "{}")
    assert policies(sayso, chat) == ["auto", "auto"]
    write(sayso, MISSING_COMMA)
    assert policies(sayso, chat) == ["ask", "ask"]


def test_a_carve_out_lets_a_secret_file_be_read_only_where_an_allow_rule_would(sayso):
    rules = {"deny": ["Read(*.env)", "Read(!demo.env)"]}
    chat = sayso.chat_with(permissions=rules)
    found = [reading(sayso, chat, name)["policy"] for name in ("demo.env", "live.env", "id_rsa")]
    assert found == ["auto", "deny", "ask"]

    write(sayso, {"permissions": rules | {"allow": ["Bash(make)"]}})
    chat = sayso.chat_with()
    assert reading(sayso, chat, "demo.env")["policy"] == "ask"
    sayso.cli("trust", input="y\n")
    assert reading(sayso, chat, "demo.env")["policy"] == "auto"


def test_an_allowed_search_still_leaves_out_what_the_broken_file_denied(sayso):
    for name in ("private.txt", "public.txt"):
        write(sayso, f"note in {name}", name)
    write(sayso, GOOD)
    chat = sayso.chat_with()
    policies(sayso, chat)

    write(sayso, MISSING_COMMA)
    run = sayso.send(chat, use("grep", pattern="note in"))
    sayso.answer(run)
    result = sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert ("note in public" in result, "note in private" in result) == (True, False)


def test_a_readable_deny_in_a_broken_file_joins_the_last_good_ones(sayso):
    write(sayso, {"tools": {"exclude": ["run_shell_command(git reset)"]}}, ".qwen/settings.json")
    chat = sayso.chat_with()
    sayso.check(chat, "ls")
    write(sayso, {"permissions": {"deny": ["Bash(rm *)", "Bash("]}}, ".qwen/settings.json")
    found = [sayso.check(chat, line)["policy"] for line in ("git reset --hard", "rm a", "ls")]
    assert found == ["deny", "deny", "ask"]


def test_deleting_a_file_drops_its_limits_and_no_credential_is_kept(sayso):
    write(sayso, GOOD | {"env": {"API_KEY": "made-up-value"}})
    chat = sayso.chat_with()
    policies(sayso, chat)
    [saved] = (sayso.data / "last-good").iterdir()
    assert ("private.txt" in saved.read_text(), "made-up" in saved.read_text()) == (True, False)

    shutil.rmtree(sayso.folder / ".claude")
    assert policies(sayso, chat) == ["auto", "auto"]
    assert not saved.exists()


def test_the_last_good_denies_hold_where_they_cannot_be_saved(sayso):
    (sayso.data / "last-good").write_text("A file is in the folder's way.")
    write(sayso, GOOD)
    chat = sayso.chat_with()
    assert policies(sayso, chat) == ["deny", "auto"]
    write(sayso, MISSING_COMMA)
    assert policies(sayso, chat) == ["deny", "ask"]


@pytest.mark.parametrize("name", ["sayso.yaml", "mcp.yaml"])
def test_while_an_operators_file_is_broken_reads_ask_and_its_denies_hold(unstarted, notes, name):
    unstarted.configure(GOOD)
    unstarted.use_mcp(notes.entry() | {"policies": {"read": "deny"}})
    unstarted.start()
    sayso, good = unstarted, (unstarted.config / name).read_text()
    chat = sayso.chat_with()
    sayso.mcp("notes")

    sayso.configure("{broken", name)
    assert policies(sayso, chat) == ["deny", "ask"]
    assert reading(sayso, chat, "public.txt")["source"] == name
    assert sayso.statuses(sayso.send(chat, use("mcp__notes__read"))) == ["denied"]
    sayso.configure(good, name)
    assert policies(sayso, chat) == ["deny", "auto"]


def test_a_broken_mcp_json_makes_reads_ask_and_its_denied_tool_never_runs(sayso, notes):
    program, *args = notes.entry()["command"]
    server = {"command": program, "args": args, "policies": {"read": "deny"}}
    source = json.dumps({"mcpServers": {"notes": server}})
    chat = sayso.chat_with(permissions={"allow": ["mcp__notes"]})

    def outcome_once_trusted(content):
        write(sayso, content, ".mcp.json")
        sayso.cli("trust", input="y\n")
        return sayso.statuses(sayso.send(chat, use("mcp__notes__read")))

    assert outcome_once_trusted(source) == ["denied"]
    assert outcome_once_trusted(source.replace(",", "", 1)) == ["failed"]
    assert reading(sayso, chat, "public.txt")["source"] == ".mcp.json"
