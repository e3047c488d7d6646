"""An MCP result as text and images."""

import json

from sayso.domain.values import JsonObject
from sayso.tools.base import Image, Result
from sayso.tools.images import usable_image

_MOST_IMAGES = 8


def to_result(reply: JsonObject) -> Result:
    texts: list[str] = []
    images: list[Image] = []
    for block in reply.get("content", []):
        if block["type"] != "image":
            texts.append(_text_of(block))
        elif len(images) < _MOST_IMAGES and (image := usable_image(block["data"])):
            images.append(image)
            texts.append(f"[Image {len(images)}]")
        else:
            texts.append(f"[An image ({block.get('mimeType')}) was left out.]")

    structured = reply.get("structuredContent")
    if structured is not None and not _is_repeated(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return Result("\n".join(texts), bool(reply.get("isError")), images=tuple(images))


def _text_of(block: JsonObject) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[The binary resource {uri} was left out.]"
        case {"type": "resource_link", "uri": uri}:
            return f"[Resource {uri}: {block.get('description') or block.get('name')}]"
        case _:
            return f"[Content of the type {block['type']} was left out.]"


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Servers are asked to send structured content as text too, and most do."""
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()  # SDKs wrap a plain value in an object
    for text in texts:
        try:
            if text in forms or json.loads(text) in forms:
                return True
        except (ValueError, RecursionError):
            continue
    return False
