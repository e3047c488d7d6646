"""Acts on what other processes have done to runs, which they could not tell this one."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from sqlmodel import Session, col, select

from sayso.domain.errors import NotFound, StorageFailed
from sayso.domain.statuses import OPEN_RUN_STATUSES, ConversationStatus, QuestionStatus, RunStatus
from sayso.runs.dispatch import Dispatcher
from sayso.store.database import Database
from sayso.store.tables import IS_CLAIMED_OR_STOPPED, Conversation, Question, Run


async def after_start(database: Database, dispatcher: Dispatcher) -> None:
    """Advance whatever was under way when the last server ended."""

    def resume(session: Session) -> None:
        busy = Conversation.status == ConversationStatus.RUNNING
        held = Question.status == QuestionStatus.PENDING, col(Question.expires_at).is_not(None)
        for id in (
            *session.exec(select(Conversation.id).where(busy)),
            *session.exec(select(Question.conversation_id).where(*held)),
        ):
            dispatcher.advance(session, id)

    await database.write(resume)


async def with_commands(
    database: Database, dispatcher: Dispatcher, stop: Callable[[str, str], Awaitable[None]]
) -> None:
    """`sayso run` may have been killed, and `sayso users remove` stops runs.

    A worker that was told to stop one may have died first.
    """
    query = select(Run).where(IS_CLAIMED_OR_STOPPED, col(Run.status).in_(OPEN_RUN_STATUSES))
    with suppress(StorageFailed, NotFound):
        for run in await database.read(lambda session: session.exec(query).all()):
            if run.stopped_by and not run.owner:
                await stop(run.id, run.stopped_by)
            else:
                advance = partial(dispatcher.advance, conversation_id=run.conversation_id)
                await database.write(advance, alone=False)


async def as_owner(database: Database, dispatcher: Dispatcher, owner: str | None) -> None:
    """A server may have stopped a run of `sayso run`, or taken the answer to its card."""
    running = select(Run).where(Run.owner == owner, Run.status == RunStatus.RUNNING)

    def wake(session: Session) -> None:
        for run in session.exec(running):
            tell = dispatcher.interrupt if run.stopped_by else dispatcher.advance
            tell(session, run.conversation_id)

    await database.read(wake)
