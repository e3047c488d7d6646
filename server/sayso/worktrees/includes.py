"""Copies the ignored files that `.worktreeinclude` names, such as `.env`, into a new worktree."""

import asyncio
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sayso.checkpoints.scan import OPEN_FILE, open_folder
from sayso.config.document import decode_config
from sayso.domain.changes import stored_path
from sayso.domain.errors import Invalid
from sayso.domain.paths import is_under
from sayso.domain.shapes import quoted
from sayso.permissions.context import PermissionContext
from sayso.sandbox.layout_builder import build_layout
from sayso.sandbox.repositories import read_small_file
from sayso.sandbox.sandbox import Sandbox
from sayso.worktrees.creation import WorkTreeGit

INCLUDE_FILE = ".worktreeinclude"
_MAX_FILES = 10_000
_MAX_BYTES = 1024 * 2**20
_NAMES_IN_NOTE = 5


@dataclass
class Copies:
    """The files that were copied, and those that were not."""

    digests: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """The names by the reason for which they were left out."""

    def skip(self, name: str, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(name)

    @property
    def notes(self) -> list[str]:
        return [
            f"Not copied into the worktree, since {reason}: {some_names(names)}."
            for reason, names in self.skipped.items()
        ]


def some_names(names: Sequence[str]) -> str:
    listed = ", ".join(quoted(stored_path(name)) for name in names[:_NAMES_IN_NOTE])
    more = len(names) - _NAMES_IN_NOTE
    return f"{listed} and {more:,} more" if more > 0 else listed


def digest_of(path: str) -> str | None:
    """Return a regular file's digest, or None for anything else."""
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return None
    with open(os.open(path, OPEN_FILE), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def copy_included(
    source: WorkTreeGit, target: WorkTreeGit, permissions: PermissionContext, more: list[str]
) -> Copies:
    """Copy what the project's folder ignores, of the files that are listed or named in `more`."""
    copies = Copies()
    names = sorted({*await _listed_files(source), *more})
    if not names:
        return copies

    ignored = await source.ignored_among(names)
    if len(ignored) > _MAX_FILES:
        raise _too_much(f"{_MAX_FILES:,} files")
    root, worktree = str(source.git.folder), str(target.git.folder)
    is_hidden = await asyncio.to_thread(_hidden_in, permissions)
    wanted = []
    for name in ignored:
        path = f"{worktree}/{name}"
        if is_hidden(f"{root}/{name}"):
            copies.skip(name, "it is hidden from commands")
        elif name.endswith("/") or not stat.S_ISREG(os.lstat(f"{root}/{name}").st_mode):
            copies.skip(name, "it is a link or a repository, and not a plain file")
        elif os.path.realpath(path) != path:
            copies.skip(name, "the base has a link in its place")
        elif not os.path.lexists(path):
            wanted.append(name)

    still_ignored = set(await target.ignored_among(wanted))
    for name in (name for name in wanted if name not in still_ignored):
        copies.skip(name, "the base does not ignore it, so it could be committed")
    if sum(os.lstat(f"{root}/{n}").st_size for n in still_ignored) > _MAX_BYTES:
        raise _too_much(f"{_MAX_BYTES // 2**20:,} MiB")
    await asyncio.to_thread(_copy_files, root, worktree, sorted(still_ignored), copies)
    return copies


def _too_much(limit: str) -> Invalid:
    problem = f"{INCLUDE_FILE} names more than {limit}."
    return Invalid(problem, "let the set-up command install or build them", code="bad_include")


async def _listed_files(source: WorkTreeGit) -> list[str]:
    file = source.git.folder / INCLUDE_FILE
    if not os.path.lexists(file):
        return []
    if file.is_symlink() or not file.is_file():
        raise Invalid(f"{INCLUDE_FILE} is not a plain file.", "make it one", code="bad_include")
    try:
        text = decode_config(read_small_file(str(file)))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Invalid(f"{INCLUDE_FILE} is not UTF-8 text.", "save it as UTF-8", code="bad_include")
    patterns = source.repo.folder / "include"
    patterns.write_text("\n".join(text.splitlines()), encoding="utf-8")
    return await source.names(
        "ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}"
    )


def _hidden_in(permissions: PermissionContext) -> Callable[[str], bool]:
    """Return a test for the paths in the project's folder that a conversation must not get."""
    workspace, sandbox = permissions.workspace, permissions.sandbox
    secrets = build_layout(sandbox.profile).secrets if isinstance(sandbox, Sandbox) else []
    inside = [path for path in secrets if is_under(path, str(workspace.root))]
    return lambda path: workspace.is_off_limits(path) or is_under(path, *inside)


def _copy_files(root: str, worktree: str, names: list[str], copies: Copies) -> None:
    for name in names:
        try:
            _copy_file(root, name, f"{worktree}/{name}")
        except (PermissionError, FileNotFoundError, NotADirectoryError, FileExistsError):
            copies.skip(name, "it cannot be read, or the base has a file in its way")
        else:
            copies.digests[stored_path(name)] = digest_of(f"{worktree}/{name}") or ""


def _copy_file(root: str, name: str, target: str) -> None:
    """Copy a file with its mode. No link is followed, even one that a command makes meanwhile."""
    folder, base_name = os.path.split(f"{root}/{name}")
    with (
        open_folder(root, folder) as parent,
        open(os.open(base_name, OPEN_FILE, dir_fd=parent), "rb") as old,
    ):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "xb") as new:
            os.fchmod(new.fileno(), os.fstat(old.fileno()).st_mode & 0o777)
            shutil.copyfileobj(old, new)
