"""The ways in which talking to an MCP server fails."""

from sayso.tools.base import ToolFailed


class LinkFailed(ToolFailed):
    """The server answered with an error, or with something that cannot be used."""


class Rejected(LinkFailed):
    """The server turned the request down without acting on it."""


class LinkLost(LinkFailed):
    """The connection or its session is gone, and a new one is needed."""


class SignInNeeded(LinkLost):
    pass
