"""The ways in which talking to an MCP server fails."""

from sayso.tools.base import ToolFailed


class RequestFailed(ToolFailed):
    """The server answered with an error, or with something that cannot be used."""


class RequestRejected(RequestFailed):
    """The server refused the request without acting on it."""


class SessionLost(RequestFailed):
    """The connection or its session is gone, and a new one is needed."""


class SignInNeeded(SessionLost):
    """The server requires an OAuth sign-in."""
