"""Turns every error into a reply: JSON for the API, and HTML for pages."""

import logging
from http import HTTPStatus
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from pydantic import BaseModel, Field

from sayso.accounts.passwords import ATTEMPT_WINDOW
from sayso.domain import errors, limits
from sayso.domain.errors import SaysoError
from sayso.domain.values import shorten, storable
from sayso.http.rendering import Templates

log = logging.getLogger(__name__)

_STATUS: dict[type[SaysoError], int] = {
    errors.Invalid: 400,
    errors.NotSignedIn: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Outdated: 412,
    errors.TooLarge: 413,
    errors.TooManyTries: 429,
    errors.StorageFailed: 503,
    errors.NoWorker: 503,
}


class Problem(BaseModel):
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="What is wrong, and what to change.")


class Answered(Exception):
    """A worker has answered the request, so its route need not go on."""

    def __init__(self, response: Response[bytes]) -> None:
        self.response = response


def respond_to(request: Request[Any, Any, Any], raised: Exception) -> Response[Any]:
    if isinstance(raised, Answered):
        return raised.response
    handler = request.scope.get("route_handler")
    most_bytes = getattr(handler, "request_max_body_size", None)
    status, error = _understand(
        raised, most_bytes if isinstance(most_bytes, int) else limits.BODY_BYTES
    )
    headers = dict(getattr(raised, "headers", None) or {})
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    if status == 429:
        headers["retry-after"] = str(ATTEMPT_WINDOW.seconds)

    path = request.scope["path"]
    if path.startswith("/api/") or path.endswith(".json"):
        problem = Problem(code=error.code, detail=storable(str(error)))
        body, kind = problem.model_dump_json(), "application/json"
    else:
        body, kind = _as_html(request, status, error), "text/html"
    return Response(body.encode(), status_code=status, media_type=kind, headers=headers)


def _as_html(request: Request[Any, Any, Any], status: int, error: SaysoError) -> str:
    templates: Templates = request.app.state.templates
    if "hx-request" in request.headers:
        if status == 401:
            error = SaysoError("You are signed out.", "reload the page to sign in")
        return templates.part("problem", str(error))
    if status == 401:
        refusal = error if request.scope["path"] == "/sign-in" else None
        has_accounts = request.scope["state"].get("has_accounts", False)
        return templates.page("sign_in.html", refusal=refusal, has_accounts=has_accounts)
    return templates.page("error.html", title=HTTPStatus(status).phrase, error=error)


def _understand(error: Exception, most_bytes: int) -> tuple[int, SaysoError]:
    match error:
        case SaysoError() if kinds := [kind for kind in _STATUS if isinstance(error, kind)]:
            return _STATUS[kinds[0]], error
        case HTTPException(status_code=413):
            problem = f"The body is over {most_bytes >> 20} MB."
            return 413, errors.TooLarge(problem, "send less")
        case ValidationException(extra=[{"key": key, "message": message}, *_]):
            return 400, errors.Invalid(f"{key}: {shorten(str(message), 300)}")
        case HTTPException(status_code=400):
            return 400, errors.Invalid(error.detail)
        case HTTPException() if error.status_code < 500:
            code = HTTPStatus(error.status_code).name.lower()
            return error.status_code, SaysoError(f"{error.detail}.", "see /schema", code=code)
        case _:
            log.error("A request failed unexpectedly.", exc_info=error)
            problem, help = "Sayso failed unexpectedly.", "see the server's log"
            return 500, SaysoError(problem, help, code="internal_error")
