"""The tables. A change here needs a migration, and a test fails until it has one."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, Enum, Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from sayso.domain.statuses import (
    ApprovalStatus,
    CallStatus,
    ConversationStatus,
    Decision,
    Ending,
    EventType,
    QuestionStatus,
    Role,
    RunStatus,
    Scope,
)
from sayso.domain.values import JsonObject, now
from sayso.domain.verdicts import Policy


def _word(words: type[StrEnum], **options: Any) -> Any:
    """An enum kept as plain text, so that a new member needs no migration."""
    kind: Any = Enum(words, native_enum=False, length=24, values_callable=lambda e: [*map(str, e)])
    return Field(sa_type=kind, **options)


def _part_of(table: str, **options: Any) -> Any:
    return Field(foreign_key=f"{table}.id", ondelete="CASCADE", **options)


class Project(SQLModel, table=True):
    id: str = Field(primary_key=True)
    name: str
    path: str = Field(index=True)
    trusted_digest: str | None = None
    second_person: bool = False
    """Nobody answers the cards of their own runs."""
    names_approvers: bool = False
    """Kept apart from the members, so that removing the last approver lets nobody else in."""
    created_at: datetime = Field(default_factory=now)


class Conversation(SQLModel, table=True):
    __table_args__ = (
        Index("ix_conversation_owner_id", "owner_id", "id"),
        Index("ix_conversation_owner_status", "owner_id", "status", "updated_at"),
    )

    id: str = Field(primary_key=True)
    owner_id: str
    title: str | None = None
    project_id: str | None = Field(default=None, foreign_key="project.id", index=True)
    model: str | None = None
    settings: JsonObject = Field(default={}, sa_type=JSON)
    status: ConversationStatus = _word(
        ConversationStatus, default=ConversationStatus.IDLE, index=True
    )
    parent_id: str | None = None
    """Set for a job, as are the next three."""
    root_id: str | None = Field(default=None, index=True)
    depth: int = 0
    lane: str | None = None
    context_tokens: int = 0
    """How long its history was at the last reply, by the model's own count."""
    streaks: JsonObject | None = Field(default=None, sa_type=JSON)
    """The auto mode's latest errors and blocks in a row."""
    version: int = 1
    last_event: int = 0
    """Numbers the events. A run, message or call takes its first event's number as `position`."""
    created_at: datetime = Field(default_factory=now)
    updated_at: datetime = Field(default_factory=now, index=True)


class Prompt(SQLModel, table=True):
    """What comes before the history in a request. Runs share one until it changes."""

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    position: int
    """Thinking from before this position was signed for another prompt, and is not sent."""
    model: str
    system: str
    tools: list[JsonObject] = Field(sa_type=JSON)


IS_CLAIMED_OR_STOPPED = text("(owner IS NOT NULL OR stopped_by IS NOT NULL)")
"""The few runs that the server looks at every few seconds, however many others wait."""


