"""Turns an MCP result into text and images. Whatever the model cannot be given is named."""

import base64
import json
from typing import Any

from sayso.domain.values import JsonObject, pluralize, shorten
from sayso.tools.base import Image, Result
from sayso.tools.fs.text_files import NotText, decode
from sayso.tools.images import normalize_image

_MAX_IMAGES = 8
_PROTOCOL_KEYS = ("content", "structuredContent", "isError", "_meta", "resultType", "needsInput")
_LINK_KEYS = ("name", "title", "description", "mimeType", "size")


def to_result(reply: JsonObject) -> Result:
    """Convert a reply as the server sent it, which may follow the protocol only loosely."""
    content = reply.get("content")
    blocks = content if isinstance(content, list) else [content]
    images: list[Image] = []
    texts = [_text_of(block, images) for block in blocks if block is not None]

    # Older servers answer under `toolResult`, and some put their data straight into the result.
    others = {key: value for key, value in reply.items() if key not in _PROTOCOL_KEYS}
    for data in (reply.get("structuredContent"), others or None):
        if data is not None and not _is_repeated(data, texts):
            texts.append(_as_json(data))
    return Result("\n".join(texts), reply.get("isError") in (True, "true"), images=tuple(images))


def _text_of(block: object, images: list[Image]) -> str:
    """Return the text for one block. An image that can be shown is added to `images`."""
    match block:
        case str():
            return block
        case {"type": "image", "data": str(data), **rest}:
            return _image(data, rest.get("mimeType"), images)
        case {"type": "audio", **rest}:
            kind = _media_type(rest.get("mimeType"))
            return f"[Audio ({kind}) was left out: the model cannot hear it.]"
        case {"resource": {"text": str(text), **rest}}:
            return f"[Resource {rest.get('uri', 'without an address')}]\n{text}"
        case {"resource": {"blob": str(blob), **rest}}:
            return _embedded_file(blob, rest, images)
        case {"type": "resource_link", "uri": uri, **rest}:
            facts = [f"{key}: {rest[key]}" for key in _LINK_KEYS if rest.get(key) is not None]
            return f"[{'; '.join([f'Link to the resource {uri}', *facts])}]"
        case {"text": str(text), **rest} if rest.keys() <= {"type", "annotations", "_meta"}:
            return text
        case {"type": "text", "text": str(text)}:
            return text
        case _:
            return _as_json(block)


def _image(encoded: str, media_type: object, images: list[Image]) -> str:
    left_out = f"An image ({_media_type(media_type)}) was left out"
    if len(images) >= _MAX_IMAGES:
        return f"[{left_out}: a result shows at most {_MAX_IMAGES}. Ask for fewer at a time.]"
    encoded = encoded.rpartition(",")[2]  # Some servers send a `data:` URL.
    if image := normalize_image(encoded):
        images.append(image)
        return f"[Image {len(images)}]"
    if media_type == "image/svg+xml" and (source := _text_in(encoded)):
        return f"[An SVG image, as text]\n{source}"
    return f"[{left_out}: it is damaged, too large, or not a PNG, JPEG, GIF or WebP.]"


def _embedded_file(encoded: str, resource: dict[Any, Any], images: list[Image]) -> str:
    uri, kind = resource.get("uri", "without an address"), _media_type(resource.get("mimeType"))
    if kind.startswith("image/"):
        return f"[Resource {uri}]\n{_image(encoded, kind, images)}"
    is_binary = kind.startswith(("audio/", "video/", "application/pdf"))
    if not is_binary and (text := _text_in(encoded)) is not None:
        return f"[Resource {uri}]\n{text}"
    size = pluralize(len(encoded.rstrip("=")) * 3 // 4, "byte")
    return f"[The resource {uri} ({kind}, {size}) was left out: it is not text or an image.]"


def _text_in(encoded: str) -> str | None:
    """Return the text of a base64 file, or None if it is binary or not base64."""
    try:
        file = decode(base64.b64decode(encoded))
    except (NotText, ValueError):
        return None
    return f"[{file.note}]\n{file.text}" if file.note else file.text


def _media_type(media_type: object) -> str:
    return shorten(str(media_type or "of no stated type"), 100)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Whether a text block already holds the structured content, as the protocol recommends."""
    forms = [structured]
    if isinstance(structured, dict) and structured.keys() in ({"result"}, {"content"}):
        forms += structured.values()  # SDKs wrap a plain value in an object.
    for text in texts:
        try:
            if text in forms or json.loads(text) in forms:
                return True
        except (ValueError, RecursionError):
            continue
    return False
