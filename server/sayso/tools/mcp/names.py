"""Maps MCP tool names to names that the model's API accepts.

A name depends only on its own server and tool. So it stays the same across restarts, and when
other tools come and go.
"""

import hashlib
import re

_MAX_CHARS = 64
_PLAIN = re.compile(r"[A-Za-z0-9_-]+")


def _sanitize(original: str, max_chars: int) -> str:
    if _PLAIN.fullmatch(original) and len(original) <= max_chars:
        return original
    readable = re.sub(r"[^A-Za-z0-9]+", "_", original)[: max_chars - 9].strip("_")
    return f"{readable}-{hashlib.sha256(original.encode()).hexdigest()[:8]}"


def prefix_of(server: str) -> str:
    return f"mcp__{_sanitize(server, 32)}__"


def name_of(server: str, tool: str) -> str:
    prefix = prefix_of(server)
    return prefix + _sanitize(tool, _MAX_CHARS - len(prefix))


def names_of(server: str, tool: str) -> tuple[str, ...]:
    """Return the name that the model sees, then the other spellings that a policy may use."""
    spellings = (name_of(server, tool), f"mcp__{server}__{tool}", prefix_of(server) + tool)
    return tuple(dict.fromkeys(spellings))
