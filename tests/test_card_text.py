"""Cards show names and sentences as people read them, and hide nothing in either."""

import pytest

from sayso.domain.actors import describe_actor
from sayso.http.filters import prose, verbatim


def as_tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


@pytest.mark.parametrize(
    "text",
    [
        "Careful \u26a0\ufe0f and \u2764\ufe0e",
        "1\ufe0f\u20e3",
        "\U0001f469\U0001f3fd\u200d\U0001f4bb \U0001f3f3\ufe0f\u200d\U0001f308",
        f"\U0001f3f4{as_tags('gbsct')}\U000e007f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",  # Persian
        "\u0915\u094d\u200d\u0937",  # Hindi
        "\u0e44\u0e17\u0e22\u200b\u0e14\u0e35",  # Thai
        "\u05e9\u05dc\u05d5\u05dd!\u200f",  # Hebrew
        "Continuer\u202f? 10\u00a0kg \u306f\u3044\u3000\u306d",
        "one\r\ntwo",
    ],
)
def test_prose_keeps_the_invisible_characters_that_it_needs_and_code_does_not(text):
    assert prose(text) == text
    assert "<mark" in verbatim(text)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Y\u200bes pay\u200cpal a\u200db a\u200fb a\u00adb a\rb", 6),
        ("\u05d0\u202eb \u0645\u2066x", 2),
        (f"Hi{as_tags('allow')}", 5),
        (f"\U0001f3f4{as_tags('allow')}\U000e007f", 6),
        ("\U0001f600\ufe0f\ufe0f\ufe0e\ufe01\U000e0100", 4),
        ("\U0001f600\u200d\u200d\U0001f600 1\ufe0f a\ufe0f \u845b\U000e0141", 5),
        ("\u0645\u200c\u200d\u200c\u200d\u0645 \u0645\u200f\u200e\u200f.", 5),
        ("a\u00a0\u2009\u00a0b\u3164\u2800", 4),
    ],
)
def test_prose_spells_out_what_could_hide_or_reorder_text(text, hidden):
    assert prose(text).count("<mark") == hidden


@pytest.mark.parametrize(
    ("stored", "to_operator", "to_bea"),
    [
        ("browser (start-up token)", "you", "the operator"),
        ("browser (SAYSO_TOKEN)", "you", "the operator"),
        ("phone (token ci)", "you (phone)", "the operator (phone)"),
        ("SAYSO_TOKEN", "you (API)", "the operator (API)"),
        ("token ci", "you (token ci)", "the operator (token ci)"),
        ("command line", "you (command line)", "the operator (command line)"),
        ("bea (browser)", "bea", "you"),
        ("bea (browser, token x (y))", "bea", "you"),
        ("bea (token ci)", "bea (token ci)", "you (token ci)"),
        ("browser (browser)", "browser", "browser"),
        ("the assistant", "the assistant", "the assistant"),
    ],
)
def test_a_record_names_the_person_and_not_their_session(stored, to_operator, to_bea):
    assert describe_actor(stored, "operator") == to_operator
    assert describe_actor(stored, "bea") == to_bea
