"""API routes that get, cancel and retry a run."""

from typing import Annotated

from litestar import Router, get, post
from litestar.params import FromPath, QueryParameter

from sayso.domain import limits
from sayso.http.access import CHAT
from sayso.http.api.responses import Run
from sayso.http.request import AppRequest


@get("/{id:str}", summary="Get a run; `wait` holds for that many seconds until it waits or ends")
async def get_run(
    request: AppRequest,
    id: FromPath[str],
    wait: Annotated[float, QueryParameter(ge=0, le=limits.WAIT_SECONDS)] = 0,
) -> Run:
    return Run.from_view(await request.runtime.runs.get(id, wait))


@post("/{id:str}/cancel", status_code=200, summary="Stop a run", needs=CHAT)
async def cancel_run(request: AppRequest, id: FromPath[str]) -> Run:
    return Run.from_view(await request.runtime.runs.cancel(id, request.actor))


@post(
    "/{id:str}/retry",
    status_code=202,
    summary="Carry on from a failed run, in a new one",
    needs=CHAT,
)
async def retry_run(request: AppRequest, id: FromPath[str]) -> Run:
    return Run.from_view(await request.runtime.runs.retry(id))


router = Router("/runs", route_handlers=[get_run, cancel_run, retry_run], tags=["Runs"])
