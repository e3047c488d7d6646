"""Whose a job is. Its id and its number of attempts together are the epoch that fences writes.

Procrastinate's own finish and retry do not look at who asks, and its worker ends when PostgreSQL
restarts. This mends both.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from procrastinate.connector import BaseConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, NotificationCallback
from sqlalchemy import text
from sqlmodel import Session

from sayso.store.fencing import Superseded
from sayso.store.heartbeats import MARK, SILENT_SECONDS

Epoch = tuple[int | None, int]

IS_SILENT = (
    "NOT EXISTS (SELECT FROM procrastinate_workers w WHERE w.id = worker_id "
    f"AND last_heartbeat > now() - interval '{SILENT_SECONDS} s')"
)
_IS_THIS = "id = %(id)s AND attempts = %(attempts)s"
_DOING = "SELECT id FROM procrastinate_jobs WHERE status = 'doing' AND {}"
_FENCE = text(_DOING.format("id = :id AND attempts = :attempts FOR SHARE"))
_FINISH = (
    "SELECT procrastinate_finish_job_v1(id, 'succeeded', true) "
    f"FROM ({_DOING.format(_IS_THIS)} FOR UPDATE) job"
)
_BEAT = (
    "WITH beat AS (INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE "
    f"VALUES (%(number)s) ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()) {MARK}"
)
_OWN = "SELECT id, attempts FROM procrastinate_jobs WHERE status = 'doing' AND worker_id = %(id)s"
_TIDY = (
    "WITH gone AS (DELETE FROM presence WHERE seen_at < now() - interval '1 day') "
    "DELETE FROM errand WHERE created_at < now() - interval '1 hour'"
)


def send_back(condition: str) -> str:
    """One statement, so that of two workers that sweep at once only one retries a job."""
    return (
        "SELECT procrastinate_retry_job_v2(id, now(), NULL, NULL, NULL) "
        f"FROM ({_DOING.format(condition)} FOR UPDATE SKIP LOCKED) job"
    )


def epoch_of(job: Job) -> Epoch:
    return job.id, job.attempts


def check_epoch(session: Session, epoch: Epoch) -> None:
    """The lock keeps the job from being sent back until this transaction ends."""
    if not session.connection().execute(_FENCE, {"id": epoch[0], "attempts": epoch[1]}).first():
        raise Superseded


class Jobs(JobManager):
    def __init__(self, connector: BaseConnector) -> None:
        super().__init__(connector)
        self.number: int | None = None
        self.queues: list[str] = []
        """They change as projects come and go."""
        self.in_hand: set[Epoch] = set()
        self.registered = asyncio.Event()
        self._fetching = asyncio.Lock()

    @property
    def name(self) -> str:
        """Also that of its queue for errands."""
        return f"worker-{self.number}"

    async def register_worker(self) -> int:
        self.number = await super().register_worker()
        self.registered.set()
        return self.number

    async def unregister_worker(self, worker_id: int) -> None:
        with contextlib.suppress(ConnectorException):
            await self._run("DELETE FROM presence WHERE id = %(id)s", id=self.name)
            await super().unregister_worker(worker_id)

    async def update_heartbeat(self, worker_id: int) -> None:
        with contextlib.suppress(ConnectorException):
            await self.beat()

    async def beat(self) -> None:
        await self._run(_BEAT, number=self.number, id=self.name, queues=self.queues)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        async with self._fetching:
            with contextlib.suppress(ConnectorException):
                if job := await super().fetch_job([self.name, *self.queues], worker_id):
                    self.in_hand.add(epoch_of(job))
                    return job
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """One that did not succeed was cut off, and goes back in the queue."""
        query = _FINISH if status is Status.SUCCEEDED else send_back(_IS_THIS)
        with contextlib.suppress(ConnectorException):
            await self._run(query, id=job.id, attempts=job.attempts)
        self.in_hand.discard(epoch_of(job))

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        while True:
            with contextlib.suppress(ConnectorException):
                await super().listen_for_jobs(on_notification=on_notification)
            await asyncio.sleep(1)

    async def list_jobs_to_abort_async(self, queue: str | None = None) -> list[int]:
        return []  # Stop is in the run's own row

    async def lost(self) -> set[Epoch]:
        """Jobs in hand that have gone to another. Sends back any whose fetch or end broke off."""
        async with self._fetching:
            in_hand = set(self.in_hand)
            rows = await self.connector.execute_query_all_async(_OWN, id=self.number)
        own = {(row["id"], row["attempts"]) for row in rows}
        for id, attempts in own - in_hand:
            await self._run(send_back(_IS_THIS), id=id, attempts=attempts)
        return in_hand - own

    async def sweep(self) -> None:
        await self._run(send_back(IS_SILENT))
        await self._run(_TIDY)

    async def _run(self, query: str, **values: Any) -> None:
        await self.connector.execute_query_async(query, **values)
