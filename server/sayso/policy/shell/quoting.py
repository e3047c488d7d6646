"""Reads the text of a word as bash does, and refuses text that could hide an expansion."""

import re

from sayso.domain.shapes import as_code
from sayso.policy.shell.tree import Piece, RawWord, Unclear

_NAME = r"[A-Za-z_]\w*"
_PLAIN = re.compile(rf"\$({_NAME})|\$\{{({_NAME})}}", re.ASCII)
# These neither assign nor evaluate anything. Arithmetic on a variable can run a command.
_HARMLESS = re.compile(
    rf"\$[\d?$!#@*-]|\$\{{#?(?:{_NAME}|\d+|[@*])}}|\$\(\([\d\s+*/%-]*\)\)"
    rf"|\$\{{{_NAME}(?:\[\d+\]|:\d+(?::\d+)?)}}"
    rf"|\$\{{(?:{_NAME}|\d+)(?::?[-+?]|##?|%%?|//?|\^\^?|,,?)(?:[^$`\\'\"{{}}<>()\n]|\$[A-Za-z_])*}}",
    re.ASCII,
)
_REST_OF_LINE = re.compile(r"[ \t]*(?=\n)")
_NEXT_LINE = re.compile(r"\n([^\n]*)")
_ANSI = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


def unquoted(text: str) -> RawWord:
    pieces = []
    for escaped, plain in re.findall(r"\\(.)|([^\\]+|\\)", text, re.S):
        if escaped == "\n":
            raise Unclear("a line is continued in the middle of a word")
        if re.search(r"[ \t\n\\`'\"|&;<>()]|\$[\w{\[@*?$!#-]", plain):
            raise Unclear("it is not clear where one word ends")
        pieces.append(Piece(escaped or plain, bool(escaped)))
    return pieces


def double_quoted(text: str, *, before_expansion: bool = False) -> Piece:
    joined = text if "\\\\" in text else text.replace("\\\n", "")
    unescaped = re.sub(r"\\.", "_", joined, flags=re.S)
    hidden = re.search(r'[`"\\]|\$[\w({\[@*?$!#-]', unescaped)
    if hidden or "$\\\n" in text or (before_expansion and unescaped.endswith("$")):
        raise Unclear("it holds an unusual expansion")
    return Piece(re.sub(r'\\([$`"\\])|\\\n', lambda match: match[1] or "", text), True)


def ansi_quoted(text: str) -> Piece:
    def character(match: re.Match[str]) -> str:
        if match[1] not in _ANSI:
            raise Unclear("it spells characters by their codes")
        return _ANSI[match[1]]

    return Piece(re.sub(r"\\(.?)|'", character, text[2:-1], flags=re.S), True)


def expansion(text: str, quoted: bool) -> Piece:
    if plain := _PLAIN.fullmatch(text):
        return Piece(text, quoted, "variable", plain[1] or plain[2])
    if not _HARMLESS.fullmatch(text):
        raise Unclear(f"{as_code(text[:40])} could run a command")
    return Piece(text, quoted and "@" not in text, "variable")


def heredoc(opener: str, source: str, start: int, *, strip_tabs: bool) -> tuple[Piece, int]:
    """Return a here-document's text and end offset. `start` is the end of its command."""
    named = re.fullmatch(r"""([\w.-]+)|'([\w. -]+)'|"([\w. -]+)"|\\([\w.-]+)""", opener)
    if named and (first := _REST_OF_LINE.match(source, start)):
        for line in _NEXT_LINE.finditer(source, first.end()):
            if (line[1].lstrip("\t") if strip_tabs else line[1]) == named[named.lastindex or 0]:
                text = source[first.end() + 1 : line.start()]
                return _heredoc_text(text, expands=bool(named[1])), line.end()
    raise Unclear("it is not clear where its here-document ends")


def _heredoc_text(text: str, *, expands: bool) -> Piece:
    if not expands or not re.search(r"[$`\\]", text):
        return Piece(text, True)
    active = _HARMLESS.sub("", re.sub(r"\\[^\n]", "_", text))
    if re.search(r"`|\$[({\[]|\\$", active, re.M):
        raise Unclear("its here-document could run a command")
    return Piece(text, True, "variable")
