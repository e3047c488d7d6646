"""Checks that a user may see a resource."""

from typing import Any

from sqlmodel import Session, col, select

from sayso.domain.actors import Actor
from sayso.store.gate_tables import GateRequest
from sayso.store.merge_tables import Merge, merges_visible_to
from sayso.store.process_tables import Process
from sayso.store.queries import no_such_row
from sayso.store.tables import (
    Approval,
    Artifact,
    Call,
    Conversation,
    Project,
    Question,
    Run,
    SavedRule,
)
from sayso.store.undo_tables import Undo
from sayso.store.visibility import (
    cards_visible_to,
    owned_by,
    projects_visible_to,
    rules_visible_to,
    worktrees_visible_to,
)
from sayso.store.worktree_tables import Worktree

Resource = (
    Project
    | Conversation
    | Run
    | Call
    | Approval
    | Question
    | Artifact
    | SavedRule
    | Undo
    | Process
    | Worktree
    | Merge
    | GateRequest
)


def require_visible(session: Session, table: type[Resource], id: str, actor: Actor) -> str | None:
    """Return the resource's project id. Another user's resource is reported as not found."""
    query: Any
    if table is Project:
        query = select(col(Project.id), col(Project.id)).where(projects_visible_to(actor))
    elif table is SavedRule:
        query = select(SavedRule.id, SavedRule.project_id).where(rules_visible_to(actor))
    elif table is Merge:
        query = select(Merge.id, Merge.project_id).where(merges_visible_to(session, actor))
    elif table is Worktree:
        query = select(Worktree.id, Worktree.project_id).where(worktrees_visible_to(actor))
    else:
        visible = cards_visible_to(session, actor) if table is Approval else owned_by(actor)
        query = select(Conversation.id, Conversation.project_id).where(visible)
        query = query if table is Conversation else query.join(table)
    query = query.where(col(table.id) == id)
    if "\0" in id or (row := session.exec(query.limit(1)).first()) is None:
        raise no_such_row(table, id)
    project_id: str | None = row[1]
    return project_id
