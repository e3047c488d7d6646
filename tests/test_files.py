"""read_file, write_file and edit_file."""

import errno
import fcntl
import json
import os
import re
import struct
import threading

import pytest

from sayso.config.environment import PACKAGE_DIR
from sayso.tools.fs import locks
from sayso.tools.fs.atomic_write import write_atomically
from support.model import use
from support.repositories import git, init


def read_a_line():
    return use("read_file", path="a.txt", limit=1)


def write(content):
    return use("write_file", path="a.txt", content=content)


def last_result(sayso, chat, *calls):
    return sayso.wait_for_run(sayso.send(chat, *calls))["tool_calls"][-1]["result"]


@pytest.mark.parametrize(
    ("encoding", "mark", "word"),
    [
        ("utf-8", b"", "café"),
        ("utf-8", b"\xef\xbb\xbf", "café"),
        ("utf-16-le", b"\xff\xfe", "café"),
        ("utf-16-be", b"\xfe\xff", "日本"),
        ("cp1252", b"", "café"),
        ("cp1251", b"", "Привет, это обычный текст на русском языке"),
        ("cp932", b"", "これは日本語で書かれた普通の文章です。"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_edits_and_writes_keep_encoding_line_ends_and_mode(sayso, encoding, mark, word, end):
    def saved(*lines):
        return mark + "".join(line + end for line in lines).encode(encoding)

    file = sayso.folder / "a.txt"
    file.write_bytes(saved("one", word, "three"))
    file.chmod(0o751)

    read = sayso.call(use("read_file", path="a.txt"))["result"]
    assert read.partition("\n[Read as")[0] == f"1\tone\n2\t{word}\n3\tthree"
    sayso.call(use("edit_file", path="a.txt", old_string=f"one\n{word}", new_string=f"{word}\n2\n"))
    assert file.read_bytes() == saved(word, "2", "", "three")
    sayso.wait_for_run(sayso.send(sayso.chat(), read_a_line(), write(f"{word}\nb\n")))
    assert file.read_bytes() == saved(word, "b")
    assert file.stat().st_mode & 0o777 == 0o751
    assert os.listdir(sayso.folder) == ["a.txt"]


def test_an_edit_leaves_mixed_line_ends_elsewhere_alone(sayso):
    file = sayso.folder / "a.txt"
    file.write_bytes(b"a\r\nb\nc\r\nb")
    sayso.call(use("edit_file", path="a.txt", old_string="b", new_string=r"\1", replace_all=True))
    assert file.read_bytes() == b"a\r\n\\1\nc\r\n\\1"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("x", "y", "is not in a.txt (read as "),
        ("a a", "y", "places that overlap"),
        ("\n", "\r\n", "only line ends"),
        ("a", "y", "4 times"),
        ("caf", "日", "would corrupt `日`"),
    ],
)
def test_an_edit_that_cannot_be_made_changes_nothing(sayso, old, new, words):
    file = sayso.folder / "a.txt"
    file.write_bytes(b"a a a caf\xe9\n")
    assert (
        words
        in sayso.call(use("edit_file", path="a.txt", old_string=old, new_string=new))["result"]
    )
    assert file.read_bytes() == b"a a a caf\xe9\n"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.txt").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "a.txt", b"new", replacing=b"old")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_write_makes_folders_and_goes_through_a_link(sayso):
    last_result(sayso, chat := sayso.chat(), use("write_file", path="a/b/c.txt", content="one"))
    (sayso.folder / "link").symlink_to("a/b/c.txt")
    last_result(sayso, chat, use("write_file", path="link", content="two"))
    assert (sayso.folder / "link").is_symlink()
    assert sayso.words_in("a/b/c.txt") == ["two"]


def test_a_long_file_is_read_in_pages(sayso):
    (sayso.folder / "a.txt").write_text("".join(f"{n} {'x' * 90}\n" for n in range(1, 5001)))
    first = sayso.call(use("read_file", path="a.txt"))["result"]
    assert len(first) <= 30_000
    offset = int(first.rpartition("offset ")[2].rstrip(".]"))
    assert first.splitlines()[-2].startswith(f"{offset - 1}\t")
    second = sayso.call(use("read_file", path="a.txt", offset=offset, limit=1))["result"]
    assert second.startswith(f"{offset}\t{offset} x")


def test_what_is_not_a_text_file_is_explained(sayso):
    (sayso.folder / "binary").write_bytes(b"\x89PNG\0")
    os.mkfifo(sayso.folder / "pipe")
    expected = {
        "binary": "binary: line 1 has a NUL byte",
        "pipe": "not a regular",
        ".": "a folder",
        "gone": "No such file",
    }
    for path, words in expected.items():
        call = sayso.call(use("read_file", path=path))
        assert call["status"] == "failed"
        assert words in call["result"]


def test_paths_outside_the_project_are_refused_without_a_card(sayso):
    outside = sayso.root / "project-2"
    outside.mkdir()
    (outside / "a.txt").write_text("private")
    (sayso.folder / "door").symlink_to(outside)
    (sayso.folder / "loop").symlink_to("loop")
    (sayso.folder / "dangling").symlink_to(outside / "new.txt")

    paths = ["../project-2/a.txt", str(outside / "a.txt"), "door/a.txt", "dangling", "~/a.txt"]
    paths += ["loop/../door/a.txt"]
    calls = [use("write_file", path=path, content="x") for path in paths]
    calls += [use("read_file", path=path) for path in paths]
    calls += [use("grep", pattern="p", path="door"), use("bash", command="ls", cwd="..")]
    inside = use("write_file", path=str(sayso.folder / "a.txt"), content="x")
    run = sayso.send(sayso.chat(read_file="ask"), [*calls, inside])

    assert sayso.statuses(run) == ["denied"] * len(calls) + ["succeeded"]
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("a.txt", "private")]


