"""Compares a project with its checkpoint after a command, and stores what the command changed.

The changes become `Edit` rows, and their contents go to the database, so an undo no longer needs
the checkpoint. Recording a call twice replaces its rows, which makes it safe after a crash.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from sqlmodel import Session, col, delete, insert

from sayso.changes.concurrent import changes_by_others, is_another_command_running, own_changes
from sayso.changes.diffs import diff_of
from sayso.changes.harm.assess import Harm, assess
from sayso.changes.notes import PathNames, as_note, count_changes, describe_changes, describe_git
from sayso.changes.undo.contents import digests_in
from sayso.checkpoints.checkpoints import Checkpoint, Comparison
from sayso.checkpoints.git.changes import GitChanges, git_changes
from sayso.checkpoints.git.words import describe_git_change
from sayso.domain.changes import Change, is_unsaved
from sayso.domain.errors import NotFound, TooLarge
from sayso.domain.paths import is_under
from sayso.domain.values import JsonObject, storable
from sayso.permissions.context import PermissionContext
from sayso.store.contents import Content, load_content, save_in_batches
from sayso.store.database import Database
from sayso.store.edit_tables import Edit
from sayso.store.process_tables import PROCESS_CHANGES, running_in
from sayso.store.tables import Call
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.mask import Secrets

_ROWS_IN_A_TRANSACTION = 1000
_DIFF_CHARS = 20_000
_ALL_DIFFS_CHARS = 1_000_000  # Further diffs are built when someone asks for them.

_UNCERTAIN = "These changes were found after an interruption, so some may be someone else's."
_OVERLAPPED = "Another conversation's command was running too, so some changes may be its."
_BESIDE_PROCESS = "A background process was running too, so some changes may be its."

LoadChanges = Callable[[Session], Mapping[str, Sequence[Change]]]


@dataclass(frozen=True)
class Findings:
    """What a comparison has found, and the part of it that nobody else accounts for."""

    comparison: Comparison
    git: GitChanges
    changes: list[Change]


@dataclass(frozen=True)
class Record:
    """What a command changed, once that is stored."""

    warnings: list[str] = field(default_factory=list)
    """Sentences on what could not be saved, or is uncertain."""
    note: str = ""
    """The lines that end the model's result."""
    note_without_names: str = ""
    """The same, for a result that the hooks which may redact it will not see."""
    harm: Harm | None = None
    """Why the changes need a review, if they were judged and do."""

    @classmethod
    def of_failure(cls, problem: str, *, needs_review: bool = False) -> "Record":
        """Describe a call whose changes could not be recorded."""
        note = as_note([problem])
        return cls([problem], note, note, Harm(problem, {}, []) if needs_review else None)


