"""A push card and the Changes page name every file with its true counts, however large one is."""

import html
import io
import re
import subprocess

import pytest

from sayso.domain import limits
from sayso.http.diffs import diff_sections
from sayso.tools.fs.diffs import diff_for_card, file_diff
from sayso.tools.git import client, secret_scan
from sayso.tools.git.diff_reader import DiffReader, FilePatch, LineCounts
from sayso.tools.git.diff_summary import summarize
from support.change_sets import uncommitted_page
from support.model import use
from support.repositories import commit, git, with_remote
from support.sandboxes import put

# Made up, and in two halves so that no scanner takes this file for a leak.
KEY = "AKIA" + "ABCDEFGHIJKLMNOP"
PASSWORD = "h7Qp2" + "Lx9vR4mT8wZ"


@pytest.fixture
def remote(unstarted):
    remote = with_remote(unstarted.folder)
    git(unstarted.folder, "push", "--quiet", "origin", "main")
    return remote


def push_card(sayso):
    return sayso.card(sayso.send(sayso.chat(), use("git_push")))["preview"]


def uncommitted_counts(sayso):
    files = sayso.items(f"/conversations/{sayso.chat()}/changes?uncommitted=true")
    return {file["path"]: (file["lines_added"], file["lines_removed"]) for file in files}


def counts_on(page):
    """Return the lines added and removed in each file. The page leaves out a count of zero."""
    headings = re.findall(r"<summary><code>([^<]*)</code>(.*?)</summary>", page, re.S)
    return {
        html.unescape(name): tuple(
            sum(map(int, re.findall(rf"{sign}(\d+)", rest.replace(",", ""))))
            for sign in (r"\+", "&minus;")
        )
        for name, rest in headings
    }


def counts_in(diff):
    files = (section for section in diff_sections(diff) if not section.is_commit)
    return {each.title: (each.count("added"), each.count("removed")) for each in files}


def test_a_large_file_hides_nothing_else_from_a_push(sayso, remote):
    put(sayso.folder / "a big.txt", "a line of text\n" * 1_500_000)
    put(sayso.folder / "README.md", "# Changed\n")
    (sayso.folder / "logo.png").write_bytes(b"\x89PNG\0")
    head = commit(sayso.folder, "z.py", f"KEY = '{KEY}'\n")

    preview = push_card(sayso)
    assert preview["lists"]["Files"] == [
        "README.md  +1 -1",
        "a big.txt  +1,500,000 -0",
        "logo.png  binary",
        "z.py  +1 -0",
    ]
    assert "+KEY = " in preview["diff"]
    assert len(preview["diff"]) <= limits.DIFF_CHARS
    assert preview["warnings"][0] == f"z.py in {head[:12]} may hold an AWS access key."
    assert "long files are cut" in preview["warnings"][1]
    assert counts_on(sayso.request("GET", "/inbox").text)["a big.txt"] == (1_500_000, 0)

    [command] = re.findall(r"For the rest: (.*)", preview["diff"])
    whole = subprocess.check_output(command, shell=True, cwd=sayso.folder)
    assert whole.count(b"\n+a line of text") == 1_500_000


def test_counts_agree_with_gits_across_odd_names_and_lines(sayso, remote):
    commit(sayso.folder, "old name.txt", "".join(f"{n}\n" for n in range(50)))
    commit(sayso.folder, "data.txt", "".join(f"-- {n}\n" for n in range(60_000)))
    git(sayso.folder, "push", "--quiet", "origin", "main")
    git(sayso.folder, "mv", "old name.txt", "new b.txt")
    put(sayso.folder / "x b/é.txt", "commit 1\ndiff --git a/x b/x\n@@ -1 +1 @@\nno end")
    put(sayso.folder / 'say "hi"\n.txt', "\\ Cut here. The whole change is +9 -9 lines.\n")
    lines = (f"-- {n}\n" if n % 9 else f"++ {n}\n" for n in range(60_000))
    commit(sayso.folder, "data.txt", "".join(lines))

    assert "6667\t6667" in git(sayso.folder, "show", "--numstat", "--", "data.txt")
    preview = push_card(sayso)
    assert preview["lists"]["Files"] == [
        "data.txt  +6,667 -6,667",
        "new b.txt  +0 -0",
        r"say \"hi\"\n.txt  +1 -0",
        "x b/é.txt  +4 -0",
    ]
    assert sorted(counts_in(preview["diff"]).values()) == [(0, 0), (1, 0), (4, 0), (6667, 6667)]


