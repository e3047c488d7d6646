"""Builds a reply from the events of a Messages stream.

The SDK's own assembler completes half-sent arguments into a plausible call. This one keeps the raw
text and accepts only whole JSON.
"""

import json
from dataclasses import dataclass, field, fields, replace

from sayso.domain.values import JsonObject, parse_json, shorten, storable
from sayso.model.protocol import Listener, ModelBusy, Reply, Usage


@dataclass
class _Block:
    start: JsonObject
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    def joined(self, key: str) -> str:
        return storable((self.start.get(key) or "") + "".join(self.pieces))


class Assembly:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._blocks: list[_Block] = []
        self._at: dict[int, _Block] = {}
        self._stop_reason: str | None = None
        self._usage = Usage()

    def add(self, event: JsonObject) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks.append(_Block(event["content_block"]))
                self._at[event["index"]] = self._blocks[-1]
            case "content_block_delta":
                self._extend(self._at[event["index"]], event["delta"])
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._count(event.get("usage"))

    def finish(self) -> Reply:
        if self._stop_reason is None:
            raise ModelBusy("The model's reply broke off before its end.")
        if self._stop_reason == "schema_enforcement_failed":
            raise ModelBusy("The model could not produce a well-formed reply.")

        content: list[JsonObject] = []
        unreadable: dict[int, str] = {}
        for block in self._blocks:
            match block.start["type"]:
                case "text" if (text := block.joined("text")).strip():  # the API refuses blank text
                    content.append({"type": "text", "text": text})
                case "thinking":
                    signature = block.signature or block.start.get("signature", "")
                    thinking = block.joined("thinking")
                    content.append({**block.start, "thinking": thinking, "signature": signature})
                case "redacted_thinking":
                    content.append(block.start)
                case "tool_use":
                    try:
                        arguments = _arguments(block)
                    except ValueError as error:
                        arguments, unreadable[len(content)] = {}, str(error)
                    content.append(_call(block, arguments))
        return Reply(content, self._stop_reason, self._usage, unreadable)

    def _extend(self, block: _Block, delta: JsonObject) -> None:
        match delta["type"]:
            case "text_delta":
                block.pieces.append(delta["text"])
                self._listener("text", storable(delta["text"]))
            case "thinking_delta":
                block.pieces.append(delta["thinking"])
                self._listener("thinking", storable(delta["thinking"]))
            case "input_json_delta":
                block.pieces.append(delta["partial_json"])
            case "signature_delta":
                block.signature = delta["signature"]

    def _count(self, usage: JsonObject | None) -> None:
        """Counts in a stream are running totals, and any of them may be absent."""
        given = {count.name: (usage or {}).get(count.name) for count in fields(Usage)}
        self._usage = replace(self._usage, **{k: v for k, v in given.items() if isinstance(v, int)})


def _arguments(block: _Block) -> JsonObject:
    # Some gateways send the arguments whole in the opening event.
    source = "".join(block.pieces).strip() or json.dumps(block.start.get("input") or {})
    arguments = parse_json(source)
    if not isinstance(arguments, dict):
        raise ValueError("they are not a JSON object")
    return arguments


def _call(block: _Block, arguments: JsonObject) -> JsonObject:
    name = shorten(storable(str(block.start.get("name") or "unnamed")), 128)
    id = str(block.start.get("id") or "")
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}
