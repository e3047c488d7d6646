"""Lists the files that a conversation or a run has changed, and gives the diff of each.

In a worktree, git compares the folder with the base. Elsewhere the folder also holds the user's own
work, so the list comes from the record of the calls, as it does for a single run.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from sqlmodel import Session

from sayso.changes.diffs import is_read_denied
from sayso.changes.sets.files import ChangedFile, ChangeScope, ChangeSet
from sayso.changes.sets.in_git import GitComparison, compare_in_git
from sayso.changes.sets.recorded import FileHistory, RecordedChanges, histories_of
from sayso.changes.undo.contents import UndoContents
from sayso.changes.undo.targets import OfFiles
from sayso.domain import limits
from sayso.domain.actors import Actor
from sayso.domain.causes import describe_cause
from sayso.domain.changes import PathState, real_path
from sayso.domain.errors import Conflict, NotFound
from sayso.domain.shapes import as_code, quoted
from sayso.domain.values import pluralize, storable
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.store.call_changes import path_from_root, path_in_store
from sayso.store.checkouts import Checkout
from sayso.store.contents import save_in_batches
from sayso.store.database import Database
from sayso.store.edit_tables import Edit
from sayso.store.file_edits import file_edits, gaps_in_record, runs_with_edits
from sayso.tools.base import ToolFailed
from sayso.tools.masking.mask import masks_in

_LISTED_GAPS = 5
_NAMED_PATHS = 5


class ChangeSets:
    """Reads change sets, with secrets masked."""

    def __init__(self, database: Database, permission_loader: PermissionLoader) -> None:
        self._database = database
        self._permission_loader = permission_loader
        self._counted: dict[str, ChangedFile] = {}

    async def runs(self, conversation_id: str) -> list[tuple[str, str]]:
        """Return the id and the message of each run that changed something, newest first."""
        return await self._database.read(partial(runs_with_edits, conversation_id=conversation_id))

    async def files(self, scope: ChangeScope, who: Actor) -> ChangeSet:
        reader = await self._reader(scope, who)
        found = await reader.files()
        mask = (await reader.permissions.find_secrets()).mask

        def masked() -> ChangeSet:
            files = (replace(file, path=mask(file.path)) for file in found.files)
            warnings = [storable(mask(warning)) for warning in found.warnings]
            return ChangeSet(sorted(files, key=lambda file: file.path), warnings, found.base)

        return await asyncio.to_thread(masked)

    async def diff(self, scope: ChangeScope, path: str, who: Actor) -> str:
        """Return one file's diff. It is empty if there are no lines to show."""
        reader = await self._reader(scope, who)
        [unmasked] = await reader.unmasked([path])
        is_a_name = "\0" not in path and os.path.normpath(path) == path.removesuffix("/")
        diff = await reader.diff(unmasked) if is_a_name else None
        if diff is None:
            raise NotFound(
                f"{quoted(path)} is not among these changes.", "give a path from the list"
            )
        return diff

    async def undo_target(self, scope: ChangeScope, paths: Sequence[str], who: Actor) -> OfFiles:
        """Return the target that takes these files out of the change set."""
        reader = await self._reader(scope, who)
        paths = await reader.unmasked(paths)
        return OfFiles(scope.conversation_id, scope.run_id, paths, await reader.moved_bases(paths))

    async def _reader(self, scope: ChangeScope, who: Actor) -> "_Reader":
        permissions = await self._permission_loader.for_conversation(scope.conversation_id)
        if permissions.checkout is None:
            raise NotFound("This conversation has no project.")
        return _Reader(self._database, scope, permissions, permissions.checkout, who, self._counted)


