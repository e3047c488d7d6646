"""A crash at any step in a placeholder's life leaves nothing in the project."""

import os
import stat
from itertools import count

import pytest

from sayso.checkpoints.checkpoints import Comparison
from sayso.sandbox.command_folder import clean_up_after_crash
from sayso.sandbox.placeholders import is_placeholder, placeholder_at

CRASHED = 9

# Python raises an audit event before each call that changes a file.
USE_AND_CRASH = """
from itertools import count
from sayso.sandbox.command_folder import CleanupRecord, command_folder
from sayso.sandbox.placeholders import missing_folders, placeholder_at

def crash(event, arguments, steps=count()):
    changes = ("os.mkdir", "os.utime", "os.chmod", "os.link", "os.remove", "os.rmdir")
    if event in changes and next(steps) == {step}:
        os._exit({status})

path = project.path({name!r})
with command_folder(project.environment) as folder:
    CleanupRecord(placeholders={{path: missing_folders(path)}}, links={{}}).save(folder)
    sys.addaudithook(crash)
    with placeholder_at(path, {content!r}):
        pass
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def _own_file(project):
    project.write({"kept/mine": "1"})


def crashes(project, name, content):
    """Crash a process before each step in turn, and yield after each crash."""
    for step in count():
        body = USE_AND_CRASH.format(name=name, content=content, step=step, status=CRASHED)
        process = project.start_process(body)
        process.communicate()
        if process.returncode != CRASHED:
            assert (process.returncode, step > 2) == (0, True)
            return
        yield step


@pytest.mark.parametrize(
    ("name", "content"), [(".sayso", None), (".gitconfig", b""), ("kept/commondir", b"./\n")]
)
async def test_a_half_made_placeholder_is_no_change_and_is_removed(project, name, content):
    before, checkpoint = set(project.root.rglob("*")), await project.save()
    for step in crashes(project, name, content):
        assert await checkpoint.compare() == Comparison(), step
        clean_up_after_crash(project.environment)
        assert set(project.root.rglob("*")) == before, step


async def test_the_folders_that_were_made_for_a_placeholder_are_removed(project):
    before = set(project.root.rglob("*"))
    for step in crashes(project, "kept/a/b/lock", None):
        clean_up_after_crash(project.environment)
        assert set(project.root.rglob("*")) == before, step


async def test_a_placeholder_that_the_user_has_filled_is_theirs(project):
    with placeholder_at(project.path(".sayso"), None):
        project.write({".sayso/settings.json": "{}"})
    assert stat.S_IMODE(os.stat(project.path(".sayso")).st_mode) == 0o755

    os.mkdir(project.path(".qwen"), 0o1700)  # A crash left this one half made.
    assert is_placeholder(project.path(".qwen"))
    project.write({".qwen/settings.json": "{}"})
    assert not is_placeholder(project.path(".qwen"))
