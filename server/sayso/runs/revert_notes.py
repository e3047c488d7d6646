"""Tells the model which of its edits a user has reverted."""

from sqlmodel import col, select

from sayso.runs.ledger import Transaction
from sayso.store.queries import require
from sayso.store.tables import Call, Edit


def note_of_revert(edit: Edit, call: Call) -> str:
    return f"[The user reverted your edit to {edit.path}, the call {call.tool_use_id}.]"


def news_of_reverts(tx: Transaction) -> str | None:
    """The reverts that the model has yet to hear of. Each is returned once."""
    lines = []
    untold = select(Edit).where(Edit.conversation_id == tx.conversation.id, col(Edit.is_untold))
    for edit in tx.session.exec(untold).all():
        edit.is_untold = False
        lines.append(note_of_revert(edit, require(tx.session, Call, edit.call_id)))
    return "\n".join(lines) or None
