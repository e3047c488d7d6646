"""The SQL conditions that find audit entries by their text and by person."""

import json
import re
import unicodedata

from sqlalchemy import Text, cast
from sqlmodel import and_, col, or_

from sayso.domain.actors import COMMAND_LINE, OPERATOR
from sayso.store.audit_tables import AuditEntry
from sayso.store.visibility import Condition

# The arguments are searched as JSON text, and these keep its syntax out of the results.
_JSON_SPACE = r"(?: |\\[nrt])+"
_NOT_IN_AN_ESCAPE = r"(?<![^\\]\\[bfnrtu])" + "".join(
    rf"(?<!\\u[0-9a-f]{{{digits}}})" for digits in range(1, 5)
)
# Without a bound, one very long key would take quadratic time.
_NOT_IN_A_KEY = '(?![a-z_]{0,64}":)'

_ACTOR = col(AuditEntry.actor)


def mentions(phrase: str) -> Condition:
    """Match the entries whose arguments have this phrase, whatever its case and spacing.

    An entry that is not about a call is also matched by its reason and its rule.
    """
    words = unicodedata.normalize("NFC", phrase).split()
    first, *rest = (_pattern_of(word, in_json=True) for word in words)
    head, *tail = first
    guard = _NOT_IN_AN_ESCAPE if re.match("[0-9A-Za-z]", words[0]) else ""
    in_json = _JSON_SPACE.join(map("".join, [[head, guard, *tail], *rest])) + _NOT_IN_A_KEY
    in_text = " +".join("".join(_pattern_of(word, in_json=False)) for word in words)

    described = (col(AuditEntry.reason), col(AuditEntry.rule))
    return or_(
        cast(AuditEntry.arguments, Text).regexp_match(in_json),
        and_(col(AuditEntry.tool).is_(None), or_(*(c.regexp_match(in_text) for c in described))),
    )


def _pattern_of(word: str, *, in_json: bool) -> list[str]:
    """Return a pattern for each character, in a syntax that Python and PostgreSQL share.

    Each lists the character's cases, because what a database folds depends on its locale.
    """
    patterns = []
    for char in re.findall("^.|[sS]{2}|.", word):
        cases = {char, char.lower(), char.upper()}
        if char.casefold() == "ss":  # In capitals, `ß` is written `SS`.
            cases |= {"ß", "ss", "sS", "Ss", "SS"}
        forms = cases | {unicodedata.normalize("NFD", each) for each in cases}
        if in_json:
            # SQLite's JSON has other scripts as they are, and PostgreSQL's has them escaped.
            forms = {
                json.dumps(each, ensure_ascii=escaped)[1:-1]
                for each in forms
                for escaped in (False, True)
            }
        patterns.append(f"(?:{'|'.join(sorted(map(re.escape, forms)))})")
    return patterns


def decided_by(name: str) -> Condition:
    """Match the decisions of this user, however they had signed in."""
    if name != OPERATOR:
        return _ACTOR.startswith(f"{name} (", autoescape=True)
    # The first administrator has no account, so their entries name only the token or the device.
    return or_(
        _ACTOR.in_((OPERATOR, COMMAND_LINE, "SAYSO_TOKEN", "start-up token")),
        _ACTOR.startswith("browser ("),
        _ACTOR.startswith("phone ("),
        and_(_ACTOR.startswith("token "), ~_ACTOR.startswith("token (")),
    )


def involves(name: str) -> Condition:
    """Match the entries of this user's conversations, and the decisions that they made."""
    return or_(col(AuditEntry.owner) == name, decided_by(name))
