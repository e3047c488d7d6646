"""Reads a call as a person types it to try the rules, such as `Bash` and `git push`."""

from sayso.domain.errors import Invalid
from sayso.domain.values import JsonObject, parse_json
from sayso.policy.tool_names import NamedTool, ToolNames


def parse_shorthand(
    name: str, given: str | JsonObject | None, tool_names: ToolNames
) -> tuple[str, JsonObject]:
    """Return the tool's own name and the arguments. Plain text is the tool's main argument."""
    tool, *_ = tool_names.resolve(name) or [NamedTool(name)]
    if not isinstance(given, str):
        return tool.name, given or {}
    if tool.main_argument and not given.lstrip().startswith('{"'):
        placeholders = {argument: argument for argument in tool.required_arguments}
        return tool.name, placeholders | {tool.main_argument: given}
    try:
        return tool.name, dict(parse_json(given))
    except (ValueError, TypeError) as error:
        raise Invalid(f"The arguments are not a JSON object: {error}.") from None
