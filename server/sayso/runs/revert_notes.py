"""Tells the model which of its changes a user has undone, or has brought back."""

from collections.abc import Callable, Sequence

from sqlalchemy import bindparam
from sqlmodel import Session, col, or_, select

from sayso.domain.changes import real_path
from sayso.domain.values import pluralize
from sayso.runs.ledger import Transaction
from sayso.store.edit_tables import Edit
from sayso.store.tables import Call, Conversation

_PATHS_PER_CALL = 20
_CALLS_PER_NOTE = 50


def list_paths(edits: Sequence[Edit], is_hidden: Callable[[str], bool] = lambda _: False) -> str:
    """Name the edits' paths on one line. A command chose the names, so odd ones are quoted."""
    paths = [edit.path for edit in edits[:_PATHS_PER_CALL] if not is_hidden(real_path(edit.path))]
    if not paths:
        return pluralize(len(edits), "path")
    listed = ", ".join(path if path.isprintable() else repr(path) for path in paths)
    more = len(edits) - len(paths)
    return f"{listed} and {more:,} more" if more else listed


# Every run starts with this query, and building it takes longer than running it.
_JOBS = select(Conversation.id).where(Conversation.root_id == bindparam("id"))
_UNTOLD_EDITS = (
    select(Edit)
    .where(or_(Edit.conversation_id == bindparam("id"), col(Edit.conversation_id).in_(_JOBS)))
    .where(col(Edit.is_untold))
    .order_by(Edit.call_id, Edit.path)
)


def untold_edits(session: Session, conversation_id: str) -> Sequence[Edit]:
    """Find the edits, of the conversation or its jobs, whose undo the model does not know of."""
    return session.exec(_UNTOLD_EDITS, params={"id": conversation_id}).all()


def take_revert_notes(tx: Transaction, is_hidden: Callable[[str], bool]) -> str | None:
    """Return notes on the undos that the model does not know of, and mark them as told.

    `is_hidden` picks the paths that the model may not read, which are counted and not named.
    """
    groups: dict[tuple[str, bool], list[Edit]] = {}
    for edit in untold_edits(tx.session, tx.conversation.id):
        edit.is_untold = False
        is_reverted = edit.reverted_by is not None
        if is_reverted or edit.told_at is not None:  # Otherwise it never heard of the undo.
            edit.told_at = tx.conversation.last_event + 1
            groups.setdefault((edit.call_id, is_reverted), []).append(edit)

    lines = [
        _note(tx, tx.call(call_id), edits, list_paths(edits, is_hidden))
        for (call_id, _), edits in list(groups.items())[:_CALLS_PER_NOTE]
    ]
    if more := len(groups) - len(lines):
        lines.append(f"[The user did likewise with {more:,} later calls. Read files afresh.]")
    return "\n".join(lines) or None


def _note(tx: Transaction, call: Call, edits: Sequence[Edit], paths: str) -> str:
    did = "reverted" if edits[0].reverted_by else "brought back"
    if call.conversation_id != tx.conversation.id:
        return f"[The user {did} a job's edit to {paths}.]"
    return f"[The user {did} your edit to {paths}, the call {call.tool_use_id}.]"
