"""read_file, write_file and edit_file."""

import errno
import fcntl
import os
import threading

import pytest

from sayso.config.environment import PACKAGE
from sayso.tools import turns
from sayso.tools.atomic_write import write_atomically
from support.model import use
from support.repositories import git, init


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
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_edits_and_writes_keep_encoding_line_ends_and_mode(sayso, encoding, mark, word, end):
    def saved(*lines):
        return mark + "".join(line + end for line in lines).encode(encoding)

    file = sayso.folder / "a.txt"
    file.write_bytes(saved("one", word, "three"))
    file.chmod(0o751)

    assert sayso.call(use("read_file", path="a.txt"))["result"] == f"1\tone\n2\t{word}\n3\tthree"
    sayso.call(use("edit_file", path="a.txt", old_string=f"one\n{word}", new_string=f"{word}\n2\n"))
    assert file.read_bytes() == saved(word, "2", "", "three")
    sayso.call(use("write_file", path="a.txt", content=f"{word}\nb\n"))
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
        ("x", "y", "is not in a.txt"),
        ("a a", "y", "2 times"),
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
    sayso.call(use("write_file", path="a/b/c.txt", content="one"))
    (sayso.folder / "link").symlink_to("a/b/c.txt")
    sayso.call(use("write_file", path="link", content="two"))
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
        "binary": "binary",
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
    made = sayso.settled(sayso.send(sayso.chat(), calls))["tool_calls"]

    assert [call["status"] for call in made[:2]] == ["denied", "denied"]
    assert made[2]["result"] == "open.txt"
    assert made[3]["result"] == "open.txt:1:private, but not Sayso's"
    assert (sayso.config / "sayso.yaml").read_text() == "# private\n"


def test_a_write_to_gits_config_asks_even_through_a_link(sayso):
    (sayso.folder / ".git").mkdir()
    (sayso.folder / "harmless").symlink_to(".git")
    run = sayso.send(sayso.chat(), use("write_file", path="harmless/config", content="x"))
    assert "`.git` is protected" in sayso.card(run)["reason"]
    assert not (sayso.folder / ".git/config").exists()
    sayso.answer(run)
    sayso.settled(run)
    assert sayso.words_in(".git/config") == ["x"]


@pytest.mark.parametrize("path", [".store/config", "tools/hooks/pre-commit", "shared.ini"])
def test_what_git_obeys_is_protected_under_any_name(sayso, path):
    init(sayso.folder)
    git(sayso.folder, "init", "--separate-git-dir", ".store")
    git(sayso.folder, "config", "core.hooksPath", "tools/hooks")
    git(sayso.folder, "config", "include.path", "../shared.ini")
    calls = [use("write_file", path=each, content="x") for each in ("tools/a.txt", path)]
    assert sayso.card(sayso.send(sayso.chat(), calls))["arguments"]["path"] == path


def test_nothing_can_be_put_where_the_server_imports_from(sayso):
    sayso.folder = PACKAGE.parents[1]
    beside = use("read_file", path=f"{PACKAGE.parent.name}/brotli.py")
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

    real(other := os.open(sayso.folder, os.O_RDONLY), fcntl.LOCK_EX)
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 60)
    edit = use("edit_file", path="list.txt", old_string="two", new_string="2")
    run = sayso.send(chat := sayso.chat(), edit)
    assert refused.wait(30)
    elsewhere = sayso.send(sayso.chat_with(), use("write_file", path="other/a", content="a"))
    assert sayso.statuses(elsewhere) == ["succeeded"]
    file.write_text("1 two")
    real(other, fcntl.LOCK_UN)
    assert (sayso.statuses(run), file.read_text()) == (["succeeded"], "1 2")

    real(other, fcntl.LOCK_EX)  # a lock that is never given up holds nothing up for good
    refused.clear()
    run = sayso.send(chat, use("write_file", path="list.txt", content="never"))
    assert refused.wait(30)
    assert sayso.api("POST", f"/runs/{run}/cancel")["status"] == "cancelled"
    assert file.read_text() == "1 2"

    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 0.1)
    sayso.settled(sayso.send(chat, use("write_file", path="list.txt", content="3")))
    os.close(other)
    assert file.read_text() == "3"
