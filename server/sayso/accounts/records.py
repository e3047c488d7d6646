"""Writes the audit log's entries about users, tokens, grants and members."""

from sqlmodel import Session

from sayso.domain.statuses import Decision
from sayso.domain.values import JsonObject
from sayso.store.append_only import add_audit_entry


def audit_access(
    session: Session,
    actor: str,
    reason: str,
    facts: JsonObject | None = None,
    project_id: str | None = None,
) -> None:
    add_audit_entry(
        session,
        project_id=project_id,
        arguments=facts or {},
        decision=Decision.ACCESS_CHANGED,
        reason=reason,
        actor=actor,
    )
