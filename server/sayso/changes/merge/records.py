"""The transactions of a merge: who may make it, its row as the journal, and its audit entries."""

from dataclasses import dataclass

from sqlmodel import Session, col, select

from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Conflict, Forbidden
from sayso.domain.paths import is_under
from sayso.domain.statuses import ConversationStatus, Decision
from sayso.store.append_only import add_audit_entry
from sayso.store.merge_tables import Merge, MergeStatus, merges_visible_to
from sayso.store.queries import require
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import may_answer
from sayso.store.worktree_tables import Worktree

_OPEN = (MergeStatus.MERGING, MergeStatus.UNDOING)


@dataclass(frozen=True)
class Subject:
    """A worktree, with what the database says about merging it for one user."""

    worktree: Worktree
    project: Project
    conversations: list[Conversation]
    """The conversations that work in it, the oldest first."""
    own_worktrees: list[str]
    """The folders of the user's own worktrees in the project."""
    needs_approval: str | None
    """Why the user may not make the merge. It takes the same right as answering a card."""

    @classmethod
    def load(cls, session: Session, worktree_id: str, who: Actor) -> "Subject":
        worktree = require(session, Worktree, worktree_id)
        project = require(session, Project, worktree.project_id)
        own = select(Worktree.path).where(
            Worktree.project_id == project.id,
            Worktree.owner_id == who.user_id,
            col(Worktree.removed_at).is_(None),
        )
        needs_approval = None
        # An administrator can also merge a worktree that its owner has left behind.
        if not any(
            may_answer(session, project, id, who) for id in (worktree.owner_id, who.user_id)
        ):
            other = "an approver" if project.names_approvers else "another member"
            needs_approval = f"In this project, {other} has to approve a merge."
        elif not who.has(Right.APPROVE):
            needs_approval = "This token needs the `approve` scope to merge."
        conversations = conversations_in(session, worktree_id)
        return cls(worktree, project, conversations, list(session.exec(own)), needs_approval)

    @property
    def conversation(self) -> Conversation | None:
        """The latest conversation in it that takes messages, which a job does not."""
        own = (each for each in self.conversations if not each.parent_id)
        return max(own, key=lambda each: each.updated_at, default=None)

    @property
    def default_message(self) -> str | None:
        return next((each.title for each in self.conversations if each.title), None)

    @property
    def is_busy(self) -> bool:
        return any(each.status is not ConversationStatus.IDLE for each in self.conversations)

    def check_may_merge(self) -> None:
        if self.needs_approval:
            raise Forbidden(self.needs_approval, code="needs_approver")


def conversations_in(session: Session, worktree_id: str) -> list[Conversation]:
    query = select(Conversation).where(Conversation.worktree_id == worktree_id)
    return list(session.exec(query.order_by(col(Conversation.id))))


def open_merges(session: Session, folder: str | None = None) -> list[tuple[Merge, str]]:
    """Return the merges that are under way or were cut off, each with its project's folder."""
    query = select(Merge, Project.path).join(Project, col(Project.id) == Merge.project_id)
    return [
        (merge, path)
        for merge, path in session.exec(query.where(col(Merge.status).in_(_OPEN)))
        if folder in (None, merge.folder) or is_under(path, folder) or is_under(folder, path)
    ]


def visible_merges(
    session: Session, who: Actor, worktree_id: str | None, status: MergeStatus | None
) -> list[Merge]:
    """List merges, the newest first."""
    query = select(Merge).where(merges_visible_to(session, who))
    if worktree_id:
        query = query.where(Merge.worktree_id == worktree_id)
    if status:
        query = query.where(Merge.status == status)
    return list(session.exec(query.order_by(col(Merge.id).desc())))


def requests_for(session: Session, who: Actor) -> list[tuple[Merge, Project]]:
    """List the requests that wait for this user's answer, the oldest first."""
    query = (
        select(Merge, Project, Worktree.owner_id)
        .select_from(Merge)
        .join(Worktree)
        .join(Project)
        .where(Merge.status == MergeStatus.REQUESTED)
        .order_by(col(Merge.id))
    )
    return [
        (merge, project)
        for merge, project, owner_id in session.exec(query).all()
        if may_answer(session, project, owner_id, who)
    ]


def require_status(session: Session, id: str, *wanted: MergeStatus) -> Merge:
    merge = require(session, Merge, id, lock=True)
    if merge.status not in wanted:
        raise Conflict(f"This merge is {merge.status} already.", code="already_settled")
    return merge


def add(session: Session, merge: Merge, who: Actor) -> Merge:
    """Store a new merge or request. It replaces the worktree's earlier request."""
    for earlier in visible_merges(session, who, merge.worktree_id, MergeStatus.REQUESTED):
        decline(session, earlier.id, who, "A later merge replaced this request.")
    session.add(merge)
    if merge.status is MergeStatus.REQUESTED:
        _audit(session, merge, Decision.MERGE_REQUESTED, "was requested", who.name)
    return merge


def decline(session: Session, id: str, who: Actor, note: str | None) -> Merge:
    merge = require_status(session, id, MergeStatus.REQUESTED)
    merge.status, merge.actor, merge.note = MergeStatus.DECLINED, who.name, note
    _audit(session, merge, Decision.DECLINED, "was declined", who.name)
    return merge


def close(session: Session, id: str, *, has_happened: bool) -> Merge:
    """Record how an open merge, or its undo, has ended."""
    merge = require(session, Merge, id, lock=True)
    match merge.status, has_happened:
        case MergeStatus.MERGING, True:
            merge.status = MergeStatus.MERGED
            _audit(session, merge, Decision.MERGED, "was made", merge.actor)
        case MergeStatus.MERGING, False if merge.requested_by:
            merge.status, merge.actor = MergeStatus.REQUESTED, None
            merge.old_commit = merge.new_commit = merge.folder = None
        case MergeStatus.MERGING, False:
            session.delete(merge)
        case MergeStatus.UNDOING, True:
            merge.status = MergeStatus.UNDONE
            _audit(session, merge, Decision.REVERTED, "was undone", merge.undone_by)
        case MergeStatus.UNDOING, False:
            merge.status, merge.undone_by = MergeStatus.MERGED, None
    return merge


def _audit(
    session: Session, merge: Merge, decision: Decision, outcome: str, actor: str | None
) -> None:
    """The entry belongs to the project, whose members share the branch."""
    facts = {"worktree_id", "branch", "into", "work_commit", "old_commit", "new_commit"}
    add_audit_entry(
        session,
        project_id=merge.project_id,
        arguments=merge.model_dump(include=facts),
        decision=decision,
        reason=f"The merge of `{merge.branch}` into `{merge.into}` {outcome}.",
        source=merge.id,
        actor=actor,
    )
