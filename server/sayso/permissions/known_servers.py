"""Finds rules that name an MCP server or tool that does not exist, such as a mistyped deny.

Such a rule is only warned of. Its server may be added later, or belong to an agent that runs
elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from sayso.domain.grants import Grants
from sayso.domain.shapes import quoted
from sayso.policy.rules import Rule
from sayso.policy.wildcards import fits
from sayso.tools.mcp.names import names_of, prefix_of
from sayso.tools.mcp.servers import McpServers

_PREFIX = "mcp__"


@dataclass(frozen=True)
class KnownServers:
    """The MCP servers that a rule could name, as one user may know of them."""

    tools: Mapping[str, Sequence[str]]
    """The tools of each server that the user may use. One that has not connected has none."""
    others: Sequence[str] = ()
    """The servers that exist too, but which no warning may name."""

    @classmethod
    def of(
        cls, groups: Sequence[McpServers], grants: Grants, declared: Sequence[str] = ()
    ) -> "KnownServers":
        """`declared` names the servers in a project's files, which need not be running."""
        tools: dict[str, Sequence[str]] = dict.fromkeys(declared, ())
        others = []
        for group in groups:
            for server, names in group.listed_names().items():
                if grants.allows_mcp(group.grant_name(server)):
                    tools[server] = names
                else:
                    others.append(server)
        return cls(tools, others)

    def warning_for(self, rule: Rule) -> str | None:
        """Say why the rule matches no MCP tool at present, if that is so."""
        pattern = rule.tools[0] if rule.tools else ""
        if not pattern.startswith(_PREFIX) or pattern == f"{_PREFIX}*":
            return None
        written_server, _, written_tool = pattern.removeprefix(_PREFIX).partition("__")
        servers = [name for name in (*self.tools, *self.others) if _is_named(name, written_server)]
        if not servers:
            hint = _hint(written_server, list(self.tools))
            return f"There is no MCP server {quoted(written_server)} here.{hint}"

        if not written_tool:  # The pattern ends in the server's name, as `mcp__git*` does.
            return None
        listed = [(server, self.tools.get(server, ())) for server in servers]
        for server, tools in listed:
            if not tools or any(rule.names(names_of(server, tool)) for tool in tools):
                return None
        hint = _hint(written_tool, [tool for _, tools in listed for tool in tools])
        return f"The MCP server {quoted(written_server)} has no tool {quoted(written_tool)}.{hint}"


def _is_named(server: str, written: str) -> bool:
    prefixes = (prefix_of(server), f"{_PREFIX}{server}__")
    return any(fits(f"{_PREFIX}{written}__", prefix, "*") for prefix in prefixes)


def _hint(written: str, names: list[str]) -> str:
    by_lower_name = {name.lower(): name for name in names}
    nearest = get_close_matches(written[:100].lower(), by_lower_name, n=1)
    return f" Did you mean {quoted(by_lower_name[nearest[0]])}?" if nearest else ""
