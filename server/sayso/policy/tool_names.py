"""The names by which rules can refer to tools. The tools themselves declare them."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class NamedTool:
    """What the rules need to know about one tool."""

    name: str
    aliases: tuple[str, ...] = ()
    main_argument: str | None = None
    arguments: tuple[str, ...] = ()
    required_arguments: tuple[str, ...] = ()


class ToolNames:
    """Finds tools by name or alias. Several tools may share an alias, such as `Read`."""

    def __init__(self, tools: Iterable[NamedTool]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._by_name: dict[str, tuple[NamedTool, ...]] = {}
        for tool in self.tools.values():
            for name in dict.fromkeys((tool.name, *tool.aliases)):
                self._by_name[name] = (*self._by_name.get(name, ()), tool)
        self._by_lower_name = {name.lower(): found for name, found in self._by_name.items()}

    @property
    def lower_names(self) -> list[str]:
        """Every name and alias, in lower case."""
        return list(self._by_lower_name)

    @property
    def usual_names(self) -> list[str]:
        """Each tool's name and first alias, to suggest in place of a misspelt one."""
        return [name for tool in self.tools.values() for name in (tool.name, *tool.aliases[:1])]

    def resolve(self, name: str) -> tuple[NamedTool, ...]:
        """Return the tools that go by this name. Case counts only if there is an exact match."""
        return self._by_name.get(name) or self._by_lower_name.get(name.lower(), ())
