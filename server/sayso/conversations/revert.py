"""Reverts a call's changes to files for a user, and tells the model that this was done."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sqlmodel import Session, select

from sayso.agent.executor import describe_error
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, Forbidden, NotFound
from sayso.domain.shapes import quoted
from sayso.domain.statuses import Decision, EventType
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.projects.settings import SETTINGS_FILES
from sayso.runs.authorization import check_loosening, project_of
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.contents import Content, digest_of, save_contents
from sayso.store.queries import require
from sayso.store.tables import Call, Conversation, Edit
from sayso.tools.base import ToolFailed
from sayso.tools.fs.locks import FileLocks
from sayso.tools.fs.threads import run_to_completion
from sayso.tools.fs.undo import RevertPlan, apply_reverts, load_edit_contents, plan_revert


class Reverter:
    """Reverts calls. It checks the user's rights, holds the files' locks and keeps the record."""

    def __init__(
        self, ledger: Ledger, permission_loader: PermissionLoader, locks: FileLocks
    ) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._permission_loader = permission_loader
        self._locks = locks

    async def revert(self, call_id: str, who: Actor) -> Call:
        """Revert every file that the call changed, or raise Conflict and change none."""
        edits = await self._database.read(partial(_unreverted_edits, call_id))
        conversation_id = edits[0].conversation_id
        permissions = await self._permission_loader.for_conversation(conversation_id)
        if permissions.folder is None:
            raise NotFound("This conversation has no project.")
        protected = permissions.rules.protected
        if any(edit.path in protected or edit.path.endswith(SETTINGS_FILES) for edit in edits):
            await self._database.read(partial(_check_may_change_settings, conversation_id, who))

        async with self._locks.hold(*(Path(edit.path) for edit in edits)):
            # The call, or another revert, may have held the locks meanwhile.
            edits = await self._database.read(partial(_unreverted_edits, call_id))
            reverts = await self._plan(edits, permissions)
            await self._save_current_contents(edits, reverts, permissions)
            return await run_to_completion(self._apply(edits[0], reverts, who))

    async def _plan(
        self, edits: Sequence[Edit], permissions: PermissionContext
    ) -> list[RevertPlan]:
        reverts, obstacles, help = [], [], None
        for edit in edits:
            saved = await self._database.read(partial(load_edit_contents, edit=edit))
            try:
                if permissions.workspace.resolve(edit.path) != Path(edit.path):
                    raise ToolFailed("A link has taken its place, or that of a folder above it.")
                reverts.append(
                    await asyncio.to_thread(plan_revert, edit, saved, permissions.environment)
                )
            except (OSError, ToolFailed, Forbidden) as error:
                name = permissions.workspace.relative(Path(edit.path))
                if isinstance(error, OSError):
                    obstacles.append(f"{name}: {error.strerror}.")
                else:
                    obstacles.append(f"{name}: {error.problem}")
                    help = help or error.help
        if obstacles:
            problem = " ".join(["Nothing was reverted.", *obstacles])
            raise Conflict(problem, help, code="files_changed")
        return reverts

    async def _save_current_contents(
        self, edits: Sequence[Edit], reverts: Sequence[RevertPlan], permissions: PermissionContext
    ) -> None:
        """Commit the contents that the revert will replace, since it is a change too."""

        def pack(revert: RevertPlan) -> tuple[Content | None, str | None]:
            content = None if revert.current is None else Content.pack(revert.current)
            return content, digest_of(revert.wanted)

        packed = {
            edit.path: await asyncio.to_thread(pack, revert)
            for edit, revert in zip(edits, reverts, strict=True)
            if revert.current != revert.wanted
        }

        def save(tx: Transaction) -> None:
            contents = [content for content, _ in packed.values() if content]
            limit = permissions.config.limits.undo_megabytes
            save_contents(tx.session, tx.conversation.id, contents, limit)
            for row in _edits_of(tx.session, edits[0].call_id):
                if row.path in packed:
                    row.reverted_to = packed[row.path][1]

        await self._ledger.commit(edits[0].conversation_id, save)

    async def _apply(self, edit: Edit, reverts: Sequence[RevertPlan], who: Actor) -> Call:
        try:
            await asyncio.to_thread(apply_reverts, reverts)
        except (OSError, ToolFailed) as error:
            problem = f"Nothing was reverted. {describe_error(error)}"
            raise Conflict(problem, code="files_changed") from None
        return await self._ledger.commit(edit.conversation_id, partial(_record, edit.call_id, who))


def _edits_of(session: Session, call_id: str) -> list[Edit]:
    return list(session.exec(select(Edit).where(Edit.call_id == call_id).order_by(Edit.path)))


def _unreverted_edits(call_id: str, session: Session) -> list[Edit]:
    edits = _edits_of(session, call_id)
    if not edits:
        raise NotFound(f"There is no edit by the call {quoted(call_id)}.")
    if unreverted := [edit for edit in edits if not edit.reverted_by]:
        return unreverted
    raise Conflict("This edit is already reverted.", code="already_settled")


def _check_may_change_settings(conversation_id: str, who: Actor, session: Session) -> None:
    project = project_of(session, require(session, Conversation, conversation_id))
    check_loosening(session, project, who, "change a settings file")


def _record(call_id: str, who: Actor, tx: Transaction) -> Call:
    call = tx.call(call_id)
    for edit in _unreverted_edits(call_id, tx.session):
        edit.reverted_by, edit.is_untold = who.name, True
        reason = f"The edit to {edit.path} was reverted."
        tx.audit(call, Decision.REVERTED, reason, actor=who.name)
    tx.emit(EventType.CALL, call.id, call.status)
    return call
