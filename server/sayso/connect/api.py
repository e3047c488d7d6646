"""Sends the hook's requests. `sayso.client` would take longer to import than the hook may run."""

import json
from http.client import BadStatusLine, HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from sayso.domain.causes import describe_cause
from sayso.domain.errors import SaysoError

_TIMEOUT_SECONDS = 15
_UNAVAILABLE = (502, 503, 504)


class Unreachable(SaysoError):
    """The server did not answer, as happens during a restart."""


def request(server: str, token: str, method: str, path: str, body: object = None) -> dict[str, Any]:
    """Send one API request, and return its JSON response. A redirect is never followed."""
    url = urlsplit(server)
    kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
    http = kind(url.netloc, timeout=_TIMEOUT_SECONDS)
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    content = None if body is None else json.dumps(body)
    try:
        http.request(method, f"{url.path.rstrip('/')}/api{path}", content, headers)
        response = http.getresponse()
        data = response.read()
    except (OSError, HTTPException) as error:
        cause = "it does not speak HTTP" if type(error) is BadStatusLine else describe_cause(error)
        problem = f"Sayso cannot be reached at {server}: {cause}."
        raise Unreachable(problem, "check that it is running, and check --server") from None
    finally:
        http.close()

    if response.status in _UNAVAILABLE:
        raise Unreachable(f"Sayso is unavailable at {server}: status {response.status}.")
    try:
        reply = {} if response.status == 204 else dict(json.loads(data))
        if response.status < 300:
            return reply
        raise SaysoError(f"Sayso refused the request: {reply['detail']}", code=reply["code"])
    except (ValueError, TypeError, KeyError):
        problem = f"{server} answered with status {response.status}, and not as Sayso does."
        raise SaysoError(problem, "check --server") from None
