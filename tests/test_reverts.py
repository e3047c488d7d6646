"""Reverting an edit, and the store of saved contents."""

import errno
import os
import random
import threading
from contextlib import suppress
from functools import partial

import httpx2
import pytest

from sayso.tools import files
from support.forking import die_at_file_rename
from support.model import use

NUMBERS = "".join(f"line {number}\n" for number in range(20))


def made(sayso, chat, *calls):
    """The id of the last call, which must succeed."""
    call = sayso.wait_for_run(sayso.send(chat, [*calls]))["tool_calls"][-1]
    assert call["status"] == "succeeded", call["result"]
    return call["id"]


def edit(old, new, path="a.txt"):
    return use("edit_file", path=path, old_string=old, new_string=new)


def revert(sayso, call):
    return sayso.request("POST", f"/api/calls/{call}/revert")


def refusal(sayso, call):
    reply = revert(sayso, call)
    assert reply.status_code == 409, reply.text
    return reply.json()["detail"]


def stored_bytes(sayso):
    return sayso.sql("SELECT coalesce(sum(size), 0) FROM saved_content")[0][0]


def noise(kilobytes, seed):
    """Text that compresses to a little over this size."""
    return "start\n" + random.Random(seed).randbytes(kilobytes * 1024).hex()


def block(name, replicas):
    return f"{name}:\n  image: web\n  ports: [80]\n  replicas: {replicas}\n  log: off\n  tls: on\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_later_changes_close_to_an_edit_stay(sayso, encoding, end):
    def saved(text):
        return f"déjà vu\n{text}".replace("\n", end).encode(encoding)

    (file := sayso.folder / "a.txt").write_bytes(saved(NUMBERS))
    call = made(sayso, sayso.chat(), edit("line 5", "five"))
    mine = "typed first\n" + NUMBERS.replace("line 7", "seven")
    file.write_bytes(saved(mine.replace("line 5", "five")))
    file.chmod(0o640)

    assert revert(sayso, call).status_code == 200
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (saved(mine), 0o640)
    assert list(sayso.data.rglob("merge-*")) == []


@pytest.mark.parametrize(
    "later",
    [
        block("staging", 9) + block("production", 5),
        block("production", 5),
        block("production", 5) + block("staging", 5),
        block("production", 5) + block("testing", 5),
        block("production", 1) + block("staging", 5),
        block("staging", 9) + block("testing", 5) + block("production", 5),
    ],
    ids=["changed", "deleted", "swapped", "renamed", "old value in its place", "copied"],
)
def test_a_similar_block_is_never_changed_instead(sayso, later):
    (file := sayso.folder / "a.txt").write_text(block("staging", 1) + block("production", 5))
    call = made(sayso, sayso.chat(), edit("replicas: 1", "replicas: 5"))
    file.write_text(later)
    assert refusal(sayso, call).startswith("Nothing was undone. a.txt: ")
    assert file.read_text() == later


def test_a_copy_of_the_edited_block_keeps_its_value(sayso):
    (file := sayso.folder / "a.txt").write_text(block("staging", 1))
    call = made(sayso, sayso.chat(), edit("replicas: 1", "replicas: 5"))
    file.write_text(block("production", 5) + block("staging", 5) + block("testing", 5))
    assert revert(sayso, call).status_code == 200
    assert file.read_text() == block("production", 5) + block("staging", 1) + block("testing", 5)


def test_more_conflicts_than_git_can_count_are_still_conflicts(sayso):
    text = "".join(f"a{n}\nb{n}\nc{n}\nd{n}\ne{n}\nvalue: old\n" for n in range(300))
    (file := sayso.folder / "a.txt").write_text(text)
    every = use("edit_file", path="a.txt", old_string="old", new_string="new", replace_all=True)
    call = made(sayso, sayso.chat(), every)
    file.write_text(text.replace("old", "mine"))
    assert "have changed since" in refusal(sayso, call)


