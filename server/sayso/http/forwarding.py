"""Passes a request on to a worker that has the project's folder, and brings its reply back.

The worker runs the same route as the same user. No token or cookie travels with it.
"""

import asyncio
from typing import Any, NoReturn
from urllib.parse import quote

from litestar import Litestar, Response
from pydantic import BaseModel

from sayso.domain.actors import Actor
from sayso.http.errors import Answered
from sayso.http.request import THEME_COOKIE, AppRequest
from sayso.projects.worker_scope import no_worker_error
from sayso.store.tables import Conversation

_HEADERS = ("content-type", "host", "origin", "hx-request")


class _Parcel(BaseModel):
    model_config = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    headers: dict[str, str]
    body: bytes


class _Errand(_Parcel):
    method: str
    path: str
    query: bytes
    user: Actor


class _Reply(_Parcel):
    status: int


async def at_folder(request: AppRequest, project_id: str | None, *, or_here: bool = False) -> None:
    """Returns only in a process that has the folder, or with `or_here`, if none does.

    Without a project, any worker will do. Call it before the route has changed anything.
    """
    runtime = request.runtime
    if runtime.cluster is None:
        return
    path = (await runtime.projects.get(project_id)).path if project_id else None
    if runtime.permission_loader.worker_scope.has_folder(path):
        return
    rpc, is_errand = runtime.cluster.rpc, "is_errand" in request.state
    if or_here and (is_errand or not await rpc.workers(project_id)):
        return
    if is_errand:
        raise no_worker_error(project_id is not None)
    _answer(await rpc.send(project_id, await _packed(request)))


async def at_folder_of(request: AppRequest, conversation_id: str, *, or_here: bool = False) -> None:
    if request.runtime.cluster:
        await at_folder(
            request, await request.require(Conversation, conversation_id), or_here=or_here
        )


async def at_each_worker(request: AppRequest) -> None:
    """For a folder that is no project yet: the first worker that does not refuse it answers."""
    cluster, worker_scope = request.runtime.cluster, request.runtime.permission_loader.worker_scope
    if cluster is None or not worker_scope.is_clustered or "is_errand" in request.state:
        return
    last = None
    for worker in await cluster.rpc.workers(None):
        last = await cluster.rpc.send_to(worker, await _packed(request)) or last
        if last and _Reply.model_validate_json(last).status != 400:
            break
    if last is None:
        raise no_worker_error(False)
    _answer(last)


async def _packed(request: AppRequest) -> str:
    headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
    if theme := request.cookies.get(THEME_COOKIE):
        headers["cookie"] = f"{THEME_COOKIE}={quote(theme)}"
    errand = _Errand(
        method=request.method,
        path=request.scope["path"],
        query=request.scope["query_string"],
        user=request.user,
        headers=headers,
        body=await request.body(),
    )
    return errand.model_dump_json()


def _answer(packed: str) -> NoReturn:
    reply = _Reply.model_validate_json(packed)
    kind = reply.headers.pop("content-type", "text/plain").partition(";")[0]
    reply.headers.pop("content-length", None)
    raise Answered(
        Response(reply.body, status_code=reply.status, headers=reply.headers, media_type=kind)
    )


async def answer_errand(app: Litestar, packed: str) -> str:
    errand, reply = _Errand.model_validate_json(packed), _Reply(status=500, headers={}, body=b"")
    inbox = asyncio.Queue[Any]()
    inbox.put_nowait({"type": "http.request", "body": errand.body, "more_body": False})

    async def send(message: Any) -> None:
        if message["type"] == "http.response.start":
            reply.status = message["status"]
            reply.headers = {
                name.decode(): value.decode("latin-1") for name, value in message["headers"]
            }
        else:
            reply.body += message.get("body", b"")

    scope: Any = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "scheme": "http",
        "server": None,
        "root_path": "",
        "method": errand.method,
        "path": errand.path,
        "raw_path": quote(errand.path).encode(),
        "query_string": errand.query,
        "headers": [
            (name.encode(), value.encode("latin-1")) for name, value in errand.headers.items()
        ],
        "user": errand.user,
        "state": {"is_errand": True},
    }
    await app(scope, inbox.get, send)
    return reply.model_dump_json()
