"""Parses the pattern in a `Bash(...)` rule, and matches it as an allow rule."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from sayso.policy.footprint import Command, Word, Words
from sayso.policy.shell.builtins import is_harmless
from sayso.policy.shell.wrappers import ASSIGNMENT, XARGS_INPUT, unwrap
from sayso.policy.wildcards import STAR, fits

_TOKEN = re.compile(
    r"""(?P<join>&&|\|\||\|&?|;|\n|&(?!>))|(?P<redirect>\d*(?:&>>?|>>|>&|<&|>\||[<>]))"""
    r"""|(?P<word>(?:\\.|'[^']*'?|"(?:\\.|[^"\\])*"?|[^\s'"\\|&;<>])+)""",
    re.S,
)
_SEPARATOR = "\x1f"  # Joins words, so that a quoted space cannot pass for the end of one.


@dataclass(eq=False)
class Segment:
    """The pattern for one command. A rule such as `Bash(make && make test)` has several."""

    operator: str = ";"
    variables: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    redirects: list[str] = field(default_factory=list)
    ends_in_colon: bool = False  # Its final wildcard was written `:*`.

    @property
    def core(self) -> list[str]:
        """The words without harmless wrappers, which `Command.words` also leaves out."""
        return self._unwrapped[0]

    @cached_property
    def _unwrapped(self) -> tuple[list[str], list[str]]:
        """The core words, and the variables including those that the wrappers set."""
        variables = [*self.variables]
        words: Words = tuple(map(Word, self.words))
        while (wrapped := unwrap(words)) and wrapped.harmless:
            variables += [word.text for word in wrapped.assignments]
            if wrapped.inner[0].text == STAR:
                break  # `xargs *` covers xargs. What it runs needs a rule of its own.
            words = wrapped.inner
        return [word.text for word in words], variables

    @property
    def is_exact(self) -> bool:
        return not any(STAR in word for word in self.words)

    def allows(self, command: Command) -> bool:
        if command.opaque or (command.exact_only and not self.is_exact):
            return False
        spellings = (command.words, *command.also_spelt)
        return any(self.covers(words) for words in spellings) and self._has_variables(command)

    def covers(self, words: Words) -> bool:
        core = [STAR if word == XARGS_INPUT.text else word for word in self.core]
        if not words or not core:
            return not words and not self.words
        program = words[0].text
        # `pytest*` is not pytest_tools/run.sh, and `./scripts/*` is not ./scripts/../run.sh.
        if "/" in program and not core[0].startswith(STAR):
            if "/" not in core[0] or ("/../" in program and "/../" not in core[0]):
                return False
            program = program.removeprefix("./")
            core[0] = core[0].removeprefix("./")

        rest = [word.text.replace(_SEPARATOR, " ") for word in words[1:]]
        text = _SEPARATOR.join([program.replace(_SEPARATOR, " "), *rest])
        if core[-1] == STAR and fits(_SEPARATOR.join(core[:-1]), text):
            return True
        return fits(_SEPARATOR.join(core), text)

    def _has_variables(self, command: Command) -> bool:
        pairs = (variable.partition("=") for variable in self._unwrapped[1])
        needed = [
            f"{name}={value}" for name, _, value in pairs if not is_harmless(name, Word(value))
        ]
        return len(needed) == len(command.variables) and all(
            map(fits, sorted(needed), sorted(command.variables))
        )

    def spells_redirects(self, command: Command) -> bool:
        plain = [target for target in command.redirects if ".." not in target]
        return plain == command.redirects and all(
            any(fits(pattern, target) for pattern in self.redirects) for target in plain
        )


def parse_command_pattern(specifier: str) -> list[Segment]:
    segments = [Segment()]
    redirecting = ""
    for token in _TOKEN.finditer(re.sub(r"\s*:\*$", " *", specifier)):
        segment = segments[-1]
        if token["join"]:
            segments.append(Segment({"|&": "|", "\n": ";", "&": ";"}.get(token[0], token[0])))
        elif token["redirect"]:
            redirecting = token[0]
        elif redirecting:
            if ">" in redirecting and not redirecting.endswith("&"):
                segment.redirects.append(_unquoted(token[0]))
            redirecting = ""
        elif not segment.words and ASSIGNMENT.match(token[0]):
            segment.variables.append(_unquoted(token[0]))
        elif token[0].strip("'\"") or len(token[0]) > 1:
            segment.words.append(_unquoted(token[0]))
    segments[-1].ends_in_colon = specifier.endswith(":*")
    # An open quote, as in `git commit -m ':*`, swallows the space before the wildcard.
    for segment in segments:
        segment.words = [STAR if word == f" {STAR}" else word for word in segment.words]
    return [each for each in segments if each.words or each.variables or each.redirects]


def _unquoted(token: str) -> str:
    def stars(text: str) -> str:
        return re.sub(r"\\\*|\*", lambda star: STAR if star[0] == "*" else "*", text)

    def plain(match: re.Match[str]) -> str:
        escaped, single, double = match.groups()
        if escaped is not None:
            return escaped
        if single is not None:
            return stars(single)
        return STAR if double is None else re.sub(r'\\([$`"\\])', r"\1", stars(double))

    return re.sub(r"""\\(.)|'([^']*)'?|"((?:\\.|[^"\\])*)"?|\*""", plain, token, flags=re.S)
