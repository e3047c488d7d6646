"""Decides which rows a user can see, and whose cards they can answer."""

from sqlalchemy import ColumnElement, true
from sqlmodel import Session, and_, col, or_, select

from sayso.domain.actors import FIRST_ADMIN, OPERATOR, Actor
from sayso.domain.grants import GrantKind, Grants
from sayso.domain.statuses import Scope
from sayso.store.account_tables import Account, Grant, Member
from sayso.store.audit_tables import AuditEntry
from sayso.store.tables import Approval, Conversation, Project, SavedRule
from sayso.store.worktree_tables import Worktree

Condition = ColumnElement[bool]


def user_as_actor(session: Session, user_id: str) -> Actor:
    """Look a user up by id. A removed user becomes an actor who is a member of nothing."""
    if user_id == OPERATOR:
        return FIRST_ADMIN
    account = session.get(Account, user_id)
    name = account.name if account else "a removed user"
    return Actor(name, "", user_id, name, bool(account and account.is_admin))


def grants_of(session: Session, who: Actor) -> Grants:
    """Read what this user may use of the server's git and MCP credentials."""
    if who.is_admin:
        return Grants(who.user_name, is_admin=True)
    query = select(Grant).where(Grant.user_id == who.user_id).order_by(col(Grant.target))
    rows = session.exec(query).all()
    return Grants(
        who.user_name,
        git=tuple(row.target for row in rows if row.kind == GrantKind.GIT),
        mcp=tuple(row.target for row in rows if row.kind == GrantKind.MCP),
        project_folders=tuple(session.exec(select(Project.path))),
    )


def projects_visible_to(who: Actor) -> Condition:
    """Match the user's projects. An administrator is a member of every project."""
    joined = select(Member.project_id).where(Member.user_id == who.user_id)
    return true() if who.is_admin else col(Project.id).in_(joined)


def is_member(session: Session, project_id: str, who: Actor) -> bool:
    return who.is_admin or session.get(Member, (project_id, who.user_id)) is not None


def owner_is_member(table: type[Conversation | Worktree]) -> Condition:
    """Match the rows whose owner is a member of their project."""
    owner = col(table.owner_id)
    joined = select(Member).where(Member.project_id == table.project_id, Member.user_id == owner)
    admins = select(Account.id).where(col(Account.is_admin))
    return or_(owner == OPERATOR, owner.in_(admins), joined.exists().correlate(table))


def of_members_in(project_ids: list[str]) -> Condition:
    """Match the conversations in these projects, except those of former members."""
    return and_(col(Conversation.project_id).in_(project_ids), owner_is_member(Conversation))


def may_answer(session: Session, project: Project | None, owner_id: str, who: Actor) -> bool:
    """Whether `who` may answer the cards of a conversation that `owner_id` owns."""
    is_own = owner_id == who.user_id
    if project is None or not (project.second_person or project.names_approvers):
        return is_own
    if is_own and project.second_person:
        return False
    if project.names_approvers:
        member = session.get(Member, (project.id, who.user_id))
        return bool(member and member.approves)
    return is_member(session, project.id, who)


def may_only_tighten(session: Session, project: Project | None, who: Actor) -> bool:
    """Whether the user may not answer their own cards, and so may not loosen the rules either."""
    return not may_answer(session, project, who.user_id, who)


def approver_project_ids(session: Session, who: Actor) -> list[str]:
    """Return the projects in which this user answers other people's cards."""
    guarded = or_(col(Project.second_person), col(Project.names_approvers))
    projects = session.exec(select(Project).where(guarded)).all()
    return [project.id for project in projects if may_answer(session, project, "", who)]


def owned_by(who: Actor) -> Condition:
    return col(Conversation.owner_id) == who.user_id


def worktrees_visible_to(who: Actor) -> Condition:
    """Match the user's worktrees. An administrator also sees those that their owners have left."""
    is_own = col(Worktree.owner_id) == who.user_id
    if who.is_admin:
        is_used = select(Conversation.id).where(Conversation.worktree_id == Worktree.id).exists()
        is_mine = or_(is_own, ~is_used.correlate(Worktree))
    else:
        joined = select(Member.project_id).where(Member.user_id == who.user_id)
        is_mine = and_(is_own, col(Worktree.project_id).in_(joined))
    return and_(col(Worktree.is_ready), is_mine)


def cards_visible_to(session: Session, who: Actor) -> Condition:
    """Match the conversations whose cards the user sees. An approver sees only the cards."""
    if projects := approver_project_ids(session, who):
        return or_(owned_by(who), of_members_in(projects))
    return owned_by(who)


def rules_visible_to(who: Actor) -> Condition:
    """Match the saved rules that the user sees, including any they saved as an approver."""
    return or_(
        col(SavedRule.scope) == Scope.EVERYWHERE,
        and_(col(SavedRule.scope) == Scope.CONVERSATION, col(SavedRule.user_id) == who.user_id),
        col(SavedRule.project_id).in_(select(Project.id).where(projects_visible_to(who))),
        col(SavedRule.conversation_id).in_(select(Conversation.id).where(owned_by(who))),
    )


def audit_entries_visible_to(session: Session, who: Actor) -> Condition:
    """Match the entries that the user sees. The log is for oversight, so an admin sees all."""
    if who.is_admin:
        return true()
    cards = select(Approval.call_id).join(Conversation)
    cards = cards.where(col(Conversation.project_id).in_(approver_project_ids(session, who)))
    return or_(
        col(AuditEntry.conversation_id).in_(select(Conversation.id).where(owned_by(who))),
        col(AuditEntry.call_id).in_(cards),
        and_(
            col(AuditEntry.conversation_id).is_(None),
            col(AuditEntry.project_id).in_(select(Project.id).where(projects_visible_to(who))),
        ),
    )
