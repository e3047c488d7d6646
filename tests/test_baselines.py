"""The store behind checkpoints: its limits, its sharing between processes, and its clearing."""

import asyncio
import os
import random
import resource
import signal

import pytest

from sayso.checkpoints.checkpoints import CannotSave
from sayso.domain import limits
from sayso.domain.errors import NotFound
from support.checkpoints import listed

MEGABYTE = 1024 * 1024


def noise(megabytes, seed=0):
    return random.Random(seed).randbytes(int(megabytes * MEGABYTE))


def baselines(project):
    return list((project.environment.data_dir / "checkpoints").iterdir())


async def test_a_content_is_kept_for_exactly_as_long_as_a_checkpoint_needs_it(project):
    project.write({"big": noise(3)})
    first = await project.save()
    digest = first.state_of(project.path("big")).digest
    second = await project.another_process().save(project.root, "other")
    assert await project.changes_of("rm big") == {"big": "deleted"}
    await first.release()
    assert second.read(digest).unpack() == noise(3)

    await second.release()
    with pytest.raises(NotFound):
        second.read(digest)
    assert await project.checkpoints.reopen(project.root, "other") is None
    await project.close()
    assert project.stored_bytes() < MEGABYTE / 10


async def test_what_a_comparison_found_outlives_later_saves(project):
    checkpoint = await project.save()
    project.write({"a": "one"})
    [change] = (await checkpoint.compare()).changes
    await project.changes_of("echo two > a")
    assert checkpoint.read(change.after.digest).unpack() == b"one"


async def test_equal_contents_are_stored_once_and_privately(project):
    project.write(dict.fromkeys("abcd", noise(1.5)))
    await project.save()
    await project.close()
    assert project.stored_bytes() < 2 * MEGABYTE
    [folder] = baselines(project)
    assert [path.stat().st_mode & 0o077 for path in (folder, folder / "baseline.db")] == [0, 0]


async def test_a_checkpoint_outlives_a_kill_in_the_middle_of_a_later_save(project):
    project.write({"a": "one"})
    process = project.start_process("""
        await project.save("call")
        project.sh("rm a; truncate -s 60M b")
        await project.save(progress=lambda text: os.kill(os.getpid(), 9))
    """)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    checkpoint = await project.checkpoints.reopen(project.root, "call")
    changes = (await checkpoint.compare()).changes
    assert listed(project, changes) == {"a": "deleted", "b": "created"}
    assert checkpoint.read(changes[0].before.digest).unpack() == b"one"


