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
    lifted, rest = Lifted(""), line
    while MARK not in line and (found := _OPENER.search(rest)):
        if "<<" in rest[: found.start()].replace("<<<", ""):
            break  # an earlier one that is still in place would come first
        after = rest[found.end() - 1 :]
        try:
            text, length = quoting.heredoc(found[2], after, strip_tabs=bool(found[1]))
        except Unclear:
            break
        # Inside $( ), bash also ends it at a line that starts with its word and holds a bracket.
        word = re.escape(found[2].strip("'\"\\"))
        if "(" in lifted.line + rest[: found.start()] and re.search(
            rf"^\t*{word}.*\)", text.text, re.M
        ):
            raise Unclear("it is not clear where its here-document ends")
        mark = f"{MARK}{len(lifted.texts)}_"
        lifted.texts[mark], lifted.openers[mark] = text, f"<<{found[1]}{found[2]}"
        lifted.line += f"{rest[: found.start()]}<{mark}{found[3]}"
        rest = after.encode()[length:].decode()
    lifted.line += rest
    return lifted
