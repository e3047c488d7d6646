"""Saving a project before a command, and finding what the command changed."""

import os
import socket
import subprocess

import pytest

from sayso.domain.changes import PathKind, PathState
from support.checkpoints import Project, listed


@pytest.fixture
async def project(tmp_path):
    project = Project(tmp_path)
    yield project
    await project.close()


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
