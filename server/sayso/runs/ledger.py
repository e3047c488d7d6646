"""The ledger, through which every change to a conversation is stored.

A status, its event and its audit entry commit together.
"""

import json
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sqlmodel import Session

from sayso.domain import limits
from sayso.domain.errors import StorageFailed
from sayso.domain.reviews import Review
from sayso.domain.settings import Settings
from sayso.domain.statuses import (
    ApprovalKind,
    ApprovalStatus,
    CallStatus,
    ConversationStatus,
    Decision,
    DeferredTo,
    Ending,
    EventType,
    QuestionStatus,
    Role,
    RunStatus,
)
from sayso.domain.values import JsonObject, new_id, now, shorten, storable
from sayso.domain.verdicts import Verdict
from sayso.events.feed import Feed
from sayso.events.notifications import Notifications
from sayso.metrics import Metrics
from sayso.runs.card_notes import notes_for_model
from sayso.store.append_only import add_audit_entry, append
from sayso.store.database import Database, after_commit
from sayso.store.queries import approvals_of, last_run, open_calls, open_runs, questions_of, require
from sayso.store.tables import (
    Approval,
    Call,
    Conversation,
    Event,
    Message,
    Question,
    Run,
)

T = TypeVar("T")
trail = logging.getLogger("sayso.trail")

_JOB_STOPPED = "The job was stopped. It may have done part of its work."
_JOB_UNREAD = "The job finished its work, but the run ended before its answer was read."
_CLIENT_STOPPED = (
    "The run ended while the client had this call, so its outcome is unknown: it may have done "
    "all, part or none of its work. Check before repeating it."
)
_CLIENT_UNREAD = "The client reported that this call {ending}, but the run ended before reading it."
LAST_OUTPUT_HEADING = "\n\nIts last output was:\n"
_REVIEW_STOPPED = (
    "This command ran, but the run ended during the review of its changes. Any that the user has "
    "not undone are still in place."
)


def with_last_output(reason: str, output: str | None, note: str = "") -> str:
    """Build the result of a call that did not end by itself. `note` lists what it changed."""
    text = reason + LAST_OUTPUT_HEADING + output if output else reason
    return f"{text.rstrip()}\n{note}" if note else text


class StoredMessage(NamedTuple):
    """The fields of a stored message that `History` needs."""

    position: int
    role: Role
    content: list[JsonObject]
    ending: Ending


class Ledger:
    """Runs transactions on conversations, and tells the feed when they commit."""

    def __init__(
        self, database: Database, feed: Feed, notifications: Notifications, metrics: Metrics
    ) -> None:
        self.database = database
        self.feed = feed
        self.metrics = metrics
        self._notifications = notifications
        self.unsaved_stops: dict[str, str] = {}
        """Who stopped each run whose Stop could not be saved yet, by the run's id."""

    def warn_unsaved(
        self, conversation_id: str, run_id: str, error: StorageFailed, *, is_stopped: bool = False
    ) -> None:
        """Tell those who follow the conversation that its run waits for the database."""
        if is_stopped or run_id in self.unsaved_stops:
            state = "This run has been stopped, but that cannot be saved yet."
        else:
            state = "This run is paused, since its work cannot be saved."
        text = f"{state} {error.problem} Sayso keeps trying, so leave it running."
        self.feed.warn(conversation_id, run_id, text)

    async def commit(self, conversation_id: str, work: Callable[["Transaction"], T]) -> T:
        """Run `work` in a transaction. The conversation's row is locked, so changes take turns."""

        def transact(session: Session) -> T:
            conversation = require(session, Conversation, conversation_id, lock=True)
            return self.within(session, conversation, work)

        return await self.database.write(transact, exclusive=False)

    def within(
        self, session: Session, locked: Conversation, work: Callable[["Transaction"], T]
    ) -> T:
        """Run `work` in the caller's session, which has locked or created the conversation."""
        tx = Transaction(session, locked, self._notifications, self.metrics)
        result = work(tx)
        # A commit that stores nothing succeeds on a full disk too, so only an event counts.
        if locked.id in self.feed.warnings and locked.last_event != tx.events_before:
            after_commit(session, partial(self.feed.clear_warning, locked.id))
        after_commit(session, partial(self.feed.committed, locked.id, is_mid_run=tx.is_mid_run))
        return result


