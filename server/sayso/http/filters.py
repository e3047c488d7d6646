"""Template filters that show text from users, models and tools safely."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import regex
from markupsafe import Markup, escape

from sayso.domain.actors import describe_actor, describe_sign_in, describe_user
from sayso.domain.card_summaries import SHELL_TOOLS, prose_arguments, summarize_card
from sayso.domain.invisible import DECEPTIVE_IN_PROSE
from sayso.domain.money import dollars
from sayso.domain.values import INVISIBLE_CHARACTER, JsonObject, pluralize, shorten
from sayso.http.diffs import diff_sections
from sayso.http.forms import form_fields
from sayso.http.highlighting import highlight_code, token_classes
from sayso.http.markdown.renderer import Markdown
from sayso.permissions.provenance import text_pattern
from sayso.policy.descriptions import describe_rule


def _spell_out(value: object, hidden: "regex.Pattern[str]") -> Markup:
    def reveal(match: "regex.Match[str]") -> str:
        name = unicodedata.name(match[0], "control character").lower()
        return f'<mark title="{name}">U+{ord(match[0]):04X}</mark>'

    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return Markup(hidden.sub(reveal, str(escape(text))))


def verbatim(value: object) -> Markup:
    """Escape a value, and spell out each character that could hide or reorder a part of it."""
    return _spell_out(value, INVISIBLE_CHARACTER)


def prose(value: object) -> Markup:
    """Show sentences like `verbatim`, but keep the invisible parts of their words and emoji."""
    return _spell_out(value, DECEPTIVE_IN_PROSE)


def annotated(
    value: object, matches: Sequence[str] = (), language: str | None = None, is_prose: bool = False
) -> Markup:
    """Show a value like `verbatim`, with syntax colours and `matches` marked. No text changes."""
    if not isinstance(value, str):
        is_short = len(json.dumps(value)) < 60
        value = json.dumps(value, indent=None if is_short else 2, ensure_ascii=False)
        language = None
    classes = dict(token_classes(value, language))
    depth_changes = Counter[int]()  # Matches can overlap, so count how many are open.
    for text in matches:
        for match in text_pattern(text).finditer(value):
            depth_changes[match.start()] += 1
            depth_changes[match.end()] -= 1

    pieces = []
    css_class = ""
    depth = 0
    for start, end in pairwise(sorted({0, len(value), *classes, *depth_changes})):
        css_class = classes.get(start, css_class)
        depth += depth_changes[start]
        piece = (prose if is_prose else verbatim)(value[start:end])
        if css_class:
            piece = Markup('<span class="{}">{}</span>').format(css_class, piece)
        pieces.append(Markup('<mark class="traced">{}</mark>').format(piece) if depth else piece)
    return Markup().join(pieces)


def short_number(number: int) -> str:
    if number >= 999_500:
        return f"{round(number / 1_000_000, 1):g}M"
    return f"{number:,}" if number < 10_000 else f"{number / 1000:,.0f}k"


def call_summary(arguments: JsonObject) -> str:
    """Return a call's first text argument, shortened to one line."""
    first = next((value for value in arguments.values() if isinstance(value, str)), "")
    return shorten(" ".join(first[:400].split()), 120)


def inline_code(text: str) -> Markup:
    """Show one of Sayso's own messages, in which backticks are the only markup."""

    def span(match: "regex.Match[str]") -> str:
        return f"<code>{match[1]}</code>" if match[1] else match[0]

    return Markup(regex.sub(r"`([^`\n]*)`", span, str(verbatim(text))))


def highlighted(code: str, language: str | None) -> Markup:
    return Markup(highlight_code(code, language or "")) or escape(code)


def timestamp(at: datetime) -> Markup:
    return Markup('<time datetime="{}">{:%Y-%m-%d %H:%M} UTC</time>').format(at.isoformat(), at)


FILTERS: dict[str, Any] = {
    "verbatim": verbatim,
    "prose": prose,
    "prose_arguments": prose_arguments,
    "is_shell_tool": SHELL_TOOLS.__contains__,
    "card_summary": lambda card: summarize_card(card.tool, card.arguments, card.preview),
    "person": describe_actor,
    "sign_in": describe_sign_in,
    "user_label": describe_user,
    "annotated": annotated,
    "inline_code": inline_code,
    "highlighted": highlighted,
    "call_summary": call_summary,
    "dollars": dollars,
    "short_number": short_number,
    "timestamp": timestamp,
    "pluralize": pluralize,
    "describe_rule": describe_rule,
    "form_fields": form_fields,
    "diff_sections": diff_sections,
    "markdown": Markdown(),
}
