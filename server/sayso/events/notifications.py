"""Tells people that a run waits or has ended. A notification has a link, and no power to answer."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session, and_, col, delete, func, or_, select, update

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.config.watched import WatchedFile
from sayso.domain.actors import Actor
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.statuses import RunStatus
from sayso.domain.values import new_id, now
from sayso.events.webhook import WebhookPayload, check_webhook, post
from sayso.store.database import Database, after_commit
from sayso.store.queries import require
from sayso.store.tables import Conversation, Notification, Run
from sayso.store.visibility import cards_visible_to, owned_by

log = logging.getLogger(__name__)

RETRY_SECONDS = (2, 30, 300, 3_600)
_KEPT = timedelta(days=1)
_BATCH = 20
_LOOK_SECONDS = 1
_CLAIMED = timedelta(seconds=30)
_WORDS = {
    RunStatus.WAITING: "A card is waiting for you.",
    RunStatus.COMPLETED: "The run has finished.",
    RunStatus.FAILED: "The run has failed.",
}


class Notifications:
    """Stores notifications, lists them for browsers, and delivers them to the webhook."""

    def __init__(
        self,
        database: Database,
        config: WatchedFile[OperatorConfig],
        environment: Environment,
        title_of: Callable[[Conversation], Awaitable[str]],
    ) -> None:
        """`title_of` returns a conversation's title with its credentials masked."""
        self._title_of = title_of
        self._database = database
        self._config = config
        self._environment = environment
        self._woken = asyncio.Event()
        self.local_url = ""
        """Where links lead when there is no `public_url`."""
        self.last_error: str | None = None

    def add(self, session: Session, run: Run) -> None:
        """In the transaction that changes the run, so that a crash cannot lose it."""
        if run.status not in _WORDS:
            return
        row = Notification(
            id=new_id("note"), conversation_id=run.conversation_id, run_id=run.id, status=run.status
        )
        if (webhook := self._config.current.webhook).url and run.status in webhook.events:
            row.due_at = now()
            after_commit(session, self._woken.set)
        session.add(row)

    async def after(self, id: str, who: Actor) -> list[WebhookPayload]:
        def read(session: Session) -> list[tuple[Notification, Conversation]]:
            asks = and_(Notification.status == RunStatus.WAITING, cards_visible_to(session, who))
            its = select(Conversation.id).where(Conversation.id == Notification.conversation_id)
            seen = its.where(or_(owned_by(who), asks)).correlate(Notification).exists()
            query = select(Notification).where(Notification.id > id, seen)
            rows = session.exec(query.order_by(col(Notification.id)).limit(_BATCH)).all()
            return [(row, require(session, Conversation, row.conversation_id)) for row in rows]

        async def as_told(row: Notification, conversation: Conversation) -> WebhookPayload:
            if conversation.owner_id == who.user_id:
                return self._news(row, await self._title_of(conversation))
            return replace(self._news(row, "Sayso"), conversation_id="", run_id="", url="/inbox")

        return [await as_told(*pair) for pair in await self._database.read(read)]

    def _news(self, row: Notification, title: str) -> WebhookPayload:
        base = self._config.current.public_url or self.local_url
        return WebhookPayload(
            id=row.id,
            status=row.status,
            at=row.created_at,
            conversation_id=row.conversation_id,
            run_id=row.run_id,
            title=title,
            message=_WORDS[row.status],
            url=f"{base}/conversations/{row.conversation_id}",
        )

    @contextlib.asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        check_webhook(self._config.current.webhook, self._environment)
        task = asyncio.create_task(self._keep_delivering())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def begin(self, local_url: str) -> None:
        self.local_url = local_url
        self._woken.set()

    async def _keep_delivering(self) -> None:
        pause: float | None = None
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause)
            self._woken.clear()
            if not self.local_url:
                continue  # a worker has no address for the links, and leaves them to a web process
            try:
                pause = await self._deliver_what_is_due()
            except StorageFailed:
                pause = RETRY_SECONDS[1]
            except Exception:
                log.exception("Notifications could not be delivered.")
                pause = RETRY_SECONDS[-1]
            if self._database.is_shared:  # the runs end in other processes
                pause = min(pause, _LOOK_SECONDS)

    async def _deliver_what_is_due(self) -> float:
        """Returns how long it is until there is more to do."""
        due = select(Notification, Conversation).join(Conversation)
        due = due.where(col(Notification.due_at) <= now()).order_by(col(Notification.id))
        rows = await self._database.read(lambda session: session.exec(due.limit(_BATCH)).all())
        for row, conversation in rows:
            await self._deliver(row, await self._title_of(conversation))

        def tidy(session: Session) -> float:
            old = col(Notification.created_at) < now() - _KEPT, col(Notification.due_at).is_(None)
            session.exec(delete(Notification).where(*old))
            soonest = session.exec(select(func.min(Notification.due_at))).one()
            return (soonest - now()).total_seconds() if soonest else RETRY_SECONDS[-1]

        return await self._database.write(tidy, alone=False)

    async def _deliver(self, row: Notification, title: str) -> None:
        # Of several web processes one gets it. If that one dies, it falls due again.
        this = update(Notification).where(col(Notification.id) == row.id)
        claim = this.where(col(Notification.due_at) == row.due_at).values(due_at=now() + _CLAIMED)
        if self._database.is_shared and not await self._database.write(
            lambda session: session.exec(claim).rowcount
        ):
            return
        again = None
        try:
            await post(self._news(row, title), self._config.current.webhook, self._environment)
            self.last_error = None
        except SaysoError as error:
            self.last_error = str(error)
            for seconds in RETRY_SECONDS[row.attempts :][:1]:
                again = now() + timedelta(seconds=seconds)
            log.warning("%s %s", error.problem, "It will be tried again." if again else "Given up.")
        await self._database.write(
            lambda s: s.exec(this.values(due_at=again, attempts=row.attempts + 1))
        )
