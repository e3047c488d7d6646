"""The main tables. A change to any table needs a migration, and a test fails until it has one."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from sayso.domain.questions import BUDGET_STATE
from sayso.domain.statuses import (
    ApprovalKind,
    ApprovalStatus,
    CallStatus,
    ConversationStatus,
    DeferredTo,
    Ending,
    EventType,
    QuestionStatus,
    Role,
    RunStatus,
    Scope,
)
from sayso.domain.values import JsonObject, now
from sayso.domain.verdicts import Policy
from sayso.store.columns import enum_column, parent_key


class Project(SQLModel, table=True):
    """A folder that conversations can work in."""

    id: str = Field(primary_key=True)
    name: str
    path: str = Field(index=True)
    trusted_digest: str | None = None
    trusted_outline: str | None = None
    """What the trusted files held, in the form that projects/trust_differences.py compares."""
    second_person: bool = False
    """If set, nobody may answer the cards of their own runs."""
    names_approvers: bool = False
    """If set, only approvers answer cards. Removing the last approver does not clear it."""
    contained: bool = False
    """If set, conversations that choose no mode are in the contained mode."""
    created_at: datetime = Field(default_factory=now)


# A query uses a partial index only if it has the same condition, so these are shared.
IS_EXTERNAL = text("agent IS NOT NULL")
IS_NOT_WAITING = text("status != 'waiting'")


class Conversation(SQLModel, table=True):
    """A thread of runs with one owner. A job is a conversation that a call started."""

    __table_args__ = (
        Index("ix_conversation_owner_id", "owner_id", "id"),
        Index("ix_conversation_owner_project", "owner_id", "project_id", "updated_at"),
        # With these three, the inbox's count and the sidebar stay quick when many cards wait.
        Index("ix_conversation_owner_status", "owner_id", "status", "updated_at", "agent"),
        Index(
            "ix_conversation_external",
            *("owner_id", "status"),
            sqlite_where=IS_EXTERNAL,
            postgresql_where=IS_EXTERNAL,
        ),
        Index(
            "ix_conversation_not_waiting",
            *("owner_id", "project_id", "updated_at"),
            sqlite_where=IS_NOT_WAITING,
            postgresql_where=IS_NOT_WAITING,
        ),
    )

    id: str = Field(primary_key=True)
    owner_id: str
    title: str | None = None
    project_id: str | None = Field(default=None, foreign_key="project.id", index=True)
    worktree_id: str | None = Field(default=None, index=True)
    """The worktree that it works in. Without one, it works in the project's folder."""
    model: str | None = None
    settings: JsonObject = Field(default={}, sa_type=JSON)
    status: ConversationStatus = enum_column(
        ConversationStatus, default=ConversationStatus.IDLE, index=True
    )
    parent_id: str | None = None
    """Set for a job, as are the next three."""
    root_id: str | None = Field(default=None, index=True)
    depth: int = 0
    lane: str | None = None
    definition: JsonObject | None = Field(default=None, sa_type=JSON)
    """A job's `JobDefinition`, if it or a job above it was started from an agent definition."""
    agent: str | None = None
    """The external agent whose session this is. Such a conversation has calls, but no messages."""
    context_tokens: int = 0
    """The history's size at the last reply, as the model counted it."""
    context_window: int | None = None
    """The window of the model that wrote the last reply, if it is known."""
    cost: float = 0
    """In US dollars, without the jobs that still exist. A branch starts at nothing."""
    unpriced_tokens: int = Field(default=0, sa_type=BigInteger)
    """Tokens whose cost is not known, and so is not in `cost`."""
    streaks: JsonObject | None = Field(default=None, sa_type=JSON)
    """The auto mode's counts of consecutive errors and blocks."""
    has_steering: bool = False
    """Whether a steering message is pending."""
    version: int = 1
    last_event: int = 0
    """The latest event's number. A row's `position` is the number of its own first event."""
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now)


class Prompt(SQLModel, table=True):
    """The system prompt and the tool definitions. Runs share one until it changes."""

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    position: int
    """Thinking from before this position was signed for another prompt, and is not sent."""
    model: str
    system: str
    tools: list[JsonObject] = Field(sa_type=JSON)


IS_CLAIMED_OR_STOPPED = text("(owner IS NOT NULL OR stopped_by IS NOT NULL)")
"""Matches the few runs that the server polls. A partial index keeps the poll cheap."""


