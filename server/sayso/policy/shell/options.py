"""Splits a program's arguments into options and operands, as getopt does."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sayso.policy.parts import Word, Words


def is_one_of(option: str, names: Iterable[str]) -> bool:
    """Programs take any unique start of a long option."""
    is_long = option.startswith("--") and len(option) > 2
    return any(name == option or (is_long and name.startswith(option)) for name in names)


@dataclass
class Arguments:
    options: list[tuple[str, Word | None]] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)

    def has(self, names: str) -> bool:
        return any(is_one_of(option, names.split()) for option, _ in self.options)

    def values(self, names: str) -> list[Word]:
        return [v for option, v in self.options if v and is_one_of(option, names.split())]


def split(words: Words, valued: str = "", *, in_order: bool = False) -> Arguments:
    """`valued` lists the options that take a value. `in_order` stops at the first operand."""
    found, rest, takes = Arguments(), list(words), valued.split()
    while rest:
        word = rest.pop(0)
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
                found.options.append(
                    (name, rest.pop(0) if rest and is_one_of(name, takes) else None)
                )
        else:
            for at in range(1, len(text)):
                name, attached = f"-{text[at]}", text[at + 1 :]
                if name not in takes:
                    found.options.append((name, None))
                    continue
                following = rest.pop(0) if rest and not attached else None
                found.options.append((name, following or replace(word, text=attached, glob=None)))
                break
    found.operands += rest
    return found
