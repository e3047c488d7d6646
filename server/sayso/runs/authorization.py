"""Checks who may answer a card, and who may make Sayso ask less."""

from sqlmodel import Session

from sayso.accounts.members import load_team
from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Forbidden, join_with_or
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import may_answer, may_only_tighten, user_as_actor


def project_of(session: Session, conversation: Conversation) -> Project | None:
    return session.get(Project, conversation.project_id) if conversation.project_id else None


def why_cannot_answer(session: Session, conversation: Conversation, who: Actor) -> str | None:
    """Say why `who` cannot answer the conversation's cards, or return None if they can."""
    project = project_of(session, conversation)
    if may_answer(session, project, conversation.owner_id, who):
        return None
    if project is None or not (project.second_person or project.names_approvers):
        return "Only the conversation's owner answers this card."
    owner = user_as_actor(session, conversation.owner_id)
    if not project.names_approvers:
        return "In this project, another member has to answer this card."
    names = load_team(session, project.id).approvers
    if others := [name for name in names if not project.second_person or name != owner.user_name]:
        return f"In this project, {join_with_or(others)} has to answer this card."
    return "Nobody can answer this card, until an administrator names another approver."


def check_loosening(session: Session, project: Project | None, who: Actor, how: str) -> None:
    """Raise unless `who` may loosen their conversation or project. `how` names the change."""
    who.needs(Right.SETTINGS, to=how)
    if may_only_tighten(session, project, who):
        problem = f"Someone else answers your cards in this project, so you cannot {how}."
        help = "an approver can choose Always allow on a card"
        raise Forbidden(problem, help, code="needs_approver")
