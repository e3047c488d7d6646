"""A range of commits: its size, its subjects and its diff."""

import asyncio
from dataclasses import dataclass, replace

from sayso.domain.values import pluralize, shorten
from sayso.tools.git.client import DIFF_SECONDS, PLAIN_DIFF, Git
from sayso.tools.git.diff_reader import DiffReader
from sayso.tools.git.diff_summary import DiffSummary, summarize
from sayso.tools.git.secret_scan import SecretScan

MOST_LISTED = 200
_PLAINLY = ("--no-color", "--no-show-signature", "--no-notes", "--no-decorate", "--no-mailmap")
_PATCHES = ("--patch", "--cc", "--root", "--ignore-submodules=none", "--format=medium")


@dataclass(frozen=True)
class Commits:
    """The commits that `tip` reaches and the `known` do not."""

    git: Git
    tip: str
    known: tuple[str, ...]

    @property
    def _range(self) -> tuple[str, ...]:
        return self.tip, "--not", *self.known, "--"

    async def count(self) -> int:
        return int(await self.git.read("rev-list", "--count", *self._range))

    async def log(self, *options: str, paths: tuple[str, ...] = ()) -> str:
        words = ("--literal-pathspecs", "log", *_PLAINLY, *options, *self._range, *paths)
        return await self.git.read(*words)

    async def listed(self) -> list[str]:
        log = await self.log(f"--max-count={MOST_LISTED}", "--abbrev=12", "--format=%h %s")
        lines = log.split("\n")[:-1]
        more = await self.count() - MOST_LISTED if len(lines) == MOST_LISTED else 0
        return [shorten(line, 200) for line in lines] + [f"and {more:,} more"] * bool(more)

    async def patches(self) -> DiffSummary:
        """Each commit's own diff, since one diff of them all would hide what came and went."""
        leaks = SecretScan()
        reader = DiffReader(leaks.search)
        options = (*_PLAINLY, *PLAIN_DIFF, *_PATCHES, *self._range)
        outcome = await self.git.stream("log", *options, read=reader.read)
        summary = await asyncio.to_thread(summarize, reader)

        warnings = await asyncio.to_thread(leaks.warnings, reader.created)
        if outcome.code:
            warnings.append(f"git could not show all of the diff: {shorten(outcome.errors, 200)}")
        if not outcome.is_whole:
            warnings.append(
                f"Reading the diff was stopped after {DIFF_SECONDS} s, within the newest "
                f"{pluralize(len(reader.messages), 'commit')}. The files, their counts and the "
                "search for secrets go no further. `git log --stat` shows the rest."
            )
        return replace(summary, warnings=warnings + summary.warnings)
