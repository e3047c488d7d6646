"""Gathers rows into the views of calls, runs and transcripts that the API and the pages show."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from sqlalchemy import ColumnElement
from sqlalchemy.orm import defer
from sqlmodel import Session, col, func, select

from sayso.domain.actors import Actor
from sayso.domain.statuses import (
    ApprovalStatus,
    QuestionStatus,
    Role,
    Scope,
    SteeringStatus,
)
from sayso.domain.values import fingerprint
from sayso.runs.authorization import contained_scopes_for, project_of, why_cannot_answer
from sayso.store.call_changes import CallChanges, changes_of_calls
from sayso.store.queries import approvals_of, open_runs, questions_of, require
from sayso.store.steering_tables import SteeringMessage
from sayso.store.tables import (
    IS_NOTICE,
    Approval,
    Artifact,
    Call,
    Conversation,
    Event,
    Message,
    Project,
    Question,
    Run,
)
from sayso.store.visibility import is_member, user_as_actor
from sayso.tools.todos import Todo, current_todos, todos_set_by

_Part = TypeVar("_Part", Message, Call, Approval, Question, SteeringMessage)

_EVENTS_PER_PAGE = 200


@dataclass(frozen=True)
class ArtifactVersion:
    """One version of an artifact, without its content."""

    id: str
    version: int
    kind: str
    title: str


@dataclass(frozen=True)
class Viewer:
    """The viewer's permissions for an approval card."""

    in_project: bool = False
    is_admin: bool = False
    is_owner: bool = False
    why_cannot_answer: str | None = None
    contained_scopes: Sequence[Scope] = ()
    """Where they can turn the contained mode on from the open card."""
    user_name: str | None = None

    @property
    def digest(self) -> str:
        """A short value that changes whenever these permissions do."""
        return fingerprint(repr(replace(self, contained_scopes=tuple(self.contained_scopes))))[:8]

    @classmethod
    def of(
        cls,
        session: Session,
        conversation_id: str,
        cards: Sequence[Approval],
        who: Actor | None = None,
    ) -> "Viewer":
        """Load the permissions of `who`, or else those of the conversation's owner."""
        conversation = require(session, Conversation, conversation_id)
        who = who or user_as_actor(session, conversation.owner_id)
        is_owner = who.user_id == conversation.owner_id
        why = why_cannot_answer(session, conversation, who)
        open_card = next((card for card in cards if card.status is ApprovalStatus.PENDING), None)
        scopes = contained_scopes_for(session, open_card, who) if open_card else ()
        project_id = conversation.project_id
        in_project = project_id is not None and is_member(session, project_id, who)
        return cls(in_project, who.is_admin, is_owner, why, scopes, who.user_name)


@dataclass(frozen=True)
class CallView:
    """A call with its cards and its outputs."""

    call: Call
    approvals: list[Approval] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    artifacts: list[ArtifactVersion] = field(default_factory=list)
    changes: CallChanges = field(default_factory=CallChanges)
    viewer: Viewer = Viewer()

    @property
    def position(self) -> int:
        return self.call.position

    @property
    def todos(self) -> list[Todo] | None:
        return todos_set_by(self.call)

    @property
    def has_open_card(self) -> bool:
        cards: list[Approval | Question] = [*self.approvals, *self.questions]
        return any(card.answered_at is None for card in cards)


@dataclass(frozen=True)
class Notice:
    """A message from Sayso to the user, which the model does not see."""

    position: int
    text: str


TimelinePart = Message | CallView | Notice | SteeringMessage


@dataclass(frozen=True)
class RunView:
    """A run with its replies, calls, notices and steering messages."""

    run: Run
    replies: list[Message] = field(default_factory=list)
    calls: list[CallView] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    steering: list[SteeringMessage] = field(default_factory=list)

    @property
    def timeline(self) -> list[TimelinePart]:
        """What has happened, in order. A pending steering message has no place in that yet."""
        closed = (each for each in self.steering if each.status is not SteeringStatus.PENDING)
        parts: list[TimelinePart] = [*self.replies, *self.calls, *self.notices, *closed]
        return sorted(parts, key=lambda part: part.position)

    @property
    def pending_steering(self) -> list[SteeringMessage]:
        return [each for each in self.steering if each.status is SteeringStatus.PENDING]

    @property
    def text(self) -> str:
        """The text of the model's last reply that has any."""
        return next((reply.text for reply in reversed(self.replies) if reply.text), "")

    @property
    def approval(self) -> Approval | None:
        cards = (card for view in self.calls for card in view.approvals)
        return next((card for card in cards if card.status is ApprovalStatus.PENDING), None)

    @property
    def client_call(self) -> Call | None:
        return next((view.call for view in self.calls if view.call.waits_for_client), None)

    @property
    def question(self) -> Question | None:
        cards = (card for view in self.calls for card in view.questions)
        return next((card for card in cards if card.status is QuestionStatus.PENDING), None)


