"""list_files and grep."""

import shutil

import pytest

from sayso.tools import search
from support.model import use
from support.repositories import commit, git, init, script


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def listed(sayso, **arguments):
    return sayso.call(use("list_files", **arguments))["result"].splitlines()


def found(sayso, pattern, **arguments):
    return sayso.call(use("grep", pattern=pattern, **arguments))["result"].splitlines()


@pytest.mark.parametrize("is_repository", [True, False])
def test_ignored_files_are_left_out(sayso, is_repository):
    rules = {".gitignore": "*.log\nbuild/\n", "src/.gitignore": "!keep.log\n"}
    names = ["a.log", "build/out.js", "src/keep.log", "src/é b.py", "src/drop.log"]
    fill(sayso.folder, rules | dict.fromkeys(names, "needle"))
    if is_repository:
        init(sayso.folder)

    assert listed(sayso) == [".gitignore", "src/.gitignore", "src/keep.log", "src/é b.py"]
    assert found(sayso, "needle") == ["src/keep.log:1:needle", "src/é b.py:1:needle"]
    assert found(sayso, "needle", path="src") == found(sayso, "needle")
    assert listed(sayso, path="build") == ["build/out.js"]  # asked for by name


def test_nested_repositories_are_listed_and_deleted_files_are_not(sayso):
    fill(sayso.folder, {"inner/a.txt": "", "gone.txt": ""})
    for folder in (sayso.folder / "inner", sayso.folder):
        init(folder)
        commit(folder)
    (sayso.folder / "gone.txt").unlink()
    assert listed(sayso) == ["inner/a.txt", "inner/notes.txt", "notes.txt"]


def test_globs(sayso):
    fill(sayso.folder, dict.fromkeys(["a.py", "src/b.py", "src/deep/c.ts", "src/d.tsx"], ""))
    assert listed(sayso, glob="*.py") == ["a.py", "src/b.py"]
    assert listed(sayso, glob="**/*.{ts,tsx}") == ["src/d.tsx", "src/deep/c.ts"]
    assert listed(sayso, path="src", glob="src/*.py") == ["src/b.py"]
    assert listed(sayso, path="src", glob="deep/*") == ["src/deep/c.ts"]
    assert listed(sayso, glob="!*.py") == ["src/d.tsx", "src/deep/c.ts"]


def test_grep_shows_context_and_reads_other_encodings(sayso):
    files = {"a.txt": "1\r\n2\r\nend\r\n4\r\n5", "b.txt": "END".encode("utf-16"), "c": b"end\n\0"}
    fill(sayso.folder, files)
    assert found(sayso, "(?i)^end$", context=1) == [
        *("a.txt-2-2", "a.txt:3:end", "a.txt-4-4"),
        "b.txt:1:END",
    ]


def test_grep_follows_no_link_out_of_the_project(sayso):
    fill(sayso.root, {"outside/a.txt": "needle"})
    fill(sayso.folder, {"tracked/a.txt": "", "own.txt": "needle"})
    init(sayso.folder)
    commit(sayso.folder)
    shutil.rmtree(sayso.folder / "tracked")
    (sayso.folder / "tracked").symlink_to(sayso.root / "outside")
    (sayso.folder / "link.txt").symlink_to(sayso.root / "outside/a.txt")
    assert found(sayso, "needle") == ["own.txt:1:needle"]


def test_listing_runs_nothing_that_the_repository_names(sayso):
    init(sayso.folder)
    commit(sayso.folder)
    git(sayso.folder, "config", "core.fsmonitor", script(sayso.root / "watch", "touch ran"))
    assert listed(sayso) == ["notes.txt"]
    assert not (sayso.folder / "ran").exists()
    git(sayso.folder, "status")
    assert (sayso.folder / "ran").exists()


def test_large_results_are_bounded_and_say_so(sayso):
    fill(sayso.folder, {f"many/{n}.txt": "needle" for n in range(600)} | {"top.txt": ""})
    assert listed(sayso)[:2] == ["many/ (600 files)", "top.txt"]
    assert found(sayso, "needle")[500:] == ["[There are more matches. Narrow the search.]"]


@pytest.mark.parametrize("pattern", [r"\Afoo", r"foo\Z", r"foo(?!\s)", r"(?<!\s)foo", "^foo$"])
def test_a_pattern_sees_one_line_at_a_time(sayso, pattern):
    fill(sayso.folder, {"a.txt": "first\nfoo\nbar\n"})
    assert found(sayso, pattern) == ["a.txt:2:foo"]


def test_a_glob_that_would_backtrack_for_ever_gets_an_answer(sayso):
    fill(sayso.folder, {"a" * 200 + "b.txt": ""})
    assert listed(sayso, glob="*a" * 12 + "b") == ["[No files.]"]


def test_a_repository_laid_out_by_the_model_is_not_used(sayso):
    fill(sayso.folder, {"HEAD": "ref: refs/heads/main", "objects/a": "", "refs/a": ""})
    fill(sayso.folder, {"config": '[remote "origin"]\nurl = elsewhere'})
    assert git(sayso.folder, "remote") == "origin"
    assert "cannot use bare repository" in sayso.call(use("git_push"))["result"]


def test_a_bad_or_endless_pattern_is_an_error(sayso, monkeypatch):
    monkeypatch.setattr(search, "_SEARCH_SECONDS", 0.2)
    fill(sayso.folder, {"a.txt": "a" * 80 + "!"})
    assert "not a valid regular expression" in found(sayso, "(")[0]
    assert "repeat counts are too large" in found(sayso, "((a{9999}){9999}){9999}")[0]
    assert "was stopped" in found(sayso, r"^(a|aa)+\1$")[0]