class Transaction:
    """One transaction on one conversation. Its methods change rows and emit their events."""

    def __init__(
        self,
        session: Session,
        conversation: Conversation,
        notifications: Notifications | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self.session = session
        self.conversation = conversation
        self._notifications = notifications
        self._metrics = metrics
        self.events_before = conversation.last_event
        self.messages: list[StoredMessage] = []
        self.ended_calls: list[Call] = []
        self.is_mid_run = False
        """Whether the loop made this transaction, and it changed no run's status."""

    def call(self, id: str) -> Call:
        """Load a call as it stands in this transaction."""
        return require(self.session, Call, id)

    def approval(self, id: str) -> Approval:
        return require(self.session, Approval, id)

    def emit(self, type: EventType, subject_id: str, detail: str = "") -> int:
        """Add an event, and return its number. Rows use that number as their position."""
        self.conversation.last_event = number = self.conversation.last_event + 1
        values = {"type": type, "subject_id": subject_id, "detail": detail}
        append(self.session, Event, conversation_id=self.conversation.id, number=number, **values)
        return number

    def audit(
        self, call: Call, decision: Decision, reason: str, *, actor: str | None = None, **more: Any
    ) -> None:
        ids = {"conversation_id": call.conversation_id, "run_id": call.run_id, "call_id": call.id}
        add_audit_entry(
            self.session,
            project_id=self.conversation.project_id,
            tool=call.tool,
            arguments={} if decision is Decision.ENDED else call.arguments,
            decision=decision,
            reason=storable(reason),
            actor=actor,
            **ids,
            **more,
        )
        if self._metrics and decision is not Decision.ENDED:
            after_commit(self.session, self._metrics.decisions.labels(decision).inc)
            self._log("decision", **ids, decision=decision, actor=actor)

    def _log(self, what: str, **facts: object) -> None:
        if trail.isEnabledFor(logging.INFO):
            after_commit(self.session, partial(trail.info, what, extra={"facts": facts}))

    def audit_verdict(self, call: Call, verdict: Verdict, settings: Settings) -> None:
        not_policy = {"instructions", "client_tools"}
        stored = settings.model_dump(mode="json", exclude=not_policy, exclude_defaults=True)
        basis = {"source": verdict.source, "rule": verdict.rule, "settings": stored}
        self.audit(call, Decision(verdict.policy), verdict.reason, actor=None, **basis)

    def add_message(
        self, id: str, run: Run, role: Role, content: list[JsonObject], ending: Ending
    ) -> None:
        message = StoredMessage(self.emit(EventType.MESSAGE, id), role, content, ending)
        self.messages.append(message)
        ids = {"id": id, "conversation_id": self.conversation.id, "run_id": run.id}
        append(self.session, Message, **ids, **message._asdict(), created_at=now())

    def notify(self, run: Run, notice: str) -> None:
        """Show a notice to the user. The model does not see it."""
        self.emit(EventType.NOTICE, run.id, storable(notice))

    def tell_model(self, run: Run, text: str) -> None:
        """Add a message for the model. It follows the results of any calls that are still open."""
        content = [{"type": "text", "text": storable(text)}]
        self.add_message(new_id("msg"), run, Role.USER, content, Ending.WHOLE)

    def queue(self, **values: Any) -> Run:
        """Add a queued run with these column values."""
        id = new_id("run")
        position = self.emit(EventType.RUN, id, RunStatus.QUEUED)
        run = Run(
            id=id,
            conversation_id=self.conversation.id,
            position=position,
            status=RunStatus.QUEUED,
            **values,
        )
        self.session.add(run)
        self._refresh_status()
        return run

    def set_call(self, call: Call, status: CallStatus) -> None:
        call.status = status
        self.emit(EventType.CALL, call.id, status)

    def end_call(
        self, call: Call, status: CallStatus, result: str, *, add_notes: bool = True
    ) -> None:
        """Give a call its one result, after the notes with which it was allowed.

        A caller that has put those in `result`, or knows of none, saves a query with `add_notes`.
        """
        if call.status.ended:
            raise RuntimeError(f"{call.id} already has a result")
        if add_notes:
            result = notes_for_model(approvals_of(self.session, call.id)) + result
        if call.has_changed_arguments:
            edited = shorten(json.dumps(call.arguments, ensure_ascii=False), limits.NOTE_CHARS)
            who = "The user edited" if call.edited else "A hook rewrote"
            result = f"{who} this call. Its arguments became: {edited}\n\n{result}"
        call.result = storable(result)
        call.printed = call.intent = call.client_result = None
        self.audit(call, Decision.ENDED, "", outcome=status)
        self.ended_calls.append(call)
        self.set_call(call, status)

    def interrupt(self, call: Call, note: str = "") -> None:
        """End a call that is marked `running` though nothing runs it, as after a crash."""
        reason = (
            "Sayso was interrupted while this call was running, so its outcome is unknown: it may "
            "have done all, part or none of its work. It was not run again."
        )
        result = with_last_output(f"{reason} Check before repeating it.", call.printed, note)
        self.close_questions(call, QuestionStatus.INTERRUPTED)
        self.audit(call, Decision.INTERRUPTED, reason)
        self.end_call(call, CallStatus.INTERRUPTED, result)

    def retitle(self, title: str) -> None:
        self.conversation.title = title
        self.conversation.version += 1
        self.emit(EventType.CONVERSATION, self.conversation.id)

    def add_card(self, call: Call, reason: str, **values: Any) -> Approval:
        """Store a pending approval with these column values, and leave the call waiting for it."""
        id = new_id("appr")
        self.set_call(call, CallStatus.WAITING)
        card = Approval(
            id=id,
            conversation_id=call.conversation_id,
            run_id=call.run_id,
            call_id=call.id,
            position=self.emit(EventType.APPROVAL, id, ApprovalStatus.PENDING),
            tool=call.tool,
            arguments=call.arguments,
            status=ApprovalStatus.PENDING,
            reason=reason,
            **values,
        )
        self.session.add(card)
        return card

    def set_approval(self, approval: Approval, status: ApprovalStatus, actor: str | None) -> None:
        approval.status = status
        if approval.answered_at is None:
            approval.answered_by, approval.answered_at = actor, now()
            if self._metrics and status in (ApprovalStatus.ALLOWED, ApprovalStatus.DECLINED):
                waited = (approval.answered_at - approval.created_at).total_seconds()
                after_commit(self.session, partial(self._metrics.answers.observe, waited))
        self.emit(EventType.APPROVAL, approval.id, status)

    def set_question(self, question: Question, status: QuestionStatus, actor: str | None) -> None:
        """Close a question, and let its run go on."""
        question.status, question.answered_by, question.answered_at = status, actor, now()
        self.emit(EventType.QUESTION, question.id, status)
        run = require(self.session, Run, question.run_id)
        if run.status is RunStatus.WAITING:
            self.set_run(run, RunStatus.RUNNING)

    def close_questions(self, call: Call, status: QuestionStatus, actor: str | None = None) -> None:
        for question in questions_of(self.session, call.id):
            if question.status is QuestionStatus.PENDING:
                self.set_question(question, status, actor)

    def set_run(self, run: Run, status: RunStatus) -> None:
        run.status = status
        run.ended_at = now() if status.ended else None
        self.emit(EventType.RUN, run.id, status)
        if self._metrics and status.ended:
            after_commit(self.session, self._metrics.runs.labels(status).inc)
            ids = {"conversation_id": run.conversation_id, "run_id": run.id}
            self._log("run", **ids, status=status, error_code=run.error_code)
        # Only its parent needs to know that a job has ended, and `sayso run` reports its own runs.
        # An external agent's run is only one call, whose end is no news.
        is_own = not (self.conversation.parent_id or self.conversation.agent)
        is_notable = status is RunStatus.WAITING or is_own
        if self._notifications and is_notable and not (run.owner or self._waits_for_client(run)):
            self._notifications.add(self.session, run)
        self._refresh_status()

    def end_run(self, run: Run, status: RunStatus) -> None:
        """End a run. Its open calls get results, and its cards are closed."""
        reason = "The user stopped the run" if status is RunStatus.CANCELLED else "The run failed"
        reason += " while this call was waiting, so it did not run."
        for call in open_calls(self.session, run.id):
            cards = approvals_of(self.session, call.id)
            if cards and cards[-1].kind is ApprovalKind.REVIEW:
                self._abandon_review(call, cards[-1], run)
                continue
            if call.status is CallStatus.RUNNING:
                intent = call.intent or {}
                self.interrupt(call)
                if "checkpoint" in intent and status is RunStatus.CANCELLED:
                    call.intent = intent  # `Recordings.record_late` finds what it changed.
                continue
            if progress := self._progress_of_deferred(call):
                self.audit(call, Decision.CANCELLED, progress, actor=run.stopped_by)
                self.end_call(call, CallStatus.CANCELLED, progress)
                continue
            for approval in cards:
                if approval.status is ApprovalStatus.PENDING:
                    self.set_approval(approval, ApprovalStatus.CANCELLED, run.stopped_by)
            self.close_questions(call, QuestionStatus.CANCELLED, run.stopped_by)
            self.audit(call, Decision.CANCELLED, reason, actor=run.stopped_by)
            self.end_call(call, CallStatus.CANCELLED, reason)
        self.set_run(run, status)

    def _progress_of_deferred(self, call: Call) -> str | None:
        """Say how far a job or a client has got with a call whose result is not collected."""
        match call.deferred_to:
            case DeferredTo.JOB:
                job = last_run(self.session, call.job_id or "")
                return _JOB_UNREAD if job and job.status is RunStatus.COMPLETED else _JOB_STOPPED
            case DeferredTo.CLIENT if call.client_result:
                ending = "failed" if call.client_result["is_error"] else "succeeded"
                return _CLIENT_UNREAD.format(ending=ending)
            case DeferredTo.CLIENT:
                return _CLIENT_STOPPED
            case DeferredTo.PERSON | None:
                return None

    def _waits_for_client(self, run: Run) -> bool:
        """Whether the run waits for a program, so that there is nothing for a person to answer."""
        calls = open_calls(self.session, run.id) if run.status is RunStatus.WAITING else []
        return any(call.waits_for_client for call in calls)

    def _abandon_review(self, call: Call, card: Approval, run: Run) -> None:
        """End a call that is under review. Its files stay as they are, and can still be undone."""
        if card.status is ApprovalStatus.PENDING:
            self.set_approval(card, ApprovalStatus.CANCELLED, run.stopped_by)
        elif card.status is ApprovalStatus.DECLINED and call.status is CallStatus.WAITING:
            self.notify(run, "The run ended before the undo was made. You can still undo the call.")
        note = Review.model_validate(card.review).changes_note
        self.audit(call, Decision.CANCELLED, _REVIEW_STOPPED, actor=run.stopped_by)
        result = with_last_output(_REVIEW_STOPPED, call.printed, note)
        self.end_call(call, CallStatus.CANCELLED, result)

    def _refresh_status(self) -> None:
        runs = open_runs(self.session, self.conversation.id)
        if not runs:
            self.conversation.status = ConversationStatus.IDLE
        elif runs[0].status is RunStatus.WAITING and not self._waits_for_client(runs[0]):
            self.conversation.status = ConversationStatus.WAITING
        else:
            self.conversation.status = ConversationStatus.RUNNING
        self.conversation.updated_at = now()