async def test_processes_that_work_at_once_each_get_their_own_old_contents(project):
    body = """
        name = str(os.getpid())
        project.write({name: "0"})
        for step in range(12):
            checkpoint = await project.save(f"{name}-{step}")
            project.write({name: str(step + 1)})
            changes = (await checkpoint.compare()).changes
            [mine] = [change for change in changes if change.path == project.path(name)]
            assert checkpoint.read(mine.before.digest).unpack() == str(step).encode()
            assert checkpoint.read(mine.after.digest).unpack() == str(step + 1).encode()
            await checkpoint.release()
    """
    processes = [project.start_process(body) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [b"null\n"] * 3


async def test_leftovers_are_released_unless_they_are_still_needed(project):
    await project.save("needed")
    await project.save("left")
    (project.base / "gone").mkdir()
    await project.checkpoints.save(project.base / "gone", "left")
    (project.base / "gone").rmdir()

    async def still_needed(keys):
        return {"needed"}

    await project.another_process().clear_leftovers(still_needed)
    assert await project.checkpoints.reopen(project.root, "needed")
    assert await project.checkpoints.reopen(project.root, "left") is None
    assert len(baselines(project)) == 1


async def test_a_baseline_goes_with_the_last_project_that_needs_it(project):
    project.commit({"one/a": "1", "two/b": "2"})
    await project.checkpoints.save(project.path("one"), "first")
    second = await project.checkpoints.save(project.path("two"), "second")
    other = project.another_process()
    await other.forget(project.path("one"))
    project.sh("git tag made")
    assert listed(project, (await second.compare()).git) == {".git/refs/tags/made": "created"}

    await other.forget(project.path("two"))
    await second.release()
    assert baselines(project) == []
    again = await project.checkpoints.save(project.path("two"), "third")
    assert again.read(again.state_of(project.path("two/b")).digest).unpack() == b"2"


async def test_a_project_past_the_limit_is_refused_with_its_largest_folders(project):
    project.configure("limits: {undo_megabytes: 4}")
    project.sh("mkdir -p videos/a data; truncate -s 3M videos/a/1; truncate -s 2M data/2")
    with pytest.raises(CannotSave) as refusal:
        await project.save()
    assert str(refusal.value) == (
        f"{project.root} is too large to save: it holds over 4 MB. "
        "The largest: videos/ (3.0 MB), data/ (2.0 MB).\n"
        "help: list what need not be undone under `checkpoints.skip` in sayso.yaml and in "
        ".gitignore, or raise `limits.undo_megabytes`"
    )
    for checkpoints in (project.checkpoints, project.another_process()):
        assert str((await checkpoints.coverage(project.root)).problem) == str(refusal.value)

    project.configure("limits: {undo_megabytes: 4}\ncheckpoints: {skip: [videos/]}")
    assert (await project.checkpoints.coverage(project.root)).problem is None
    assert await project.saved_files() == {"data/2"}


async def test_a_project_with_too_many_files_is_refused(project, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_PATHS", 10)
    project.write({f"many/{number}": "" for number in range(11)})
    with pytest.raises(CannotSave, match=r"over 10 files and folders.*many/ \(11 files\)"):
        await project.save()


async def test_a_command_that_passes_the_limit_hides_no_change(project):
    project.configure("limits: {undo_megabytes: 4}")
    project.write({"a": "one"})
    checkpoint = await project.save()
    project.sh("rm a; truncate -s 5M huge; echo two > small")
    a, huge, small = (await checkpoint.compare()).changes
    assert checkpoint.read(a.before.digest).unpack() == b"one"
    assert checkpoint.read(small.after.digest).unpack() == b"two\n"
    assert huge.after.digest is None
    assert (await project.checkpoints.coverage(project.root)).problem


async def test_ignoring_a_build_that_did_not_fit_mends_the_project(project):
    project.configure("limits: {undo_megabytes: 4}")
    project.commit({"a": "one"})
    await project.changes_of("mkdir target; truncate -s 5M target/huge; echo 1 > target/small")
    with pytest.raises(CannotSave):
        await project.save()
    project.write({".gitignore": "target/\n"})
    assert await project.saved_files() == {"a", ".gitignore"}


async def test_a_file_past_its_limit_is_listed_and_its_changes_are_seen(project):
    project.configure("limits: {undo_file_megabytes: 1}")
    project.commit({"big": noise(2), "small": "1"})
    project.sh("git gc -q")
    too_large = [project.path("big")]
    assert (await project.checkpoints.coverage(project.root)).too_large == too_large
    checkpoint = await project.save()
    assert checkpoint.too_large == too_large
    assert (await checkpoint.compare()).changes == []
    project.sh("echo more >> big")
    [change] = (await checkpoint.compare()).changes
    assert (change.kind, change.before.digest) == ("modified", None)


async def test_a_full_disk_is_refused_and_breaks_nothing(project):
    project.write({"a": "one"})
    checkpoint = await project.save()
    project.write({"a": "two", "big": noise(5)})
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MEGABYTE, usual[1]))
    try:
        with pytest.raises(CannotSave, match="that its disk has room"):
            await project.save()
        assert (await project.checkpoints.coverage(project.root)).problem
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    assert (await project.checkpoints.coverage(project.root)).problem is None
    a, big = (await checkpoint.compare()).changes
    assert checkpoint.read(a.before.digest).unpack() == b"one"
    assert checkpoint.read(big.after.digest).unpack() == noise(5)


async def test_a_damaged_baseline_is_made_again(project):
    project.write({"a": "one"})
    await project.changes_of("true")
    await project.close()
    (baselines(project)[0] / "baseline.db").write_bytes(noise(0.1))
    assert await project.changes_of("rm a") == {"a": "deleted"}


async def test_a_long_save_reports_progress_and_can_be_cancelled(project):
    project.sh("for name in 1 2 3 4 5 6 7 8 9; do truncate -s 9${name}M $name; done")
    lines = asyncio.Queue()
    saving = asyncio.create_task(project.save("call", progress=lines.put_nowait))
    assert await lines.get() == "Saving the project for undo: 0 of 9 files"
    saving.cancel()
    assert await project.checkpoints.reopen(project.root, "call") is None
    assert project.checkpoints.progress(project.root) is None


async def test_a_first_save_in_the_background_holds_up_no_other_project(project):
    project.sh("for name in 1 2 3 4 5 6 7 8 9; do truncate -s 9${name}M $name; done")
    project.checkpoints.warm(project.root)
    assert project.checkpoints.progress(project.root) == "Saving the project for undo"
    while "of 9 files" not in project.checkpoints.progress(project.root):
        await asyncio.sleep(0.005)
    os.mkdir(project.base / "other")
    await project.checkpoints.save(project.base / "other", "call")
    assert (await project.checkpoints.coverage(project.root)).problem is None
    assert project.checkpoints.progress(project.root)
