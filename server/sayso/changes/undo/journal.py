"""The transactions of an undo. Its row is stored before any file changes, and completed after."""

from collections.abc import Sequence
from functools import partial

from sqlmodel import Session, col, delete, select

from sayso.changes.undo.targets import load_edits
from sayso.domain.errors import Conflict
from sayso.domain.paths import is_under
from sayso.domain.statuses import CallStatus, ConversationStatus, Decision, EventType
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.revert_notes import list_paths
from sayso.store.checkouts import ITS_WORKTREE, WORKING_FOLDER
from sayso.store.edit_tables import Edit
from sayso.store.queries import require
from sayso.store.tables import Call, Conversation, Project, Run
from sayso.store.undo_tables import Undo
from sayso.store.worktree_tables import Worktree


def open_undos(session: Session, folder: str | None = None) -> list[Undo]:
    """Return the undos that are under way, or that a crash cut off."""
    undos = session.exec(select(Undo).where(~col(Undo.is_done)))
    return [undo for undo in undos if folder is None or _overlap(undo.folder, folder)]


def _overlap(folder: str, other: str) -> bool:
    return is_under(folder, other) or is_under(other, folder)


def done_undos(conversation_id: str, session: Session) -> list[Undo]:
    query = select(Undo).where(Undo.conversation_id == conversation_id, col(Undo.is_done))
    return list(session.exec(query.order_by(col(Undo.id).desc())))


def discard(undo_id: str, session: Session) -> None:
    session.exec(delete(Undo).where(col(Undo.id) == undo_id, ~col(Undo.is_done)))


def check_no_command_runs(folder: str, session: Session) -> None:
    """Raise Conflict while a command runs in the folder, since it would get the undo's changes."""
    running = (
        select(Call.id, Call.intent, WORKING_FOLDER)
        .select_from(Conversation)
        .join(Project)
        .outerjoin(Worktree, ITS_WORKTREE)
        .join(Run, col(Run.conversation_id) == Conversation.id)
        .join(Call, col(Call.run_id) == Run.id)
        .where(Conversation.status == ConversationStatus.RUNNING, col(Run.ended_at).is_(None))
        .where(Call.status == CallStatus.RUNNING)
    )
    for _, intent, path in session.exec(running):
        if (intent or {}).get("checkpoint") and _overlap(path, folder):
            problem = "Nothing was undone, because a command is running in this project."
            raise Conflict(problem, "wait for it, or stop it", code="busy")


def complete(ledger: Ledger, undo_id: str, session: Session) -> Undo:
    """Mark the undo and its edits as done, with their audit entries and events."""
    undo = require(session, Undo, undo_id, lock=True)
    edits = load_edits(session, undo.edits + undo.opposite_edits)
    by_call: dict[str, list[Edit]] = {}
    for edit in edits:
        by_call.setdefault(edit.call_id, []).append(edit)

    calls: dict[str, list[Call]] = {}
    for call in _with_parent_calls(session, list(by_call)):
        calls.setdefault(call.conversation_id, []).append(call)
    for id in sorted(calls):  # A fixed order of locks avoids deadlocks.
        conversation = require(session, Conversation, id, lock=True)
        ledger.within(session, conversation, partial(_record, undo, calls[id], by_call))

    undo.is_done = True
    if undo.reverts_id:
        require(session, Undo, undo.reverts_id).reverted_by = undo.actor
    return undo


def _with_parent_calls(session: Session, call_ids: Sequence[str]) -> list[Call]:
    """Add the calls that started these calls' jobs, so that their conversations get an event."""
    calls = {id: require(session, Call, id) for id in call_ids}
    pending = {call.conversation_id for call in calls.values()}
    while pending:
        job = require(session, Conversation, pending.pop())
        if job.parent_id:
            starter = select(Call).where(
                Call.conversation_id == job.parent_id, Call.job_id == job.id
            )
            calls |= {call.id: call for call in session.exec(starter)}
            pending.add(job.parent_id)
    return list(calls.values())


def _record(undo: Undo, calls: list[Call], by_call: dict[str, list[Edit]], tx: Transaction) -> None:
    opposite_calls = {call_id for call_id, _ in undo.opposite_edits}
    for call in calls:
        position = tx.emit(EventType.CALL, call.id, call.status)
        edits = by_call.get(call.id, [])
        comes_back = undo.is_redo != (call.id in opposite_calls)
        for edit in edits:
            edit.reverted_by = None if comes_back else undo.actor
            edit.undo_id = None if comes_back else undo.id
            if comes_back and undo.reverts_id:  # Bringing a change back is a Keep.
                edit.kept_by = undo.actor
            edit.is_untold = undo.tells_model
            if not undo.tells_model:
                edit.told_at = position
        if edits:
            done = "brought back" if comes_back else "reverted"
            reason = f"The edit to {list_paths(edits)} was {done}."
            tx.audit(call, Decision.REVERTED, reason, actor=undo.actor, source=undo.id)
