"""The API's response bodies. They are a public contract, so they are not the table classes."""

from datetime import datetime
from typing import Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sayso.domain.changes import ChangeKind, PathKind
from sayso.domain.client_tools import CLIENT_PREFIX
from sayso.domain.modes import Mode
from sayso.domain.reviews import Review
from sayso.domain.statuses import (
    ApprovalKind,
    ApprovalStatus,
    CallStatus,
    ConversationStatus,
    Ending,
    QuestionStatus,
    Role,
    RunStatus,
    SteeringStatus,
)
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy
from sayso.policy.descriptions import describe_rule
from sayso.runs.views import RunView
from sayso.store import tables
from sayso.store.call_changes import CallChanges
from sayso.store.checkouts import Checkout
from sayso.store.queries import Page
from sayso.store.search.index import HitKind

T = TypeVar("T")


class ResponseBody(BaseModel):
    """A response body that can be read from a row's attributes."""

    model_config = ConfigDict(from_attributes=True)


class Listing(ResponseBody, Generic[T]):
    """One page of a list."""

    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` to get the next items.")


R = TypeVar("R", bound=ResponseBody)


def listing(kind: type[R], page: Page[T]) -> Listing[R]:
    return Listing(items=[kind.model_validate(row) for row in page.items], next=page.next)


class Project(ResponseBody):
    """A folder that conversations work in."""

    id: str
    name: str
    path: str
    contained: bool = Field(description="Conversations that choose no mode are contained.")


class Workspace(ResponseBody):
    """The folder that a conversation works in. In the project's own, the rest is null."""

    path: str
    branch: str | None = None
    base: str | None = None
    worktree_id: str | None = None
    removed_at: datetime | None = None

    @classmethod
    def of(cls, checkout: Checkout) -> Self:
        if (worktree := checkout.worktree) is None:
            return cls(path=checkout.path)
        return cls.model_validate(worktree.model_dump() | {"worktree_id": worktree.id})


class Conversation(ResponseBody):
    """A conversation, without its messages."""

    id: str
    title: str | None
    project_id: str | None
    workspace: Workspace | None = Field(description="null without a project.")
    parent_id: str | None = Field(description="For a job, the conversation that started it.")
    agent: str | None = Field(description="The external agent whose session this is.")
    model: str = Field(description="The model of the next run.")
    settings: JsonObject
    status: ConversationStatus
    last_event: int = Field(description="Pass it as `after` to get only later events.")
    created_at: datetime
    updated_at: datetime

    @classmethod
    def from_row(
        cls, row: tables.Conversation, default_model: str, checkout: Checkout | None
    ) -> Self:
        derived = {
            "model": row.model or default_model,
            "workspace": checkout and Workspace.of(checkout),
        }
        return cls.model_validate(row.model_dump() | derived)


class Message(ResponseBody):
    """One stored message of the model's history."""

    id: str
    run_id: str
    role: Role
    text: str
    content: list[JsonObject] = Field(description="Messages API content blocks.")
    ending: Ending
    created_at: datetime


class ToolPolicy(ResponseBody):
    """A tool's policy, and where it comes from."""

    name: str
    policy: Policy
    reason: str
    source: str


class PartVerdict(ResponseBody):
    """The verdict on one command, path or host of a call."""

    text: str
    policy: Policy
    reason: str
    source: str
    rule: str | None


class WithProposals(ResponseBody):
    """A response that proposes allow rules, and describes what each would cover."""

    proposals: list[str] = Field(
        description="Allow rules for the parts that ask, which `remember` could save."
    )
    proposal_descriptions: list[str] = Field(
        default_factory=list, description="What each of `proposals` covers, in the same order."
    )

    @model_validator(mode="after")
    def _describe_proposals(self) -> Self:
        self.proposal_descriptions = [describe_rule(rule) for rule in self.proposals]
        return self


class Verdict(WithProposals):
    """The policy's decision on a call, with its reasons."""

    policy: Policy
    reason: str
    source: str
    rule: str | None
    mode: Mode
    parts: list[PartVerdict]


class Change(ResponseBody):
    """One path that a call changed."""

    path: str = Field(description="From the project's root. A path outside it is absolute.")
    change: ChangeKind
    kind: PathKind
    lines_added: int | None = Field(description="Null where lines are not counted.")
    lines_removed: int | None
    is_uncertain: bool = Field(description="Someone else may have made it.")
    reverted_by: str | None
    kept_by: str | None = Field(description="Who kept it on a review card.")
    undo_id: str | None
    description: str | None = Field(description="A change to git, in words.")


class Diff(ResponseBody):
    """The diff of one changed path, with secrets masked."""

    path: str
    diff: str = Field(description="Empty for a folder, or a binary or very large file.")


class Call(ResponseBody):
    """A tool call and its result."""

    id: str
    run_id: str
    tool_use_id: str = Field(description="The id in the model's `tool_use` block.")
    tool: str
    arguments: JsonObject
    edited: bool = Field(description="A person changed the model's arguments to these.")
    status: CallStatus
    result: str | None
    job_id: str | None = Field(description="The conversation that does its work.")
    blob_id: str | None = Field(description="The whole result, if `result` is only a part of it.")
    image_ids: list[str] = Field(description="Blobs.")
    changes: list[Change] = Field(description="The first 100, deletions first.")
    more_changes: int = Field(description="How many more `/calls/{id}/changes` lists.")
    change_notes: list[str] = Field(description="What could not be saved, or is uncertain.")

    @classmethod
    def from_row(cls, row: tables.Call, changes: CallChanges) -> Self:
        listed = {"changes": changes.items, "more_changes": changes.count - len(changes.items)}
        return cls.model_validate(row.model_dump() | listed)


class ClientCall(ResponseBody):
    """A call that the gate has let through, and that an API client is to run."""

    id: str
    tool: str
    name: str = Field(description="The tool's name as it was declared, without `client__`.")
    arguments: JsonObject
    claimed_by: str | None = Field(description="The client that has claimed it.")

    @classmethod
    def from_row(cls, row: tables.Call) -> Self:
        return cls.model_validate(row.model_dump() | {"name": row.tool.removeprefix(CLIENT_PREFIX)})


class Preview(ResponseBody):
    """What a call would do, as its card shows it."""

    facts: dict[str, str]
    diff: str | None
    lists: dict[str, list[str]] = Field(default_factory=dict, description="Commits or commands.")
    warnings: list[str] = Field(default_factory=list)
    pins: dict[str, str] = Field(default_factory=dict, description="What an approval rests on.")
    changes: list[str] = Field(default_factory=list, description="Since the last, stale card.")


class Origin(ResponseBody):
    """A source of outside content that the model read."""

    source_id: str = Field(description="A call, an attachment or a prompt.")
    label: str


class Mark(Origin):
    """Text in a call's arguments that came from outside content."""

    text: str


class Provenance(ResponseBody):
    """The outside content that may have steered a call."""

    read: list[Origin] = Field(description="The latest outside content that was read.")
    more_read: int
    marks: list[Mark] = Field(
        description="In the arguments and a source, but not the user's words."
    )


class Attachment(ResponseBody):
    """A file that is attached to a message."""

    id: str
    name: str
    media_type: str
    encoding: str | None = None
    """What a text file was decoded from, if that is not plain Unicode."""
    origin: str | None = None
    """The file that Sayso read, if it added this for a slash command or an `@` mention."""


class Upload(Attachment):
    """A file that has just been uploaded."""

    warning: str | None = Field(
        description="What of an image or PDF the conversation's model would not get."
    )


class Hit(ResponseBody):
    """One search result."""

    conversation_id: str
    title: str | None
    run_id: str | None
    kind: HitKind
    source_id: str = Field(
        description="The id of the conversation, run, steering message, message or question."
    )
    excerpt: str
    matches: int | None = Field(
        default=None, description="In a grouped search, the number of hits in the conversation."
    )


class Approval(WithProposals):
    """An approval card, and its answer if it has one."""

    id: str
    conversation_id: str
    run_id: str
    call_id: str
    tool: str
    arguments: JsonObject
    kind: ApprovalKind = Field(description="A `review` is for a command that has already run.")
    status: ApprovalStatus
    reason: str
    preview: Preview | None
    parts: list[PartVerdict]
    provenance: Provenance | None
    review: Review | None
    contained_scopes: list[Literal["conversation", "project"]] = Field(
        description="Where an answer can turn the contained mode on. Empty if it is not offered."
    )
    edited_arguments: JsonObject | None
    note: str | None
    answered_by: str | None
    answered_at: datetime | None
    created_at: datetime


class Question(ResponseBody):
    """A question from the model or about the budget, or a form from an MCP server."""

    id: str
    conversation_id: str
    run_id: str
    call_id: str
    status: QuestionStatus
    text: str
    options: list[str]
    form: JsonObject | None = Field(description="The JSON Schema that the answer must fit.")
    server: str | None = Field(description="The MCP server that asks, if the model does not.")
    is_budget: bool = Field(description="Sayso asks for a higher budget, such as `$5`.")
    expires_at: datetime | None
    answer: str | JsonObject | None
    answered_by: str | None
    answered_at: datetime | None
    created_at: datetime


class Artifact(ResponseBody):
    """One version of a document that the model wrote."""

    id: str
    version: int
    conversation_id: str
    kind: str
    title: str
    language: str | None
    content: str
    created_at: datetime


class Usage(ResponseBody):
    """The tokens that a run used."""

    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int


class Spending(ResponseBody):
    """What a conversation has cost in US dollars, and how full its context window is."""

    cost: float = Field(description="With its jobs, and without `unpriced_tokens`.")
    jobs_cost: float
    unpriced_tokens: int = Field(description="Tokens whose cost is not known.")
    budget: float | None
    context_tokens: int | None = Field(description="At the last reply.")
    context_window: int | None


class SteeringMessage(ResponseBody):
    """A message that the user sent to a run while it was under way."""

    id: str
    run_id: str
    status: SteeringStatus
    input: str
    attachments: list[Attachment]
    error: str | None = Field(description="Why a hook has blocked it.")
    created_at: datetime


class Run(ResponseBody):
    """The agent's work on one message."""

    id: str
    conversation_id: str
    status: RunStatus
    input: str | None = Field(description="The user's message. A retry has none.")
    attachments: list[Attachment]
    text: str = Field(description="The last thing that the model said.")
    error: str | None
    error_code: str | None
    notices: list[str]
    steering: list[SteeringMessage]
    usage: Usage
    cost: float = Field(description="In US dollars, without its jobs and `unpriced_tokens`.")
    unpriced_tokens: int = Field(description="Tokens whose cost is not known.")
    approval: Approval | None = Field(description="The card that the run waits on.")
    question: Question | None = Field(description="The question that the run waits on.")
    client_call: ClientCall | None = Field(description="The call whose result the run waits for.")
    tool_calls: list[Call]
    created_at: datetime
    ended_at: datetime | None

    @classmethod
    def from_view(cls, view: RunView) -> Self:
        parts = {
            "attachments": view.run.attachments or [],
            "text": view.text,
            "notices": [notice.text for notice in view.notices],
            "steering": view.steering,
            "usage": view.run,
            "approval": view.approval,
            "question": view.question,
            "client_call": view.client_call and ClientCall.from_row(view.client_call),
            "tool_calls": [Call.from_row(each.call, each.changes) for each in view.calls],
        }
        return cls.model_validate(view.run.model_dump() | parts)
