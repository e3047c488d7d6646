"""A folder of Sayso's own for each running command, from which a crash can be cleaned up.

The folder holds a record of what the sandbox is about to put in the project. Its owner keeps it
locked, so a folder that nobody has locked belongs to a process that has died.
"""

import contextlib
import fcntl
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from sayso.config.environment import Environment
from sayso.sandbox.glob_paths import list_folder
from sayso.sandbox.placeholders import (
    clear_abandoned_placeholder,
    is_placeholder,
    missing_folders,
    restore_link,
)

log = logging.getLogger(__name__)

_RECORD = "record.json"


class CleanupRecord(BaseModel):
    """What must be cleaned up in the project once a command has ended."""

    placeholders: dict[str, list[str]]
    """Each path, with the folders that are made to hold it."""
    links: dict[str, str]
    """Each protected link, with its target."""

    def save(self, folder: Path) -> None:
        # Unlike pydantic's own encoder, json keeps a file name that is not valid UTF-8.
        (folder / _RECORD).write_text(json.dumps(self.model_dump()))

    @classmethod
    def load(cls, folder: Path) -> "CleanupRecord":
        """A folder's record. It is written first, so without one nothing is in the project."""
        try:
            return cls(**json.loads((folder / _RECORD).read_text()))
        except (FileNotFoundError, ValueError):
            return cls(placeholders={}, links={})


def folders_for_placeholders(paths: Collection[str], own_folder: Path) -> dict[str, list[str]]:
    """The folders that hold only each placeholder, whichever running command has made them."""
    folders = {path: missing_folders(path) for path in paths}
    if shared := set(filter(is_placeholder, paths)):
        for entry in list_folder(str(own_folder.parent)):
            made = CleanupRecord.load(Path(entry.path)).placeholders
            folders |= {path: made[path] for path in shared if made.get(path)}
    return folders


@contextlib.contextmanager
def command_folder(environment: Environment) -> Iterator[Path]:
    """Yield a new folder, which is locked until it is removed."""
    parent = environment.sandbox_dir / "commands"
    parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _locked(parent, fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=parent))
            stack.enter_context(_locked(folder, fcntl.LOCK_EX))
        stack.callback(force_remove_tree, folder)
        yield folder


def clean_up_after_crash(environment: Environment) -> None:
    """Undo what the sandboxes of dead processes left in projects. Live ones are left alone."""
    parent = environment.sandbox_dir / "commands"
    with contextlib.suppress(OSError), _locked(parent, fcntl.LOCK_EX):
        for folder in (Path(entry.path) for entry in list_folder(str(parent))):
            with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                _clean_up(folder)
                force_remove_tree(folder)


def _clean_up(folder: Path) -> None:
    record = CleanupRecord.load(folder)
    for path, folders in record.placeholders.items():
        clear_abandoned_placeholder(path, folders)
    for link, target in record.links.items():
        with contextlib.suppress(FileNotFoundError):
            if note := restore_link(link, target):
                log.warning("%s", note)


@contextlib.contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def force_remove_tree(folder: Path) -> None:
    """Remove a folder that commands wrote in. Go, for one, leaves folders read-only."""
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