def test_saysos_own_folders_are_closed_even_inside_a_project(sayso):
    sayso.configure("# private\n")
    sayso.folder = sayso.root
    (sayso.root / "open.txt").write_text("private, but not Sayso's")
    calls = [
        use("write_file", path="config/sayso.yaml", content="tool_policies: {bash: auto}"),
        use("read_file", path="data/sayso.db"),
        use("list_files"),
        use("grep", pattern="private"),
    ]
    made = sayso.wait_for_run(sayso.send(sayso.chat(), calls))["tool_calls"]

    assert [call["status"] for call in made[:2]] == ["denied", "denied"]
    assert made[2]["result"].partition("\n[")[0] == "open.txt"
    assert made[3]["result"].partition("\n[")[0] == "open.txt:1:private, but not Sayso's"
    assert (sayso.config / "sayso.yaml").read_text() == "# private\n"


def test_a_write_to_gits_config_asks_even_through_a_link(sayso):
    (sayso.folder / ".git").mkdir()
    (sayso.folder / "harmless").symlink_to(".git")
    run = sayso.send(sayso.chat(), use("write_file", path="harmless/config", content="x"))
    assert "`.git` is protected" in sayso.card(run)["reason"]
    assert not (sayso.folder / ".git/config").exists()
    sayso.answer(run)
    sayso.wait_for_run(run)
    assert sayso.words_in(".git/config") == ["x"]


@pytest.mark.parametrize("path", [".store/config", "tools/hooks/pre-commit", "shared.ini"])
def test_what_git_obeys_is_protected_under_any_name(sayso, path):
    init(sayso.folder)
    git(sayso.folder, "init", "--separate-git-dir", ".store")
    git(sayso.folder, "config", "core.hooksPath", "tools/hooks")
    git(sayso.folder, "config", "include.path", "../shared.ini")
    calls = [use("read_file", path=path)]
    calls += [use("write_file", path=each, content="x") for each in ("tools/a.txt", path)]
    assert sayso.card(sayso.send(sayso.chat(), calls))["arguments"]["path"] == path


def test_nothing_can_be_put_where_the_server_imports_from(sayso):
    sayso.folder = PACKAGE_DIR.parents[1]
    beside = use("read_file", path=f"{PACKAGE_DIR.parent.name}/brotli.py")
    assert sayso.call(beside)["status"] == "denied"


def test_stray_bytes_and_neighbouring_line_ends_survive_an_edit(sayso):
    file = sayso.folder / "a.txt"
    file.write_bytes("déjà vu\na\nb\nc\r\nd".encode() + b"\xff")
    sayso.call(use("edit_file", path="a.txt", old_string="\nd", new_string="\né", encoding="utf-8"))
    assert file.read_bytes() == "déjà vu\na\nb\nc\r\né".encode() + b"\xff"


