"""What a call would act on. A command line has a part for each command; other calls have one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sayso.domain.verdicts import Policy

NUMBERS = ("$?", "$#", "$!", "$$")
"""Expansions that can only be a number."""


@dataclass(frozen=True)
class Word:
    text: str
    """Without its quotes. What cannot be known stays as it was written."""
    dynamic: bool = False
    """It holds a variable or a command's output."""
    splits: bool = False
    """It may become several words."""
    glob: str | None = None

    @property
    def known(self) -> bool:
        return not self.dynamic and self.glob is None

    @property
    def may_be_option(self) -> bool:
        if self.text in NUMBERS:
            return False
        return self.dynamic and (self.splits or self.text.startswith(("$", "`", "-", "+")))


Words = tuple[Word, ...]


@dataclass(frozen=True)
class Target:
    """A file or folder, by the full path that was written and the one that its links lead to."""

    path: str
    real: str
    is_folder: bool = False
    protected_reason: str | None = field(default=None, compare=False)
    """Why writing it always asks, where its name does not say so."""
    own: bool = False
    """It is part of Sayso's data, config or code."""
    contents: Callable[[], Iterable[str]] | None = field(default=None, compare=False)
    """The files that a recursive read of this folder would reach. An empty name means more."""
    scratch: bool = False
    """It is in the sandbox's scratch folder."""


UNKNOWN_TARGET = Target("", "")


@dataclass
class Command:
    words: Words = ()
    """What an allow pattern is matched with: the program and its arguments, less wrappers."""
    also_spelt: list[Words] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """`NAME=value` prefixes that a pattern must spell out."""
    assigned: list[str] = field(default_factory=list)
    """All its `NAME=value` prefixes."""
    redirects: list[str] = field(default_factory=list)
    views: list[Words] = field(default_factory=list)
    """Every command that a deny or ask pattern is matched with, wrappers and all."""
    launches: Words = ()
    """A command that this one only passes on, and that must be allowed too."""
    runs: "list[Command]" = field(default_factory=list)
    """The commands that run inside this one."""
    after: "tuple[str, Command] | None" = None
    """The operator and the command before this one."""
    exact_only: str | None = None
    """Why no pattern with a wildcard covers it."""
    opaque: str | None = None
    """Why it may hide a command."""
    neutral: bool = False
    read_only: bool = False
    only_edits: bool = False
    inner: bool = False
    """Another command runs this one. It can be denied or asked for, but seldom needs an allow."""
    preceded_by: dict[object, int] = field(default_factory=dict, init=False, compare=False)
    """A cache of how far the commands before this one match a pattern that spans commands."""


@dataclass
class Part:
    text: str = ""
    command: Command | None = None
    reads: list[Target] = field(default_factory=list)
    writes: list[Target] = field(default_factory=list)
    removes: list[Target] = field(default_factory=list)
    enters: list[Target] = field(default_factory=list)
    redirect_writes: list[Target] = field(default_factory=list)
    """The writes that are redirects, which a pattern can spell out."""
    hosts: list[str] = field(default_factory=list)
    """An empty string is a host that cannot be known."""
    acts_as: str | None = None
    """The tool whose work this command does."""
    folders: frozenset[str | None] = frozenset()
    """Where the command may run. None is a folder that cannot be known."""


@dataclass(frozen=True)
class Footprint:
    parts: tuple[Part, ...] = ()
    equivalent_commands: tuple[Words, ...] = ()
    """Commands that would do the same. Bash deny and ask patterns hold for them."""
    acts_as: tuple[tuple[str, Policy], ...] = ()
    """Other tools whose work this call does, with their defaults. Their limits hold for it."""
    ask_reasons: tuple[str, ...] = ()
    """Reasons to ask even where the tool is auto."""
    ask_unless_allowed: str | None = None
    """A reason to ask that an allow rule or an explicit policy lifts, but a default does not."""
    shows_content: bool = False
    """Its result is the content of the files that it reads, so a secret file asks."""
    requested_hosts: tuple[str, ...] = ()
    """Hosts that it asks the sandbox to let through."""
    implied_arguments: tuple[tuple[str, str], ...] = ()
    """Arguments that it acts as if it had been given. Rules see them."""
    agent: str | None = None
    """The lane of the outside agent that it runs."""
    sends_data: bool = False
    """It can carry data out, to its parts' hosts or, with none, to anywhere."""
    outside_source: str | None = None
    """Where its result comes from, if that is outside the project."""
    contained: bool = False
    """It runs in a sandbox that the operator trusts in place of a card."""


def words_of(*texts: str) -> Words:
    return tuple(map(Word, texts))
