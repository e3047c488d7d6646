"""Tells a page what its session cannot do, if the browser signed in with a token of few scopes.

The list comes from the routes' own requirements, so a new control needs no work of its own.
"""

import re
from dataclasses import dataclass

from litestar.routes import HTTPRoute

from sayso.domain.actors import Right
from sayso.domain.errors import Forbidden
from sayso.http.access import EVERY_SCOPE, READ
from sayso.http.request import AppRequest


@dataclass(frozen=True)
class TokenLimits:
    """The scopes that a session lacks, and the requests that it would be refused for that."""

    missing_scopes: list[Right]
    refused: list[str]
    """Regular expressions for a method and a path, such as `POST /runs/[^/]+/cancel`."""


def token_limits(request: AppRequest) -> TokenLimits | None:
    """Return the session's limits, or None if it has every scope that pages use."""
    missing_scopes = sorted(EVERY_SCOPE.all_of - request.user.rights)
    if not missing_scopes:
        return None
    refused = []
    for route in request.app.routes:
        if not isinstance(route, HTTPRoute) or route.path.startswith("/api/"):
            continue
        for handler in route.route_handlers:
            try:
                handler.opt.get("needs", READ).check_scopes(request.user)
            except Forbidden:
                path = re.sub(r"\{[^}]+\}", "[^/]+", route.path)
                refused += [f"{method} {path}" for method in handler.http_methods]
    return TokenLimits(missing_scopes, refused)
