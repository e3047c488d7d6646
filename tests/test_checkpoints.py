"""Saving a project before a command, and finding what the command changed."""

import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from sayso.checkpoints import reading, scan
from sayso.checkpoints.checkpoints import CannotSave, Comparison
from sayso.domain.changes import PathKind, PathState
from sayso.sandbox.placeholders import placeholder_at
from support.checkpoints import Project, listed


async def test_changes_are_found_with_their_exact_contents(project):
    project.write({"crlf.txt": b"a\r\nb\r\n", "gone/deep/x": b"\0\xff", "same": "s", "run": "r"})
    project.sh("mkdir empty; ln -s same link; echo '* text=auto' > .gitattributes")
    checkpoint = await project.save()
    project.sh(
        "echo new > crlf.txt; rm -r gone empty; ln -sfn run link; chmod 750 run; touch same n"
    )
    comparison = await checkpoint.compare()

    assert listed(project, comparison.changes) == {
        "crlf.txt": "modified",
        "empty": "deleted",
        "gone": "deleted",
        "gone/deep": "deleted",
        "gone/deep/x": "deleted",
        "link": "modified",
        "n": "created",
        "run": "modified",
    }
    changes = {os.path.basename(change.path): change for change in comparison.changes}
    assert checkpoint.read(changes["crlf.txt"].before.digest).unpack() == b"a\r\nb\r\n"
    assert checkpoint.read(changes["crlf.txt"].after.digest).unpack() == b"new\n"
    assert checkpoint.read(changes["x"].before.digest).unpack() == b"\0\xff"
    assert checkpoint.read(changes["link"].before.digest).unpack() == b"same"
    assert changes["run"].after == PathState(PathKind.FILE, changes["run"].before.digest, 0o750)


async def test_odd_names_outlive_a_restart(project):
    names = [os.fsdecode(b"caf\xe9"), "line\nbreak", " *?[\\", "-rf", "é" * 120]
    project.write({f"{name}/{name}": name.encode(errors="replace") for name in names})
    await project.save("call")
    project.sh("find . -type f -delete")
    checkpoint = await project.another_process().reopen(project.root, "call")
    changes = (await checkpoint.compare()).changes
    assert listed(project, changes) == {f"{name}/{name}": "deleted" for name in names}


async def test_a_file_and_a_folder_can_trade_places(project):
    project.write({"a": "file", "b/inner": "x"})
    changes = await project.changes_of("rm -r a b; mkdir a; echo 1 > a/inner; echo 2 > b")
    assert changes == {"a": "modified", "a/inner": "created", "b": "modified", "b/inner": "deleted"}


