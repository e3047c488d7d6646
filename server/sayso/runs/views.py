"""Rows gathered into the wholes that the API and the pages show."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import ColumnElement, bindparam
from sqlalchemy import select as select_columns
from sqlmodel import Session, col, func, select

from sayso.domain.actors import Actor
from sayso.domain.statuses import ApprovalStatus, EventType, QuestionStatus, Role
from sayso.runs.rights import project_of, why_not_answer
from sayso.store.prepared import Query, Statement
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
class Seat:
    """The viewer's permissions for an approval card."""

    in_project: bool = False
    is_admin: bool = False
    is_owner: bool = False
    for_others: str | None = None
    """Why they cannot answer it."""

    @classmethod
    def of(cls, session: Session, conversation_id: str, who: Actor | None = None) -> "Seat":
        """Without `who`, the owner's."""
        conversation = require(session, Conversation, conversation_id)
        who = who or user_as_actor(session, conversation.owner_id)
        is_owner, why = (
            who.user_id == conversation.owner_id,
            why_not_answer(session, conversation, who),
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
    seat: Seat = Seat()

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
class Stretch:
    """About a screenful of runs, since a page that held them all would be slow to open."""

    before: int | None = None
    """A position. Without one, it is the latest runs."""
    reaching: str | None = None
    """An earlier run that must be among them."""


class _Products:
    """What some calls have made. An artifact comes without its content."""

    def __init__(self, calls: ColumnElement[bool]) -> None:
        named = (Artifact.call_id, Artifact.id, Artifact.version, Artifact.kind, Artifact.title)
        self._artifacts = Statement(select_columns(*map(col, named)).join(Call).where(calls))
        self._edits = Statement(
            select(Edit.call_id, Edit.diff, Edit.reverted_by).join(Call).where(calls)
        )

    def add_to(self, views: dict[str, CallView], session: Session, **values: object) -> None:
        for row in self._artifacts.read(session, **values):
            version = ArtifactVersion(row["id"], row["version"], row["kind"], row["title"])
            views[row["call_id"]].artifacts.append(version)
        for row in self._edits.read(session, **values):
            views[row["call_id"]].edits.append(EditView(row["diff"], row["reverted_by"]))


_RUN_IDS = select(Run.id).where(
    Run.conversation_id == bindparam("conversation"),
    col(Run.position).between(bindparam("first"), bindparam("last")),
)


def _parts(table: type[_Part]) -> Query[_Part]:
    return Query(select(table).where(col(table.run_id).in_(_RUN_IDS)).order_by(col(table.position)))


_MESSAGES, _CALLS = _parts(Message), _parts(Call)
_APPROVALS, _QUESTIONS = _parts(Approval), _parts(Question)
_OF_A_CALL = _Products(col(Call.id) == bindparam("call"))
_OF_RUNS = _Products(col(Call.run_id).in_(_RUN_IDS))
_NOTICES = Query(
    select(Event)
    .where(
        Event.conversation_id == bindparam("conversation"),
        col(Event.number) > bindparam("first"),
        Event.type == EventType.NOTICE,
        col(Event.subject_id).in_(_RUN_IDS),
    )
    .order_by(col(Event.number))
)


def view_call(session: Session, id: str) -> CallView:
    call = require(session, Call, id)
    cards = approvals_of(session, id), questions_of(session, id)
    view = CallView(call, *cards, seat=Seat.of(session, call.conversation_id))
    _OF_A_CALL.add_to({id: view}, session, call=id)
    return view


def view_runs(session: Session, runs: list[Run]) -> list[RunView]:
    """`runs` are of one conversation."""
    if not runs:
        return []
    conversation, positions = runs[0].conversation_id, [run.position for run in runs]
    span = {"conversation": conversation, "first": min(positions), "last": max(positions)}
    replies, calls_of, notices = defaultdict(list), defaultdict(list), defaultdict(list)

    for message in _MESSAGES.all(session, **span):
        if message.role is Role.ASSISTANT:
            replies[message.run_id].append(message)

    seat = Seat.of(session, conversation)
    calls = {call.id: CallView(call, seat=seat) for call in _CALLS.all(session, **span)}
    for approval in _APPROVALS.all(session, **span):
        calls[approval.call_id].approvals.append(approval)
    for question in _QUESTIONS.all(session, **span):
        calls[question.call_id].questions.append(question)
    _OF_RUNS.add_to(calls, session, **span)
    for view in calls.values():
        calls_of[view.call.run_id].append(view)

    for event in _NOTICES.all(session, **span):
        notices[event.subject_id].append(Notice(event.number, event.detail))
    return [RunView(run, replies[run.id], calls_of[run.id], notices[run.id]) for run in runs]


def view_transcript(session: Session, id: str, stretch: Stretch | None = None) -> Transcript:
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
            else [*open_runs(session, id), session.get(Run, stretch.reaching or "")]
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
