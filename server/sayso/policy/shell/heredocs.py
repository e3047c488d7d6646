"""Extracts here-documents from a line before it is parsed, since tree-sitter misreads many.

Each becomes a redirect from a placeholder. If the parse finds a placeholder where no redirect can
be, the here-document was really quoted text, and the line is parsed as it was written.
"""

import re
from dataclasses import dataclass, field

import regex

from sayso.policy.shell import quoting
from sayso.policy.shell.tree import Piece, Unclear

MARK = "__here_document_"

# The text starts on the next line only if nothing on the rest of this one is left open.
# It uses `regex`, since `re` misreads possessive groups before Python 3.11.5.
_OPENER = regex.compile(
    r"""(?<![<\\])<<(-?)[ \t]*([\w.-]+|'[\w. -]+'|"[\w. -]+"|\\[\w.-]+)(?=[ \t\n;&|>])"""
    r"""((?:[^'"`\\(){}\[<#$\n]|\$(?=\w)|'[^'\n]*'|"[^"`\\(){}\[\n]*")*+)\n""",
    regex.ASCII,
)


@dataclass
class Extracted:
    """A line with placeholders, and the text and opening `<<WORD` that each one replaces."""

    line: str
    texts: dict[str, Piece] = field(default_factory=dict)
    openers: dict[str, str] = field(default_factory=dict)

    def as_written(self, text: str) -> str:
        return re.sub(rf"<({MARK}\d+_)", lambda mark: self.openers.get(mark[1], mark[0]), text)


def extract_heredocs(line: str) -> Extracted:
    extracted = Extracted(line)
    if MARK in line:
        return extracted

    kept: list[str] = []
    at = 0
    has_bracket = False
    while found := _OPENER.search(line, at):
        before = line[at : found.start()]
        if "<<" in before.replace("<<<", ""):
            break  # An earlier here-document is still in place, and its text would come first.
        try:
            text, at = quoting.heredoc(found[2], line, found.end() - 1, strip_tabs=bool(found[1]))
        except Unclear:
            break
        has_bracket |= "(" in before
        if has_bracket and _ends_early(text.text, found[2].strip("'\"\\")):
            raise Unclear("it is not clear where its here-document ends")
        has_bracket |= "(" in found[3]

        mark = f"{MARK}{len(extracted.texts)}_"
        extracted.texts[mark] = text
        extracted.openers[mark] = f"<<{found[1]}{found[2]}"
        kept.append(f"{before}<{mark}{found[3]}")
    extracted.line = "".join(kept) + line[at:]
    return extracted


def _ends_early(text: str, word: str) -> bool:
    """Inside `$( )`, bash also ends the text at a line that starts with the word and has `)`."""
    return any(line.lstrip("\t").startswith(word) and ")" in line for line in text.split("\n"))