def test_a_file_that_is_gone_changed_or_a_link_is_refused_with_the_reason(sayso):
    (file := sayso.folder / "a.txt").write_text("old")
    edited = made(sayso, chat := sayso.chat(), edit("old", "new"))
    created = made(sayso, chat, use("write_file", path="b.txt", content="new"))

    (sayso.folder / "b.txt").write_text("new, and mine")
    assert "b.txt: The call created it, and it has changed" in refusal(sayso, created)
    moved = file.rename(sayso.folder / "moved.txt")
    assert "a.txt: It has been deleted or moved" in refusal(sayso, edited)
    file.symlink_to(moved)
    assert "a.txt: A link has taken its place" in refusal(sayso, edited)
    assert moved.read_text() == "new"

    moved.replace(file)
    assert (revert(sayso, edited).status_code, file.read_text()) == (200, "old")


def test_a_write_that_fails_leaves_nothing_to_revert(sayso, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_atomically", full)
    call = sayso.call(use("write_file", path="a.txt", content="new"))
    assert (call["status"], revert(sayso, call["id"]).status_code) == ("failed", 404)


def test_a_file_saved_while_an_edit_is_prepared_is_not_overwritten(sayso, monkeypatch):
    (file := sayso.folder / "a.txt").write_text("old")
    real = files.file_diff

    def save_meanwhile(*given):
        file.write_text("old, and mine")
        return real(*given)

    monkeypatch.setattr(files, "file_diff", save_meanwhile)
    assert "changed by another program" in sayso.call(edit("old", "new"))["result"]
    assert file.read_text() == "old, and mine"


@pytest.mark.both_databases
@pytest.mark.parametrize(("is_written", "status"), [(True, 200), (False, 404)])
def test_a_write_that_a_crash_cut_off_is_reverted_if_it_happened(process, is_written, status):
    (file := process.folder / "a.txt").write_text("the only copy")
    process.first = partial(die_at_file_rename, after=is_written)
    run = process.send(process.start().chat(edit_file="ask"), edit("the only copy", "oops"))
    with suppress(httpx2.TransportError):
        process.answer(run)
    assert process.process.wait(30) == -9
    assert (file.read_text() == "oops") == is_written

    process.first = None
    [call] = process.start().wait_for_run(run)["tool_calls"]
    assert (revert(process, call["id"]).status_code, file.read_text()) == (status, "the only copy")


def test_a_revert_that_a_crash_cut_off_is_not_applied_twice(process):
    (file := process.folder / "a.txt").write_text("top\n\n\n\nx\nx\nx\n")
    call = made(process.start(), process.chat(), edit("x\nx\nx\n", "x\nx\nx\nx\n"))
    file.write_text("mine\n" + file.read_text())

    process.kill()
    process.first = partial(die_at_file_rename, after=True)
    with pytest.raises(httpx2.TransportError):
        revert(process.start(), call)
    assert process.process.wait(30) == -9

    process.first = None
    assert revert(process.start(), call).status_code == 200
    assert file.read_text() == "mine\ntop\n\n\n\nx\nx\nx\n"


@pytest.mark.both_databases
def test_the_store_drops_its_oldest_contents_at_the_limit(sayso):
    sayso.configure({"limits": {"undo_megabytes": 1}})
    chat, calls = sayso.chat(), []
    for name in "abc":
        (sayso.folder / name).write_text(noise(200, name))
        calls.append(made(sayso, chat, edit("start", "begun", name)))
        assert 0 < stored_bytes(sayso) <= 2**20

    assert "dropped to make room" in refusal(sayso, calls[0])
    assert revert(sayso, calls[2]).status_code == 200
    assert (sayso.folder / "c").read_text() == noise(200, "c")


def test_a_change_whose_copy_cannot_fit_is_refused(sayso):
    sayso.configure({"limits": {"undo_megabytes": 1}})
    (file := sayso.folder / "a.txt").write_text(noise(600, 1))
    assert "`limits.undo_megabytes`" in sayso.call(edit("start", "begun"))["result"]
    assert file.read_text() == noise(600, 1)


@pytest.mark.both_databases
def test_contents_go_with_the_last_conversation_that_needs_them(sayso):
    (file := sayso.folder / "a.txt").write_text(NUMBERS)
    made(sayso, chat := sayso.chat(), edit("line 5", "five"))
    needed = stored_bytes(sayso)
    sayso.wait_for_run(second := sayso.send(chat, edit("line 15", "fifteen")))
    branch = sayso.api("POST", f"/conversations/{chat}/branches", {"before": second})["id"]

    sayso.api("DELETE", f"/conversations/{chat}")
    assert stored_bytes(sayso) == needed
    [call] = sayso.items(f"/conversations/{branch}/runs")[0]["tool_calls"]
    assert revert(sayso, call["id"]).status_code == 200
    assert file.read_text() == NUMBERS.replace("line 15", "fifteen")

    sayso.api("DELETE", f"/conversations/{branch}")
    assert stored_bytes(sayso) == 0


def test_an_edit_reverted_in_a_branch_is_not_reverted_again(sayso):
    (file := sayso.folder / "a.txt").write_text(NUMBERS)
    call = made(sayso, chat := sayso.chat(), edit("line 5\n", ""))
    branch = sayso.api("POST", f"/conversations/{chat}/branches", {})["id"]
    [twin] = sayso.items(f"/conversations/{branch}/runs")[0]["tool_calls"]
    file.write_text(file.read_text() + "mine\n")

    assert [revert(sayso, each).status_code for each in (twin["id"], call)] == [200, 200]
    assert file.read_text() == NUMBERS + "mine\n"


def test_an_edit_from_before_whole_contents_reverts_only_an_unchanged_file(sayso):
    (file := sayso.folder / "a.txt").write_text(NUMBERS)
    call = made(sayso, sayso.chat(), edit("line 1\n", "one\n"))
    patch = f"start = 7, old = x'{b'line 1'.hex()}', new = x'{b'one'.hex()}'"
    sayso.sql(f"UPDATE edit SET before = NULL, {patch}")
    sayso.sql("DELETE FROM saved_content")

    file.write_text((edited := file.read_text()) + "mine\n")
    assert "earlier version of Sayso" in refusal(sayso, call)
    file.write_text(edited)
    assert (revert(sayso, call).status_code, file.read_text()) == (200, NUMBERS)


def test_the_diff_of_a_secret_file_is_masked_and_its_revert_is_not(sayso):
    old, new = "hV7q2Lm9Xc4Tz8Rb1Nw6", "Zp3Kd8Wf5Ys2Gh7Jm4Qa"
    (file := sayso.folder / ".env").write_text(text := f"MODE=test\nAPI_TOKEN={old}\n")
    run = sayso.send(chat := sayso.chat(), edit("MODE=test\n", f"DB_PASSWORD={new}\n", ".env"))
    sayso.answer(run)
    call = sayso.wait_for_run(run)["tool_calls"][0]["id"]

    [(diff,)] = sayso.sql("SELECT diff FROM edit")
    assert "-MODE=test" in diff
    assert new not in diff
    assert old not in diff + sayso.request("GET", f"/conversations/{chat}").text
    assert (revert(sayso, call).status_code, file.read_text()) == (200, text)


def test_a_long_diff_says_that_it_is_cut(sayso):
    call = made(sayso, sayso.chat(), use("write_file", path="a.txt", content=NUMBERS * 200))
    diff = sayso.request("GET", f"/api/calls/{call}/diff?path=a.txt")
    assert "An undo covers all of it" in diff.text


def test_a_slow_edit_holds_up_only_its_own_file(sayso, monkeypatch):
    (file := sayso.folder / "slow.txt").write_text("one two")
    started, may_finish, real = threading.Event(), threading.Event(), files.file_diff

    def slow_diff(name, old, new):
        if new == "1 two":
            started.set()
            assert may_finish.wait(50)
        return real(name, old, new)

    monkeypatch.setattr(files, "file_diff", slow_diff)
    first = sayso.send(sayso.chat_with(), edit("one", "1", "slow.txt"))
    assert started.wait(30)
    made(sayso, sayso.chat_with(), use("write_file", path="beside.txt", content="a"))
    second = sayso.send(sayso.chat_with(), edit("two", "2", "slow.txt"))
    may_finish.set()

    assert sayso.statuses(first) + sayso.statuses(second) == ["succeeded"] * 2
    assert file.read_text() == "1 2"
    assert sorted(os.listdir(sayso.folder)) == ["beside.txt", "slow.txt"]
