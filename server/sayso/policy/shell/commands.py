"""One simple command as a part of a call."""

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
from sayso.policy.shell.programs import Use, use_of
from sayso.policy.shell.syntax import MOST_DEPTH, TooDeep
from sayso.policy.shell.wrappers import PASS_ON, Wrapped, program_of, unwrap

Folders = frozenset[str | None]
"""Where a command may be running. None is a folder that cannot be known."""

_NEW_PR = (["pr", "create"], ["pr", "new"])
_NOT_FILES = {"-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero"}


class Files(Protocol):
    """The file system, as the analysis sees it."""

    @property
    def home(self) -> str | None: ...

    @property
    def temp_dir(self) -> str | None:
        """The value of TMPDIR, where it is known."""

    def target(self, path: str, descends: list[str] | None = None) -> Target: ...

    def matches(self, folder: str, glob: str) -> list[str] | None:
        """Full paths, or None if there are too many."""


def resolve_targets(
    words: Iterable[Word], folders: Folders, files: Files, descends: list[str] | None = None
) -> list[Target]:
    targets = []
    for word in dict.fromkeys(words):
        if word.text in _NOT_FILES and word.known:
            continue
        for folder in {"/"} if word.text.startswith("/") else folders:
            if folder is None or word.dynamic:
                targets.append(
                    replace(
                        UNKNOWN_TARGET, protected_reason=why_protected_name(word.text.split("/"))
                    )
                )
                continue
            matched = files.matches(folder, word.glob) if word.glob else []
            paths = [posixpath.join(folder, word.text), *(matched or ())]
            targets += [files.target(path, descends) for path in paths] + [UNKNOWN_TARGET] * (
                matched is None
            )
    return targets


@dataclass(frozen=True)
class Site:
    folders: Folders
    files: Files
    piped: bool = False


def describe(part: Part, command: Command, words: Words, site: Site) -> Wrapped | None:
    """Fill in the part. Returns the command that this one runs, if that is more than a wrapping."""
    while (wrapped := unwrap(words)) and wrapped.harmless:
        if len(command.views) >= MOST_DEPTH:
            raise TooDeep
        command.views.append(words)
        for word in wrapped.assignments:
            name, _, value = word.text.partition("=")
            note_variable(command, name, Word(value))
        words = wrapped.inner
    command.words, part.folders = words, site.folders
    command.views += [words, *other_spellings(words)]

    program, folders = program_of(words), site.folders
    if not words[0].known or words[0].text in ("!", "{", "coproc"):
        command.opaque = "the program's name cannot be known"
    if program == "git":
        use, folders = _git(part, command, site)
    else:
        use = use_of(words)
    if program == "gh" and [w.text for w in split(words[1:], "-R --repo").operands[:2]] in _NEW_PR:
        part.acts_as = "open_pr"
    if wrapped and program in PASS_ON:
        command.launches = wrapped.inner

    is_filter = site.piped and use.filters
    if not is_filter:
        part.reads += resolve_targets(use.reads, folders, site.files, use.descends)
    part.removes += resolve_targets(use.removes, folders, site.files)
    part.writes += resolve_targets(use.writes, folders, site.files) + part.removes
    for source, place in use.landing:
        names = {
            posixpath.basename(each.path) for each in resolve_targets([source], folders, site.files)
        }
        landed = [
            Word(f"{place.text}/{name}", not name) for name in sorted(names) if "*" not in name
        ]
        part.writes += resolve_targets(landed, folders, site.files)
    part.hosts += use.hosts
    _classify(command, use, is_filter)
    return wrapped


def note_variable(command: Command, name: str, value: Word) -> None:
    command.assigned.append(f"{name}={value.text}")
    if not builtins.is_harmless(name, value):
        command.variables.append(f"{name}={value.text}")


def _classify(command: Command, use: Use, is_filter: bool) -> None:
    words = command.words
    command.exact_only = command.exact_only or use.exact_only
    if builtins.rewires_shell(words):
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
    command.read_only = use.read_only or command.neutral
    command.only_edits = use.only_edits


def _git(part: Part, command: Command, site: Site) -> tuple[Use, Folders]:
    git, folders = read_git(command.words), site.folders
    for word in git.folders:
        entered = resolve_targets([word], folders, site.files)
        part.enters += entered
        folders = frozenset(target.real or None for target in entered)
    if git.plain != command.words:
        command.views.append(git.plain)
        if not git.use.exact_only:
            command.also_spelt.append(git.plain)
    subcommand = git.plain[1:2]
    if any(word.text in ("push", "send-pack") or not word.known for word in subcommand):
        part.acts_as = "git_push"
    if any("alias." in word.text.lower() for word in command.words[: -len(git.plain) + 1 or None]):
        command.opaque = "it defines an alias for git"
    return git.use, folders