def test_a_write_replaces_no_binary_file_and_makes_no_folder_a_file(sayso):
    (sayso.folder / "a.png").write_bytes(b"\x89PNG\0")
    run = sayso.send(sayso.chat(), [use("write_file", path=p, content="") for p in ("a.png", "b/")])
    assert sayso.statuses(run) == ["failed", "failed"]
    assert [file.read_bytes() for file in sayso.folder.iterdir()] == [b"\x89PNG\0"]


def test_edits_from_two_processes_take_turns(sayso, monkeypatch):
    (file := sayso.folder / "list.txt").write_text("one two")
    refused, real = threading.Event(), fcntl.flock

    def flock(*given):
        try:
            real(*given)
        except BlockingIOError:
            refused.set()
            raise

    real(other := os.open(file, os.O_RDONLY), fcntl.LOCK_EX)
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_TIMEOUT_SECONDS", 60)
    edit = use("edit_file", path="list.txt", old_string="two", new_string="2")
    run = sayso.send(chat := sayso.chat(), edit)
    assert refused.wait(30)
    elsewhere = sayso.send(sayso.chat_with(), use("write_file", path="beside", content="a"))
    assert sayso.statuses(elsewhere) == ["succeeded"]
    file.write_text("1 two")
    real(other, fcntl.LOCK_UN)
    assert (sayso.statuses(run), file.read_text()) == (["succeeded"], "1 2")
    os.close(other)

    # A lock that is never given up holds nothing up for good.
    real(other := os.open(file, os.O_RDONLY), fcntl.LOCK_EX)
    refused.clear()
    run = sayso.send(chat, use("edit_file", path="list.txt", old_string="1", new_string="never"))
    assert refused.wait(30)
    assert sayso.api("POST", f"/runs/{run}/cancel")["status"] == "cancelled"
    assert file.read_text() == "1 2"

    monkeypatch.setattr(locks, "_TIMEOUT_SECONDS", 0.1)
    sayso.wait_for_run(
        sayso.send(chat, use("edit_file", path="list.txt", old_string="1 2", new_string="3"))
    )
    os.close(other)
    assert file.read_text() == "3"


@pytest.mark.both_databases
def test_a_write_replaces_only_the_version_that_the_model_has_seen(sayso):
    (file := sayso.folder / "a.txt").write_text("one\ntwo\n")
    chat = sayso.chat()
    assert "never read" in last_result(sayso, chat, write("lost"))
    assert "Replaced" in last_result(sayso, chat, read_a_line(), write("first"), write("second"))

    file.write_text("typed by hand")
    refusal = last_result(sayso, chat, write("lost"))
    assert "has changed since you read it" in refusal
    assert "read_file" in refusal
    assert file.read_text() == "typed by hand"

    last_result(sayso, chat, read_a_line())
    last_result(sayso, sayso.chat(), read_a_line(), write("from another conversation"))
    assert "has changed" in last_result(sayso, chat, write("lost"))
    assert file.read_text() == "from another conversation"


def test_an_edit_needs_no_read_and_stands_in_for_none(sayso):
    def edit(old, new):
        return use("edit_file", path="a.txt", old_string=old, new_string=new)

    (file := sayso.folder / "a.txt").write_text("one\n")
    chat = sayso.chat()
    assert "never read" in last_result(sayso, chat, edit("one", "1"), write("lost"))
    assert "Replaced" in last_result(sayso, chat, read_a_line(), edit("1", "2"), write("3\n"))
    file.write_text("3\nmine\n")
    assert "has changed" in last_result(sayso, chat, edit("3", "4"), write("lost"))
    assert file.read_text() == "4\nmine\n"


def test_a_failed_read_does_not_count_and_an_empty_file_needs_none(sayso):
    (file := sayso.folder / "a.txt").write_text("one\n")
    beyond = use("read_file", path="a.txt", offset=5)
    assert "never read" in last_result(sayso, sayso.chat(), beyond, write("lost"))
    file.write_text("")
    assert "Replaced" in last_result(sayso, sayso.chat(), write("new"))


