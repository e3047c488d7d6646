"""Tells the model which of its edits a user has reverted."""

from sqlmodel import col, select

from sayso.runs.ledger import Transaction
from sayso.store.tables import Call, Edit


def revert_note(edit: Edit, call: Call) -> str:
    return f"[The user reverted your edit to {edit.path}, the call {call.tool_use_id}.]"


def take_revert_notes(tx: Transaction) -> str | None:
    """Return notes on the reverts that the model does not know of, and mark them as told."""
    lines = []
    untold = select(Edit).where(Edit.conversation_id == tx.conversation.id, col(Edit.is_untold))
    for edit in tx.session.exec(untold).all():
        edit.is_untold = False
        lines.append(revert_note(edit, tx.call(edit.call_id)))
    return "\n".join(lines) or None
