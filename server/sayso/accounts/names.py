"""Checks user names, and decides when two spellings are the same name or look alike."""

import unicodedata

import regex

from sayso.domain.actors import OPERATOR
from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted

_MAX_CHARS = 64
# Normalizing takes quadratic time on a long run of accents. No valid name is typed this long.
_MAX_TYPED_CHARS = 1_000

# There are no spaces or brackets, because records name a user as `name (how they signed in)`.
_NOT_ALLOWED = regex.compile(r"[^\p{L}\p{M}\p{Nd}._@+'·・-]")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_WORD = regex.compile(r"\w+")
_SIMILAR_ALPHABETS = [regex.compile(rf"\p{{{name}}}") for name in ("Latin", "Cyrillic", "Greek")]
# Records use these for the first administrator.
_RESERVED = (OPERATOR, "browser", "phone", "sayso_token")

# The Turkish dotless i changes case differently by language, and two letters look like apostrophes.
_SAME_LETTERS = str.maketrans({"\u0131": "i", "\u02bb": "'", "\u02bc": "'"})


def normalize_name(typed: str) -> str:
    """Return a name as it is stored: in its own case, composed, and with nothing invisible."""
    visible = _INVISIBLE.sub("", typed[:_MAX_TYPED_CHARS])
    # A phone's keyboard types a curly apostrophe.
    return unicodedata.normalize("NFKC", visible).strip().replace("\u2019", "'")


def name_key(typed: str) -> str:
    """Return a value that is equal for all spellings of one name."""
    folded = unicodedata.normalize("NFD", normalize_name(typed)).casefold()
    return folded.replace("i\u0307", "i").translate(_SAME_LETTERS)


def look_alike(name: str, other: str) -> bool:
    """Whether a reader could take one name for the other, letter by letter."""
    name, other = unicodedata.normalize("NFD", name), unicodedata.normalize("NFD", other)
    return len(name) == len(other) and all(map(_letters_look_alike, name, other))


def _letters_look_alike(one: str, other: str) -> bool:
    if one.isascii() and other.isascii():
        # Comparing other cases here would refuse `Al` beside `Ai`, since `I` looks like `l`.
        return one.lower() == other.lower() or not _shapes(one).isdisjoint(_shapes(other))
    return not _shapes(one + one.swapcase()).isdisjoint(_shapes(other + other.swapcase()))


def _shapes(letters: str) -> set[str]:
    """Return the letters, and all that Unicode lists as easily confused with them."""
    # The import reads a large table, which only adding a user needs.
    from confusable_homoglyphs.confusables import is_confusable  # type: ignore[import-untyped]

    found = is_confusable(letters, greedy=True) or ()
    return {*letters, *(glyph["c"] for each in found for glyph in each["homoglyphs"])}


def parse_new_name(typed: str) -> str:
    """Return the name to store for a new user. Raises Invalid, with the reason."""
    name = normalize_name(typed)
    if help := _how_to_mend(name):
        raise Invalid(f"{quoted(name)} cannot be a user's name.", help)
    return name


def _how_to_mend(name: str) -> str | None:
    if not 1 <= len(name) <= _MAX_CHARS:
        return f"use 1 to {_MAX_CHARS} characters"
    if " " in name:
        return "put a dot or a hyphen in place of each space"
    if found := _NOT_ALLOWED.search(name):
        character = f"`{found[0]}`" if found[0].isprintable() else f"U+{ord(found[0]):04X}"
        return f"leave out {character}, and use only letters, digits and . _ @ + - '"
    if not name[0].isalnum():
        return "start it with a letter or a digit"
    if name_key(name) in _RESERVED:
        return "choose another, because records use this one for the first administrator"
    if any(map(_mixes_alphabets, _WORD.findall(name))):
        return "do not mix Latin, Cyrillic and Greek letters in one word, because they look alike"
    if any(look_alike(name, reserved) for reserved in _RESERVED):
        return "choose another, because this one looks like a name for the first administrator"
    return None


def _mixes_alphabets(word: str) -> bool:
    return sum(bool(alphabet.search(word)) for alphabet in _SIMILAR_ALPHABETS) > 1
