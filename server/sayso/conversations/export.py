"""Exports a conversation as Markdown."""

import json
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from sayso.domain.actors import describe_actor
from sayso.domain.statuses import RunStatus, SteeringStatus
from sayso.domain.values import JsonObject
from sayso.runs.views import CallView, Notice, Transcript
from sayso.store.steering_tables import SteeringMessage

# An escape, a code span and an autolink are matched only so that they are left as they are.
_IN_PROSE = re.compile(r"\\.|(?<!`)(`++).+?(?<!`)\1(?!`)|<https?://[^\s<>]*>|!\[|<", re.S)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _json_block(arguments: JsonObject) -> str:
    return _fenced(json.dumps(arguments, indent=2, ensure_ascii=False), "json")


def _escape_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&]", r"\\\g<0>", " ".join(text.split()))


def _block_quote(markdown: str) -> str:
    """Quote a message, so that an unclosed fence or a false heading ends where the message does.

    A viewer could fetch an image or a tag, so those are escaped outside code.
    """
    lines = [f"> {line}".rstrip() for line in markdown.splitlines()]
    quote = "\n".join(lines)
    if "![" not in quote and "<" not in quote:
        return quote

    for token in MarkdownIt("commonmark", {"html": False}).parse(quote):
        if token.type == "inline" and token.map:
            prose = slice(*token.map)
            lines[prose] = _IN_PROSE.sub(_escape_match, "\n".join(lines[prose])).split("\n")
    escaped = "\n".join(lines)
    # If a parser disagrees with the pattern about what is code, escape inside code too.
    return quote.replace("<", "&lt;").replace("![", "!&#91;") if _can_fetch(escaped) else escaped


def _escape_match(found: re.Match[str]) -> str:
    return {"![": "!\\[", "<": "\\<"}.get(found[0], found[0])


def _can_fetch(markdown: str) -> bool:
    return any(
        token.type in ("image", "html_inline", "html_block")
        for parser in (MarkdownIt(), MarkdownIt().enable("table"))
        for block in parser.parse(markdown)
        for token in (block, *(block.children or ()))
    )


def as_markdown(transcript: Transcript) -> str:
    return "\n\n".join(_paragraphs(transcript)) + "\n"


def _paragraphs(transcript: Transcript) -> Iterator[str]:
    yield f"# {_escape_text(transcript.conversation.title or 'Conversation')}"
    for view in transcript.runs:
        run = view.run
        if run.input is not None:
            yield from (f"## You, {run.created_at:%Y-%m-%d %H:%M} UTC", _block_quote(run.input))
            yield from map(_attachment_line, run.attachments or ())
        yield "## Assistant"
        for part in (*view.timeline, *view.pending_steering):
            if isinstance(part, CallView):
                yield from _call_paragraphs(part)
            elif isinstance(part, SteeringMessage):
                yield from _steering_paragraphs(part)
            elif part.text:
                yield (
                    f"*{_escape_text(part.text)}*"
                    if isinstance(part, Notice)
                    else _block_quote(part.text)
                )
        if run.status != RunStatus.COMPLETED:
            yield f"*The run is {run.status}. {_escape_text(run.error or '')}".rstrip() + "*"


def _steering_paragraphs(message: SteeringMessage) -> Iterator[str]:
    yield f"## You, during the run, {message.created_at:%Y-%m-%d %H:%M} UTC"
    yield _block_quote(message.input)
    yield from map(_attachment_line, message.attachments)
    if message.status is not SteeringStatus.DELIVERED:
        yield f"*This message is {message.status}, and the model has not seen it.*"
    yield "## Assistant"


def _attachment_line(file: JsonObject) -> str:
    if file.get("origin"):
        return f"Added by Sayso: {_escape_text(file['name'])}"
    encoding = f", read as {_escape_text(file['encoding'])}" if file.get("encoding") else ""
    return f"Attached: {_escape_text(file['name'])}{encoding}"


def _call_paragraphs(view: CallView) -> Iterator[str]:
    call = view.call
    yield f"**{_escape_text(call.tool)}**: {call.status}"
    yield _json_block(call.arguments)
    for card in view.approvals:
        who = f" by {_escape_text(describe_actor(card.answered_by))}" if card.answered_by else ""
        is_edited = card.edited_arguments is not None
        status = f"edited and {card.status}" if is_edited else card.status
        yield f"Card: {status}{who}. {_escape_text(card.note or '')}".rstrip()
        if is_edited:
            yield from (
                "Before the edit, the assistant had asked for:",
                _json_block(card.arguments),
            )
    if call.result is not None:
        yield _fenced(call.result)
    for name in sorted({each.reverted_by for each in view.changes.items if each.reverted_by}):
        yield f"Reverted by {_escape_text(name)}."