class Run(SQLModel, table=True):
    """The work that follows one message from the user, up to the final reply."""

    __table_args__ = (
        Index(
            "ix_run_watched",
            "status",
            sqlite_where=IS_CLAIMED_OR_STOPPED,
            postgresql_where=IS_CLAIMED_OR_STOPPED,
        ),
        UniqueConstraint("conversation_id", "position"),
        UniqueConstraint("conversation_id", "idempotency_key"),
    )

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation")
    position: int
    status: RunStatus = enum_column(RunStatus)
    input: str | None = None
    """The user's message, which enters the history when the run starts. A retry has none."""
    attachments: list[JsonObject] | None = Field(default=None, sa_type=JSON)
    """The `id`, `name` and `media_type` of each blob that came with the message."""
    idempotency_key: str | None = None
    prompt_id: str | None = None
    settings: JsonObject = Field(default={}, sa_type=JSON)
    headless: JsonObject | None = Field(default=None, sa_type=JSON)
    owner: str | None = Field(default=None, index=True)
    """The claim of the `sayso run` that advances it. Without one, it is the server's."""
    stamp: str | None = None
    """Identifies the loop's last commit, so that a retry can tell whether it went through."""
    only_compacts: bool = False
    is_ending: bool = False
    """The final reply is stored, and the Stop hooks have not run yet."""
    stops_blocked: int = 0
    stopped_by: str | None = None
    steps: int = 0
    error: str | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cost: float = 0
    unpriced_tokens: int = Field(default=0, sa_type=BigInteger)
    created_at: datetime = Field(default_factory=now)
    ended_at: datetime | None = None

    def add_usage(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            setattr(self, name, getattr(self, name) + count)


class Message(SQLModel, table=True):
    """A message in the history, never changed once stored. Tool results are in `Call`."""

    __table_args__ = (UniqueConstraint("conversation_id", "position"),)

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation")
    run_id: str = parent_key("run", index=True)
    position: int
    role: Role = enum_column(Role)
    content: list[JsonObject] = Field(sa_type=JSON)
    ending: Ending = enum_column(Ending)
    created_at: datetime = Field(default_factory=now)

    @property
    def text(self) -> str:
        return "\n\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def thinking(self) -> str:
        thoughts = (block["thinking"] for block in self.content if block["type"] == "thinking")
        return "\n\n".join(filter(None, thoughts))


class Call(SQLModel, table=True):
    """A tool call that the model made, with its status and its result."""

    __table_args__ = (
        UniqueConstraint("conversation_id", "position"),
        UniqueConstraint("conversation_id", "tool_use_id"),
        Index(
            "ix_call_next_cwd",
            "conversation_id",
            "position",
            sqlite_where=text("next_cwd IS NOT NULL"),
            postgresql_where=text("next_cwd IS NOT NULL"),
        ),
    )

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation")
    run_id: str = parent_key("run", index=True)
    position: int
    tool_use_id: str
    """The id that the model knows the call by."""
    tool: str
    arguments: JsonObject = Field(sa_type=JSON)
    status: CallStatus = enum_column(CallStatus)
    edited: bool = False
    """A person has changed `arguments`. The model's own are still in its message."""
    result: str | None = None
    printed: str | None = None
    """The end of a running call's output, kept in case the server dies."""
    intent: JsonObject | None = Field(default=None, sa_type=JSON)
    """What a running call is about to do. Empty until the tool declares it; None if unknown."""
    advice: JsonObject | None = Field(default=None, sa_type=JSON)
    """The answers of hooks and of the auto mode's model, saved so that they are asked once."""
    deferred_to: DeferredTo | None = enum_column(DeferredTo, default=None, nullable=True)
    """Who it waits for, or last waited for, once it has started."""
    job_id: str | None = None
    """The job that this call started."""
    claimed_by: str | None = None
    """The API client that has undertaken to run it."""
    client_result: JsonObject | None = Field(default=None, sa_type=JSON)
    """The client's `content` and `is_error`, until the loop has masked them and ended the call."""
    outside: str | None = None
    """Where its result came from, if that is outside the project. Set when the call starts."""
    blob_id: str | None = None
    """The whole result, if `result` holds only its head and tail."""
    image_ids: list[str] = Field(default=[], sa_type=JSON)
    change_notes: list[str] = Field(default=[], sa_type=JSON)
    """What the record of its changes leaves out, and why."""
    next_cwd: str | None = None
    """The folder in which later commands start, if this one has changed that."""

    @property
    def waits_for_client(self) -> bool:
        """Whether the call has been handed to an API client, whose result has not come yet."""
        is_open = not (self.status.ended or self.client_result)
        return is_open and self.deferred_to is DeferredTo.CLIENT

    @property
    def has_changed_arguments(self) -> bool:
        """Whether a person or a hook has changed the model's arguments."""
        return self.edited or bool(self.advice and self.advice["is_rewritten"])


class Approval(SQLModel, table=True):
    """A request for a person to allow a call. It is shown as a card."""

    __table_args__ = (Index("ix_approval_status_id", "status", "id"),)

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    run_id: str = parent_key("run", index=True)
    call_id: str = parent_key("call", index=True)
    position: int
    tool: str
    arguments: JsonObject = Field(sa_type=JSON)
    kind: ApprovalKind = enum_column(ApprovalKind, default=ApprovalKind.CALL)
    status: ApprovalStatus = enum_column(ApprovalStatus)
    reason: str
    preview: JsonObject | None = Field(default=None, sa_type=JSON)
    parts: list[JsonObject] = Field(default=[], sa_type=JSON)
    proposals: list[str] = Field(default=[], sa_type=JSON)
    contained_scopes: list[str] = Field(default=[], sa_type=JSON)
    """The scopes for which an answer to this card can turn the contained mode on."""
    provenance: JsonObject | None = Field(default=None, sa_type=JSON)
    review: JsonObject | None = Field(default=None, sa_type=JSON)
    """On a review card: what the command harmed."""
    edited_arguments: JsonObject | None = Field(default=None, sa_type=JSON)
    note: str | None = None
    answered_by: str | None = None
    answered_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)


