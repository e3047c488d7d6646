"""Renders a model's Markdown as inert HTML.

The content security policy does not stop an injected `hx-post`, with which a model could allow its
own card. So raw HTML is off, and the parser's output is also filtered by a list of allowed tags.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup

from sayso.http.highlighting import highlight_code
from sayso.http.markdown.direction import direction_plugin
from sayso.http.markdown.footnotes import footnotes_plugin
from sayso.http.markdown.links import links_plugin
from sayso.http.markdown.maths import maths_plugin
from sayso.http.markdown.punctuation import punctuation_plugin

_BLOCKS = ("p", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "table")
_TAGS = {
    *_BLOCKS,
    *("br", "hr", "em", "strong", "s", "sup", "code", "pre", "span", "a", "input", "tex-math"),
    *("li", "thead", "tbody", "tr", "th", "td"),
}
_ATTRIBUTES = {tag: {"dir"} for tag in _BLOCKS} | {
    "a": {"href", "title", "target", "id", "class"},
    "ol": {"dir", "start", "class"},
    "li": {"id", "class"},
    "span": {"class"},
    "th": {"class"},
    "td": {"class"},
    "input": {"checked"},
    "tex-math": {"data-tex", "data-source", "data-display"},
}
_FIXED_ATTRIBUTES = {
    "input": {"type": "checkbox", "disabled": "", "aria-label": "Done"},
    "table": {"tabindex": "0"},  # A wide table scrolls, also by keyboard.
}


class Markdown:
    """The `markdown` template filter."""

    def __init__(self) -> None:
        self._cleaner = nh3.Cleaner(
            tags=_TAGS,
            attributes=_ATTRIBUTES,
            url_schemes={"http", "https", "mailto"},
            url_relative=lambda url: url if url.startswith("#fn") else None,
            link_rel="noopener noreferrer nofollow",
            set_tag_attribute_values=_FIXED_ATTRIBUTES,
        )

    @cached_property
    def _parser(self) -> MarkdownIt:
        options = {"html": False, "breaks": True, "tasklists": True, "highlight": highlight_code}
        parser = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
        # The browser would fetch an image at once, and its URL could leak data.
        parser.disable("image")
        parser.core.ruler.push("align_cells", _align_cells)
        parser.use(maths_plugin).use(punctuation_plugin).use(links_plugin)
        return parser.use(footnotes_plugin).use(direction_plugin)

    def __call__(self, text: str, id: str = "text") -> Markup:
        """Render `text`. Its footnotes' ids contain `id`, so that texts can share a page."""
        return Markup(self._cleaner.clean(self._parser.render(text, {"docId": id})))

    def plain_text(self, text: str) -> str:
        """Return the words that a reader of the rendered `text` sees, without its markup."""
        return "".join(_words_of(self._parser.parse(text, {"docId": "text"})))


def _words_of(tokens: Iterable[Token]) -> Iterator[str]:
    for token in tokens:
        if token.children:
            yield from _words_of(token.children)
        else:
            yield token.content
        if token.block or token.type.endswith("break"):
            yield " "


def _align_cells(state: StateCore) -> None:
    """Align table cells by a class, because the content security policy forbids inline styles."""
    for token in state.tokens:
        if style := token.attrs.pop("style", None):
            token.attrs["class"] = str(style).replace("text-align:", "align-")
