"""Tells the invisible characters that a sentence needs from those that could deceive its reader."""

import regex

from sayso.domain.values import INVISIBLE_CHARACTER


def _letter_of(*scripts: str) -> str:
    in_scripts = "".join(rf"\p{{Script_Extensions={script}}}" for script in scripts)
    return rf"[[{in_scripts}]&&[\p{{L}}\p{{M}}]--\p{{Default_Ignorable_Code_Point}}]"


def _as_tags(text: str) -> str:
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


_EMOJI = r"[\p{Extended_Pictographic}&&\p{Emoji}]"
_RIGHT_TO_LEFT = _letter_of("Arabic", "Hebrew", "Syriac", "Thaana", "Nko")
_JOINING = _letter_of(
    *("Arabic", "Syriac", "Nko", "Mongolian", "Devanagari", "Bengali", "Gurmukhi", "Gujarati"),
    *("Oriya", "Tamil", "Telugu", "Kannada", "Malayalam", "Sinhala", "Myanmar", "Khmer"),
)
_UNSPACED = _letter_of("Thai", "Lao", "Khmer", "Myanmar")
_REGIONS = "|".join(map(_as_tags, ("gbeng", "gbsct", "gbwls")))

# Each must have a visible neighbour that it acts on, so a run of them cannot carry hidden text.
_NEEDED = (
    rf"(?<={_EMOJI})[\ufe0e\ufe0f]",  # an emoji's style
    r"(?<=[0-9#*])\ufe0f(?=\u20e3)",  # a keycap
    rf"(?<={_EMOJI}[\ufe0f\p{{Emoji_Modifier}}]?)\u200d(?={_EMOJI})",  # emoji that are joined
    rf"(?<=\U0001f3f4)(?:{_REGIONS})\U000e007f",  # the flags of England, Scotland and Wales
    rf"(?<={_JOINING})[\u200c\u200d](?![\p{{Latin}}\d])",  # how two letters join, as in Persian
    rf"(?<={_UNSPACED})\u200b(?={_UNSPACED})",  # the end of a word, as in Thai
    rf"(?<={_RIGHT_TO_LEFT}[\p{{P}} ]{{0,2}})[\u200e\u200f\u061c]",  # a direction mark
    rf"[\u200e\u200f\u061c](?={_RIGHT_TO_LEFT})",
    r"(?<=\S)[\u00a0\u2009\u202f\u3000]",  # a typographic space
    r"\r(?=\n)",
)

DECEPTIVE_IN_PROSE = regex.compile(
    rf"(?V1)(?={INVISIBLE_CHARACTER.pattern.removeprefix('(?V1)')})"
    rf"(?:(?:{'|'.join(_NEEDED)})(*SKIP)(*FAIL)|.)",
    regex.DOTALL,
)
"""Matches an invisible character, unless its script or its emoji needs it at that place."""
