"""Writes the `Bash` allow rules that a card may propose for one command.

A wildcard follows only a command that is known to build, test or check code whatever its
arguments are. Every other command is proposed exactly as it was written.
"""

import re
import shlex
from collections.abc import Sequence

from sayso.policy.footprint import Command, Part, Word, Words
from sayso.policy.rules import MAX_SEGMENTS, READ_ONLY
from sayso.policy.shell.aliases import module_command
from sayso.policy.shell.wrappers import is_interpreter, program_of, unwrap

_NEVER_PROPOSED = {"sudo", "doas", "su", "eval", "exec", "chroot", "osascript"}
_TAKES_ANY_ARGUMENTS = re.compile(
    r"pytest|unittest|mypy|pyright|flake8|pylint|black|isort|ruff (check|format)"
    r"|jest|vitest|mocha|eslint|prettier|stylelint|tsc|biome (check|lint|format)|playwright test"
    r"|(npm|pnpm|yarn|bun) (test|run (test|lint|build|check|typecheck|format))"
    r"|cargo (build|check|clippy|doc|fmt|test)|go (build|fmt|test|vet)|gofmt|golangci-lint run"
    r"|dotnet (build|test)|swift (build|test)|mix (compile|format|test)|rspec|rubocop|phpunit"
    r"|shellcheck|git (add|commit)|mkdir|touch"
)
_MAX_STEM_WORDS = 3
_MAX_WRAPPERS = 4
# xargs adds words of its own, and watch hands its words to a shell.
_CHANGES_ARGUMENTS = ("xargs", "watch")


def rules_for_pipeline(stages: Sequence[Part]) -> list[str]:
    """Return candidate rules for the last command of a pipeline, best first.

    An exact rule also spells out the earlier stages, because a program such as `psql` does whatever
    its input says. No rule can spell out a here-document.
    """
    commands = [part.command for part in stages if part.command]
    command = commands[-1]
    words = _words_of(command)
    if not words or _is_barred(command):
        return []

    candidates = [READ_ONLY] if command.read_only else []
    if length := _stem_length(words):
        candidates.append(f"Bash({_pattern(command, words[:length])} *)")
    has_heredoc = any("<<" in part.text for part in stages)
    if not has_heredoc and len(stages) <= MAX_SEGMENTS and all(map(_can_be_spelt, commands)):
        candidates.append(f"Bash({' | '.join(_pattern(c, _words_of(c)) for c in commands)})")
    return candidates


def _words_of(command: Command) -> Words:
    return (command.also_spelt or [command.words])[0]


def _is_barred(command: Command) -> bool:
    return any(program_of(view) in _NEVER_PROPOSED for view in command.views)


def _can_be_spelt(command: Command) -> bool:
    words = _words_of(command)
    if not words or _is_barred(command):
        return False
    runs_its_input = is_interpreter(words) and all(word.text.startswith("-") for word in words[1:])
    return not runs_its_input and not any(word.dynamic or "\n" in word.text for word in words)


def _pattern(command: Command, words: Words) -> str:
    pairs = (variable.partition("=") for variable in command.variables)
    variables = [f"{name}={_quoted(Word(value))}" for name, _, value in pairs]
    return " ".join([*variables, *map(_quoted, words)])


def _quoted(word: Word) -> str:
    return shlex.quote(word.text).replace("*", r"\*")


def _stem_length(words: Words) -> int:
    """Count the words that come before the wildcard. Zero means that the rule must be exact."""
    inner = words
    for _ in range(_MAX_WRAPPERS):
        if program_of(inner) in _CHANGES_ARGUMENTS:
            return 0
        wrapped = unwrap(inner)
        inner = wrapped.inner if wrapped else module_command(inner) or inner

    texts = [program_of(inner), *(word.text for word in inner[1:_MAX_STEM_WORDS])]
    for count in range(1, len(texts) + 1):
        if _TAKES_ANY_ARGUMENTS.fullmatch(" ".join(texts[:count])):
            length = len(words) - len(inner) + count
            return length if all(word.known for word in words[:length]) else 0
    return 0
