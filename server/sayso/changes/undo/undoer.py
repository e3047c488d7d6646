"""Undoes what calls changed, all or nothing.

1. `targets.py` finds the recorded changes, and `plan.py` turns them into steps.
2. What the steps replace is saved, and they are committed as an `Undo` row.
3. `steps.py` takes them on disk.
4. `journal.py` marks the row as done. One that an error or a crash leaves open is rolled back.
"""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from sqlmodel import Session

from sayso.changes.undo import journal as journal
from sayso.changes.undo.contents import UndoContents
from sayso.changes.undo.plan import UndoPlan, plan_undo
from sayso.changes.undo.steps import contents_for, take_steps, take_steps_back
from sayso.changes.undo.targets import (
    Selection,
    Target,
    conversation_of,
    keys_of,
    select_changes,
    steps_of,
    stored_step,
)
from sayso.domain.actors import Actor
from sayso.domain.changes import Change, PathKind, stored_path
from sayso.domain.errors import Conflict, NotFound, SaysoError, StorageFailed
from sayso.domain.values import new_id
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.policy.protected import AGENT_SETTINGS
from sayso.projects.settings import SETTINGS_FILES
from sayso.runs.authorization import check_loosening, check_may_overrule_reviews, project_of
from sayso.runs.ledger import Ledger
from sayso.store.contents import save_in_batches
from sayso.store.queries import require
from sayso.store.tables import Conversation
from sayso.store.undo_tables import Undo
from sayso.tools.base import ToolFailed
from sayso.tools.fs.locks import FileLocks
from sayso.tools.fs.threads import run_to_completion

log = logging.getLogger(__name__)


