"""A conversation as Markdown."""

import json
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from sayso.domain.statuses import RunStatus
from sayso.domain.values import JsonObject
from sayso.runs.views import CallView, Notice, Transcript

# An escape, a code span and an autolink are matched only to be passed over.
_IN_PROSE = re.compile(r"\\.|(?<!`)(`++).+?(?<!`)\1(?!`)|<https?://[^\s<>]*>|!\[|<", re.S)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _json(arguments: JsonObject) -> str:
    return _fenced(json.dumps(arguments, indent=2, ensure_ascii=False), "json")


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&]", r"\\\g<0>", " ".join(text.split()))


def _quoted(markdown: str) -> str:
    """In a quote, an unclosed fence or a false heading ends where the message does. An image or a
    tag could be fetched by whatever shows the file, so outside code they are escaped."""
    lines = [f"> {line}".rstrip() for line in markdown.splitlines()]
    quote = "\n".join(lines)
    if "![" not in quote and "<" not in quote:
        return quote

    for token in MarkdownIt("commonmark", {"html": False}).parse(quote):
        if token.type == "inline" and token.map:
            prose = slice(*token.map)
            lines[prose] = _IN_PROSE.sub(_escaped, "\n".join(lines[prose])).split("\n")
    escaped = "\n".join(lines)
    # Where a parser sees code elsewhere than the pattern did, the code's look is given up.
    return quote.replace("<", "&lt;").replace("![", "!&#91;") if _can_fetch(escaped) else escaped


def _escaped(found: re.Match[str]) -> str:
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
    yield f"# {_plain(transcript.conversation.title or 'Conversation')}"
    for view in transcript.runs:
        run = view.run
        if run.input is not None:
            yield from (f"## You, {run.created_at:%Y-%m-%d %H:%M} UTC", _quoted(run.input))
            yield from map(_attached, run.attachments or ())
        yield "## Assistant"
        for part in view.timeline:
            if isinstance(part, CallView):
                yield from _call(part)
            elif part.text:
                yield f"*{_plain(part.text)}*" if isinstance(part, Notice) else _quoted(part.text)
        if run.status != RunStatus.COMPLETED:
            yield f"*The run is {run.status}. {_plain(run.error or '')}".rstrip() + "*"


def _attached(file: JsonObject) -> str:
    encoding = f", read as {_plain(file['encoding'])}" if file.get("encoding") else ""
    return f"Attached: {_plain(file['name'])}{encoding}"


def _call(view: CallView) -> Iterator[str]:
    call = view.call
    yield f"**{_plain(call.tool)}**: {call.status}"
    yield _json(call.arguments)
    for card in view.approvals:
        who = f" by {_plain(card.answered_by)}" if card.answered_by else ""
        is_edited = card.edited_arguments is not None
        status = f"edited and {card.status}" if is_edited else card.status
        yield f"Card: {status}{who}. {_plain(card.note or '')}".rstrip()
        if is_edited:
            yield from ("Before the edit, the assistant had asked for:", _json(card.arguments))
    if call.result is not None:
        yield _fenced(call.result)
    for name in sorted({edit.reverted_by for edit in view.edits if edit.reverted_by}):
        yield f"Reverted by {_plain(name)}."