@dataclass
class Recorder:
    """Records the changes of one call."""

    database: Database
    permissions: PermissionContext
    call: Call
    checkpoint: Checkpoint
    started_at: datetime
    secrets: Secrets
    """The credentials from before the command, which may have deleted the files that held them."""
    is_uncertain: bool = False
    _contents: dict[str, Content] = field(default_factory=dict)
    """The contents that the checkpoint does not hold, by digest."""
    _git_details: Mapping[str, str] = field(default_factory=dict)

    async def record(self, *, is_reviewed: bool) -> Record:
        if self.is_uncertain:
            await self._delete_rows()
        findings = await self.find(self._changes_by_others)
        if findings is None:
            return Record()
        doubts = await self.database.read(self._doubts) if findings.changes else []
        return await self.store(findings, doubts=doubts, is_reviewed=is_reviewed)

    async def find(self, load_others: LoadChanges) -> Findings | None:
        """Compare, and leave out the changes of others. Return None if nothing differs at all."""
        found = await self.checkpoint.compare()
        found = _within_reach(found, self.permissions.workspace, self.checkpoint.uses_git_view)
        if found == Comparison():
            return None
        git = await git_changes(self.checkpoint, found, self.permissions.environment)
        self._git_details = git.details
        self._contents = {content.digest: content for content in git.contents}
        find_own = partial(self._find_own, [*found.changes, *git.changes], load_others)
        return Findings(found, git, await self.database.read(find_own))

    async def store(self, findings: Findings, *, doubts: list[str], is_reviewed: bool) -> Record:
        """Store the changes. `doubts` are sentences on who else may have made them."""
        found, git, changes = findings.comparison, findings.git, findings.changes
        if changes:
            self.secrets |= await self.permissions.find_secrets()

        # The rows go first, since the store drops no content that an open call's rows refer to.
        await self._write_rows(changes)
        warnings = [*await self._save_contents(changes), *doubts]

        record = await asyncio.to_thread(self._describe, changes, found, git, warnings)
        return (
            replace(record, harm=await self._judge(changes, found, git)) if is_reviewed else record
        )

    def _describe(
        self, changes: Sequence[Change], found: Comparison, git: GitChanges, warnings: list[str]
    ) -> Record:
        names = PathNames(self.checkpoint.root, self.permissions.rules)
        in_git = {change.path for change in git.changes}
        files = [change for change in changes if change.path not in in_git]
        git_details = [
            git.details[each.path]
            for each in changes
            if each.path in in_git and describe_git_change(each)
        ]
        listed = [*describe_changes(files, names), *describe_git(git_details)]
        gaps = [*_describe_gaps(files, found, names), *git.problems]
        return Record(
            warnings=[self.secrets.mask(each) for each in (*gaps, *warnings)],
            note=self.secrets.mask(as_note([*listed, *gaps, *warnings])),
            note_without_names=as_note([*count_changes(files), *warnings]),
        )

    async def _judge(
        self, changes: Sequence[Change], found: Comparison, git: GitChanges
    ) -> Harm | None:
        """Judge the command by the paths that it changed itself."""
        own = {change.path for change in changes}
        if git.changes and own.isdisjoint(change.path for change in git.changes):
            git = GitChanges()
        command = self.secrets.mask(self.call.arguments["command"])
        harm = await assess(
            self.database,
            self.call.conversation_id,
            self.call.id,
            None if self.call.tool == PROCESS_CHANGES else command,
            self.checkpoint,
            replace(found, changes=[change for change in found.changes if change.path in own]),
            git,
            self.permissions.rules,
            self.permissions.config,
            self.permissions.environment,
        )
        if harm is None:
            return None
        mask = self.secrets.mask
        reasons = {reason: mask(reason) for reason in set(harm.paths.values())}
        paths = {path: reasons[reason] for path, reason in harm.paths.items()}
        return replace(harm, summary=mask(harm.summary), paths=paths)

    def _changes_by_others(self, session: Session) -> Mapping[str, Sequence[Change]]:
        others = changes_by_others(session, self.call.id, self.started_at)
        if not self.checkpoint.uses_git_view:
            return others
        # The view has told its work in git from the others'.
        shared = [root for root in self.checkpoint.roots if root in self.checkpoint.git_folders]
        return {path: each for path, each in others.items() if not is_under(path, *shared)}

    def _find_own(
        self, found: Sequence[Change], load_others: LoadChanges, session: Session
    ) -> list[Change]:
        others = load_others(session)
        changes = own_changes(found, others)
        # Where both changed a file, the checkpoint lacks the state in between.
        for change in changes:
            for digest in digests_in([change]) if change.path in others else ():
                if content := load_content(session, digest):
                    self._contents[digest] = content
        return changes

    def _doubts(self, session: Session) -> list[str]:
        if self.is_uncertain:
            return [_UNCERTAIN]
        if is_another_command_running(session, self.call):
            return [_OVERLAPPED]
        processes = running_in(session, self.checkpoint.root)
        return [_BESIDE_PROCESS] if any(p.call_id != self.call.id for p in processes) else []

    def _read(self, digest: str) -> Content | None:
        try:
            return self._contents.get(digest) or self.checkpoint.read(digest)
        except NotFound:
            return None

    async def _delete_rows(self) -> None:
        statement = delete(Edit).where(col(Edit.call_id) == self.call.id)
        await self.database.write(lambda session: session.exec(statement), exclusive=False)

    async def _write_rows(self, changes: Sequence[Change]) -> None:
        def write(rows: list[JsonObject], is_first: bool, session: Session) -> None:
            if is_first:  # An earlier try may have failed halfway.
                session.exec(delete(Edit).where(col(Edit.call_id) == self.call.id))
            session.connection().execute(insert(Edit), rows)

        batches, is_first = self._row_batches(changes), True
        while rows := await asyncio.to_thread(next, batches, None):
            await self.database.write(partial(write, rows, is_first), exclusive=False)
            is_first = False

    def _row_batches(self, changes: Sequence[Change]) -> Iterator[list[JsonObject]]:
        room = _ALL_DIFFS_CHARS
        for start in range(0, len(changes), _ROWS_IN_A_TRANSACTION):
            rows = []
            for change in changes[start : start + _ROWS_IN_A_TRANSACTION]:
                edit = self._edit(change, with_diff=room > 0)
                room -= len(edit.diff)
                rows.append(edit.model_dump())
            yield rows

    def _edit(self, change: Change, *, with_diff: bool) -> Edit:
        edit = Edit.from_change(
            change,
            call_id=self.call.id,
            conversation_id=self.call.conversation_id,
            started_at=self.started_at,
            is_uncertain=self.is_uncertain,
        )
        if detail := self._git_details.get(change.path):
            edit.diff = storable(self.secrets.mask(detail))
        elif diff := diff_of(change, self.checkpoint.root, self._read):
            edit.lines_added, edit.lines_removed = diff.lines_added, diff.lines_removed
            if with_diff:
                edit.diff = diff.for_display(self.secrets, self.permissions.rules, _DIFF_CHARS)
        return edit

    async def _save_contents(self, changes: Sequence[Change]) -> list[str]:
        """Copy the contents to the database, the old ones first. Return any warning."""
        limit = self.permissions.config.limits.undo_megabytes
        sides = {
            "old": ([change.before for change in changes], "some changes cannot be undone"),
            "new": ([change.after for change in changes], "later edits will block an undo"),
        }
        for side, (states, consequence) in sides.items():
            digests = dict.fromkeys(state.digest for state in states if state and state.digest)
            contents = filter(None, map(self._read, digests))
            try:
                await save_in_batches(self.database, self.call.conversation_id, contents, limit)
            except TooLarge:
                excess = f"The {side} contents exceed `limits.undo_megabytes` ({limit:,} MB)"
                return [f"{excess}, so {consequence}."]
        return []


