"""Decides whether a saved rule counts, and who may revoke it, from its author's present rights."""

from sqlmodel import Session

from sayso.domain.actors import OPERATOR, Actor, Right
from sayso.domain.errors import Forbidden
from sayso.domain.statuses import Scope
from sayso.domain.verdicts import Policy
from sayso.runs.authorization import project_of
from sayso.store.account_tables import Account
from sayso.store.queries import require
from sayso.store.tables import Conversation, Project, SavedRule
from sayso.store.visibility import is_member, may_answer, may_only_tighten, user_as_actor


def _was_removed(session: Session, user_id: str) -> bool:
    return user_id != OPERATOR and session.get(Account, user_id) is None


def author_name(session: Session, row: SavedRule) -> str:
    """Return the name of the user who saved the rule, even if they have been removed."""
    if _was_removed(session, row.user_id):
        return row.created_by.partition(" (")[0]
    return user_as_actor(session, row.user_id).user_name


def why_allow_is_ignored(
    session: Session, author_id: str, scope: Scope, project: Project | None, owner_id: str
) -> str | None:
    """Say why an allow rule does not count in the runs of `owner_id`, or return None if it does.

    An allow rule answers cards in advance, so it counts only while its author could answer them.
    Deny and ask rules always count: removing a user must never let more through.
    """
    if _was_removed(session, author_id):
        return "Its author has been removed."
    author = user_as_actor(session, author_id)
    name = author.user_name
    if scope is Scope.EVERYWHERE and not author.is_admin:
        return f"{name} is not an administrator."
    if project and not is_member(session, project.id, author):
        return f"{name} is not a member of the project."

    has_reviewers = project is not None and (project.names_approvers or project.second_person)
    if scope is Scope.PROJECT and not has_reviewers:
        return None
    if scope is Scope.EVERYWHERE and author_id != owner_id:
        return None
    if may_answer(session, project, owner_id, author):
        return None
    if project and project.second_person and author_id == owner_id:
        return f"A second person answers the cards of {name}, so it is left out of their own runs."
    if has_reviewers:
        return f"{name} is not an approver of the project."
    return f"{name} does not answer this conversation's cards."


def revoke_refusal(session: Session, row: SavedRule, who: Actor) -> Forbidden | None:
    """Return the error that `who` would get for revoking this rule, or None if they may."""
    try:
        _check_revoke(session, row, who)
    except Forbidden as refusal:
        return refusal
    return None


def _check_revoke(session: Session, row: SavedRule, who: Actor) -> None:
    who.needs(Right.SETTINGS, to="revoke a rule")
    if row.scope is Scope.EVERYWHERE:
        who.require_admin("revoke a rule for everyone")
        return
    if row.policy is Policy.AUTO:
        return

    # Nothing records whether a removed author was an administrator, so assume that they were.
    # A conversation's rule is exempt, since no administrator could see it to revoke it.
    is_orphan = row.scope is Scope.PROJECT and _was_removed(session, row.user_id)
    if is_orphan or user_as_actor(session, row.user_id).is_admin:
        whose = "a removed user" if is_orphan else "an administrator"
        who.require_admin(f"revoke the {row.policy} rule of {whose}")
        return

    if row.conversation_id:
        conversation = require(session, Conversation, row.conversation_id)
        project = project_of(session, conversation)
        may_loosen = may_answer(session, project, conversation.owner_id, who)
    else:
        may_loosen = not may_only_tighten(session, session.get(Project, row.project_id), who)
    if not may_loosen:
        raise Forbidden(
            "Someone else answers these cards, so you cannot revoke this rule.",
            "an administrator can change who answers them, under the project's Members",
            code="needs_approver",
        )
