"""Departs from CommonMark where it would misread the punctuation in a model's text.

CommonMark drops the operators of `2*3*4`, the underscores of `__init__.py` and a backslash of
`a \\\\ b`. It also refuses `**「重要」**です` as bold, because it expects spaces between words.
"""

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

CJK = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}\uff01-\uff65]"
_LETTER = r"[\p{Latin}\p{Greek}]"

# Each pattern is matched at the start of a run of markers.
_LITERAL = regex.compile(r"\\\\|__[a-z]+(?:_[a-z]+)*__(?!_)")
_BESIDE_CJK = regex.compile(rf"(?<={CJK})|[*~]++{CJK}")
_OPERATOR = regex.compile(rf"(?<={_LETTER}|[0-9)\]])\*\*?(?:{_LETTER}|[(√]|[-.]?[0-9])")
_WILDCARD = regex.compile(r"(?<=/)\*\*?(?:/|\.\w)|\*\*/\*")
_BOLD_IN_WORD = regex.compile(rf"(?<={_LETTER})\*\*{_LETTER}{{2,}}\*\*")
# These look like operators, but may end an emphasis: `*word*s`, `**Total**(net)`.
_MAY_CLOSE = regex.compile(rf"(?<={_LETTER}{{2}})\*{_LETTER}|\*\*[^0-9]|(?<![0-9])\*\*")


def punctuation_plugin(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("escape", "literal", _literal)
    parser.inline.ruler.before("strikethrough", "markers", _markers)


def _literal(state: StateInline, silent: bool) -> bool:
    match = _LITERAL.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        state.append_pending(match[0])
    state.pos = match.end()
    return True


def _markers(state: StateInline, silent: bool) -> bool:
    """Read a run of `*` or `~` as usual, and then correct whether it can open and close."""
    text, start = state.src, state.pos
    if text[start] not in "*~":
        return False
    known = len(state.delimiters)
    tokenize = emphasis.tokenize if text[start] == "*" else strikethrough.tokenize
    if not tokenize(state, silent):
        return False

    if _BESIDE_CJK.match(text, start):
        can_open = bool(text[state.pos : state.pos + 1].strip())
        can_close = bool(text[start - 1 : start].strip())
    elif _OPERATOR.match(text, start) or _WILDCARD.match(text, start):
        can_open = bool(_BOLD_IN_WORD.match(text, start))
        can_close = state.delimiters[-1].close and bool(_MAY_CLOSE.match(text, start))
    else:
        return True
    for delimiter in state.delimiters[known:]:
        delimiter.open = can_open
        delimiter.close = can_close
    return True
