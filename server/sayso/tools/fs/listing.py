"""Finds the files under a folder. Git does the walking: it knows what is ignored, and is quick."""

import asyncio
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sayso.tools.base import ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.git.client import Git, GitResult

_MAX_NAME_BYTES = 200 * 1024 * 1024
_UNREADABLE_FOLDER = re.compile(r"^warning: could not open directory '(.+)': ", re.MULTILINE)


@dataclass
class Listing:
    """What a folder holds, by paths from that folder. A folder's path ends in a slash."""

    files: list[str] = field(default_factory=list)
    """Links are among these, and are not followed."""
    ignored: list[str] = field(default_factory=list)
    """A folder that is ignored whole stands for its files."""
    unreadable: list[str] = field(default_factory=list)
    off_limits: list[str] = field(default_factory=list)

    def include(self, folder: str, inner: "Listing") -> None:
        for name, paths in vars(inner).items():
            vars(self)[name] += [f"{folder}/{path}" for path in paths]


async def list_folder(
    folder: Path, workspace: Workspace, variables: Mapping[str, str], *, include_ignored: bool
) -> Listing:
    git = Git(folder, variables)
    with tempfile.TemporaryDirectory(prefix="sayso-") as spare:
        options = await _repository_options(git, workspace.root_of(folder) or folder, spare)
        exclusions = () if include_ignored else ("--exclude-standard",)
        walk = await _ls_files(git, *options, "ls-files", "--cached", *exclusions)
        listing, repositories = await asyncio.to_thread(_sift, folder, walk, workspace)
        if not include_ignored:
            only_ignored = ("--ignored", "--directory", *exclusions)
            ignored = await _ls_files(git, *options, "ls-files", *only_ignored)
            listing.ignored = await asyncio.to_thread(_visible, folder, ignored, workspace)

    for name in repositories:
        inner = await list_folder(
            folder / name, workspace, variables, include_ignored=include_ignored
        )
        listing.include(name, inner)
    return listing


async def _repository_options(git: Git, root: Path, spare: str) -> tuple[str, ...]:
    """The options with which git can list the folder. `spare` is an empty folder for its use."""

    async def covers_folder(*options: str) -> bool:
        inside = await git.ask(*options, "rev-parse", "--show-prefix")
        if not inside:
            return inside is not None
        return await git.ask(*options, "check-ignore", "-q", ".") is None

    if await covers_folder():
        return ()
    # An empty repository elsewhere applies the .gitignore files of a project that has none.
    await git.run("init", "--quiet", "--bare", "--template=", spare)
    whole = f"--git-dir={spare}", f"--work-tree={root}"
    if await covers_folder(*whole):
        return whole
    return whole[0], "--work-tree=."  # The folder is ignored, but was asked for by name.


async def _ls_files(git: Git, *words: str) -> GitResult:
    outcome = await git.run(*words, "--others", "-z", max_bytes=_MAX_NAME_BYTES)
    if outcome.code:
        raise ToolFailed(f"The files could not be listed: {outcome.errors}")
    if not outcome.is_whole:
        problem = (
            f"The folder has too many files: their names fill over {_MAX_NAME_BYTES >> 20} MB."
        )
        raise ToolFailed(problem, "give a folder inside it as `path`")
    return outcome


def _visible(folder: Path, outcome: GitResult, workspace: Workspace) -> list[str]:
    names = filter(None, outcome.output.split("\0"))
    return [name for name in names if not workspace.is_off_limits(f"{folder}/{name}")]


def _sift(folder: Path, walk: GitResult, workspace: Workspace) -> tuple[Listing, list[str]]:
    """Part files from nested repositories. The index also names what is gone from the disk."""
    wanted: dict[str, set[str]] = {}
    for name in walk.output.split("\0"):
        parent, _, leaf = name.rstrip("/").rpartition("/")
        wanted.setdefault(parent, set()).add(leaf)

    listing = Listing(unreadable=_UNREADABLE_FOLDER.findall(walk.errors))
    repositories: list[str] = []
    for parent, leaves in wanted.items():
        prefix = f"{parent}/" if parent else ""
        try:
            entries = _entries(str(folder / parent))
        except OSError:
            listing.unreadable.append(prefix or "./")
            continue
        for entry in (entry for entry in entries if entry.name in leaves):
            if workspace.is_off_limits(entry.path):
                listing.off_limits.append(prefix + entry.name)
            elif not entry.is_dir(follow_symlinks=False):
                listing.files.append(prefix + entry.name)
            elif os.path.exists(f"{entry.path}/.git"):
                repositories.append(prefix + entry.name)
    return listing, repositories


def _entries(folder: str) -> list[os.DirEntry[str]]:
    # A tracked folder may since have been replaced by a link that leads out of the project.
    if os.path.realpath(folder) != folder:
        return []
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