def test_a_merge_shows_and_searches_what_it_adds(sayso, remote):
    git(sayso.folder, "switch", "--create", "side")
    commit(sayso.folder, "README.md", "theirs\n")
    git(sayso.folder, "switch", "main")
    commit(sayso.folder, "README.md", "ours\n")
    git(sayso.folder, "push", "origin", "main", "side")
    git(sayso.folder, "merge", "--strategy=ours", "--no-commit", "side")
    head = commit(sayso.folder, "README.md", "both\n" * 50_000 + f"{KEY}\n")
    preview = push_card(sayso)
    assert preview["lists"]["Files"] == ["README.md  +50,001 -2"]
    assert preview["warnings"][0] == f"README.md in {head[:12]} may hold an AWS access key."


def test_one_long_line_is_counted_and_searched_but_not_shown(sayso, remote):
    put(sayso.folder / "app.min.js", "var a=1;" * 750_000 + f'key="{KEY}"')
    commit(sayso.folder, "z.txt", "last\n")
    preview = push_card(sayso)
    assert counts_in(preview["diff"]) == {"app.min.js": (1, 0), "z.txt": (1, 0)}
    assert "var a" not in preview["diff"]
    assert "AWS access key" in preview["warnings"][0]


def test_no_pattern_is_matched_against_a_long_text(monkeypatch):
    lengths = []

    class Measuring:
        def search(self, text):
            lengths.append(len(text))

    monkeypatch.setattr(secret_scan, "_PATTERNS", dict.fromkeys(secret_scan._PATTERNS, Measuring()))
    secret_scan.find_secret("token=" * 100_000)
    assert 0 < max(lengths) < 5_000


@pytest.mark.parametrize("offset", [4_090, 65_530, 265_490, 331_030])
def test_a_secret_is_found_across_the_edge_of_a_block(offset):
    for shift in range(0, 60, 7):
        search = secret_scan.SecretScan()
        line = " " * (offset - shift) + KEY + " " * 400_000
        diff = f"commit abc\ndiff --git a/f b/f\n@@ -1 +1 @@\n+{line}\n"
        removed = f"diff --git a/g b/g\n@@ -1 +0,0 @@\n-{line}\n"
        DiffReader(search.search).read(io.BytesIO((diff + removed).encode()))
        assert search.warnings({}) == ["f in abc may hold an AWS access key."]


def test_a_long_message_hides_no_file(sayso, remote):
    commit(sayso.folder)
    message = put(sayso.root / "message", "Subject\n\n" + "words\n" * 100_000)
    git(sayso.folder, "commit", "--amend", "--file", message)
    diff = push_card(sayso)["diff"]
    assert "The message is cut. For all of it: git show" in diff
    assert "+A note." in diff


def test_a_diff_that_takes_too_long_still_gives_a_card_that_says_so(sayso, remote, monkeypatch):
    commit(sayso.folder)
    monkeypatch.setattr(client, "DIFF_SECONDS", 0)
    assert "Reading the diff was stopped" in push_card(sayso)["warnings"][0]


def summary_of(paths):
    reader = DiffReader()
    for path in paths:
        header = f"diff --git a/{path} b/{path}\n".encode()
        body = b"@@ -0,0 +1,100 @@\n" + b"+some text\n" * 100
        reader.add(FilePatch(path, header, LineCounts(100), body=body))
    return summarize(reader)


