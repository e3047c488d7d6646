"""Turns bare addresses into links, and opens every link in a new tab."""

import re
from itertools import islice
from typing import Any

import regex
from linkify_it import LinkifyIt  # type: ignore[import-untyped]
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore

from sayso.http.markdown.punctuation import CJK

_MAX_LINK_CHARS = 10_000
_MAX_SCHEMES = 10  # An address can hold others, as a web archive's does.
_SCHEME = re.compile(r"(?:https?)?://")
_MAY_HOLD_LINK = re.compile(r"://|www\.|@", re.IGNORECASE)
# Trying each `www.` within a word would take time that grows with the square of its length.
_WWW_STARTS_WORD = regex.compile(r"(?<=(?:^|\s)\p{P}{0,2}www\.)", regex.IGNORECASE)
# Chinese and Japanese put no space after an address, and linkify knows only ASCII's punctuation.
_BOUNDARY = regex.compile(
    rf"[\s`]|\*(?=\*)|[\p{{P}}--[\x00-\x7f\u2013・]]|(?<=[A-Za-z0-9]){CJK}|{CJK}(?=www\.)", regex.V1
)


class _LinkFinder(LinkifyIt):  # type: ignore[misc]
    """Finds web and email addresses. A name such as `main.py` or `README.md` is not one."""

    def __init__(self) -> None:
        www = {"validate": self._measure_www, "normalize": self._add_scheme}
        super().__init__({"www.": www, "//": None, "ftp:": None}, {"fuzzy_link": False})

    def pretest(self, text: str) -> bool:
        return bool(_MAY_HOLD_LINK.search(text))

    def test(self, text: str) -> bool:
        return self.pretest(text)

    def match(self, text: str) -> Any:
        return super().match(_BOUNDARY.sub(" ", text))

    def match_at_start(self, text: str) -> Any:
        # This runs at every `://`, so a text full of them would otherwise be read many times over.
        head = text[:_MAX_LINK_CHARS]
        if extra := next(islice(_SCHEME.finditer(head), _MAX_SCHEMES, None), None):
            head = head[: extra.start()]
        return super().match_at_start(_BOUNDARY.split(head, maxsplit=1)[0])

    def _measure_www(self, text: str, start: int) -> int:
        """Return the length of the address after `www.`, or 0 if there is none."""
        if not _WWW_STARTS_WORD.match(text, start):
            return 0
        length: int = self.test_schema_at("//" + text[start : start + _MAX_LINK_CHARS], "http:", 0)
        return max(length - len("//"), 0)

    def _add_scheme(self, match: Any) -> None:
        match.url = f"https://{match.url}"


def links_plugin(parser: MarkdownIt) -> None:
    parser.linkify = _LinkFinder()
    parser.options["linkify"] = True
    parser.enable("linkify")
    parser.core.ruler.push("open_in_new_tab", _open_in_new_tab)


def _open_in_new_tab(state: StateCore) -> None:
    for block in state.tokens:
        for token in block.children or ():
            if token.type == "link_open":
                token.attrs["target"] = "_blank"
