"""The routes for probes and monitoring: /healthz, /readyz and /metrics."""

import asyncio
import shutil

from litestar import Response, Router, get
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlmodel import Session, col, func, select

from sayso.domain.actors import Right
from sayso.domain.errors import StorageFailed
from sayso.domain.values import now
from sayso.http.access import Needs
from sayso.http.request import AppRequest
from sayso.store.heartbeats import CHAT_QUEUE, live_workers
from sayso.store.tables import Approval, Question

_MIN_FREE_BYTES = 1024 * 1024


@get("/healthz", summary="Say that the server is up; needs no token", security=[{}])
async def health() -> dict[str, str]:
    return {"status": "ok"}


@get(
    "/readyz",
    summary="Say whether the database answers and has room, by 200 or 503; needs no token",
    security=[{}],
)
async def readiness(request: AppRequest) -> Response[dict[str, str]]:
    runtime = request.runtime
    try:
        await runtime.users.exist()
    except StorageFailed:
        return Response({"status": "no_database"}, status_code=503)
    disk = await asyncio.to_thread(shutil.disk_usage, runtime.environment.data_dir)
    if disk.free < _MIN_FREE_BYTES:
        return Response({"status": "disk_full"}, status_code=503)
    if runtime.feed.warnings:
        return Response({"status": "cannot_save"}, status_code=503)
    return Response({"status": "ok"})


@get(
    "/metrics",
    summary="Give Prometheus its metrics",
    media_type="text/plain",
    security=[{"token": []}],
    needs=Needs((Right.READ,), admin_to="read the metrics"),
)
async def read_metrics(request: AppRequest) -> Response[bytes]:
    database = request.runtime.database
    metrics = request.runtime.metrics

    def measure(session: Session) -> None:
        for kind, table in (("approval", Approval), ("question", Question)):
            is_pending = table.status == "pending"
            first = select(table.created_at).where(is_pending).order_by(col(table.id)).limit(1)
            since = session.exec(first).first()
            count = session.exec(select(func.count()).where(is_pending)).one()
            metrics.waiting.labels(kind).set(count)
            metrics.oldest.labels(kind).set((now() - since).total_seconds() if since else 0)
        metrics.workers.set(len(live_workers(session, CHAT_QUEUE)) if database.is_shared else 1)

    await database.read(measure)
    return Response(
        generate_latest(metrics.registry), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4}
    )


PATHS = ("/healthz", "/readyz", "/metrics")
router = Router("/", route_handlers=[health, readiness, read_metrics], tags=["Server"])
