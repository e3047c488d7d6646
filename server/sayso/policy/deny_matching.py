"""Matches deny and ask patterns against commands.

This is looser than allow matching: options may be reordered, bundled or spelt another way.
"""

import posixpath
import re
from enum import IntEnum
from itertools import pairwise

from sayso.policy.command_patterns import Segment
from sayso.policy.footprint import Command, Word, Words
from sayso.policy.shell.options import is_one_of
from sayso.policy.shell.wrappers import program_of
from sayso.policy.wildcards import STAR, fits

_OPTION_SYNONYMS = {
    "rm": {"-R": "-r", "--recursive": "-r", "--force": "-f"},
    "cp": {"-R": "-r", "--recursive": "-r", "--force": "-f"},
    "git": {"--force": "-f", "--delete": "-d", "--set-upstream": "-u"},
    "chmod": {"--recursive": "-R"},
    "chown": {"--recursive": "-R"},
    "docker": {"--force": "-f", "--volumes": "-v"},
    "npm": {"--global": "-g"},
}
_MESSAGE_OPTIONS = ("-m", "-am", "--message", "--title", "--body")
_NO_BUNDLING = {"find", "go", "java", "terraform", "tofu", "openssl", "ffmpeg", "gcc"}


class Match(IntEnum):
    """How surely a pattern matches a command."""

    NO = 0
    MAYBE = 1  # It depends on something that cannot be known before the command runs.
    YES = 2


def match_command(segments: list[Segment], command: Command) -> Match:
    """Match the pattern's last command with this one, and its earlier ones with those before."""
    *earlier, last = segments
    found = _match_segment(last, command, open_ended=bool(earlier))
    if not found or not earlier:
        return found
    command.preceded_by[last] = before = _search_back(earlier, last, command)
    return min(found, before)


def _search_back(earlier: list[Segment], last: Segment, command: Command) -> Match:
    while command.after and (command.after[0] == "|") == (last.operator == "|"):
        command = command.after[1]
        if found := _match_earlier(earlier, command):
            return found
        if last in command.preceded_by:
            return Match(command.preceded_by[last])
    return Match.NO


def _match_earlier(segments: list[Segment], command: Command) -> Match:
    # These must match adjacent commands, since a search at every level could take very long.
    found = _match_segment(segments[-1], command, open_ended=False)
    if len(segments) == 1 or not found:
        return found
    if not command.after:
        return Match.NO
    return min(found, _match_earlier(segments[:-1], command.after[1]))


def _match_segment(segment: Segment, command: Command, *, open_ended: bool) -> Match:
    for wanted, given in (
        (segment.variables, command.assigned),
        (segment.redirects, command.redirects),
    ):
        if not all(any(fits(pattern, each) for each in given) for pattern in wanted):
            return Match.NO
    if not segment.words:
        return Match.YES
    patterns = [[*segment.words, STAR] if open_ended else segment.words]
    *start, last = segment.words[:-1] or [""]
    if segment.ends_in_colon and start and not last.startswith("-"):
        patterns.append([*start, f"{last}:{STAR}"])  # `release:*` also matches `release:live`.
    found = (match_words(pattern, view) for pattern in patterns for view in command.views)
    return max(found, default=Match.NO)


def match_words(pattern: list[str], words: Words) -> Match:
    """Match one command, first as plain text and then option by option."""
    program = program_of(words)
    texts = [word.text for word in words[1:]]
    whole = " ".join(pattern)
    for name in {program, words[0].text, posixpath.normpath(words[0].text)}:
        line = " ".join([name, *texts])
        if fits(whole, line) or fits(whole.removesuffix(f" {STAR}"), line):
            return Match.YES
    first, *rest = pattern
    is_any_program = first.startswith(STAR) or first.endswith(f"/{STAR}")
    if is_any_program or not fits(posixpath.basename(first), program):
        return Match.NO
    return _match_arguments(rest, words)


def _match_arguments(rest: list[str], words: Words) -> Match:
    wanted = [word for word in rest if not word.startswith("-")]
    if rest and rest[-1].endswith(STAR) and rest[-1] != STAR:
        wanted.append(STAR)
    has_options = _has_options([word for word in rest if word.startswith("-")], words)

    operands = [i for i, word in enumerate(words) if i and not word.text.startswith("-")]
    # A word after an option may be that option's value, as in `kubectl -n prod delete`.
    values = [i for i in operands if re.fullmatch(r"-[^=]+", words[i - 1].text)]
    hides_option = any(
        word.may_be_option and (word.splits or before.text not in _MESSAGE_OPTIONS)
        for before, word in pairwise(words)
    )
    best = Match.NO
    for count in sorted({*range(min(len(values), 4) + 1), len(values)}):
        dropped = set(values[:count])
        kept = [words[i] for i in operands if i not in dropped]
        if has_options and _operands_fit(wanted, kept):
            return Match.MAYBE if count else Match.YES
        if (has_options or hides_option) and _might_fit(wanted, kept):
            best = Match.MAYBE
    return best


def _operands_fit(wanted: list[str], operands: list[Word]) -> bool:
    pattern = " ".join(wanted)
    for texts in ([w.text for w in operands], [posixpath.normpath(w.text) for w in operands]):
        line = " ".join(texts)
        if fits(pattern, line) or fits(pattern.removesuffix(STAR).rstrip(), line):
            return True
    return False


def _might_fit(wanted: list[str], operands: list[Word]) -> bool:
    """Whether the operands agree with the pattern up to the first one that cannot be known."""
    if all(word.known for word in operands):
        return False
    for pattern, word in zip(wanted, operands, strict=False):
        if pattern == STAR:
            return True
        if not word.known:
            start, fixed = re.split(r"[$`*?\[]", word.text)[0], pattern.split(STAR)[0]
            return word.splits or start.startswith(fixed) or fixed.startswith(start)
        if not fits(pattern, word.text):
            return False
    return len(operands) > len(wanted) and operands[len(wanted)].may_be_option


def _normal_options(program: str, texts: list[str], *, max_letters: int) -> set[str]:
    """Split bundles such as `-rf`, and give each option one spelling."""
    found = set()
    for text in texts:
        if program not in _NO_BUNDLING and re.fullmatch(rf"-[A-Za-z]{{2,{max_letters}}}", text):
            found |= {f"-{letter}" for letter in text[1:]}
        else:
            found.add(text)
    same = _OPTION_SYNONYMS.get(program, {})
    found = {next((same[n] for n in same if is_one_of(o, [n])), same.get(o, o)) for o in found}
    return (found - {"-D"}) | {"-d", "-f"} if program == "git" and "-D" in found else found


def _has_options(wanted: list[str], words: Words) -> bool:
    if not wanted:
        return True
    program = program_of(words)
    texts = [word.text for word in words[1:]]
    written = [text for text in texts if text.startswith("-")]
    if program == "git" and "push" in texts and any(text.startswith("+") for text in texts):
        written.append("--force")  # A refspec such as `+main` forces the push too.
    if program == "git" and "commit" in texts:
        has_n = any(re.fullmatch(r"-[aeiopqsv]*n[a-z]*", text) for text in written)
        written += ["-n", "--no-verify"] if has_n or "--no-verify" in written else []
    written += [text.partition("=")[0] for text in written]
    given = _normal_options(program, written, max_letters=20) | set(written)

    def has(option: str) -> bool:
        if any(fits(option, each) or is_one_of(each, [option.rstrip(STAR)]) for each in given):
            return True
        return _normal_options(program, [option.rstrip(STAR)], max_letters=4) <= given

    return all(map(has, wanted))
