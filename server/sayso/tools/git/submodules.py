"""Finds the submodule commits that a push names, but that nobody else could fetch."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayso.domain.paths import is_under
from sayso.domain.values import pluralize
from sayso.sandbox.repositories import Repository, paths_git_may_read
from sayso.tools.base import ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.git.client import Git
from sayso.tools.git.commits import Commits
from sayso.tools.git.remotes import Remote

# A raw diff has a mode and an id for each parent, and then those of the commit itself.
_NEW_GITLINK = re.compile(r":(?:\d{6} )+160000 (?:[0-9a-f]{40,} )+([0-9a-f]{40,}) [A-Z]+\0([^\0]+)")
_IDS_PER_COMMAND = 1_000
_FALSE = ("false", "no", "off", "0", "")


@dataclass
class SubmoduleCheck:
    """The submodules whose new commits are not known to be on their own remotes."""

    unpushed: dict[str, list[str]] = field(default_factory=dict)
    """By path, the commits that are on none of the submodule's remote branches, newest first."""
    unchecked: list[str] = field(default_factory=list)
    """The paths of those whose commits are not on this machine."""

    @property
    def warnings(self) -> list[str]:
        return [
            f"The submodule {path} has not pushed {pluralize(len(ids), 'commit')} that this push "
            f"names, such as {ids[0][:12]}. Others cannot check it out until it has."
            for path, ids in self.unpushed.items()
        ]


async def check_submodules(sent: Commits, remote: Remote, workspace: Workspace) -> SubmoduleCheck:
    """Check each submodule against its last fetch, as git does.

    Raises ToolFailed if one is unpushed and git's config forbids such a push.
    """
    check = SubmoduleCheck()
    for path, ids in (await _gitlinks_in(sent)).items():
        folder = (remote.git.folder / path).resolve()
        if not await asyncio.to_thread(_is_readable, folder, workspace):
            check.unchecked.append(path)
            continue
        git = replace(remote.git, folder=folder, git_dir=None)
        present = await _rev_list(git, ids, "--no-walk")
        local = await _rev_list(git, ids, "--not", "--remotes")
        if unpushed := [id for id in ids if id in local]:
            check.unpushed[path] = unpushed
        elif not present.issuperset(ids):
            check.unchecked.append(path)

    if check.unpushed and (key := _setting_that_forbids(remote)):
        problem = " ".join([f"Nothing was pushed, since {key} is set.", *check.warnings])
        raise ToolFailed(problem, "push the submodule first, from its own folder")
    return check


async def _gitlinks_in(sent: Commits) -> dict[str, list[str]]:
    """Return the commits that `sent` points each submodule at, by the submodule's path."""
    # With -d, git lists folders and submodules, and no files.
    entries = await sent.git.read("ls-tree", "-r", "-d", "-z", "--full-tree", sent.tip)
    paths = tuple(e.partition("\t")[2] for e in entries.split("\0") if e.startswith("160000 "))
    if not paths:
        return {}

    options = ("--raw", "-z", "-c", "--root", "--no-abbrev", "--no-renames", "--format=")
    everything = ("--full-history", "--no-follow", "--ignore-submodules=none")
    named: dict[str, dict[str, None]] = defaultdict(dict)
    for id, path in _NEW_GITLINK.findall(await sent.log(*options, *everything, paths=paths)):
        named[path][id] = None
    return {path: list(ids) for path, ids in named.items()}


def _is_readable(folder: Path, workspace: Workspace) -> bool:
    # A command could point a submodule at a repository that this user may not read.
    if not Repository.at(str(folder)):
        return False
    return not workspace.is_restricted or all(
        is_under(place, str(workspace.root)) and not workspace.is_off_limits(place)
        for place in paths_git_may_read(str(folder))
    )


async def _rev_list(git: Git, ids: list[str], *options: str) -> set[str]:
    found: set[str] = set()
    for start in range(0, len(ids), _IDS_PER_COMMAND):
        batch = ids[start : start + _IDS_PER_COMMAND]
        found.update(
            (await git.try_read("rev-list", "--ignore-missing", *batch, *options) or "").split()
        )
    return found


def _setting_that_forbids(remote: Remote) -> str | None:
    """Return the config key, if it is set, that stops git pushing ahead of its submodules."""
    keys = {
        "push.recursesubmodules": "push.recurseSubmodules",
        "submodule.recurse": "submodule.recurse",
    }
    last = next((each for each in reversed(remote.repo.settings) if each.key in keys), None)
    return keys[last.key] if last and last.value.lower() not in _FALSE else None