class Undoer:
    """Plans and applies undos. It checks the user's rights, and keeps the record."""

    def __init__(
        self, ledger: Ledger, permission_loader: PermissionLoader, locks: FileLocks
    ) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._permission_loader = permission_loader
        self._environment = permission_loader.scopes.environment
        self._locks = locks

    async def plan(self, target: Target, who: Actor | None = None) -> UndoPlan:
        """Say what `apply` would do now, and what stands in its way. Nothing is changed."""
        conversation_id, permissions = await self._load(target)
        selection = await self._select(target, who, conversation_id, permissions)
        async with self._contents(selection.changes) as contents:
            return await asyncio.to_thread(plan_undo, selection, permissions, contents)

    async def apply(
        self,
        target: Target,
        who: Actor | str,
        *,
        tell_model: bool = True,
        by_call: str | None = None,
    ) -> Undo:
        """Undo all of the target, or raise Conflict and change nothing.

        A `who` that is only a name has already been allowed to, by the gate or on a review card.
        Its rights are not checked, and it can undo a call that has no result yet. `by_call` is
        the model's `undo` call, whose result tells the model.
        """
        conversation_id, permissions = await self._load(target)
        folder = str(permissions.workspace.root)
        async with self._locks.hold_folder(folder):
            await self._roll_back_open_undos(folder)
            await self._database.read(partial(journal.check_no_command_runs, folder))
            user = who if isinstance(who, Actor) else None
            selection = await self._select(target, user, conversation_id, permissions)
            paths = (Path(change.path) for change in selection.changes)
            async with self._locks.hold_here(paths), self._contents(selection.changes) as contents:
                plan = await asyncio.to_thread(plan_undo, selection, permissions, contents)
                plan.raise_for_obstacles()
                earlier = selection.reverts
                undo = Undo(
                    id=new_id("undo"),
                    conversation_id=conversation_id,
                    folder=folder,
                    actor=who.name if isinstance(who, Actor) else who,
                    edits=keys_of(selection.edits),
                    opposite_edits=keys_of(selection.opposite_edits),
                    call_id=by_call,
                    steps=[*map(stored_step, plan.changes)],
                    is_redo=earlier is not None and not earlier.is_redo,
                    tells_model=tell_model and not by_call,
                    reverts_id=earlier.id if earlier else None,
                )
                limit = permissions.config.limits.undo_megabytes
                with _as_conflict():
                    needed = contents_for(plan.changes, contents)
                    await save_in_batches(self._database, conversation_id, needed, limit)
                    return await run_to_completion(self._carry_out(undo, contents))

    async def history(self, conversation_id: str) -> list[Undo]:
        """List a conversation's undos, newest first."""
        return await self._database.read(partial(journal.done_undos, conversation_id))

    async def settle(self, folder: Path | str) -> None:
        """Wait for an undo that is under way in the folder, or roll back one that was cut off."""
        for undo in await self._database.read(partial(journal.open_undos, folder=str(folder))):
            if os.path.isdir(undo.folder):
                async with self._locks.hold_folder(undo.folder):
                    await self._roll_back_open_undos(undo.folder)

    async def recover(self) -> None:
        """Roll back the undos that a crash cut off, in the folders that this process reaches."""
        scope = self._permission_loader.worker_scope
        for folder in {undo.folder for undo in await self._database.read(journal.open_undos)}:
            try:
                if scope.has_folder(folder):
                    await self.settle(folder)
            except (OSError, SaysoError) as error:
                log.error("An undo in %s is still open. %s", folder, error)

    async def _load(self, target: Target) -> tuple[str, PermissionContext]:
        id = await self._database.read(partial(conversation_of, target=target))
        permissions = await self._permission_loader.for_conversation(id)
        if permissions.folder is None:
            raise NotFound("This conversation has no project.")
        if not permissions.folder.root.is_dir():
            raise NotFound(f"The project's folder {permissions.folder.root} no longer exists.")
        return id, permissions

    async def _select(
        self,
        target: Target,
        who: Actor | None,
        conversation_id: str,
        permissions: PermissionContext,
    ) -> Selection:
        def select(session: Session) -> Selection:
            selection = select_changes(session, target, str(permissions.workspace.root))
            if who and selection.is_of_open_call:
                help = "answer its card, or stop the run"
                raise Conflict("This call has not ended.", help, code="busy")
            if who and any(_is_setting(change, permissions) for change in selection.changes):
                project = project_of(session, require(session, Conversation, conversation_id))
                check_loosening(session, project, who, "change a settings file")
            if who and selection.reverts:
                check_may_overrule_reviews(session, selection.reverts, who)
            return selection

        return await self._database.read(select)

    def _contents(self, changes: Sequence[Change]) -> AbstractAsyncContextManager[UndoContents]:
        return UndoContents.open(self._database, self._environment, changes)

    async def _carry_out(self, undo: Undo, contents: UndoContents) -> Undo:
        await self._database.write(lambda session: session.add(undo), exclusive=False)
        try:
            # A command that starts from now on waits in `settle`. This finds any earlier one.
            await self._database.read(partial(journal.check_no_command_runs, undo.folder))
        except SaysoError:
            await self._database.write(partial(journal.discard, undo.id), exclusive=False)
            raise

        try:
            await asyncio.to_thread(take_steps, undo, contents, self._environment)
        except Exception:
            await self._roll_back(undo, contents)
            raise

        try:
            complete = partial(journal.complete, self._ledger, undo.id)
            return await self._database.write(complete, exclusive=False)
        except Exception:
            # Over a network, a commit can succeed though its response is lost.
            stored = await self._database.read(lambda session: session.get(Undo, undo.id))
            if stored and stored.is_done:
                return stored
            await self._roll_back(undo, contents)
            raise

    async def _roll_back_open_undos(self, folder: str) -> None:
        """The caller holds the folder's lock, so no process is working on these."""
        for undo in await self._database.read(journal.open_undos):
            if undo.folder == folder:
                log.warning("An undo in %s was cut off, and is being rolled back.", folder)
                async with self._contents(steps_of(undo)) as contents:
                    await run_to_completion(self._roll_back(undo, contents))

    async def _roll_back(self, undo: Undo, contents: UndoContents) -> None:
        """The row stays open if this raises, so that it is tried again."""
        await asyncio.to_thread(take_steps_back, undo, contents, self._environment)
        with suppress(StorageFailed):  # Rolling it back again later changes nothing.
            await self._database.write(partial(journal.discard, undo.id), exclusive=False)


def _is_setting(change: Change, permissions: PermissionContext) -> bool:
    """Whether the path holds rules or hooks. A link in place of their folder would, too."""
    if change.path in permissions.rules.protected or change.path.endswith(SETTINGS_FILES):
        return True
    is_link = any(state and state.kind is PathKind.LINK for state in (change.before, change.after))
    return is_link and os.path.basename(change.path) in AGENT_SETTINGS


@contextmanager
def _as_conflict() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{stored_path(str(error.filename))}: " if error.filename else ""
        problem = f"Nothing was undone. {where}{error.strerror}."
        raise Conflict(problem, code="files_changed") from None
    except (ToolFailed, Conflict) as error:
        if error.code == "busy":
            raise
        problem = f"Nothing was undone. {error.problem}"
        raise Conflict(problem, error.help, code="files_changed") from None