@dataclass(frozen=True)
class _Reader:
    """Answers one request, from git or from the record. Only its diffs are masked."""

    database: Database
    scope: ChangeScope
    permissions: PermissionContext
    checkout: Checkout
    who: Actor
    counted: dict[str, ChangedFile]

    @property
    def _base_commit(self) -> str | None:
        """The commit that the worktree started from, if it is compared with its base."""
        worktree = self.checkout.worktree
        if not worktree or worktree.removed_at or self.scope.run_id or self.scope.uncommitted:
            return None
        return worktree.base_commit

    async def files(self) -> ChangeSet:
        try:
            if self.checkout.is_removed:
                found = await self._after_removal()
            elif self.scope.uncommitted:
                async with self._git() as git:
                    found = ChangeSet(*await git.files(), base="HEAD")
            elif commit := self._base_commit:
                found = await self._against_base(commit)
            else:
                found = ChangeSet(await self._recorded(await self._histories()), await self._gaps())
        except Conflict as error:
            return ChangeSet([], [error.problem])
        return replace(found, files=[f for f in found.files if not self._is_off_limits(f.path)])

    async def _after_removal(self) -> ChangeSet:
        if self.scope.uncommitted:
            return ChangeSet([], ["The worktree was removed."])
        recorded = await self._recorded(await self._histories())
        files = [replace(file, can_undo=False, note=None) for file in recorded]
        warning = "The worktree was removed. These are the changes that its calls made."
        return ChangeSet(files, [warning, *await self._gaps()])

    async def _against_base(self, base_commit: str) -> ChangeSet:
        histories = await self._histories()
        async with self._git() as git:
            files, warnings = await git.files()
            listed = {file.path for file in files}
            if git.head and (only_committed := await git.differing_in(git.head) - listed):
                warnings.append(
                    f"The branch's commits still change {_some_of(only_committed)}. "
                    "The folder has that put back, so commit before you push."
                )
            if unlisted := histories.keys() - listed:
                unlisted -= await git.known_paths(base_commit)
        files = [replace(file, can_undo=file.path in histories) for file in files]
        for file in await self._recorded({path: histories[path] for path in unlisted}):
            files.append(replace(file, note=", ".join(filter(None, ("not in git", file.note)))))
        assert self.checkout.worktree
        return ChangeSet(files, warnings, self.checkout.worktree.base)

    async def diff(self, path: str) -> str | None:
        if self._is_off_limits(path):
            return None
        uses_git = self.scope.uncommitted or self._base_commit
        is_inside = path.partition("/")[0] not in ("", ".", "..")
        diff = await self._git_diff(path) if uses_git and is_inside else None
        if not diff and not self.scope.uncommitted:
            diff = await self._recorded_diff(path)
        if diff and is_read_denied(self._absolute(path), self.permissions.rules):
            return "\\ A rule denies reading this file, so its lines are not shown."
        return diff

    async def _git_diff(self, path: str) -> str | None:
        async with self._git() as git:
            diff = await git.diff(real_path(path))
        secrets = await self.permissions.find_secrets()
        return diff and storable(await asyncio.to_thread(secrets.mask, diff))

    async def _recorded_diff(self, path: str) -> str | None:
        histories = await self._histories(path)
        if not (history := histories.get(path)):
            return None
        if not history.is_text:
            return ""
        async with self._record(histories) as record:
            diffs = await asyncio.to_thread(record.diffs, history)
        secrets, rules = await self.permissions.find_secrets(), self.permissions.rules
        if diffs is None:
            return secrets.mask(await self.database.read(partial(self._stored_diffs, path)))
        room = limits.DIFF_CHARS // len(diffs)
        shown = (diff.for_display(secrets, rules, room) for diff in diffs)
        return await asyncio.to_thread(_one_after_another, shown)

    def _stored_diffs(self, path: str, session: Session) -> str:
        """Return the diffs that the calls stored, for a file whose contents are not at hand."""
        missing = "\\ The saved contents of this change have been dropped to make room."
        return _one_after_another(edit.diff or missing for edit in self._edits(path, session))

    async def unmasked(self, paths: Sequence[str]) -> Sequence[str]:
        """Find the real names of files that are listed with a credential masked in theirs."""
        if not masks_in({"paths": list(paths)}):
            return paths
        mask = (await self.permissions.find_secrets()).mask
        names = {mask(file.path): file.path for file in (await self.files()).files}
        return [names.get(path, path) for path in paths]

    async def moved_bases(self, paths: Sequence[str]) -> dict[str, PathState | None]:
        """Save the base's version of each file that the base has changed since the start.

        Undoing every edit would also take out what has been merged, in either direction.
        """
        if not (commit := self._base_commit):
            return {}
        async with self._git() as git:
            moved = await git.differing_in(commit) & set(paths)
            found = {path: await git.at_start(real_path(path)) for path in moved}
        contents = (each[1] for each in found.values() if each)
        limit = self.permissions.config.limits.undo_megabytes
        await save_in_batches(self.database, self.scope.conversation_id, contents, limit)
        root = self.checkout.path
        return {
            path_in_store(path, root): each[0] if each else None for path, each in found.items()
        }

    @asynccontextmanager
    async def _git(self) -> AsyncIterator[GitComparison]:
        if not self.who.is_admin:
            await asyncio.to_thread(self.permissions.workspace.check_repository)
        try:
            async with compare_in_git(
                self.checkout,
                self.permissions.environment,
                with_base=not self.scope.uncommitted,
                is_restricted=not self.who.is_admin,
            ) as git:
                yield git
        except (ToolFailed, OSError) as error:
            secrets = await self.permissions.find_secrets()
            why = error if isinstance(error, ToolFailed) else f"{describe_cause(error)}."
            raise Conflict(secrets.mask(f"The changes cannot be shown. {why}")) from None

    def _edits(self, path: str | None, session: Session) -> list[Edit]:
        stored = path and path_in_store(path, self.checkout.path)
        return file_edits(session, self.scope.conversation_id, self.scope.run_id, stored)

    async def _histories(self, path: str | None = None) -> dict[str, FileHistory]:
        edits = await self.database.read(partial(self._edits, path))
        return await asyncio.to_thread(histories_of, edits, self.checkout.path)

    @asynccontextmanager
    async def _record(self, histories: dict[str, FileHistory]) -> AsyncIterator[RecordedChanges]:
        environment = self.permissions.environment
        changes = (change for history in histories.values() for change in history.stretches)
        async with UndoContents.open(self.database, environment, changes) as contents:
            yield RecordedChanges(self.checkout.path, contents, environment, self.counted)

    async def _recorded(self, histories: dict[str, FileHistory]) -> list[ChangedFile]:
        async with self._record(histories) as record:
            return await asyncio.to_thread(record.files, histories)

    async def _gaps(self) -> list[str]:
        id, run_id = self.scope.conversation_id, self.scope.run_id
        gaps = await self.database.read(lambda session: gaps_in_record(session, id, run_id))
        if more := len(gaps[_LISTED_GAPS:]):
            gaps[_LISTED_GAPS:] = [f"The calls in the chat have {pluralize(more, 'more note')}."]
        edits = await self.database.read(lambda s: file_edits(s, id, run_id, uncertain=True))
        if paths := {path_from_root(edit.path, self.checkout.path) for edit in edits}:
            gaps.append(
                f"Some changes to {_some_of(paths)} are left out, since they may be yours. "
                "The chat lists them as uncertain."
            )
        return gaps

    def _absolute(self, path: str) -> str:
        return real_path(path_in_store(path, self.checkout.path))

    def _is_off_limits(self, path: str) -> bool:
        return self.permissions.workspace.is_off_limits(self._absolute(path))


def _some_of(paths: set[str]) -> str:
    named = ", ".join(map(as_code, sorted(paths)[:_NAMED_PATHS]))
    more = len(paths) - _NAMED_PATHS
    return f"{named} and {more:,} more" if more > 0 else named


def _one_after_another(diffs: Iterable[str]) -> str:
    """Join diffs of one file under its first header. A note marks where each later one starts."""
    first, *later = diffs
    for diff in later:
        _, sign, hunks = diff.partition("\n@@")
        first += f"\n\\ A later change to this file:{sign}{hunks}"
    return first
