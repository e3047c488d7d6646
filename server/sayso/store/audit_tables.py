"""The table of the audit log."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from sayso.domain.statuses import Decision
from sayso.domain.values import JsonObject, now
from sayso.store.columns import enum_column


class AuditEntry(SQLModel, table=True):
    """A decision in the append-only audit log. With no foreign keys, it outlives its run."""

    __tablename__ = "audit"

    id: int | None = Field(default=None, primary_key=True)
    at: datetime = Field(default_factory=now)
    project_id: str | None = None
    conversation_id: str | None = Field(default=None, index=True)
    run_id: str | None = None
    call_id: str | None = Field(default=None, index=True)
    tool: str | None = None
    arguments: JsonObject = Field(sa_type=JSON)
    decision: Decision = enum_column(Decision)
    reason: str
    source: str | None = None
    rule: str | None = None
    actor: str | None = None
    outcome: str | None = None
    settings: JsonObject | None = Field(default=None, sa_type=JSON)
    """With a verdict: the run's policy settings, so that the call can be decided again."""
    owner: str | None = None
    """The name of the conversation's owner at the time."""
    project: str | None = None
    """The project's name at the time."""
