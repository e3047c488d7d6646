"""Reads a project's current branch and its uncommitted changes."""

import asyncio
import contextlib
import shutil
import time
from pathlib import Path

from sayso.config.environment import Environment
from sayso.domain.values import storable
from sayso.projects.untracked import untracked_patch
from sayso.sandbox.repositories import read_small_file
from sayso.tools.base import ToolFailed
from sayso.tools.git.client import DIFF_SECONDS, PLAIN_DIFF, Git
from sayso.tools.git.diff_reader import DiffReader
from sayso.tools.git.diff_summary import DiffSummary, summarize
from sayso.tools.git.isolated_repo import isolated_repo
from sayso.tools.masking.mask import Secrets


async def current_branch(root: str, environment: Environment) -> str | None:
    """Return the branch's name for display, or None if the folder is not in a repository."""
    with contextlib.suppress(ToolFailed, OSError):
        name = await Git.at(Path(root), environment).try_read("branch", "--show-current")
        return name if name is None else storable(name) or "no branch"
    return None


async def uncommitted_changes(
    root: str, environment: Environment, secrets: Secrets, *, is_restricted: bool
) -> DiffSummary:
    """Diff the project against HEAD, with untracked files included and credentials masked."""
    project = Git.at(Path(root), environment)
    reader = DiffReader()
    try:
        output = await project.read("rev-parse", "--show-toplevel", "--absolute-git-dir")
        top, git_dir = output.splitlines()[:2]
        if is_restricted and top != root:
            raise ToolFailed("Its git config puts the work tree somewhere else.")
        head = await project.try_read("rev-parse", "--verify", "--quiet", "HEAD")
        async with isolated_repo(project, environment.work_dir) as repo:
            git = repo.git
            await asyncio.to_thread(_copy_index, Path(git_dir), repo.folder)
            exclude = read_small_file(f"{repo.common_dir}/info/exclude")
            (repo.folder / "info/exclude").write_bytes(exclude)
            start = head or (await git.read("hash-object", "-t", "tree", "/dev/null")).strip()
            # Looking at a submodule's files would run git there, under that repository's config.
            # Even its HEAD is not read for a restricted user, who could point it at any repository.
            submodules = f"--ignore-submodules={'all' if is_restricted else 'dirty'}"
            options = (*PLAIN_DIFF, submodules, "--relative", start, "--", ".")
            work_tree = f"--work-tree={top}"
            tracked = await git.stream(work_tree, "diff", *options, read=reader.read)
            others = await git.run(work_tree, "ls-files", "--others", "--exclude-standard", "-z")
    except (ToolFailed, OSError) as error:
        return DiffSummary("", [], [secrets.mask(f"The changes cannot be shown. {error}")])

    warnings = [f"Not all changes can be shown. {o.errors}" for o in (tracked, others) if o.code]
    if not (tracked.is_whole and others.is_whole):
        warnings.append("There are too many changes to read them all. `git status` lists the rest.")
    untracked = others.output.split("\0")[:-1]
    return await asyncio.to_thread(_summary, reader, root, untracked, warnings, secrets)


def _summary(
    reader: DiffReader, root: str, untracked: list[str], warnings: list[str], secrets: Secrets
) -> DiffSummary:
    deadline = time.monotonic() + DIFF_SECONDS
    for name in untracked:
        reader.add(untracked_patch(root, name, reader.room, deadline))
    summary = summarize(reader)

    def masked(text: str) -> str:
        return storable(secrets.mask(text))

    files = masked("\n".join(summary.files)).split("\n") if summary.files else []
    return DiffSummary(masked(summary.diff), files, [*map(masked, warnings + summary.warnings)])


def _copy_index(source: Path, target: Path) -> None:
    """Copy the index, which git may rewrite, with the mtime that git uses to spot stale entries."""
    for file in (source / "index", *source.glob("sharedindex.*")):
        if file.is_file():
            shutil.copy2(file, target / file.name)
