"""Fills in the part for one simple command: the forms that rules match, and what it acts on."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

from sayso.domain.shapes import as_code
from sayso.policy.footprint import UNKNOWN_TARGET, Command, Part, Target, Word, Words
from sayso.policy.protected import why_protected_name
from sayso.policy.shell import builtins
from sayso.policy.shell.aliases import other_spellings
from sayso.policy.shell.git import read_git
from sayso.policy.shell.options import split
from sayso.policy.shell.programs import Usage, usage_of
from sayso.policy.shell.syntax import MAX_DEPTH
from sayso.policy.shell.tree import TooComplex
from sayso.policy.shell.wrappers import TRANSPARENT_WRAPPERS, Wrapped, program_of, unwrap

Folders = frozenset[str | None]  # Where a command may run. None is an unknown folder.

_NEW_PR = (["pr", "create"], ["pr", "new"])
_NOT_FILES = {"-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero"}


class FileSystem(Protocol):
    """The file system operations that the analysis needs. The caller supplies them."""

    @property
    def home(self) -> str | None: ...

    @property
    def temp_dir(self) -> str | None:
        """The value of TMPDIR, where it is known."""

    def target(self, path: str, descends: list[str] | None = None) -> Target: ...

    def matches(self, folder: str, glob: str) -> list[str] | None:
        """Return the absolute paths that match, or None if there are too many."""


def resolve_targets(
    words: Iterable[Word], folders: Folders, files: FileSystem, descends: list[str] | None = None
) -> list[Target]:
    """Return the files that the words name, from each folder where the command may run."""
    targets = []
    for word in dict.fromkeys(words):
        if word.text in _NOT_FILES and word.known:
            continue
        for folder in {"/"} if word.text.startswith("/") else folders:
            if folder is None or word.dynamic:
                reason = why_protected_name(word.text.split("/"))
                targets.append(replace(UNKNOWN_TARGET, protected_reason=reason))
                continue
            matched = files.matches(folder, word.glob) if word.glob else []
            paths = [posixpath.join(folder, word.text), *(matched or ())]
            targets += [files.target(path, descends) for path in paths]
            if matched is None:
                targets.append(UNKNOWN_TARGET)
    return targets


@dataclass(frozen=True)
class CommandContext:
    """Where a command runs, and whether its input is a pipe."""

    folders: Folders
    files: FileSystem
    piped: bool = False


def fill_part(
    part: Part, command: Command, words: Words, context: CommandContext
) -> Wrapped | None:
    """Fill in the part. If it is a wrapper that needs its own rule, return what it wraps."""
    while (wrapped := unwrap(words)) and wrapped.harmless:
        if len(command.views) >= MAX_DEPTH:
            raise TooComplex
        command.views.append(words)
        for word in wrapped.assignments:
            name, _, value = word.text.partition("=")
            note_variable(command, name, Word(value))
        words = wrapped.inner
    command.words = words
    part.folders = context.folders
    command.views += [words, *other_spellings(words)]

    program = program_of(words)
    folders = context.folders
    if not words[0].known or words[0].text in ("!", "{", "coproc"):
        command.opaque = "the program's name cannot be known"
    if program == "git":
        usage, folders = _git(part, command, context)
    else:
        usage = usage_of(words)
    if program == "gh" and [w.text for w in split(words[1:], "-R --repo").operands[:2]] in _NEW_PR:
        part.acts_as = "open_pr"
    if wrapped and program in TRANSPARENT_WRAPPERS:
        command.launches = wrapped.inner

    is_filter = context.piped and usage.filters
    if not is_filter:
        part.reads += resolve_targets(usage.reads, folders, context.files, usage.descends)
    part.removes += resolve_targets(usage.removes, folders, context.files)
    part.writes += resolve_targets(usage.writes, folders, context.files) + part.removes
    for source, place in usage.copied_globs:
        names = {
            posixpath.basename(each.path)
            for each in resolve_targets([source], folders, context.files)
        }
        landed = [
            Word(f"{place.text}/{name}", not name) for name in sorted(names) if "*" not in name
        ]
        part.writes += resolve_targets(landed, folders, context.files)
    part.hosts += usage.hosts
    _classify(command, usage, is_filter)
    return wrapped


def note_variable(command: Command, name: str, value: Word) -> None:
    command.assigned.append(f"{name}={value.text}")
    if not builtins.is_harmless(name, value):
        command.variables.append(f"{name}={value.text}")


def _classify(command: Command, usage: Usage, is_filter: bool) -> None:
    words = command.words
    command.exact_only = command.exact_only or usage.exact_only
    if builtins.changes_shell_state(words):
        command.exact_only = f"{as_code(words[0].text)} can change what the rest of the line does"
    if words[0].text in ("test", "[", "[["):
        command.neutral = builtins.is_plain_test(words)
        command.opaque = None if command.neutral else "this test could run a command"

    # ./ls is not ls, and neither is ls under another PATH.
    is_reading = words[0].text == "read" and command.variables == ["IFS="]
    if "/" in words[0].text or command.opaque or (command.variables and not is_reading):
        command.neutral = False
        return
    command.neutral |= is_filter or builtins.needs_no_rule(words)
    command.read_only = usage.read_only or command.neutral
    command.only_edits = usage.only_edits


def _git(part: Part, command: Command, context: CommandContext) -> tuple[Usage, Folders]:
    git = read_git(command.words)
    folders = context.folders
    for word in git.folders:
        entered = resolve_targets([word], folders, context.files)
        part.enters += entered
        folders = frozenset(target.real or None for target in entered)
    if git.plain != command.words:
        command.views.append(git.plain)
        if not git.usage.exact_only:
            command.also_spelt.append(git.plain)
    subcommand = git.plain[1:2]
    if any(word.text in ("push", "send-pack") or not word.known for word in subcommand):
        part.acts_as = "git_push"
    before_subcommand = command.words[: len(command.words) - len(git.plain) + 1]
    if any("alias." in word.text.lower() for word in before_subcommand):
        command.opaque = "it defines an alias for git"
    return git.usage, folders
