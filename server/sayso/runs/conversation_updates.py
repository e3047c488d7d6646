"""Changes a conversation's title, model and settings, and audits each change."""

from sqlmodel import Session

from sayso.domain.statuses import Decision, EventType
from sayso.domain.values import JsonObject, now
from sayso.runs.ledger import Transaction
from sayso.store.append_only import add_audit_entry
from sayso.store.tables import Conversation


def update_conversation(tx: Transaction, values: JsonObject, actor: str | None) -> None:
    conversation = tx.conversation
    current = conversation.model_dump(include=set(values))
    if before := {key: value for key, value in current.items() if value != values[key]}:
        conversation.sqlmodel_update(values)
        conversation.version += 1
        conversation.updated_at = now()
        tx.emit(EventType.CONVERSATION, conversation.id)
        audit_settings(tx.session, conversation, before, actor)


def audit_settings(
    session: Session, conversation: Conversation, before: JsonObject, actor: str | None
) -> None:
    add_audit_entry(
        session,
        project_id=conversation.project_id,
        conversation_id=conversation.id,
        arguments={"before": before, "after": conversation.model_dump(include=set(before))},
        decision=Decision.SETTINGS_CHANGED,
        reason=f"The conversation's {' and '.join(sorted(before))} changed.",
        actor=actor,
    )
