"""Finds the files that git would not ignore. Git does the walking: it is exact, and quick."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from sayso.tools.base import ToolFailed
from sayso.tools.repository import Git
from sayso.tools.workspace import Workspace


async def files_under(
    folder: Path, workspace: Workspace, variables: Mapping[str, str]
) -> list[str]:
    """Sorted paths from `folder`. Links to files are listed, and links to folders not followed."""
    names = await _ask_git(Git(folder, variables), workspace.root_of(folder) or folder)
    files, repositories = await asyncio.to_thread(_sift, folder, names, workspace)
    for name in repositories:
        inner = await files_under(folder / name, workspace, variables)
        files += [f"{name}/{file}" for file in inner]
    return sorted(files)


async def _ask_git(git: Git, root: Path) -> list[str]:
    async def covers_folder(*repository: str) -> bool:
        inside = await git.ask(*repository, "rev-parse", "--show-prefix")
        if not inside:
            return inside is not None
        return await git.ask(*repository, "check-ignore", "-q", ".") is None

    async def names(*repository: str) -> list[str]:
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        outcome = await git.run(*repository, *listing)
        if outcome.code:
            raise ToolFailed(f"The files could not be listed: {outcome.errors}")
        return outcome.output.split("\0")

    if await covers_folder():
        return await names()
    # An empty repository elsewhere applies the .gitignore files of a project that has none.
    with tempfile.TemporaryDirectory(prefix="sayso-") as empty:
        await git.run("init", "--quiet", "--bare", "--template=", empty)
        whole = f"--git-dir={empty}", f"--work-tree={root}"
        if await covers_folder(*whole):
            return await names(*whole)
        return await names(whole[0], "--work-tree=.")  # ignored, but asked for by name


def _sift(folder: Path, names: list[str], workspace: Workspace) -> tuple[list[str], list[str]]:
    """Part files from nested repositories. The index also names what is gone from the disk."""
    wanted: dict[str, set[str]] = {}
    for name in names:
        parent, _, leaf = name.rstrip("/").rpartition("/")
        wanted.setdefault(parent, set()).add(leaf)

    files: list[str] = []
    repositories: list[str] = []
    for parent, leaves in wanted.items():
        prefix = f"{parent}/" if parent else ""
        for entry in _entries(str(folder / parent)):
            if entry.name not in leaves or workspace.hides(entry.path):
                continue
            if not entry.is_dir(follow_symlinks=False):
                files.append(prefix + entry.name)
            elif os.path.exists(f"{entry.path}/.git"):
                repositories.append(prefix + entry.name)
    return files, repositories


def _entries(folder: str) -> list[os.DirEntry[str]]:
    # A tracked folder may since have been replaced by a link that leads out of the project.
    if os.path.realpath(folder) != folder:
        return []
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
