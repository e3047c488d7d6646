"""Tracks which worker holds each queue job.

A job's id and its number of attempts together are its epoch, which fences writes.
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
from sayso.store.heartbeats import UPSERT_HEARTBEAT, WORKER_TIMEOUT_SECONDS

Epoch = tuple[int | None, int]

WORKER_IS_DEAD = (
    "NOT EXISTS (SELECT FROM procrastinate_workers w WHERE w.id = worker_id "
    f"AND last_heartbeat > now() - interval '{WORKER_TIMEOUT_SECONDS} s')"
)
_MATCHES_EPOCH = "id = %(id)s AND attempts = %(attempts)s"
_RUNNING_JOBS = "SELECT id FROM procrastinate_jobs WHERE status = 'doing' AND {}"
_FENCE = text(_RUNNING_JOBS.format("id = :id AND attempts = :attempts FOR SHARE"))
_FINISH = (
    "SELECT procrastinate_finish_job_v1(id, 'succeeded', true) "
    f"FROM ({_RUNNING_JOBS.format(_MATCHES_EPOCH)} FOR UPDATE) job"
)
_HEARTBEAT = (
    "WITH beat AS (INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE "
    "VALUES (%(number)s) "
    f"ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()) {UPSERT_HEARTBEAT}"
)
_ASSIGNED = (
    "SELECT id, attempts FROM procrastinate_jobs WHERE status = 'doing' AND worker_id = %(id)s"
)
# A conversation with background processes is queued for their worker alone.
_FREE_FROM_DEAD_WORKER = (
    "UPDATE procrastinate_jobs SET queue_name = coalesce(w.id, c.project_id) "
    "FROM conversation c LEFT JOIN worktree w ON w.id = c.worktree_id AND w.removed_at IS NULL "
    "WHERE lock = c.id AND procrastinate_jobs.status = 'todo' "
    "AND starts_with(queue_name, 'worker-') AND NOT EXISTS (SELECT FROM presence p "
    f"WHERE p.id = queue_name AND seen_at > now() - interval '{WORKER_TIMEOUT_SECONDS} s')"
)
_DELETE_OLD = (
    "WITH gone AS (DELETE FROM presence WHERE seen_at < now() - interval '1 day') "
    "DELETE FROM errand WHERE created_at < now() - interval '1 hour'"
)


def requeue_sql(condition: str) -> str:
    """Return SQL that requeues running jobs. It is one statement, so no job is requeued twice."""
    return (
        "SELECT procrastinate_retry_job_v2(id, now(), NULL, NULL, NULL) "
        f"FROM ({_RUNNING_JOBS.format(condition)} FOR UPDATE SKIP LOCKED) job"
    )


def epoch_of(job: Job) -> Epoch:
    return job.id, job.attempts


def check_epoch(session: Session, epoch: Epoch) -> None:
    """Raise Superseded if the job was requeued. Otherwise lock it until the transaction ends."""
    if not session.connection().execute(_FENCE, {"id": epoch[0], "attempts": epoch[1]}).first():
        raise Superseded


class FencedJobManager(JobManager):
    """Procrastinate's job manager, with fencing and with tolerance of outages.

    The original lets any worker finish or retry a job, and stops when PostgreSQL restarts.
    """

    def __init__(self, connector: BaseConnector) -> None:
        super().__init__(connector)
        self.number: int | None = None
        self.queues: list[str] = []
        """The queues that this worker serves. They change as projects come and go."""
        self.held: set[Epoch] = set()
        self.registered = asyncio.Event()
        self._fetching = asyncio.Lock()

    @property
    def name(self) -> str:
        """The worker's name, which is also the name of its private queue for RPC requests."""
        if self.number is None:
            raise RuntimeError("The worker has not registered yet.")
        return f"worker-{self.number}"

    async def register_worker(self) -> int:
        self.number = await super().register_worker()
        self.registered.set()
        return self.number

    async def unregister_worker(self, worker_id: int) -> None:
        with contextlib.suppress(ConnectorException):
            await self._execute("DELETE FROM presence WHERE id = %(id)s", id=self.name)
            await super().unregister_worker(worker_id)

    async def update_heartbeat(self, worker_id: int) -> None:
        with contextlib.suppress(ConnectorException):
            await self.heartbeat()

    async def heartbeat(self) -> None:
        await self._execute(_HEARTBEAT, number=self.number, id=self.name, queues=self.queues)

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        async with self._fetching:
            with contextlib.suppress(ConnectorException):
                if job := await super().fetch_job([self.name, *self.queues], worker_id):
                    self.held.add(epoch_of(job))
                    return job
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """Delete a job that succeeded. Any other was interrupted, so requeue it."""
        query = _FINISH if status is Status.SUCCEEDED else requeue_sql(_MATCHES_EPOCH)
        with contextlib.suppress(ConnectorException):
            await self._execute(query, id=job.id, attempts=job.attempts)
        self.held.discard(epoch_of(job))

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        while True:
            with contextlib.suppress(ConnectorException):
                await super().listen_for_jobs(on_notification=on_notification)
            await asyncio.sleep(1)

    async def list_jobs_to_abort_async(self, queue: str | None = None) -> list[int]:
        return []  # A stop is recorded in the run's row instead.

    async def reconcile(self) -> set[Epoch]:
        """Return the held jobs that are no longer ours. Requeue any of ours that we do not hold.

        The second kind is left when a connection breaks during a fetch or a finish.
        """
        async with self._fetching:
            held = set(self.held)
            rows = await self.connector.execute_query_all_async(_ASSIGNED, id=self.number)
        assigned = {(row["id"], row["attempts"]) for row in rows}
        for id, attempts in assigned - held:
            await self._execute(requeue_sql(_MATCHES_EPOCH), id=id, attempts=attempts)
        return held - assigned

    async def sweep(self) -> None:
        """Requeue the jobs of dead workers, and delete old heartbeats and RPC requests."""
        await self._execute(requeue_sql(WORKER_IS_DEAD))
        await self._execute(_FREE_FROM_DEAD_WORKER)
        await self._execute(_DELETE_OLD)

    async def _execute(self, query: str, **values: Any) -> None:
        await self.connector.execute_query_async(query, **values)
