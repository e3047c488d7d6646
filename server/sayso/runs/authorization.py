"""Checks who may answer a card, and who may make Sayso ask less."""

from contextlib import suppress

from sqlmodel import Session

from sayso.accounts.members import load_team
from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Conflict, Forbidden, join_with_or
from sayso.domain.statuses import ApprovalKind, ApprovalStatus, Scope
from sayso.projects.contained import check_may_change
from sayso.store.queries import approvals_of, require
from sayso.store.tables import Approval, Conversation, Project
from sayso.store.undo_tables import Undo
from sayso.store.visibility import is_member, may_answer, may_only_tighten, user_as_actor


def project_of(session: Session, conversation: Conversation) -> Project | None:
    return session.get(Project, conversation.project_id) if conversation.project_id else None


def refuse_external(conversation: Conversation, to: str) -> None:
    """Raise if the conversation is an external agent's session, which only that agent drives."""
    if conversation.agent:
        problem = f"This is the session of an agent that runs elsewhere, so it cannot {to}."
        raise Conflict(problem, "use the agent itself", code="is_external")


def why_cannot_answer(session: Session, conversation: Conversation, who: Actor) -> str | None:
    """Say why `who` cannot answer the conversation's cards, or return None if they can."""
    project = project_of(session, conversation)
    if project is None or not (project.second_person or project.names_approvers):
        is_owner = who.user_id == conversation.owner_id
        return None if is_owner else "Only the conversation's owner answers this card."
    owner = user_as_actor(session, conversation.owner_id)
    if not is_member(session, project.id, owner):
        return (
            f"Nobody can answer this card, because {owner.user_name} is no longer a member of this "
            "project. Stop the run, and start a new conversation."
        )
    if may_answer(session, project, owner.user_id, who):
        return None

    team = load_team(session, project.id)
    if not project.names_approvers:
        if team.warning:
            return "Nobody can answer this card, until an administrator adds another member."
        return "In this project, another member has to answer this card."
    others = [name for name in team.approvers if not team.second_person or name != owner.user_name]
    if others:
        return f"In this project, {join_with_or(others)} has to answer this card."
    return "Nobody can answer this card, until an administrator names another approver."


def check_may_overrule_reviews(session: Session, undo: Undo, who: Actor) -> None:
    """Taking back an undo that a review card's answer made is a Keep, and needs the same rights."""
    call_ids = () if undo.is_redo else {call_id for call_id, _ in undo.edits}
    cards = (card for call_id in call_ids for card in approvals_of(session, call_id))
    if any(c.kind is ApprovalKind.REVIEW and c.status is ApprovalStatus.DECLINED for c in cards):
        who.needs(Right.APPROVE, to="bring back what was undone on a review card")
        if why_cannot_answer(session, require(session, Conversation, undo.conversation_id), who):
            problem = "This was undone on a review card that you may not answer."
            raise Forbidden(problem, "run the command again, for a new card", code="needs_approver")


def check_loosening(session: Session, project: Project | None, who: Actor, how: str) -> None:
    """Raise unless `who` may loosen their conversation or project. `how` names the change."""
    who.needs(Right.SETTINGS, to=how)
    if may_only_tighten(session, project, who):
        problem = f"Someone else answers your cards in this project, so you cannot {how}."
        help = "an approver can choose Always allow on a card"
        raise Forbidden(problem, help, code="needs_approver")


def check_may_contain(
    session: Session, conversation: Conversation, scope: Scope, who: Actor
) -> None:
    """Raise unless `who`, answering a card there, may turn the contained mode on for `scope`."""
    who.needs(Right.SETTINGS, to="turn the contained mode on")
    project = project_of(session, conversation)
    if project and scope is Scope.PROJECT:
        check_may_change(session, project, who)
    elif may_only_tighten(session, project, user_as_actor(session, conversation.owner_id)):
        problem = "Someone else answers this conversation's cards, so it has no mode of its own."
        raise Forbidden(problem, "turn it on for the project", code="needs_approver")


def contained_scopes_for(session: Session, card: Approval, who: Actor) -> list[Scope]:
    """List those of the card's scopes that `who` has the right to choose."""
    conversation = require(session, Conversation, card.conversation_id)
    allowed = []
    for scope in map(Scope, card.contained_scopes):
        with suppress(Forbidden):
            check_may_contain(session, conversation, scope, who)
            allowed.append(scope)
    return allowed
