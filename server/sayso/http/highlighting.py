"""Highlights code with Pygments."""

from collections.abc import Iterator
from functools import cache

from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import STANDARD_TYPES
from pygments.util import ClassNotFound

_MAX_HIGHLIGHT_CHARS = 20_000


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
