"""Rows gathered into the wholes that the API and the pages show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import ColumnElement
from sqlalchemy.orm import defer
from sqlmodel import Session, col, func, select

from sayso.domain.actors import Actor
from sayso.domain.statuses import ApprovalStatus, EventType, QuestionStatus, Role
from sayso.runs.authorization import project_of, why_cannot_answer
from sayso.store.queries import approvals_of, open_runs, questions_of, require
from sayso.store.tables import (
    Approval,
    Artifact,
    Call,
    Conversation,
    Edit,
    Event,
    Message,
    Project,
    Question,
    Run,
)
from sayso.store.visibility import user_as_actor

_Part = TypeVar("_Part", Message, Call, Approval, Question)

_STRETCH_EVENTS = 200


@dataclass(frozen=True)
class ArtifactVersion:
    id: str
    version: int
    kind: str
    title: str


@dataclass(frozen=True)
class EditView:
    diff: str
    reverted_by: str | None


@dataclass(frozen=True)
class Viewer:
    """The viewer's permissions for an approval card."""

    in_project: bool = False
    is_admin: bool = False
    is_owner: bool = False
    why_cannot_answer: str | None = None
    """Why they cannot answer it."""

    @classmethod
    def of(cls, session: Session, conversation_id: str, who: Actor | None = None) -> "Viewer":
        """Without `who`, the owner's."""
        conversation = require(session, Conversation, conversation_id)
        who = who or user_as_actor(session, conversation.owner_id)
        is_owner, why = (
            who.user_id == conversation.owner_id,
            why_cannot_answer(session, conversation, who),
        )
        return cls(conversation.project_id is not None, who.is_admin, is_owner, why)


@dataclass(frozen=True)
class CallView:
    call: Call
    approvals: list[Approval] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    artifacts: list[ArtifactVersion] = field(default_factory=list)
    edits: list[EditView] = field(default_factory=list)
    """At most one."""
    viewer: Viewer = Viewer()

    @property
    def position(self) -> int:
        return self.call.position

    @property
    def has_open_card(self) -> bool:
        cards: list[Approval | Question] = [*self.approvals, *self.questions]
        return any(card.answered_at is None for card in cards)


@dataclass(frozen=True)
class Notice:
    position: int
    text: str


@dataclass(frozen=True)
class RunView:
    run: Run
    replies: list[Message] = field(default_factory=list)
    calls: list[CallView] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @property
    def timeline(self) -> list[Message | CallView | Notice]:
        parts: list[Message | CallView | Notice] = [*self.replies, *self.calls, *self.notices]
        return sorted(parts, key=lambda part: part.position)

    @property
    def text(self) -> str:
        """The last thing that the model said."""
        return next((reply.text for reply in reversed(self.replies) if reply.text), "")

    @property
    def approval(self) -> Approval | None:
        cards = (card for view in self.calls for card in view.approvals)
        return next((card for card in cards if card.status is ApprovalStatus.PENDING), None)

    @property
    def question(self) -> Question | None:
        cards = (card for view in self.calls for card in view.questions)
        return next((card for card in cards if card.status is QuestionStatus.PENDING), None)


@dataclass(frozen=True)
class Transcript:
    conversation: Conversation
    project: Project | None
    runs: list[RunView]
    has_earlier: bool = False


@dataclass(frozen=True)
class TranscriptPage:
    """About a screenful of runs, since a page that held them all would be slow to open."""

    before: int | None = None
    """A position. Without one, it is the latest runs."""
    including_run: str | None = None
    """An earlier run that must be among them."""


def _add_outputs(session: Session, views: dict[str, CallView], calls: ColumnElement[bool]) -> None:
    """Add the edits and artifacts of these calls to their views, less the artifacts' content."""
    artifacts = select(Artifact).join(Call).where(calls)
    for row in session.exec(artifacts.options(defer(Artifact.content))):  # type: ignore[arg-type]
        views[row.call_id].artifacts.append(
            ArtifactVersion(row.id, row.version, row.kind, row.title)
        )
    edits = select(Edit.call_id, Edit.diff, Edit.reverted_by).join(Call).where(calls)
    for call_id, diff, reverted_by in session.exec(edits):
        views[call_id].edits.append(EditView(diff, reverted_by))


def view_call(session: Session, id: str) -> CallView:
    call = require(session, Call, id)
    cards = approvals_of(session, id), questions_of(session, id)
    view = CallView(call, *cards, viewer=Viewer.of(session, call.conversation_id))
    _add_outputs(session, {id: view}, col(Call.id) == id)
    return view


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

    viewer = Viewer.of(session, conversation)
    calls = {call.id: CallView(call, viewer=viewer) for call in rows_of(Call)}
    for approval in rows_of(Approval):
        calls[approval.call_id].approvals.append(approval)
    for question in rows_of(Question):
        calls[question.call_id].questions.append(question)
    _add_outputs(session, calls, col(Call.run_id).in_(run_ids))
    for view in calls.values():
        views[view.call.run_id].calls.append(view)

    notices = select(Event).where(
        Event.conversation_id == conversation,
        Event.number > first,
        Event.type == EventType.NOTICE,
        col(Event.subject_id).in_(run_ids),
    )
    for event in session.exec(notices.order_by(col(Event.number))):
        views[event.subject_id].notices.append(Notice(event.number, event.detail))
    return list(views.values())


def view_transcript(session: Session, id: str, stretch: TranscriptPage | None = None) -> Transcript:
    conversation = require(session, Conversation, id)
    project = project_of(session, conversation)
    own, start = Run.conversation_id == id, 0
    query = select(Run).where(own).order_by(col(Run.position))
    if stretch:
        end = stretch.before or conversation.last_event + 1
        far_enough = select(func.max(Run.position)).where(
            own, Run.position <= end - _STRETCH_EVENTS
        )
        needed = (
            []
            if stretch.before
            else [*open_runs(session, id), session.get(Run, stretch.including_run or "")]
        )
        start = min(
            [
                session.exec(far_enough).one() or 0,
                *(run.position for run in needed if run and run.conversation_id == id),
            ]
        )
        query = query.where(Run.position >= start, Run.position < end)
    earlier = session.exec(select(Run.id).where(own, Run.position < start).limit(1)).first()
    runs = view_runs(session, list(session.exec(query)))
    return Transcript(conversation, project, runs, earlier is not None)