async def test_no_link_is_followed(project, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    project.write({"folder/secret": "mine"})
    checkpoint = await project.save()
    project.sh("rm -r folder; ln -s ../outside folder; ln -s . loop; echo x >> folder/secret")
    changes = listed(project, (await checkpoint.compare()).changes)
    assert changes == {"folder": "modified", "folder/secret": "deleted", "loop": "created"}


async def test_pipes_and_sockets_are_passed_over(project, monkeypatch):
    project.write({"file": "x"})
    os.mkfifo(project.root / ".gitignore")
    monkeypatch.chdir(project.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        assert await project.changes_of("git init -q; rm file socket; mkfifo file; mkdir dist") == {
            "file": "deleted",
            "dist": "created",
        }


async def test_git_folders_are_reported_apart_and_outlive_their_removal(project, tmp_path):
    project.commit({"a.txt": "one"})
    project.sh("git init -q inner && git -C inner commit -q --allow-empty -m Inner")
    checkpoint = await project.save()
    assert checkpoint.git_folders == [project.path(".git"), project.path("inner/.git")]
    project.sh("rm -rf .git inner/.git")
    comparison = await checkpoint.compare()
    assert comparison.changes == []
    assert {".git", ".git/logs/HEAD", "inner/.git/HEAD"} <= listed(project, comparison.git).keys()

    copy = tmp_path / "copy.git"
    for path, state in checkpoint.files_under(project.path(".git")).items():
        target = copy / os.path.relpath(path, project.path(".git"))
        (target if state.kind is PathKind.FOLDER else target.parent).mkdir(
            parents=True, exist_ok=True
        )
        if state.kind is PathKind.FILE:
            checkpoint.copy_to(state.digest, target)
    assert subprocess.check_output(["git", "--git-dir", copy, "show", "HEAD:a.txt"]) == b"one"


async def test_damage_to_a_loose_object_is_found(project):
    project.commit({"a.txt": "one"})
    name = ".git/objects/" + project.sh("git rev-parse HEAD:a.txt | sed 's|..|&/|'").strip()
    time.sleep(0.1)
    await project.changes_of("true")
    checkpoint = await project.save()
    project.sh(f"chmod u+w {name}; : > {name}")
    assert listed(project, (await checkpoint.compare()).git) == {name: "modified"}


async def test_a_change_that_keeps_the_size_and_mtime_is_found(project):
    project.write({"a": "one"})
    time.sleep(0.1)
    rewrite = "cp -p a ../stamp; printf two > a; touch -r ../stamp a"
    assert await project.changes_of(rewrite) == {"a": "modified"}


async def test_a_change_within_one_tick_of_the_clock_is_found(project, monkeypatch):
    # This stands for a file system whose clock has not moved since the files were written.
    now = time.time_ns() // 10**9 * 10**9
    for module in (scan, reading):
        monkeypatch.setattr(module, "stamp_of", lambda s: (s.st_size, s.st_ino, now, now))
    monkeypatch.setattr(time, "time_ns", lambda: now + 10**9)
    project.write({"a": "one"})
    assert await project.changes_of("printf two > a; touch b") == {"a": "modified", "b": "created"}


async def test_only_what_differs_is_read_again(project, monkeypatch):
    project.write({"a": "1", "b": "2", "inner/c": "3"})
    time.sleep(0.1)
    await project.changes_of("true")
    opened = []
    real_open = os.open
    monkeypatch.setattr(os, "open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k))
    checkpoint = await project.another_process().save(project.root, "call")
    project.write({"b": "changed"})
    await checkpoint.compare()
    assert {"a", "b", "c"}.intersection(opened) == {"b"}


async def test_a_project_that_is_removed_whole_is_reported(project):
    project.write({"a": "1"})
    assert await project.changes_of("rm -r $PWD") == {".": "deleted", "a": "deleted"}
    with pytest.raises(CannotSave, match="it is not a folder"):
        await project.save()


async def test_what_cannot_be_read_is_named_and_not_taken_for_deleted(project):
    project.write(
        {"closed/a": "1", "sealed": "2", "folder/b": "3", "unentered/c": "4", "file": "5"}
    )
    project.sh("chmod 0 closed sealed")
    seen = project.in_unprivileged_process("""
        checkpoint = await project.save()
        project.sh("chmod 700 closed; chmod 0 folder file; chmod 600 unentered")
        found = await checkpoint.compare()
        file = next(change for change in found.changes if change.path.endswith("/file"))
        return checkpoint.unreadable, listed(project, found.changes), found.unreadable, [
            checkpoint.read(state.digest).unpack().decode() for state in (file.before, file.after)
        ]
    """)
    project.sh("chmod -R u+rwx .")
    assert seen == [
        [project.path("closed"), project.path("sealed")],
        dict.fromkeys(["closed", "file", "folder", "unentered"], "modified"),
        [project.path("file"), project.path("folder"), project.path("unentered")],
        ["5", "5"],
    ]


async def test_a_tree_too_deep_to_scan_hides_no_other_change(project):
    project.write({"a": "1"})
    checkpoint = await project.save()
    project.sh(f"rm a; mkdir -p {'d/' * 300}")
    comparison = await checkpoint.compare()
    assert listed(project, comparison.changes)["a"] == "deleted"
    assert len(comparison.unreadable) == 1


@pytest.mark.parametrize("layout", ["subfolder", "worktree"])
async def test_a_git_folder_outside_the_project_is_saved(project, layout):
    project.commit({"app/a": "1", "other": "2"})
    project.sh("git worktree add -q ../tree")
    root = project.path("app") if layout == "subfolder" else str(project.base / "tree")
    await project.checkpoints.save(root, "call")
    project.sh(f"echo changed > other; git -C {root} tag made")
    checkpoint = await project.another_process().reopen(root, "call")
    comparison = await checkpoint.compare()
    assert checkpoint.git_folders == [project.path(".git")]
    assert listed(project, comparison.git) == {".git/refs/tags/made": "created"}
    assert comparison.changes == []


async def test_further_folders_are_saved_and_each_change_is_listed_once(project):
    project.configure("limits: {undo_megabytes: 1}")
    project.sh("mkdir ../notes ../huge; echo 1 > ../notes/a; truncate -s 2M ../huge/b")
    further = [project.base / "notes", project.base / "huge", project.root / "inside"]
    checkpoint = await project.save(further=further)
    assert checkpoint.not_saved == [str(project.base / "huge")]
    assert (
        await project.checkpoints.coverage(project.root, further)
    ).not_saved == checkpoint.not_saved
    project.sh("rm ../notes/a")
    [change] = (await checkpoint.compare()).changes
    assert checkpoint.read(change.before.digest).unpack() == b"1\n"

    project.configure("")
    checkpoint = await project.save(further=[project.base])
    project.sh("touch new ../notes/new")
    changes = (await checkpoint.compare()).changes
    assert [change.path for change in changes] == [f"{project.base}/notes/new", project.path("new")]


async def test_a_data_folder_inside_the_project_is_not_saved(tmp_path):
    project = Project(tmp_path, data="project/var/sayso")
    project.write({"var/sayso/sayso.db": "private", "var/mine": "1"})
    assert await project.changes_of("echo more >> var/sayso/sayso.db") == {}
    assert await project.saved_files() == {"var/mine"}
    await project.close()


async def test_another_commands_placeholders_are_no_change(project):
    project.commit({"a": "1"})
    with ExitStack() as stack:
        first = await project.save()
        stack.enter_context(placeholder_at(project.path(".agent/inner/settings.json"), None))
        stack.enter_context(placeholder_at(project.path(".gitconfig"), b""))
        stack.enter_context(placeholder_at(project.path(".git/commondir"), b"./\n"))
        assert await first.compare() == Comparison()
        second = await project.save()
    assert await second.compare() == Comparison()


async def test_a_command_cannot_pass_its_changes_off_as_placeholders(project):
    project.write({"emptied": "1", "folder/a": "2"})
    with placeholder_at(str(project.base / "mark"), b""):
        command = ": > emptied; rm folder/a; echo 3 > new; touch -r ../mark emptied folder new"
        changes = await project.changes_of(command)
    assert (
        changes.items() >= {"emptied": "modified", "folder/a": "deleted", "new": "created"}.items()
    )


@pytest.mark.parametrize("seed", range(4))
async def test_random_changes_agree_with_a_plain_reading_of_the_tree(project, seed):
    rng = random.Random(seed)
    processes = [project.checkpoints, project.another_process()]
    held = []
    for step in range(25):
        checkpoint = await rng.choice(processes).save(project.root, f"call_{step}")
        held.append((checkpoint, _read_tree(project.root)))
        for _ in range(rng.randrange(5)):
            _change_at_random(project.root, rng)
        if rng.random() < 0.2:
            time.sleep(0.06)  # The next scan then trusts the stamps.
        if rng.random() < 0.7:
            checkpoint, before = held.pop(rng.randrange(len(held)))
            after = _read_tree(project.root)
            paths = (p for p in before.keys() | after.keys() if before.get(p) != after.get(p))
            found = {
                change.path: (_opened(checkpoint, change.before), _opened(checkpoint, change.after))
                for change in (await checkpoint.compare()).changes
            }
            assert found == {path: (before.get(path), after.get(path)) for path in paths}
            await checkpoint.release()


def _opened(checkpoint, state):
    return state and (
        state.kind,
        state.digest and checkpoint.read(state.digest).unpack(),
        state.mode,
    )


def _read_tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode & 0o7777
            if path.is_symlink():
                found[str(path)] = ("link", os.fsencode(os.readlink(path)), None)
            elif path.is_dir():
                found[str(path)] = ("folder", None, mode)
            else:
                found[str(path)] = ("file", path.read_bytes(), mode)
    return found


def _change_at_random(root, rng):
    def anywhere():
        folders = [path for path, state in _read_tree(root).items() if state[0] == "folder"]
        return Path(rng.choice([str(root), *sorted(folders)]), rng.choice("abc"))

    path = anywhere()
    action = rng.choice(["write", "write", "folder", "folder", "link", "remove", "mode", "move"])
    with suppress(OSError):
        if action in ("remove", "link", "folder") and os.path.lexists(path):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if action == "write":
            path.write_bytes(rng.choice([b"", b"one", b"two", rng.randbytes(3)]))
        elif action == "folder":
            path.mkdir()
        elif action == "link":
            path.symlink_to(rng.choice("abc"))
        elif action == "mode":
            path.chmod(rng.choice([0o700, 0o755]))
        elif action == "move":
            path.rename(anywhere())
