"""A call as a person types it, to try the rules on it."""

from sayso.domain.errors import Invalid
from sayso.domain.values import JsonObject, parse_json
from sayso.policy.rules import TOOL_NAMES

# What a bare argument means for each tool, and stand-ins for the others that it needs.
_BARE: dict[str, tuple[str, JsonObject]] = {
    "bash": ("command", {}),
    "web_fetch": ("url", {}),
    "read_file": ("path", {}),
    "list_files": ("path", {}),
    "grep": ("path", {"pattern": "x"}),
    "write_file": ("path", {"content": ""}),
    "edit_file": ("path", {"old_string": "x", "new_string": ""}),
}


def parse_shorthand(tool: str, given: str | JsonObject | None) -> tuple[str, JsonObject]:
    tool = TOOL_NAMES.get(tool, (tool,))[0]
    if not isinstance(given, str):
        return tool, given or {}
    if tool in _BARE and not given.lstrip().startswith('{"'):
        key, others = _BARE[tool]
        return tool, {key: given, **others}
    try:
        return tool, dict(parse_json(given))
    except (ValueError, TypeError) as error:
        raise Invalid(f"The arguments are not a JSON object: {error}.") from None
