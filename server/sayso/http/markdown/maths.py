"""Finds TeX formulas, and wraps each in a `<tex-math>` element that maths.js typesets.

The element holds the formula as it was written, which is what shows if it cannot be typeset.
markdown-it's `dollarmath` plugin is not used: it takes `$HOME/$USER` for a formula, reads into
code spans, and knows neither `\\(...\\)` nor a displayed formula that follows a line of text.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

# No pattern reads past the next opening delimiter, so the time stays linear in the text's length.
_INLINE = re.compile(
    r"""(?<!\$)\$\$ (?P<double> (?:\\.|[^\\$`]|\$(?!\$))+ ) \$\$(?!\$)
      | (?<!\$)\$   (?P<single> (?:\\.|[^\\$`\n])+ )        \$(?!\$)
      | \\\(        (?P<round>  (?:\\[^()]|[^\\`])+ )       \\\)
      | \\\[        (?P<square> (?:\\[^][]|[^\\`])+ )       \\\]""",
    re.VERBOSE | re.DOTALL,
)
# In a search, this also steps over escapes. Starting inside each one would take quadratic time.
_INLINE_OR_ESCAPE = re.compile(rf"{_INLINE.pattern} | \\.", _INLINE.flags)
_BLOCK_START = re.compile(
    r"\$\$(?!\$)|\\\[|\\begin\{(?P<environment>(?:equation|align|alignat|gather)\*?)\}"
)
_COMMAND = re.compile(r"\\[A-Za-z]|\^")
_TEX_SIGN = re.compile(r"[\\^_=+]")
_PRICE = re.compile(r"[\d.,]+[kKMB]?(?:[\s(].*?|/)[^\W\d_]{2}|[\d.,]+[^\x00-\u2fff]|[)\],;]")
_WORD_START = re.compile(r"(?!(?:th|st|nd|rd|s)\b)[\w{]", re.ASCII)
_TABLE_ROW = re.compile(r"^[ >]*\|.*", re.MULTILINE)
_HIDDEN_BAR = "\0"  # The parser has already replaced any NUL in the text.


def maths_plugin(parser: MarkdownIt) -> None:
    interrupts = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "maths", _block, {"alt": interrupts})
    parser.inline.ruler.before("escape", "maths", _inline)
    parser.core.ruler.before("block", "hide_bars", _hide_bars)
    parser.core.ruler.after("block", "restore_bars", _restore_bars)
    parser.core.ruler.after("restore_bars", "maths_fences", _fences)
    parser.add_render_rule("maths", _render)


def _inline(state: StateInline, silent: bool) -> bool:
    match = _INLINE.match(state.src, state.pos, state.posMax)
    if not match or not _is_formula(match):
        return False
    if not silent:
        token = state.push("maths", "", 0)
        _fill(token, match[match.lastgroup or 0], match[0])
        token.block = match.lastgroup in ("double", "square")
    state.pos = match.end()
    return True


def _is_formula(match: re.Match[str]) -> bool:
    """Tell a formula from prices, shell variables, and brackets that are merely escaped."""
    tex = match[match.lastgroup or 0]
    is_padded = tex != tex.strip()
    match match.lastgroup:
        case "round":
            return True
        case "square":
            return is_padded or bool(_TEX_SIGN.search(tex))
        case "double":
            return bool(_TEX_SIGN.search(tex)) or not (is_padded or _PRICE.match(tex))
        case _ if _COMMAND.search(tex):
            return tex[0].isspace() == tex[-1].isspace()
        case _:
            before = match.string[match.start() - 1 : match.start()]
            is_in_word = (before.isascii() and before.isalnum()) or _WORD_START.match(
                match.string, match.end()
            )
            return not (is_padded or is_in_word or _PRICE.match(tex))


def _block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read a formula on lines of its own, in which `- x` is no list and `=` is no underline."""
    start = _BLOCK_START.match(state.src, state.bMarks[first] + state.tShift[first])
    if not start or state.is_code_block(first):
        return False
    opener, environment = start[0], start["environment"]
    closer = rf"\end{{{environment}}}" if environment else opener.replace("[", "]")

    lines = [state.src[start.end() : state.eMarks[first]].rstrip()]
    after = first + 1
    while closer not in lines[-1] and after < end:
        line = state.src[state.bMarks[after] + state.tShift[after] : state.eMarks[after]].rstrip()
        is_next_formula = opener != closer and line.startswith(opener)
        if not line or is_next_formula or state.sCount[after] < state.blkIndent:
            return False
        lines.append(line)
        after += 1

    source = opener + "\n".join(lines)
    tex, closed, rest = source.removeprefix(opener).partition(closer)
    # A formula that is still being streamed shows as its source, as an open code fence does.
    is_streaming = not closed and not lines[0]
    if rest or not (closed or is_streaming):
        return False
    if not silent:
        token = state.push("maths", "", 0)
        _fill(token, "" if is_streaming else source if environment else tex, source)
        state.line = after
    return True


def _hide_bars(state: StateCore) -> None:
    """Keep the bars of a formula such as `$|x|$` from splitting its table cell."""

    def hide(match: re.Match[str]) -> str:
        may_be_two_prices = re.fullmatch(r"\$[\d.,|\s]+\$", match[0])
        is_formula = match.lastgroup and _is_formula(match) and not may_be_two_prices
        return match[0].replace("|", _HIDDEN_BAR) if is_formula else match[0]

    state.src = _TABLE_ROW.sub(lambda row: _INLINE_OR_ESCAPE.sub(hide, row[0]), state.src)


def _restore_bars(state: StateCore) -> None:
    for token in state.tokens:
        token.content = token.content.replace(_HIDDEN_BAR, "|")


def _fences(state: StateCore) -> None:
    """Treat a code fence in the language `math` as a formula, as GitHub does."""
    for token in state.tokens:
        if token.type == "fence" and token.info.strip() == "math":
            token.type = "maths"
            _fill(token, token.content, token.content)


def _fill(token: Token, tex: str, source: str) -> None:
    token.content = tex.strip()
    token.markup = source


def _render(_renderer: RendererHTML, tokens: Sequence[Token], index: int, *_: object) -> str:
    token = tokens[index]
    display = Markup(" data-display") if token.block else ""
    html = Markup('<tex-math data-tex="{0}" data-source="{1}"{2}>{1}</tex-math>')
    return str(html.format(token.content, token.markup, display))
