"""Lays out blocks of Arabic, Hebrew and similar scripts from right to left.

HTML's `dir="auto"` goes by the first letter, which is wrong for the many sentences that start with
a name such as Python. Here a block's words decide, apart from its code, maths and addresses.
"""

from collections import Counter

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

_RTL_LETTER = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_WORD = regex.compile(r"\p{L}\S*")
# This is less than half, because right-to-left text borrows many more Latin words than the reverse.
_MIN_RTL_SHARE = 0.4
# List items and table cells follow their list or table, so that they stay lined up.
_FOLLOWERS = ("li", "thead", "tbody", "tr", "th", "td")


def direction_plugin(parser: MarkdownIt) -> None:
    parser.core.ruler.push("direction", _set_directions)


def _set_directions(state: StateCore) -> None:
    if not _RTL_LETTER.search(state.src):
        return
    open_blocks: list[tuple[Token, Counter[str]]] = []
    for token in state.tokens:
        if token.nesting > 0:
            open_blocks.append((token, Counter()))
        elif token.nesting < 0:
            block, words = open_blocks.pop()
            if words and block.tag not in _FOLLOWERS:
                is_rtl = words["rtl"] >= _MIN_RTL_SHARE * words.total()
                block.attrs["dir"] = "rtl" if is_rtl else "ltr"
        elif token.children:
            words = _count_words(token.children)
            for _, total in open_blocks:
                total.update(words)


def _count_words(tokens: list[Token]) -> Counter[str]:
    text = " ".join(token.content for token in tokens if token.type == "text")
    words = (word for word in _WORD.findall(text) if "://" not in word)
    return Counter("rtl" if _RTL_LETTER.search(word) else "ltr" for word in words)
