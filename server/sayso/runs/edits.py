"""Takes back one of the model's edits."""

import asyncio
from pathlib import Path

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, NotFound
from sayso.domain.shapes import quoted
from sayso.domain.statuses import Decision, EventType
from sayso.projects.settings import FILES
from sayso.runs.execution import describe
from sayso.runs.ledger import Change, Ledger
from sayso.runs.rights import check_loosening, project_of
from sayso.runs.rulebook import Rulebook
from sayso.store.prepared import Query
from sayso.store.queries import require
from sayso.store.tables import Call, Conversation, Edit
from sayso.tools.atomic_write import write_atomically
from sayso.tools.base import ToolFailed
from sayso.tools.patches import Patch
from sayso.tools.text import read_resolved
from sayso.tools.threads import to_the_end
from sayso.tools.turns import turn_at

_UNTOLD = Query(select(Edit).where(Edit.conversation_id == bindparam("id"), col(Edit.is_untold)))


class Edits:
    def __init__(self, ledger: Ledger, rulebook: Rulebook, writing: asyncio.Lock) -> None:
        """`writing` is the lock that the file tools hold."""
        self._ledger = ledger
        self._rulebook = rulebook
        self._writing = writing

    async def revert(self, call_id: str, who: Actor) -> Call:
        async with turn_at(Path((await self._edit_by(call_id)).path)):
            return await to_the_end(self._revert(call_id, who))

    async def _edit_by(self, call_id: str) -> Edit:
        edit = await self._ledger.database.read(
            lambda session: session.exec(select(Edit).where(Edit.call_id == call_id)).first()
        )
        if edit is None:
            raise NotFound(f"There is no edit by the call {quoted(call_id)}.")
        return edit

    async def _revert(self, call_id: str, who: Actor) -> Call:
        def check_right(session: Session) -> None:
            conversation = require(
                session, Conversation, require(session, Call, call_id).conversation_id
            )
            check_loosening(
                session, project_of(session, conversation), who, "change a settings file"
            )

        def record(change: Change) -> Call:
            row, call = (
                change.session.exec(select(Edit).where(Edit.call_id == call_id)).one(),
                require(change.session, Call, call_id),
            )
            row.reverted_by, row.is_untold = who.name, True
            change.audit(
                call, Decision.REVERTED, f"The edit to {row.path} was reverted.", actor=who.name
            )
            change.emit(EventType.CALL, call.id, call.status)
            return call

        async with self._writing:
            edit = await self._edit_by(call_id)
            if edit.reverted_by:
                raise Conflict("This edit is already reverted.", code="already_settled")
            scene = await self._rulebook.of_conversation(edit.conversation_id)
            if scene.folder is None:
                raise NotFound("This conversation has no project.")
            scene.folder.resolve(edit.path)
            if edit.path in scene.rules.protected or edit.path.endswith(FILES):
                await self._ledger.database.read(check_right)
            patch = Patch(
                edit.path, edit.start or 0, edit.old, edit.new or b"", edit.after or "", edit.diff
            )
            try:
                await asyncio.to_thread(_undo, patch)
            except (OSError, ToolFailed) as error:
                raise Conflict(
                    f"Nothing was reverted: {describe(error)}", code="files_changed"
                ) from None
            return await self._ledger.change(edit.conversation_id, record)


def _undo(patch: Patch) -> None:
    content = read_resolved(path := Path(patch.path))
    if (start := patch.place_in(content)) is None:
        problem = f"That part of {path.name} has been changed again, so nothing was reverted."
        raise Conflict(problem, "revert the later edits first", code="files_changed")
    if patch.old is None:
        path.unlink()
    else:
        write_atomically(
            path, content[:start] + patch.old + content[start + len(patch.new) :], replacing=content
        )


def note_of_revert(edit: Edit, call: Call) -> str:
    return f"[The user reverted your edit to {edit.path}, the call {call.tool_use_id}.]"


def news_of_reverts(change: Change) -> str | None:
    """For the model, once. It would otherwise go on from files that are not as it left them."""
    lines = []
    for edit in _UNTOLD.all(change.session, id=change.conversation.id):
        edit.is_untold = False
        lines.append(note_of_revert(edit, require(change.session, Call, edit.call_id)))
    return "\n".join(lines) or None