def _within_reach(found: Comparison, workspace: Workspace, is_confined: bool) -> Comparison:
    """Leave out what is off limits to the conversation, such as another user's nested project.

    A command that `is_confined` to a worktree cannot have changed the user's checkout either.
    """

    def is_off_limits(path: str) -> bool:
        is_elsewhere = is_confined and workspace.is_in_another_work_tree(path)
        return is_elsewhere or workspace.is_off_limits(path)

    return Comparison(
        changes=[change for change in found.changes if not is_off_limits(change.path)],
        git=[change for change in found.git if not is_off_limits(change.path)],
        vanished=[path for path in found.vanished if not is_off_limits(path)],
        unreadable=[path for path in found.unreadable if not is_off_limits(path)],
    )


def _describe_gaps(
    changes: Sequence[Change], comparison: Comparison, names: PathNames
) -> list[str]:
    """Say what the command changed that an undo cannot bring back."""
    sentences = []
    if comparison.vanished:
        folders = names.join(comparison.vanished, folders=True)
        sentences.append(f"Deleted build output, which is not saved for undo: {folders}")
    if lost := [change.path for change in changes if is_unsaved(change.before)]:
        sentences.append(
            f"Too large or unreadable to save, so cannot be undone: {names.join(lost)}"
        )
    if comparison.unreadable:
        paths = names.join(comparison.unreadable)
        sentences.append(f"No longer readable, so changes inside are unknown: {paths}")
    return sentences
