"""Fetches a remote into an isolated repository, and brings what came into the project."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sayso.domain.values import pluralize, shorten
from sayso.policy.wildcards import fits
from sayso.tools.git.client import Git
from sayso.tools.git.commits import Commits
from sayso.tools.git.project_writes import RefUpdate, copy_objects, update_refs
from sayso.tools.git.remotes import REMOTE_ALIAS, Remote

_TAGS = "refs/tags/"
_MAX_BRANCHES = 20
_MAX_SUBJECTS = 5
_MAX_NAMES = 30
_TRUE = ("true", "yes", "on", "1")


@dataclass(frozen=True)
class Fetch:
    """A fetch of the remote `name`. Only its remote-tracking branches and new tags are written."""

    project: Git
    remote: Remote
    name: str

    @property
    def _prefix(self) -> str:
        return f"refs/remotes/{self.name}/"

    def _setting(self, key: str) -> list[str]:
        return self.remote.config_values(f"remote.{self.name}.{key}")

    def _is_safe(self, refspec: str) -> bool:
        """Whether the refspec leaves refs out, or writes only this remote's tracking branches."""
        return bool(re.fullmatch(rf"\^[^:]+|[^:]+:{re.escape(self._prefix)}[^:]+", refspec))

    @property
    def _refspecs(self) -> list[str]:
        safe = list(filter(self._is_safe, self._setting("fetch")))
        has_target = any(":" in refspec for refspec in safe)
        return safe if has_target else [f"+refs/heads/*:{self._prefix}*", *safe]

    async def download(self, commits: Sequence[str], show: Callable[[str], None]) -> None:
        """Fetch into the isolated repository. The remote is told of `commits`, and of no others."""
        self.remote.offer_only(commits)
        if filters := self._setting("partialclonefilter"):
            partial = {"promisor": "true", "partialCloneFilter": filters[-1]}
            self.remote.repo.configure(
                (f"remote.{REMOTE_ALIAS}.{key}", value) for key, value in partial.items()
            )
        tags = [option for option in self._setting("tagopt") if option in ("--tags", "--no-tags")]
        args = ("fetch", "--quiet", "--no-recurse-submodules", *tags[-1:], "--", REMOTE_ALIAS)
        await self.remote.connect("The fetch", *args, *self._refspecs, show=show)

    async def store(self) -> str:
        """Bring the downloaded objects and refs into the project, and describe what came."""
        theirs = await self._refs_in(self.remote.git)
        ours = await self._refs_in(self.project)
        differing = [
            RefUpdate(name, ours.get(name), id)
            for name, id in theirs.items()
            if ours.get(name) != id
        ]
        branches = [update for update in differing if update.name.startswith(self._prefix)]
        tags = [update for update in differing if update.name.startswith(_TAGS)]

        # A tag of the user's is never moved, and may be in the way of one below or above it.
        folders = {folder for name in ours for folder in _folders_of(name)}
        new_tags = [
            tag
            for tag in tags
            if tag.old is None
            and tag.name not in folders
            and not _folders_of(tag.name) & ours.keys()
        ]
        kept_tags = sorted({tag.name for tag in tags} - {tag.name for tag in new_tags})

        gone = [name for name in ours if name not in theirs and self._is_fetched(name)]
        removed = gone if self._prunes else _in_the_way(gone, theirs)

        repo, reason = self.remote.repo, f"fetch {self.name}"
        await asyncio.to_thread(copy_objects, repo)
        removals = [RefUpdate(name, ours[name], None) for name in removed]
        await update_refs(self.project, repo, removals, reason)
        await update_refs(self.project, repo, [*branches, *new_tags], reason)

        has_news = branches or new_tags
        lines = [f"Fetched {self.name}." if has_news else f"Fetched {self.name}. Nothing is new."]
        lines += await self._describe_branches(branches)
        lines += _listed("New tags", (tag.name for tag in new_tags))
        lines += _listed("Not stored, since a different local tag is in the way", kept_tags)
        was = (f"{name} (was {ours[name][:12]})" for name in removed)
        lines += _listed("Gone from the remote, and removed here", was)
        lines += _listed("Gone from the remote, and kept here", sorted({*gone} - {*removed}))
        unsafe = (refspec for refspec in self._setting("fetch") if not self._is_safe(refspec))
        if skipped := ", ".join(unsafe):
            lines.append(f"Not used, since it writes outside {self._prefix}: {skipped}.")
        return "\n".join([*lines, *await self._describe_position()])

    async def _refs_in(self, git: Git) -> dict[str, str]:
        form = "--format=%(objectname) %(refname)"
        output = await git.read("for-each-ref", form, self._prefix, _TAGS)
        # The remote's HEAD is a pointer to one of its branches, and is left as it is.
        fields = (line.split(" ") for line in output.split("\n")[:-1])
        return {name: id for id, name in fields if name != f"{self._prefix}HEAD"}

    def _is_fetched(self, name: str) -> bool:
        """Whether the refspecs would have brought this ref, if the remote still had it."""
        if any(refspec.startswith("^") for refspec in self._refspecs):
            return False  # It may be one of those that are left out.
        return any(fits(refspec.partition(":")[2], name, "*") for refspec in self._refspecs)

    @property
    def _prunes(self) -> bool:
        values = ["false", *self.remote.config_values("fetch.prune"), *self._setting("prune")]
        return values[-1].lower() in _TRUE

    async def _describe_branches(self, updates: Sequence[RefUpdate]) -> list[str]:
        upstream = await self.project.try_read("rev-parse", "--symbolic-full-name", "@{upstream}")
        ordered = sorted(updates, key=lambda update: (update.name != upstream, update.old is None))
        lines = []
        for update in ordered[:_MAX_BRANCHES]:
            lines += await self._describe_branch(update)
        if more := len(ordered[_MAX_BRANCHES:]):
            lines.append(f"And {more:,} more. `git branch --remotes --verbose` lists them all.")
        return lines

    async def _describe_branch(self, update: RefUpdate) -> list[str]:
        name, new = _short_name(update.name), str(update.new)
        if update.old is None:
            return [f"{name}: a new branch, at {new[:12]}."]

        span = f"{update.old[:12]}..{new[:12]}"
        counts = await self._count_each_side(update.old, new)
        if counts is None:
            return [f"{name}: moved, {span}."]
        dropped, added = counts
        line = f"{name}: {pluralize(added, 'new commit')}, {span}."
        if dropped:
            line += f" It was force-pushed, which dropped {pluralize(dropped, 'commit')}."
        options = (f"--max-count={_MAX_SUBJECTS}", "--abbrev=12", "--format=%h %s")
        log = await Commits(self.project, new, (update.old,)).log(*options)
        subjects = [shorten(subject, 120) for subject in log.split("\n")[:-1]]
        if added > _MAX_SUBJECTS:
            subjects.append(f"and {added - _MAX_SUBJECTS:,} more: `git log {span}`")
        return [line, *(f"  {subject}" for subject in subjects)]

    async def _describe_position(self) -> list[str]:
        """Say how the current branch stands to its upstream, if that is on this remote."""
        upstream = await self.project.try_read("rev-parse", "--symbolic-full-name", "@{upstream}")
        if not upstream or not upstream.startswith(self._prefix):
            return []
        ahead, behind = await self._count_each_side("HEAD", upstream) or (0, 0)
        if not behind:
            return []
        return [
            f"The current branch is {behind:,} behind {_short_name(upstream)} and {ahead:,} ahead. "
            "No local branch or file was changed: merge or rebase with bash."
        ]

    async def _count_each_side(self, left: str, right: str) -> tuple[int, int] | None:
        """Count the commits that only `left` has, and that only `right` has. None if git cannot."""
        args = ("rev-list", "--count", "--left-right", f"{left}...{right}", "--")
        if not (output := await self.project.try_read(*args)):
            return None
        only_left, only_right = output.split()
        return int(only_left), int(only_right)


def _folders_of(name: str) -> set[str]:
    return {name[: slash.start()] for slash in re.finditer("/", name)}


def _in_the_way(gone: Iterable[str], fetched: dict[str, str]) -> list[str]:
    """Return the stale refs that must go, because git cannot keep both `fix` and `fix/typo`."""
    folders = {folder for name in fetched for folder in _folders_of(name)}
    return [name for name in gone if name in folders or _folders_of(name) & fetched.keys()]


def _short_name(ref: str) -> str:
    return ref.removeprefix("refs/remotes/").removeprefix(_TAGS)


def _listed(heading: str, refs: Iterable[str]) -> list[str]:
    names = list(map(_short_name, refs))
    if (more := len(names) - _MAX_NAMES) > 0:
        names[_MAX_NAMES:] = [f"and {more:,} more"]
    return [f"{heading}: {', '.join(names)}."] if names else []
