"""Turns the contained mode on or off for a project, and audits the change."""

from sqlmodel import Session

from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Forbidden
from sayso.domain.statuses import Decision
from sayso.store.append_only import add_audit_entry
from sayso.store.tables import Project
from sayso.store.visibility import is_member, may_only_tighten


def check_may_change(session: Session, project: Project, who: Actor) -> None:
    """Raise unless `who` may choose for every member, which includes their own runs.

    Turning the mode off counts too, since it ends the review of commands that a rule allows.
    """
    who.needs(Right.SETTINGS, to="change a project's mode")
    if not is_member(session, project.id, who):
        problem = "You are not a member of this project, so you cannot change its mode."
        raise Forbidden(problem, "ask an administrator to make you one")
    if may_only_tighten(session, project, who) and not who.is_admin:
        problem = "Someone else answers your cards in this project, so you cannot change its mode."
        raise Forbidden(problem, "an administrator can", code="needs_approver")


def set_contained(
    session: Session, project: Project, on: bool, who: Actor, conversation_id: str | None = None
) -> None:
    """Store the choice. `conversation_id` is the conversation on whose card it was made."""
    check_may_change(session, project, who)
    if project.contained == on:
        return
    project.contained = on
    add_audit_entry(
        session,
        project_id=project.id,
        conversation_id=conversation_id,
        arguments={"before": {"contained": not on}, "after": {"contained": on}},
        decision=Decision.SETTINGS_CHANGED,
        reason=f"The contained mode was turned {'on' if on else 'off'} for the project.",
        actor=who.name,
    )
