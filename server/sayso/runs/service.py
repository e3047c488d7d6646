"""What people do to runs: send, retry, stop and wait."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import fields

import sqlalchemy
from sqlmodel import Session, col, func, select

from sayso.domain import limits
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, StorageFailed
from sayso.domain.settings import Headless
from sayso.domain.statuses import RunStatus
from sayso.domain.values import JsonObject
from sayso.model.protocol import Usage
from sayso.runs import resume
from sayso.runs.attachments import attach
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.questions import has_held_question
from sayso.runs.titles import first_title
from sayso.runs.views import RunView, view_runs
from sayso.store.queries import (
    Page,
    PageRequest,
    last_run,
    open_job_runs,
    open_runs,
    read_page,
    require,
)
from sayso.store.tables import Blob, Conversation, Run
from sayso.store.visibility import owned_by

_STOP_SECONDS = 10


class Runs:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, owner: str | None = None) -> None:
        self._owner = owner
        self._ledger = ledger
        self._database = ledger.database
        self._dispatcher = dispatcher

    async def upload(self, conversation_id: str, file: Blob) -> JsonObject:
        """Keep an attachment, for a later message to name."""
        saved = await self._ledger.commit(
            conversation_id, lambda c: attach(c.session, conversation_id, [file])
        )
        return saved[0]

    async def send(
        self,
        conversation_id: str,
        text: str,
        key: str | None = None,
        attachments: Sequence[Blob | str] = (),
        headless: Headless | None = None,
    ) -> RunView:
        return await self._ledger.commit(
            conversation_id, lambda tx: self.receive(tx, text, key, attachments, headless)
        )

    def receive(
        self,
        tx: Transaction,
        text: str,
        key: str | None = None,
        attachments: Sequence[Blob | str] = (),
        headless: Headless | None = None,
    ) -> RunView:
        """`send`, as a part of the caller's transaction."""
        session, conversation = tx.session, tx.conversation
        if key and (earlier := _sent_with(session, conversation.id, key)):
            if earlier.input != text:
                problem = "This Idempotency-Key was used for another message."
                raise Conflict(problem, "use a new key for each message", code="key_reused")
            return view_runs(session, [earlier])[0]

        if conversation.title is None:
            tx.retitle(first_title(text))
        files = attach(session, conversation.id, attachments) or None
        limited = headless.model_dump() if headless else None
        return self._queue(tx, input=text, idempotency_key=key, attachments=files, headless=limited)

    async def compact(self, conversation_id: str) -> RunView:
        """Queue a run that only summarises."""
        return await self._ledger.commit(
            conversation_id, lambda c: self._queue(c, only_compacts=True)
        )

    async def retry(self, id: str) -> RunView:
        """Start a run that carries on from where a failed one ended. No call runs again."""

        def queue(tx: Transaction) -> RunView:
            run = require(tx.session, Run, id)
            if run.status is not RunStatus.FAILED or run is not last_run(
                tx.session, run.conversation_id
            ):
                problem = "Only a conversation's last run can be retried, and only if it failed."
                raise Conflict(problem, "send a message instead", code="cannot_retry")
            if run.prompt_id is None:
                raise Conflict(
                    "The model never saw this message.", "send it again", code="cannot_retry"
                )
            stored = run.headless or {}
            headless = {name: stored[name] for name in Headless.model_fields if name in stored}
            return self._queue(tx, only_compacts=run.only_compacts, headless=headless or None)

        return await self._ledger.commit((await self._row(id)).conversation_id, queue)

    async def cancel(self, id: str, actor: str) -> RunView:
        await self.stop(id, actor)
        if id not in self._ledger.unsaved_stops:
            await self._wait(id, _STOP_SECONDS, lambda status: status.ended)
        return await self.get(id)

    async def stop(self, id: str, actor: str) -> None:
        """From here on no call of the run starts, though it may take a moment to end."""

        def stop(tx: Transaction) -> list[Run]:
            """Returns the runs of its job, if no loop will stop them."""
            session, run = tx.session, require(tx.session, Run, id)
            if run.status.ended:
                return []
            run.stopped_by = run.stopped_by or actor
            is_active = run.status is RunStatus.RUNNING or has_held_question(session, run)
            if is_active and (
                run.owner or not self._dispatcher.is_stranded(session, run.conversation_id)
            ):
                # The loop ends it, since only the loop knows what was written or run so far.
                self._dispatcher.interrupt(session, run.conversation_id)
                return []
            jobs = open_job_runs(session, run.id)
            tx.end_run(run, RunStatus.CANCELLED)
            self._dispatcher.advance(session, run.conversation_id)
            return jobs

        run = await self._row(id)
        try:
            jobs = await self._ledger.commit(run.conversation_id, stop)
        except StorageFailed as error:
            if not await self._stop_unsaved(run, actor, error):
                raise
            return
        for job in jobs:
            await self.stop(job.id, actor)

    async def _stop_unsaved(self, run: Run, actor: str, error: StorageFailed) -> bool:
        """End the run's work though nothing can be saved, as on a full disk that it is filling.

        Its loop saves the Stop as soon as it can. False means that nothing here is working on it.
        """
        jobs = await self._database.read(lambda session: open_job_runs(session, run.id))
        stopped = [await self._stop_unsaved(job, actor, error) for job in jobs]
        if run.status is not RunStatus.RUNNING:
            return False
        if not self._dispatcher.interrupt_now(run.conversation_id) and not any(stopped):
            return False
        self._ledger.unsaved_stops[run.id] = actor
        self._ledger.warn_unsaved(run.conversation_id, run.id, error)
        return True

    async def stop_before(self, run: Run, actor: str) -> None:
        """Stop the runs that this one waits behind. The last goes first, so that none starts."""
        runs = await self._database.read(lambda session: open_runs(session, run.conversation_id))
        for earlier in reversed(runs):
            if earlier.position < run.position:
                await self.cancel(earlier.id, actor)

    async def get(self, id: str, wait: float = 0) -> RunView:
        """The run, after up to `wait` seconds for it to reach a card or its end."""
        if wait:
            await self._wait(id, wait, lambda status: status.ended or status is RunStatus.WAITING)
        view = await self._database.read(lambda s: view_runs(s, [require(s, Run, id)])[0])
        warning = self._ledger.feed.warnings.get(view.run.conversation_id)
        if warning and not view.run.status.ended:
            view.run.error, view.run.error_code = warning.whole, StorageFailed.code
        return view

    async def page(self, conversation_id: str, window: PageRequest) -> Page[RunView]:
        def read(session: Session) -> Page[RunView]:
            require(session, Conversation, conversation_id)
            query = select(Run).where(Run.conversation_id == conversation_id)
            query = query.where(Run.position > window.number).order_by(col(Run.position))
            page = read_page(session, query, window, lambda run: run.position)
            return Page(view_runs(session, page.items), page.next)

        return await self._database.read(read)

    async def usage(self, conversation_id: str) -> Usage:
        totals = (func.coalesce(func.sum(getattr(Run, f.name)), 0) for f in fields(Usage))
        query = sqlalchemy.select(*totals).where(col(Run.conversation_id) == conversation_id)
        row: Sequence[int] = await self._database.read(
            lambda s: s.connection().execute(query).one()
        )
        return Usage(*row)

    async def recover(self) -> None:
        await resume.after_start(self._database, self._dispatcher)

    async def watch_other_processes(self) -> None:
        await resume.with_commands(self._database, self._dispatcher, self.stop)

    async def poll_own_runs(self) -> None:
        await resume.as_owner(self._database, self._dispatcher, self._owner)

    def wake(self, session: Session, conversation_id: str) -> None:
        self._dispatcher.advance(session, conversation_id)

    def _queue(self, tx: Transaction, **values: object) -> RunView:
        if tx.conversation.parent_id:
            problem = "This conversation is a job, and hears only from the one that started it."
            raise Conflict(problem, "write there instead", code="is_a_job")
        if len(open_runs(tx.session, tx.conversation.id)) > limits.QUEUED_RUNS:
            problem = f"{limits.QUEUED_RUNS} messages are already queued."
            raise Conflict(problem, "answer the card or stop a run first", code="queue_full")
        self._dispatcher.advance(tx.session, tx.conversation.id)
        return RunView(tx.queue(owner=self._owner, **values))

    async def _row(self, id: str) -> Run:
        return await self._database.read(lambda session: require(session, Run, id))

    async def _wait(self, id: str, seconds: float, until: Callable[[RunStatus], bool]) -> None:
        commits = self._ledger.feed.commits(
            (await self._row(id)).conversation_id, status_changes_only=True
        )
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), contextlib.aclosing(commits):
                async for _ in commits:
                    if until((await self._row(id)).status):
                        return


def conversation_sent(session: Session, key: str, who: Actor) -> str | None:
    """The conversation that was sent a message with this idempotency key."""
    query = select(Run.conversation_id).join(Conversation)
    return session.exec(query.where(owned_by(who), Run.idempotency_key == key)).first()


def _sent_with(session: Session, conversation_id: str, key: str) -> Run | None:
    query = select(Run).where(Run.conversation_id == conversation_id, Run.idempotency_key == key)
    return session.exec(query).first()