class Run(SQLModel, table=True):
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
    conversation_id: str = _part_of("conversation")
    position: int
    status: RunStatus = _word(RunStatus)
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
    """Marks the loop's last commit, whose reply a broken connection may have lost."""
    only_compacts: bool = False
    is_ending: bool = False
    """Its last reply is in, and the Stop hooks have yet to be heard."""
    stops_blocked: int = 0
    stopped_by: str | None = None
    steps: int = 0
    error: str | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    created_at: datetime = Field(default_factory=now)
    ended_at: datetime | None = None

    def add_usage(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            setattr(self, name, getattr(self, name) + count)


class Message(SQLModel, table=True):
    """Never changed once stored. The results of its calls are in `Call`."""

    __table_args__ = (UniqueConstraint("conversation_id", "position"),)

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation")
    run_id: str = _part_of("run", index=True)
    position: int
    role: Role = _word(Role)
    content: list[JsonObject] = Field(sa_type=JSON)
    ending: Ending = _word(Ending)
    created_at: datetime = Field(default_factory=now)

    @property
    def text(self) -> str:
        return "\n\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def thinking(self) -> str:
        thoughts = (block["thinking"] for block in self.content if block["type"] == "thinking")
        return "\n\n".join(filter(None, thoughts))


class Call(SQLModel, table=True):
    __table_args__ = (
        UniqueConstraint("conversation_id", "position"),
        UniqueConstraint("conversation_id", "tool_use_id"),
    )

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation")
    run_id: str = _part_of("run", index=True)
    position: int
    tool_use_id: str
    """The id that the model knows the call by."""
    tool: str
    arguments: JsonObject = Field(sa_type=JSON)
    status: CallStatus = _word(CallStatus)
    edited: bool = False
    """A person has changed `arguments`. The model's own are still in its message."""
    result: str | None = None
    printed: str | None = None
    """The end of a running call's output, kept in case the server dies."""
    intent: JsonObject | None = Field(default=None, sa_type=JSON)
    """What a running call is about to do. Empty until it says; None if that is not known."""
    advice: JsonObject | None = Field(default=None, sa_type=JSON)
    """What hooks and the auto mode's model said of it, so that they are not asked again."""
    job_id: str | None = None
    """The conversation that does its work."""
    outside: str | None = None
    """Where its result came from, if that is outside the project. Set when the call starts."""
    blob_id: str | None = None
    """The whole result, if `result` holds only its head and tail."""
    image_ids: list[str] = Field(default=[], sa_type=JSON)

    @property
    def has_changed_arguments(self) -> bool:
        """Its arguments are not the model's own."""
        return self.edited or bool(self.advice and self.advice["is_rewritten"])


class Approval(SQLModel, table=True):
    __table_args__ = (Index("ix_approval_status_id", "status", "id"),)

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    run_id: str = _part_of("run", index=True)
    call_id: str = _part_of("call", index=True)
    position: int
    tool: str
    arguments: JsonObject = Field(sa_type=JSON)
    status: ApprovalStatus = _word(ApprovalStatus)
    reason: str
    preview: JsonObject | None = Field(default=None, sa_type=JSON)
    parts: list[JsonObject] = Field(default=[], sa_type=JSON)
    proposals: list[str] = Field(default=[], sa_type=JSON)
    provenance: JsonObject | None = Field(default=None, sa_type=JSON)
    edited_arguments: JsonObject | None = Field(default=None, sa_type=JSON)
    note: str | None = None
    answered_by: str | None = None
    answered_at: datetime | None = None
    created_at: datetime = Field(default_factory=now)


class Question(SQLModel, table=True):
    __table_args__ = (Index("ix_question_status_id", "status", "id"),)

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    run_id: str = _part_of("run", index=True)
    call_id: str = _part_of("call", index=True)
    position: int
    status: QuestionStatus = _word(QuestionStatus)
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


class Blob(SQLModel, table=True):
    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    media_type: str
    content: str
    """Text, or anything else in Base64."""
    name: str | None = None
    """Only an attachment has one."""
    text: str | None = None
    """What a PDF says."""
    pages: int | None = None
    encoding: str | None = None
    """What a text attachment was decoded from, if that is not plain Unicode."""


class Summary(SQLModel, table=True):
    """What the model is sent in place of the messages up to `through`. They stay as they are."""

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    position: int
    through: int
    text: str


class Edit(SQLModel, table=True):
    """One file that a call changed. A call can have several.

    `before`, `after` and `reverted_from` are digests of whole contents in `SavedContent`.
    """

    call_id: str = _part_of("call", primary_key=True)
    path: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    before: str | None = None
    """None if the call created the file."""
    after: str | None = None
    """None if the call deleted the file."""
    diff: str
    reverted_from: str | None = None
    """What the file held when it was reverted. It is saved before the revert writes."""
    reverted_to: str | None = None
    """The digest of what the revert wrote, by which one that a crash cut off is recognised."""
    reverted_by: str | None = None
    is_untold: bool = False
    """It was reverted, and the model has yet to hear of that."""
    start: int | None = None
    """Set in rows from before migration 0007, which hold no whole contents: the call put the bytes
    `new` in place of `old` at this offset. There, `old` is None if the call created the file."""
    old: bytes | None = None
    new: bytes | None = None


class SavedContent(SQLModel, table=True):
    """The compressed content of a file, stored once however many calls refer to it."""

    __tablename__ = "saved_content"
    __table_args__ = (Index("ix_saved_content_age", "saved_at", "size"),)

    digest: str = Field(primary_key=True)
    size: int
    """The length of `data`."""
    saved_at: datetime
    """When it was last saved. The oldest contents are dropped first."""
    data: bytes


class ContentUse(SQLModel, table=True):
    """A conversation's need of a saved content. A trigger deletes a content with its last use."""

    __tablename__ = "content_use"

    conversation_id: str = _part_of("conversation", primary_key=True)
    digest: str = Field(
        foreign_key="saved_content.digest", ondelete="CASCADE", primary_key=True, index=True
    )


class SeenFile(SQLModel, table=True):
    """The version of a file that the model knew after a call that read or wrote it."""

    __tablename__ = "seen_file"
    __table_args__ = (Index("ix_seen_file_path", "conversation_id", "path"),)

    call_id: str = _part_of("call", primary_key=True)
    conversation_id: str = _part_of("conversation")
    path: str
    digest: str | None
    """None if the model has only edited the file, and never read it."""
    encoding: str | None
    """The encoding that the model named for the file, which later calls use too."""


class Notification(SQLModel, table=True):
    """A run that has begun to wait, or has ended. Kept for a short while."""

    id: str = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    run_id: str
    status: RunStatus = _word(RunStatus)
    due_at: datetime | None = Field(default=None, index=True)
    """When the webhook is to be tried next."""
    attempts: int = 0
    created_at: datetime = Field(default_factory=now)


class Artifact(SQLModel, table=True):
    """One version of an artifact."""

    id: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    conversation_id: str = _part_of("conversation", index=True)
    call_id: str = _part_of("call", index=True)
    kind: str
    title: str
    language: str | None
    content: str
    created_at: datetime = Field(default_factory=now)


class McpPin(SQLModel, table=True):
    __tablename__ = "mcp_pin"

    server: str = Field(primary_key=True)
    tool: str = Field(primary_key=True)
    definition: JsonObject = Field(sa_type=JSON)


class McpSecret(SQLModel, table=True):
    """OAuth tokens, registrations and sign-ins under way, in the MCP SDK's own format."""

    __tablename__ = "mcp_secret"

    key: str = Field(primary_key=True)
    value: str
    expires_at: datetime | None


class Event(SQLModel, table=True):
    """Names what changed and the state that it reached. The rest is read from its own row."""

    conversation_id: str = _part_of("conversation", primary_key=True)
    number: int = Field(primary_key=True)
    type: EventType = _word(EventType)
    subject_id: str
    detail: str
    """The subject's new status, or the text of a notice."""


class AuditEntry(SQLModel, table=True):
    """Only ever added to. It has no foreign keys, so it outlives its conversation."""

    __tablename__ = "audit"

    id: int | None = Field(default=None, primary_key=True)
    at: datetime = Field(default_factory=now)
    project_id: str | None = None
    conversation_id: str | None = Field(default=None, index=True)
    run_id: str | None = None
    call_id: str | None = Field(default=None, index=True)
    tool: str | None = None
    arguments: JsonObject = Field(sa_type=JSON)
    decision: Decision = _word(Decision)
    reason: str
    source: str | None = None
    rule: str | None = None
    actor: str | None = None
    outcome: str | None = None
    settings: JsonObject | None = Field(default=None, sa_type=JSON)
    """With a verdict: the run's policy settings, so that the call can be decided again."""


class SavedRule(SQLModel, table=True):
    __tablename__ = "saved_rule"

    id: str = Field(primary_key=True)
    rule: str
    policy: Policy = _word(Policy)
    scope: Scope = _word(Scope)
    conversation_id: str | None = _part_of("conversation", default=None, index=True)
    project_id: str | None = _part_of("project", default=None, index=True)
    created_by: str
    user_id: str
    created_at: datetime = Field(default_factory=now)


class Token(SQLModel, table=True):
    """A client's token or a browser's session, by its SHA-256."""

    digest: str = Field(primary_key=True)
    name: str
    is_session: bool
    parent: str | None = None
    """The digest of the token that opened this session. The session ends when that token does."""
    user_id: str = Field(index=True)
    scopes: list[str] | None = Field(default=None, sa_type=JSON)
    """None means all of them."""
    device: str | None = None
    created_at: datetime = Field(default_factory=now)