@dataclass(frozen=True)
class Transcript:
    """A conversation with its runs, or with one page of them."""

    conversation: Conversation
    project: Project | None
    runs: list[RunView]
    has_earlier: bool = False
    todos: Sequence[Todo] = ()


@dataclass(frozen=True)
class TranscriptPage:
    """A request for about a screenful of runs, since a page of all would be slow to open."""

    before: int | None = None
    """The position before which the page ends. Without one, it holds the latest runs."""
    including_run: str | None = None
    """The id of an earlier run that the page must reach back to."""


def _add_outputs(
    session: Session, conversation_id: str, views: dict[str, CallView], calls: ColumnElement[bool]
) -> None:
    """Add the changes and artifacts of these calls to their views, less the artifacts' content."""
    artifacts = select(Artifact).join(Call).where(calls)
    for row in session.exec(artifacts.options(defer(Artifact.content))):  # type: ignore[arg-type]
        views[row.call_id].artifacts.append(
            ArtifactVersion(row.id, row.version, row.kind, row.title)
        )
    for call_id, changes in changes_of_calls(session, conversation_id, calls).items():
        views[call_id] = replace(views[call_id], changes=changes)


def view_call(session: Session, id: str) -> CallView:
    call = require(session, Call, id)
    approvals = approvals_of(session, id)
    viewer = Viewer.of(session, call.conversation_id, approvals)
    views = {id: CallView(call, approvals, questions_of(session, id), viewer=viewer)}
    _add_outputs(session, call.conversation_id, views, col(Call.id) == id)
    return views[id]


def view_runs(session: Session, runs: list[Run]) -> list[RunView]:
    """Gather the views of consecutive runs of one conversation."""
    if not runs:
        return []
    conversation = runs[0].conversation_id
    first = min(run.position for run in runs)
    last = max(run.position for run in runs)
    run_ids = select(Run.id).where(
        Run.conversation_id == conversation, col(Run.position).between(first, last)
    )

    def rows_of(table: type[_Part]) -> Sequence[_Part]:
        query = select(table).where(col(table.run_id).in_(run_ids))
        return session.exec(query.order_by(col(table.position))).all()

    views = {run.id: RunView(run) for run in runs}
    for message in rows_of(Message):
        if message.role is Role.ASSISTANT:
            views[message.run_id].replies.append(message)
    for steering in rows_of(SteeringMessage):
        views[steering.run_id].steering.append(steering)

    approvals = rows_of(Approval)
    viewer = Viewer.of(session, conversation, approvals)
    calls = {call.id: CallView(call, viewer=viewer) for call in rows_of(Call)}
    for approval in approvals:
        calls[approval.call_id].approvals.append(approval)
    for question in rows_of(Question):
        calls[question.call_id].questions.append(question)
    _add_outputs(session, conversation, calls, col(Call.run_id).in_(run_ids))
    for view in calls.values():
        views[view.call.run_id].calls.append(view)

    notices = select(Event).where(IS_NOTICE, col(Event.subject_id).in_(run_ids))
    for event in session.exec(notices.order_by(col(Event.number))):
        views[event.subject_id].notices.append(Notice(event.number, event.detail))
    return list(views.values())


def view_transcript(session: Session, id: str, page: TranscriptPage | None = None) -> Transcript:
    conversation = require(session, Conversation, id)
    runs = select(Run).where(Run.conversation_id == id).order_by(col(Run.position))
    has_earlier = False
    if page:
        end = page.before or conversation.last_event + 1
        start = _page_start(session, id, page, end)
        has_earlier = session.exec(runs.where(Run.position < start).limit(1)).first() is not None
        runs = runs.where(Run.position >= start, Run.position < end)
    views = view_runs(session, list(session.exec(runs)))
    project = project_of(session, conversation)
    return Transcript(conversation, project, views, has_earlier, current_todos(session, id))


def _page_start(session: Session, id: str, page: TranscriptPage, end: int) -> int:
    """Return the position of the page's first run. The latest page holds every open run."""
    far_enough = select(func.max(Run.position)).where(
        Run.conversation_id == id, Run.position <= end - _EVENTS_PER_PAGE
    )
    starts = [session.exec(far_enough).one() or 0]
    if not page.before:
        needed = [*open_runs(session, id), session.get(Run, page.including_run or "")]
        starts += [run.position for run in needed if run and run.conversation_id == id]
    return min(starts)
