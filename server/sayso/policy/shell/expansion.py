"""Expands braces, `~` and variables with known values. The rest of a word stays dynamic."""

import glob
import re
from collections.abc import Mapping

import bracex

from sayso.policy.footprint import NUMERIC_EXPANSIONS, Word
from sayso.policy.shell.tree import Piece, RawWord, Simple, Unclear

_MAX_BRACE_WORDS = 64
_MARK = "\0"  # Surrounds the index of a quoted or dynamic piece, to hide it from bracex.


def expand(raw: RawWord, values: Mapping[str, Word]) -> list[Word]:
    pieces = [_substitute(piece, values) for piece in raw]
    filled = [piece for piece in raw if piece.text]
    if len(filled) == 1 and (value := values.get(filled[0].name or "")) and value.glob:
        return [value]  # It is a loop's variable, which takes each file that the glob matches.

    plain = [
        p is q and p.kind == "literal" and not p.quoted for p, q in zip(pieces, raw, strict=True)
    ]
    template = "".join(p.text if plain[i] else f"{_MARK}{i}{_MARK}" for i, p in enumerate(pieces))
    if "{" not in template or not re.search(r",|\.\.", template):
        return [_word(template, pieces, values)]
    try:
        if template.count("{") > 8 or re.search(r"\d{7}", template):
            raise bracex.ExpansionLimitException
        variants = bracex.expand(template, limit=_MAX_BRACE_WORDS)
    except bracex.ExpansionLimitException:
        raise Unclear("its braces expand to too many words") from None
    # {Z..a} passes through the backtick, and `{$,}(x)` joins up into an expansion.
    if any(re.search(r"[`\\$]", variant) for variant in variants):
        raise Unclear("its braces expand in an unusual way")
    return [_word(variant, pieces, values) for variant in variants if variant]


def _substitute(piece: Piece, values: Mapping[str, Word]) -> Piece:
    if piece.kind == "output":
        match [step.node for step in piece.script]:
            case [Simple(assignments=[], words=[[Piece(text="pwd")]], redirects=[])]:
                value = values.get("PWD")
            case [Simple(assignments=[], words=[[Piece(text="cat")]], redirects=[redirect])] if (
                redirect.operator == "<<" and redirect.target[0].kind == "literal"
            ):
                value = Word(redirect.target[0].text.rstrip("\n"))
            case _:
                value = None
        if piece.text.startswith(("<(", ">(")):
            value = Word("/dev/stdin")
    else:
        value = values.get(piece.name or "")
    if value and value.known and (piece.quoted or re.fullmatch(r"[^\s*?\[]+", value.text)):
        return Piece(value.text, True)
    return piece


def _word(template: str, pieces: list[Piece], values: Mapping[str, Word]) -> Word:
    stretches = template.split(_MARK)
    parts = [pieces[int(s)] if i % 2 else Piece(s, False) for i, s in enumerate(stretches)]
    if (first := parts[0].text).startswith("~"):
        user, slash, rest = first.partition("/")
        home = values.get("HOME") if user == "~" else None
        known = Piece(home.text, True) if home else Piece(f"${user}", True, "variable")
        parts[:1] = [known, Piece(slash + rest, False)]

    unknown = [part for part in parts if part.kind != "literal"]
    pattern = "".join(glob.escape(part.text) if part.quoted else part.text for part in parts)
    bare = (part.text for part in parts if not part.quoted and part.kind == "literal")
    is_glob = any(re.search(r"[*?\[]", text) for text in bare)
    return Word(
        "".join(part.text for part in parts),
        dynamic=bool(unknown),
        splits=any(not part.quoted and part.text not in NUMERIC_EXPANSIONS for part in unknown),
        glob=pattern if is_glob and not unknown and pattern != "[" else None,
    )
