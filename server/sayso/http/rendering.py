"""Templates. Pages, replies and the stream all use the same macros."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import regex
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from sayso.config.environment import WEB_DIR
from sayso.domain.values import INVISIBLE_CHARACTER, JsonObject, pluralize, shorten
from sayso.http import assets
from sayso.http.diffs import diff_sections
from sayso.http.forms import form_fields
from sayso.http.markdown import Markdown, colour, token_classes
from sayso.model import demo
from sayso.permissions.provenance import text_pattern
from sayso.policy.descriptions import describe_rule
from sayso.runs.ledger import LAST_OUTPUT_HEADING
from sayso.runs.views import CallView, Notice


def exact(value: object) -> Markup:
    """A value as a card shows it: whole, with nothing that could hide or reorder a part of it."""

    def reveal(match: "regex.Match[str]") -> str:
        name = unicodedata.name(match[0], "control character").lower()
        return f'<mark title="{name}">U+{ord(match[0]):04X}</mark>'

    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return Markup(INVISIBLE_CHARACTER.sub(reveal, str(escape(text))))


def marked(value: object, sought: Sequence[str] = (), language: str | None = None) -> Markup:
    """As `exact`, with colours, and with the sought texts picked out. No character changes."""
    if not isinstance(value, str):
        is_short = len(json.dumps(value)) < 60
        value, language = (
            json.dumps(value, indent=None if is_short else 2, ensure_ascii=False),
            None,
        )
    spans = [found.span() for text in sought for found in text_pattern(text).finditer(value)]
    classes = dict(token_classes(value, language))
    depth = Counter[int]()
    for start, end in spans:
        depth[start] += 1
        depth[end] -= 1

    pieces, style, inside = [], "", 0
    for start, end in pairwise(sorted({0, len(value), *classes, *depth})):
        style, inside = classes.get(start, style), inside + depth[start]
        piece = exact(value[start:end])
        piece = Markup('<span class="{}">{}</span>').format(style, piece) if style else piece
        pieces.append(Markup('<mark class="traced">{}</mark>').format(piece) if inside else piece)
    return Markup().join(pieces)


def compact(number: int) -> str:
    return f"{number:,}" if number < 10_000 else f"{number / 1000:,.0f}k"


def gist(arguments: JsonObject) -> str:
    """One line by which to tell calls apart."""
    first = next((value for value in arguments.values() if isinstance(value, str)), "")
    return shorten(" ".join(first[:400].split()), 120)


def sentence(text: str) -> Markup:
    """Sayso's own words, in which only `code` has a meaning."""

    def span(match: "regex.Match[str]") -> str:
        return f"<code>{match[1]}</code>" if match[1] else match[0]

    return Markup(regex.sub(r"`([^`\n]*)`", span, str(exact(text))))


def highlighted(code: str, language: str | None) -> Markup:
    return Markup(colour(code, language or "")) or escape(code)


def moment(at: datetime) -> Markup:
    return Markup('<time datetime="{}">{:%Y-%m-%d %H:%M} UTC</time>').format(at.isoformat(), at)


class Templates:
    def __init__(self) -> None:
        self._jinja = Environment(
            loader=FileSystemLoader(WEB_DIR / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        filters = (
            exact,
            marked,
            gist,
            sentence,
            moment,
            pluralize,
            describe_rule,
            compact,
            form_fields,
            highlighted,
            diff_sections,
        )
        self._jinja.filters |= {each.__name__: each for each in filters} | {"markdown": Markdown()}
        self._jinja.tests["call"] = lambda part: isinstance(part, CallView)
        self._jinja.tests["notice"] = lambda part: isinstance(part, Notice)
        self._jinja.globals["STATIC"] = assets.url_prefix()
        self._jinja.globals["DEMO"] = demo.NAME
        self._jinja.globals["LAST_OUTPUT"] = LAST_OUTPUT_HEADING

    def page(self, template: str, /, **values: object) -> str:
        return self._jinja.get_template(template).render(values)

    def part(self, macro: str, *arguments: object, of: str = "parts.html") -> str:
        return str(getattr(self._jinja.get_template(of).module, macro)(*arguments)).strip()