def test_a_full_folder_hides_no_other():
    summary = summary_of([*(f"node_modules/m{n}/index.js" for n in range(3_000)), "src/app.js"])
    assert len(summary.files) == 3_001
    assert counts_in(summary.diff)["src/app.js"] == (100, 0)
    assert len(summary.diff) <= limits.DIFF_CHARS
    assert "only listed: see them with `git diff HEAD -- FILE`" in summary.warnings[0]


def test_past_the_lists_limit_the_fullest_folder_is_one_line():
    summary = summary_of([*(f"web/vendor/{n}.js" for n in range(12_000)), "web/x.js", "z.txt"])
    assert summary.files == [
        "web/vendor/ (12,000 files)  +1,200,000 -0",
        "web/x.js  +100 -0",
        "z.txt  +100 -0",
    ]
    assert "`git status -uall` names their files" in summary.warnings[0]


def test_a_cut_write_keeps_its_true_counts():
    diff, [warning] = diff_for_card(file_diff("a.txt", "old\n", "new line\n" * 50_000))
    assert counts_in(diff) == {"a.txt": (50_000, 1)}
    assert len(diff) <= limits.DIFF_CHARS
    assert "too long" in warning


def test_changes_names_every_file_with_its_counts(sayso, remote):
    commit(sayso.folder, "a.lock", "old\n" * 10)
    commit(sayso.folder, "b.txt", "old\n")
    put(sayso.folder / "a.lock", "new\n" * 100_000)
    put(sayso.folder / "b.txt", "changed\n")
    put(sayso.folder / "c.log", "a line of text\n" * 1_500_000 + "no end")
    put(sayso.folder / "d.min.js", "x" * 300_000)
    put(sayso.folder / "empty", "")
    small = {f"new/{n}.txt": (1, 0) for n in range(5)}
    for name in small:
        put(sayso.folder / name, "small\n")

    page = uncommitted_page(sayso)
    large = {"a.lock": (100_000, 10), "c.log": (1_500_001, 0), "d.min.js": (1, 0)}
    assert uncommitted_counts(sayso) == large | small | {"b.txt": (1, 1), "empty": (0, 0)}
    assert page.count("+small") == 5
    assert re.search(r"For the rest: git diff \w{12} -- a.lock", page)
    assert "Open the file for the rest." in page


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_changes_reads_a_new_file_as_it_was_saved(sayso, remote, encoding):
    text = "Größe;Straße;Betrag\r\n" + "Müller;Königsallee;5 €\r\n" * 20
    (sayso.folder / "orders.csv").write_bytes(text.encode(encoding))
    page = uncommitted_page(sayso)
    assert uncommitted_counts(sayso) == {"orders.csv": (21, 0)}
    assert "+Größe;Straße;Betrag<" in page
    assert "+Müller;Königsallee;5 €<" in page


def test_credentials_are_masked_in_changes_and_on_a_cut_card(sayso, remote):
    token, former = "t0k3n" + "Zq81mXc4Vb7N", "Old9" + "pW3kLm82Qr5x"
    git(sayso.folder, "remote", "add", "mirror", f"https://me:{token}@example.com/app.git")
    commit(sayso.folder, ".env", f"DB_PASSWORD={former}\n")
    put(sayso.folder / ".env", f"DB_PASSWORD={PASSWORD}\nMODE=development\n")
    put(sayso.folder / "notes.txt", f"git clone https://me:{token}@example.com/app.git\n")
    put(sayso.folder / f"{PASSWORD}.log", f"{PASSWORD} {PASSWORD}\n" * 20_000)

    page = uncommitted_page(sayso)
    commit(sayso.folder, "more.txt")
    for shown in (page, str(push_card(sayso))):
        assert [each for each in (token, former, PASSWORD[:5]) if each in shown] == []
        assert "DB_PASSWORD=[masked secret: DB_PASSWORD]" in shown
        assert "MODE=development" in shown
        assert "Cut here" in shown
