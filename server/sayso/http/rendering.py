"""Templates. Pages, replies and the stream all use the same macros."""

import json
import unicodedata
from datetime import datetime

import regex
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from sayso.config.environment import WEB
from sayso.domain.values import JsonObject, counted, shorten
from sayso.http.forms import fields_of
from sayso.http.markdown import Markdown, colour
from sayso.model import demo
from sayso.runs.views import CallView, Notice

# Controls, direction marks, characters of no width, and every space but the ordinary one.
_UNSEEN = regex.compile(r"(?V1)[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\t]]")


def exact(value: object) -> Markup:
    """A value as a card shows it: whole, with nothing that could hide or reorder a part of it."""

    def reveal(match: "regex.Match[str]") -> str:
        name = unicodedata.name(match[0], "control character").lower()
        return f'<mark title="{name}">U+{ord(match[0]):04X}</mark>'

    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return Markup(_UNSEEN.sub(reveal, str(escape(text))))


def gist(arguments: JsonObject) -> str:
    """One line by which to tell calls apart."""
    first = next((value for value in arguments.values() if isinstance(value, str)), "")
    return shorten(" ".join(first[:400].split()), 120)


def sentence(text: str) -> Markup:
    """Sayso's own words, in which only `code` has a meaning."""
    return Markup(regex.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def highlighted(code: str, language: str | None) -> Markup:
    return Markup(colour(code, language or "")) or escape(code)


def moment(at: datetime) -> Markup:
    return Markup('<time datetime="{}">{:%Y-%m-%d %H:%M} UTC</time>').format(at.isoformat(), at)


class Templates:
    def __init__(self) -> None:
        self._jinja = Environment(
            loader=FileSystemLoader(WEB / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        filters = (exact, gist, sentence, moment, counted, fields_of, highlighted)
        self._jinja.filters |= {each.__name__: each for each in filters} | {"markdown": Markdown()}
        self._jinja.tests["call"] = lambda part: isinstance(part, CallView)
        self._jinja.tests["notice"] = lambda part: isinstance(part, Notice)
        self._jinja.globals["DEMO"] = demo.NAME

    def page(self, template: str, /, **values: object) -> str:
        return self._jinja.get_template(template).render(values)

    def part(self, macro: str, *arguments: object, of: str = "parts.html") -> str:
        return str(getattr(self._jinja.get_template(of).module, macro)(*arguments)).strip()
