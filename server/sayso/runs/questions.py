"""Puts a tool's question on a card.

Usually the call waits as rows, and runs again with the answer. An older MCP server instead keeps
its call running while it asks. Such a question is *held*: it expires, and a restart ends it.
"""

import asyncio
import contextlib
from datetime import timedelta

import anyio
from sqlmodel import Session

from sayso.domain.questions import Answer, Ask
from sayso.domain.statuses import CallStatus, EventType, QuestionStatus, RunStatus
from sayso.domain.values import new_id, now, shorten, storable
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.queries import open_calls, questions_of, require
from sayso.store.tables import Call, Question, Run

_MAX_TEXT_CHARS = 10_000
_HAS_ANSWER = (QuestionStatus.ANSWERED, QuestionStatus.DECLINED)


def add_question(tx: Transaction, call: Call, ask: Ask) -> Question:
    """Store a question, and leave its run waiting."""
    id = new_id("ques")
    question = Question(
        id=id,
        conversation_id=call.conversation_id,
        run_id=call.run_id,
        call_id=call.id,
        position=tx.emit(EventType.QUESTION, id, QuestionStatus.PENDING),
        status=QuestionStatus.PENDING,
        text=storable(shorten(ask.text, _MAX_TEXT_CHARS)),
        options=ask.options,
        form=ask.form,
        server=ask.server,
        state=ask.state,
    )
    tx.session.add(question)
    tx.set_run(require(tx.session, Run, call.run_id), RunStatus.WAITING)
    return question


def _answer_to(question: Question) -> Answer | None:
    return Answer(question.answer, question.state) if question.status in _HAS_ANSWER else None


def last_answer(call_id: str, session: Session) -> Answer | None:
    """Return the answer that the call is to run again with, if there is one."""
    not_held = [each for each in questions_of(session, call_id) if each.expires_at is None]
    return _answer_to(not_held[-1]) if not_held else None


def has_held_question(session: Session, run: Run) -> bool:
    """Whether the run waits on a person while its call is still running."""
    calls = open_calls(session, run.id) if run.status is RunStatus.WAITING else []
    return any(call.status is CallStatus.RUNNING for call in calls)


async def hold_question(ledger: Ledger, call: Call, ask: Ask, seconds: float) -> Answer | None:
    """Ask while the call keeps running. Return None if time runs out or the call ends first."""

    def add(tx: Transaction) -> str | None:
        if tx.call(call.id).status is not CallStatus.RUNNING:
            return None
        question = add_question(tx, call, ask)
        question.expires_at = now() + timedelta(seconds=seconds)
        return question.id

    if (id := await ledger.commit(call.conversation_id, add)) is None:
        return None

    def expire(tx: Transaction) -> Answer | None:
        question = require(tx.session, Question, id)
        if question.status is QuestionStatus.PENDING:
            tx.set_question(question, QuestionStatus.EXPIRED, None)
        return _answer_to(question)

    commits = ledger.feed.commits(call.conversation_id)
    try:
        async with asyncio.timeout(seconds), contextlib.aclosing(commits):
            async for _ in commits:
                question = await ledger.database.read(lambda s: require(s, Question, id))
                if question.status is not QuestionStatus.PENDING:
                    return _answer_to(question)
            await asyncio.Event().wait()  # The server is shutting down, and will cancel this.
    except TimeoutError:
        pass
    except asyncio.CancelledError:
        if not ledger.feed.closed:  # The MCP server has withdrawn its request.
            with anyio.CancelScope(shield=True):
                await ledger.commit(call.conversation_id, expire)
        raise
    return await ledger.commit(call.conversation_id, expire)
