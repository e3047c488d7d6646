"""Writes objects and refs into a project's git folder, which a command may have tampered with.

Nothing here follows a link that leads elsewhere, or runs a program that the repository names.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sayso.domain.shapes import quoted
from sayso.domain.values import new_id
from sayso.tools.base import ToolFailed
from sayso.tools.git.client import Git
from sayso.tools.git.isolated_repo import IsolatedRepo

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class RefUpdate:
    """A change to one ref. None stands for a ref that does not exist."""

    name: str
    old: str | None
    new: str | None


def copy_objects(repo: IsolatedRepo) -> None:
    """Copy the isolated repository's own objects to the project. It blocks."""
    files = [file for file in repo.folder.glob("objects/*/*") if file.parent.name != "info"]
    # Git starts to use a pack as soon as it has an index.
    for file in sorted(files, key=lambda each: each.suffix == ".idx"):
        try:
            with _open_folder(repo.common_dir, "objects", file.parent.name) as folder:
                _copy_into(folder, file)
        except OSError as error:
            place = quoted(f"{repo.common_dir}/objects/{file.parent.name}")
            problem = f"The fetched objects could not be stored in {place}: {error.strerror}."
            raise ToolFailed(problem, "it must be a writable folder, and not a link") from None


@contextlib.contextmanager
def _open_folder(start: Path, *names: str) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        folder = os.open(start, _FOLDER_FLAGS)
        stack.callback(os.close, folder)
        for name in names:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = os.open(name, _FOLDER_FLAGS, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder


def _copy_into(folder: int, file: Path) -> None:
    draft = new_id("tmp")  # `git gc` removes a file with this prefix, if a crash leaves one.
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder)
    try:
        with open(descriptor, "wb") as copy, file.open("rb") as original:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(descriptor)
        os.rename(draft, file.name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


async def update_refs(
    project: Git, repo: IsolatedRepo, updates: Iterable[RefUpdate], reason: str
) -> None:
    """Make all the updates or none. Raises ToolFailed if a ref is no longer at its old value."""
    lines = []
    for update in updates:
        _refuse_links(repo, update.name, f"logs/{update.name}")
        lines.append(_command_for(update))
    if not lines:
        return

    commands = repo.folder / "ref-updates"
    commands.write_bytes(os.fsencode("".join(lines)))
    args = (*_hooks_off(repo), "update-ref", "-m", reason, "--no-deref", "-z", "--stdin")
    result = await project.run(*args, stdin=commands)
    if result.code:
        raise ToolFailed(f"The project's refs could not be updated.\n{result.errors}")


def _command_for(update: RefUpdate) -> str:
    if update.old is None:
        return f"create {update.name}\0{update.new}\0"
    if update.new is None:
        return f"delete {update.name}\0{update.old}\0"
    return f"update {update.name}\0{update.new}\0{update.old}\0"


def _refuse_links(repo: IsolatedRepo, *names: str) -> None:
    for name in (*names, "packed-refs", "reftable"):
        if os.path.realpath(file := repo.common_dir / name) != str(file):
            problem = f"{quoted(str(file))} is behind a link, so Sayso does not write it."
            raise ToolFailed(problem, "replace the link with what it leads to")


def _hooks_off(repo: IsolatedRepo) -> list[str]:
    """Return the options that turn off the hooks that git's config defines."""
    keys = (setting.key for setting in repo.settings if setting.key.startswith("hook."))
    hooks = {key.rpartition(".")[0] for key in keys} - {"hook"}
    if any("=" in hook for hook in hooks):
        problem = "Git's config has a hook with `=` in its name, which cannot be turned off."
        raise ToolFailed(problem, "rename that hook")
    return [arg for hook in hooks for arg in ("-c", f"{hook}.enabled=false")]
