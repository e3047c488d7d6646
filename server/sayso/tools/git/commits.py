"""Counts, lists and diffs a range of commits."""

import asyncio
from dataclasses import dataclass, replace

from sayso.domain.values import pluralize, shorten
from sayso.tools.git.client import DIFF_SECONDS, PLAIN_DIFF, Git
from sayso.tools.git.diff_reader import DiffReader
from sayso.tools.git.diff_summary import DiffSummary, summarize
from sayso.tools.git.secret_scan import SecretScan

_MAX_LISTED = 200
_PLAIN_LOG = ("--no-color", "--no-show-signature", "--no-notes", "--no-decorate", "--no-mailmap")
_PATCHES = ("--patch", "--cc", "--root", "--ignore-submodules=none", "--format=medium")


@dataclass(frozen=True)
class Commits:
    """The commits that are reachable from `tip`, but not from any revision in `excluded`."""

    git: Git
    tip: str
    excluded: tuple[str, ...]

    @property
    def _range(self) -> tuple[str, ...]:
        return self.tip, "--not", *self.excluded, "--"

    async def count(self) -> int:
        return int(await self.git.read("rev-list", "--count", *self._range))

    async def log(self, *options: str, paths: tuple[str, ...] = ()) -> str:
        args = ("--literal-pathspecs", "log", *_PLAIN_LOG, *options, *self._range, *paths)
        return await self.git.read(*args)

    async def subjects(self) -> list[str]:
        """Return a line with the short id and the subject for each of the newest commits."""
        log = await self.log(f"--max-count={_MAX_LISTED}", "--abbrev=12", "--format=%h %s")
        lines = [shorten(line, 200) for line in log.split("\n")[:-1]]
        if len(lines) == _MAX_LISTED and (more := await self.count() - _MAX_LISTED):
            lines.append(f"and {more:,} more")
        return lines

    async def patches(self) -> DiffSummary:
        """Diff each commit, since one combined diff would hide what was added and then removed."""
        scan = SecretScan()
        reader = DiffReader(scan.search)
        options = (*_PLAIN_LOG, *PLAIN_DIFF, *_PATCHES, *self._range)
        result = await self.git.stream("log", *options, read=reader.read)
        summary = await asyncio.to_thread(summarize, reader)

        warnings = await asyncio.to_thread(scan.warnings, reader.created)
        if result.code:
            warnings.append(f"git could not show all of the diff: {shorten(result.errors, 200)}")
        if not result.is_whole:
            warnings.append(
                f"Reading the diff was stopped after {DIFF_SECONDS} s, within the newest "
                f"{pluralize(len(reader.messages), 'commit')}. The files, their counts and the "
                "search for secrets go no further. `git log --stat` shows the rest."
            )
        return replace(summary, warnings=warnings + summary.warnings)
