"""Takes here-documents out of a line before it is parsed, since tree-sitter misreads many.

Each becomes a redirect from a mark. The parse then proves that every mark stands where a redirect
can; if one does not, what looked like a here-document was quoted text, and none is taken out.
"""

import re
from dataclasses import dataclass, field

import regex

from sayso.policy.shell import quoting
from sayso.policy.shell.tree import Piece, Unclear

MARK = "__here_document_"

# The text starts on the next line only if nothing on the rest of this one is left open.
# Not `re`, whose possessive groups keep half of a failed match before Python 3.11.5.
_OPENER = regex.compile(
    r"""(?<![<\\])<<(-?)[ \t]*([\w.-]+|'[\w. -]+'|"[\w. -]+"|\\[\w.-]+)(?=[ \t\n;&|>])"""
    r"""((?:[^'"`\\(){}\[<#$\n]|\$(?=\w)|'[^'\n]*'|"[^"`\\(){}\[\n]*")*+)\n""",
    regex.ASCII,
)


@dataclass
class Lifted:
    line: str
    texts: dict[str, Piece] = field(default_factory=dict)
    openers: dict[str, str] = field(default_factory=dict)

    def as_written(self, text: str) -> str:
        return re.sub(rf"<({MARK}\d+_)", lambda mark: self.openers.get(mark[1], mark[0]), text)


def lift(line: str) -> Lifted:
    lifted = Lifted(line)
    if MARK in line:
        return lifted

    kept: list[str] = []
    at, has_bracket = 0, False
    while found := _OPENER.search(line, at):
        before = line[at : found.start()]
        if "<<" in before.replace("<<<", ""):
            break  # an earlier one that is still in place would come first
        try:
            text, at = quoting.heredoc(found[2], line, found.end() - 1, strip_tabs=bool(found[1]))
        except Unclear:
            break
        has_bracket |= "(" in before
        if has_bracket and _ends_early(text.text, found[2].strip("'\"\\")):
            raise Unclear("it is not clear where its here-document ends")
        has_bracket |= "(" in found[3]

        mark = f"{MARK}{len(lifted.texts)}_"
        lifted.texts[mark], lifted.openers[mark] = text, f"<<{found[1]}{found[2]}"
        kept.append(f"{before}<{mark}{found[3]}")
    lifted.line = "".join(kept) + line[at:]
    return lifted


def _ends_early(text: str, word: str) -> bool:
    """Inside $( ), bash also ends it at a line that starts with its word and holds a bracket."""
    return any(line.lstrip("\t").startswith(word) and ")" in line for line in text.split("\n"))
