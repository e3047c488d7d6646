"""A project's branch, and what in it is not committed."""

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
from sayso.tools.git.isolated_repo import stand_in_for
from sayso.tools.masking.mask import Secrets


async def current_branch(root: str, environment: Environment) -> str | None:
    """None if the folder is in no repository."""
    with contextlib.suppress(ToolFailed, OSError):
        name = await Git.at(Path(root), environment).ask("branch", "--show-current")
        return name if name is None else storable(name) or "no branch"
    return None


async def uncommitted_changes(
    root: str, environment: Environment, secrets: Secrets, *, is_restricted: bool
) -> DiffSummary:
    """The changes since the last commit, untracked files included, with credentials masked."""
    project, reader = Git.at(Path(root), environment), DiffReader()
    try:
        places = await project.read("rev-parse", "--show-toplevel", "--absolute-git-dir")
        top, own = places.splitlines()[:2]
        if is_restricted and top != root:
            raise ToolFailed("Its git config puts the work tree somewhere else.")
        head = await project.ask("rev-parse", "--verify", "--quiet", "HEAD")
        async with stand_in_for(project, environment.work_dir) as stand_in:
            git, tree = stand_in.git, (f"--work-tree={top}",)
            await asyncio.to_thread(_borrow_index, Path(own), stand_in.folder)
            exclude = read_small_file(f"{stand_in.common}/info/exclude")
            (stand_in.folder / "info/exclude").write_bytes(exclude)
            start = head or (await git.read("hash-object", "-t", "tree", "/dev/null")).strip()
            # Looking at a submodule's files would run git there, under that repository's config.
            # Even its HEAD is not read for a confined user, who could aim it at any repository.
            submodules = f"--ignore-submodules={'all' if is_restricted else 'dirty'}"
            options = (*PLAIN_DIFF, submodules, "--relative", start, "--", ".")
            tracked = await git.stream(*tree, "diff", *options, read=reader.read)
            others = await git.run(*tree, "ls-files", "--others", "--exclude-standard", "-z")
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


def _borrow_index(own: Path, stand_in: Path) -> None:
    """A copy, since git may rewrite it, with the time by which git judges its entries."""
    for file in (own / "index", *own.glob("sharedindex.*")):
        if file.is_file():
            shutil.copy2(file, stand_in / file.name)
