"""A call's result as a hook gets it in `tool_response`, and as it returns it in its output."""

import json

from sayso.config.hooks import Dialect
from sayso.domain.values import JsonObject
from sayso.hooks.outcomes import HookFailed
from sayso.tools.base import Result

# Where a response can hold the result's text. Other products' own fields come first.
_TEXT_FIELDS = ("file", "content", "result", "filenames", "llmContent", "stdout", "output", "text")


def tool_response(result: Result, tool: str, path: str | None, dialect: Dialect) -> object:
    """The result under Sayso's keys, and under the keys that the hook's product has for `tool`."""
    text = result.text
    if dialect == "claude" and tool.startswith("mcp__"):
        return [{"type": "text", "text": text}]

    response: JsonObject = {"success": not result.is_error, "output": text}
    response |= {"stdout": text, "stderr": ""}
    if path:
        response["filePath"] = path
    if dialect == "qwen":
        response["llmContent"] = text
    elif dialect == "claude":
        response |= _claude_fields(tool, text, path)
    return response


def _claude_fields(tool: str, text: str, path: str | None) -> JsonObject:
    match tool:
        case "Bash":
            return {"interrupted": False, "isImage": False}
        case "Read":
            return {"type": "text", "file": {"filePath": path, "content": text}}
        case "Grep":
            return {"mode": "content", "content": text}
        case "Glob":
            return {"filenames": text.split("\n")}
        case "WebFetch":
            return {"result": text}
        case "Agent":
            return {"status": "completed", "content": [{"type": "text", "text": text}]}
        case _:
            return {}


def replacement_text(updated: object, given: object, original: str) -> str:
    """The text of `updatedToolOutput`, from a hook that was given the response `given`.

    A response repeats the text under several keys, and a hook may change just one of them. So the
    changed one counts. Raises HookFailed if the hook changed something, but none of those.
    """
    if updated == given:
        return original
    if not isinstance(updated, dict):
        return _text_of(updated)

    texts = [_text_of(updated[key]) for key in _TEXT_FIELDS if key in updated]
    if not texts:
        return _text_of(updated)
    if changed := [text for text in texts if text != original]:
        text = next(filter(None, changed), "")
    elif _changes_other_fields(updated, given):
        raise HookFailed("its `updatedToolOutput` changes a field that is not the result's text")
    else:
        text = original
    return "\n".join(filter(None, (text, _text_of(updated.get("stderr")))))


def _changes_other_fields(updated: JsonObject, given: object) -> bool:
    before = given if isinstance(given, dict) else {}
    others = updated.keys() - {*_TEXT_FIELDS, "stderr", "filePath"}
    return any(updated[key] and updated[key] != before.get(key) for key in others)


def _text_of(value: object) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case {"type": "text", "text": str(text)} | {"content": str(text)}:
            return text
        case {"type": "image" | "audio" as kind}:
            return f"[A hook's {kind} was left out.]"
        case list():
            return "\n".join(map(_text_of, value))
        case _:
            return json.dumps(value, ensure_ascii=False)