def test_a_branch_has_seen_only_what_came_before_it(sayso):
    (sayso.folder / "a.txt").write_text("one\n")
    sayso.wait_for_run(run := sayso.send(chat := sayso.chat(), read_a_line()))
    for body, words in (({"before": run}, "never read"), ({}, "Replaced")):
        branch = sayso.api("POST", f"/conversations/{chat}/branches", body)["id"]
        assert words in last_result(sayso, branch, write("new"))


def test_an_unread_file_gets_no_card_and_one_changed_under_a_card_gets_a_warning(sayso):
    (file := sayso.folder / "a.txt").write_text("one\n")
    chat = sayso.chat(write_file="ask")
    assert "never read" in last_result(sayso, chat, write("lost"))

    run = sayso.send(chat, read_a_line(), write("new\n"))
    assert sayso.card(run)["preview"]["warnings"] == []
    file.write_text("mine\n")
    sayso.answer(run)
    preview = sayso.card(run)["preview"]
    assert preview["warnings"] == ["The model has not read what this file holds now."]
    assert "-mine" in preview["diff"]
    sayso.answer(run)
    assert (sayso.statuses(run), file.read_text()) == (["succeeded"] * 2, "new\n")


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux's extended attributes")
def test_an_edit_and_its_revert_keep_the_acl_and_other_attributes(sayso):
    (file := sayso.folder / "a.txt").write_text("old")
    anyone = 0xFFFFFFFF
    # user::rw-, user:12345:rw-, group::---, mask::rw-, other::---
    entries = [(1, 6, anyone), (2, 6, 12345), (4, 0, anyone), (16, 6, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    attributes = {"system.posix_acl_access": acl, "user.origin": b"https://example.com"}
    for name, value in attributes.items():
        os.setxattr(file, name, value)

    def state():
        return file.read_text(), {name: os.getxattr(file, name) for name in attributes}

    call = sayso.call(use("edit_file", path="a.txt", old_string="old", new_string="new"))
    assert state() == ("new", attributes)
    sayso.api("POST", f"/calls/{call['id']}/revert")
    assert state() == ("old", attributes)


def test_every_character_of_a_long_line_can_be_read(sayso):
    medium, long = "m" * 5_000 + "end", "".join(f"{n}," for n in range(9_000))
    (sayso.folder / "a.txt").write_text(f"{medium}\n{long}\nlast\n")
    chat = sayso.chat()
    first = last_result(sayso, chat, use("read_file", path="a.txt"))
    assert first == f"1\t{medium}\n[Lines 1-1 of 3. Go on with offset 2.]"

    second = last_result(sayso, chat, use("read_file", path="a.txt", offset=2))
    assert second.endswith("Go on with offset 3.]")
    key, offset = re.search(r'key "(\w+)" and offset (\d+)', second).groups()
    rest = last_result(sayso, chat, use("read_blob", key=key, offset=int(offset)))
    assert (second[: int(offset)] + rest).startswith(f"2\t{long}\n")


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        ("Shot 4.05\u202fPM.txt", "Shot 4.05 PM.txt"),
        ("re\u0301sume\u0301/Ann\u2019s.txt", "r\u00e9sum\u00e9/Ann's.txt"),
        ("notes.txt ", "notes.txt"),
    ],
)
def test_a_name_that_only_looks_the_same_is_spelled_out(sayso, real, typed):
    (file := sayso.folder / real).parent.mkdir(exist_ok=True)
    file.write_text("text")
    edit = use("edit_file", path=typed, old_string="text", new_string="new")
    for call in (use("read_file", path=typed), edit):
        assert json.dumps(real) in sayso.call(call)["result"]


def test_a_denied_name_is_not_offered_as_a_lookalike(sayso):
    (sayso.folder / "pay\u2009roll.txt").write_text("text")
    chat = sayso.chat_with(permissions={"deny": ["Read(pay\u2009roll.txt)"]})
    result = last_result(sayso, chat, use("read_file", path="pay roll.txt"))
    assert result == "No such file: pay roll.txt"


def test_an_edit_that_would_make_a_huge_file_is_refused(sayso):
    (file := sayso.folder / "a.txt").write_text("a" * 1_000_000)
    every = use("edit_file", path="a.txt", old_string="a", new_string="b" * 100, replace_all=True)
    assert "would be over 20 MB" in sayso.call(every)["result"]
    assert file.stat().st_size == 1_000_000
