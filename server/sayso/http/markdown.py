"""Renders a model's Markdown as inert HTML, and highlights code.

The content security policy does not stop an injected `hx-post`, with which a model could allow its
own card. So raw HTML is off, and the parser's output is also filtered by a list of allowed tags.
"""

from collections.abc import Iterator
from functools import cache

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import STANDARD_TYPES
from pygments.util import ClassNotFound

_MAX_HIGHLIGHT_CHARS = 20_000
_TAGS = {
    *("p", "br", "hr", "em", "strong", "s", "code", "pre", "span", "blockquote", "a"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


def highlight_code(code: str, language: str, _options: str = "") -> str:
    """Return highlighted HTML, or "" if the language is unknown or the code is too long."""
    if not language or len(code) > _MAX_HIGHLIGHT_CHARS:
        return ""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True, classprefix="hl-"))


def token_classes(code: str, language: str | None) -> Iterator[tuple[int, str]]:
    """Yield each token's offset and CSS class. In bash, a command's name gets `hl-program`."""
    if not language or len(code) > _MAX_HIGHLIGHT_CHARS:
        return
    starts_command = language == "bash"
    for start, kind, text in _lexer(language).get_tokens_unprocessed(code):
        short = STANDARD_TYPES.get(kind, "")
        if starts_command and text.strip() and short in ("", "nb"):
            short = "program"
        yield start, "" if short in ("", "w", "n", "p", "err") else f"hl-{short}"
        if text.strip() or "\n" in text:
            starts_command = language == "bash" and text.strip() in ("", "&&", "||", "|", ";", "$(")


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)


class Markdown:
    """The `markdown` template filter."""

    def __init__(self) -> None:
        options = {"html": False, "breaks": True, "highlight": highlight_code}
        self._parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
        # The browser would fetch an image at once, and its URL could leak data.
        self._parser.disable("image")
        self._cleaner = nh3.Cleaner(
            tags=_TAGS,
            attributes={"a": {"href", "title"}, "ol": {"start"}, "span": {"class"}},
            url_schemes={"http", "https", "mailto"},
            url_relative="deny",
            link_rel="noopener noreferrer nofollow",
            set_tag_attribute_values={"a": {"target": "_blank"}},
        )

    def __call__(self, text: str) -> Markup:
        return Markup(self._cleaner.clean(self._parser.render(text)))