class Question(SQLModel, table=True):
    """A question for a person, from the model, from an MCP server or about the budget."""

    __table_args__ = (Index("ix_question_status_id", "status", "id"),)

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    run_id: str = parent_key("run", index=True)
    call_id: str = parent_key("call", index=True)
    position: int
    status: QuestionStatus = enum_column(QuestionStatus)
    text: str
    options: list[str] = Field(sa_type=JSON)
    form: JsonObject | None = Field(sa_type=JSON)
    server: str | None
    state: JsonObject = Field(sa_type=JSON)
    expires_at: datetime | None = None
    """Set only while a running call is held open for the answer."""
    answer: Any = Field(default=None, sa_type=JSON)
    answered_by: str | None = None
    answered_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)

    @property
    def is_budget(self) -> bool:
        return self.state == BUDGET_STATE


class Blob(SQLModel, table=True):
    """An attachment, an image or a long tool result."""

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    media_type: str
    content: str
    """Text, or anything else in Base64."""
    name: str | None = None
    """Only an attachment has one."""
    text: str | None = None
    """The text extracted from a PDF."""
    pages: int | None = None
    encoding: str | None = None
    """What a text attachment was decoded from, if that is not plain Unicode."""
    origin: str | None = None
    """The file that a slash command or a mention brought in. Its text is not the user's."""


class Summary(SQLModel, table=True):
    """A summary that is sent in place of the messages up to `through`. They stay stored."""

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    position: int
    through: int
    text: str


class Notification(SQLModel, table=True):
    """A notice that a run is waiting or has ended. It is kept for a short while."""

    id: str = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    run_id: str
    merge_id: str | None = None
    """The request to merge that is waiting. Then `run_id` is empty."""
    status: RunStatus = enum_column(RunStatus)
    due_at: datetime | None = Field(default=None, index=True)
    """When the webhook is to be tried next."""
    attempts: int = 0
    created_at: datetime = Field(default_factory=now)


class Artifact(SQLModel, table=True):
    """One version of an artifact."""

    id: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    conversation_id: str = parent_key("conversation", index=True)
    call_id: str = parent_key("call", index=True)
    kind: str
    title: str
    language: str | None
    content: str
    created_at: datetime = Field(default_factory=now)


IS_NOTICE = text("type = 'notice'")
"""A query must use this very text, or SQLite will not use the index of notices."""


class Event(SQLModel, table=True):
    """A numbered change in a conversation. It names its subject, whose row holds the rest."""

    __table_args__ = (
        Index("ix_event_notice", "subject_id", sqlite_where=IS_NOTICE, postgresql_where=IS_NOTICE),
    )

    conversation_id: str = parent_key("conversation", primary_key=True)
    number: int = Field(primary_key=True)
    type: EventType = enum_column(EventType)
    subject_id: str
    detail: str
    """The subject's new status, or the text of a notice."""


class SavedRule(SQLModel, table=True):
    """A rule that a user saved for a conversation, for a project or everywhere."""

    __tablename__ = "saved_rule"

    id: str = Field(primary_key=True)
    rule: str
    policy: Policy = enum_column(Policy)
    scope: Scope = enum_column(Scope)
    conversation_id: str | None = parent_key("conversation", default=None, index=True)
    project_id: str | None = parent_key("project", default=None, index=True)
    created_by: str
    user_id: str
    created_at: datetime = Field(default_factory=now)
