"""The keys by which Claude Code's and Qwen Code's settings files switch MCP servers off."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from sayso.config.document import Document, KeyPath
from sayso.domain.errors import ConfigError


@dataclass(frozen=True)
class ServerFilter:
    """The servers that one settings file leaves out, by name or by a pattern with `*` and `?`."""

    excluded: tuple[str, ...] = ()
    allowed: tuple[str, ...] | None = None
    """None if the file has no such list."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def read(cls, document: Document) -> Self:
        """Read a file's lists. One that cannot be understood leaves out every server."""
        try:
            disabled = _names(document, ("disabledMcpjsonServers",)) or ()
            excluded = _names(document, ("mcp", "excluded")) or ()
            return cls((*disabled, *excluded), _names(document, ("mcp", "allowed")))
        except ConfigError as error:
            return cls(("*",), warnings=(f"{error.problem}, so every MCP server is left out",))

    def excludes(self, name: str) -> bool:
        if _matches(name, self.excluded):
            return True
        return self.allowed is not None and not _matches(name, self.allowed)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _names(document: Document, place: KeyPath) -> tuple[str, ...] | None:
    value = document.at(place)
    if value is None:
        return None
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        problem = f"`{'.'.join(map(str, place))}` is not a list of names"
        raise document.error(place, problem)
    return tuple(value)
