"""Splits a program's arguments into options and operands, as getopt does."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sayso.policy.footprint import Word, Words


def is_one_of(option: str, names: Iterable[str]) -> bool:
    """Whether the option is one of the names, or an abbreviation of a long one."""
    is_long = option.startswith("--") and len(option) > 2
    return any(name == option or (is_long and name.startswith(option)) for name in names)


@dataclass
class Arguments:
    """Parsed options and operands. Methods take option names separated by spaces."""

    options: list[tuple[str, Word | None]] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)

    def has(self, names: str) -> bool:
        wanted = names.split()
        return any(is_one_of(option, wanted) for option, _ in self.options)

    def values(self, names: str) -> list[Word]:
        wanted = names.split()
        return [value for option, value in self.options if value and is_one_of(option, wanted)]


def split(words: Words, valued: str = "", *, in_order: bool = False) -> Arguments:
    """`valued` lists the options that take a value. `in_order` stops at the first operand."""
    found = Arguments()
    rest = deque(words)
    takes = valued.split()
    while rest:
        word = rest.popleft()
        text = word.text
        if text == "--":
            break
        if not text.startswith("-") or text == "-":
            found.operands.append(word)
            if in_order:
                break
        elif text.startswith("--"):
            name, sign, value = text.partition("=")
            if sign:
                found.options.append((name, replace(word, text=value, glob=None)))
            else:
                following = rest.popleft() if rest and is_one_of(name, takes) else None
                found.options.append((name, following))
        else:
            for at in range(1, len(text)):
                name = f"-{text[at]}"
                if name not in takes:
                    found.options.append((name, None))
                    continue
                attached = text[at + 1 :]
                following = rest.popleft() if rest and not attached else None
                found.options.append((name, following or replace(word, text=attached, glob=None)))
                break
    found.operands += rest
    return found
