"""Says whether git ignores or tracks a path, on disk now or in a snapshot.

Git cannot be asked about a tree that a command has since changed, so the rules are applied here.
"""

import asyncio
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import regex

from sayso.config.environment import Environment
from sayso.config.watched import file_stamp
from sayso.domain.values import fingerprint
from sayso.sandbox.repositories import Repository, read_small_file
from sayso.tools.base import ToolFailed
from sayso.tools.git.client import Git

_MATCH_SECONDS = 0.5
_MAX_NAME_BYTES = 200 * 1024 * 1024
_TOKEN = regex.compile(
    r"(?<=^|/)\*\*+(?:/|$)|\*+|\[[!^]?+(?:\[:[a-z]+:\]|\\.|.)(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|\\?."
)
_TRAILING_SPACES = regex.compile(r"(?<!\\) +$")


class Patterns:
    """The lines of a .gitignore file.

    Unlike pathspec's, a pattern here matches a folder but not what is in it, as in git itself.
    """

    def __init__(self, text: str) -> None:
        lines = (line.removesuffix("\r") for line in text.removeprefix("\ufeff").split("\n"))
        lines = (_TRAILING_SPACES.sub("", line) for line in lines if not line.startswith("#"))
        self._lines = list(lines)[::-1]  # The last line that matches decides.
        has_folder = ["/" in line.removesuffix("/") for line in self._lines]
        self._names = self._compile(n for n, is_path in enumerate(has_folder) if not is_path)
        self._paths = self._compile(n for n, is_path in enumerate(has_folder) if is_path)
        self._is_too_slow = False

    def _compile(self, numbers: Iterable[int]) -> "regex.Pattern[str]":
        """Join some lines into one expression, with a group that is named after each line."""
        sources = ((n, _as_expression(self._lines[n].removeprefix("!"))) for n in numbers)
        groups = (f"(?P<line{number}>{source})" for number, source in sources if source)
        return regex.compile("|".join(groups) or "(?!)", regex.DOTALL, cache_pattern=False)

    def match(self, path: str, is_folder: bool) -> bool | None:
        """True if a line names the path, False if a `!` line does, and None if no line does."""
        if self._is_too_slow:
            return None
        numbers = []
        for expression, text in ((self._names, path.rpartition("/")[2]), (self._paths, path)):
            try:
                found = expression.fullmatch(
                    text + "/" * is_folder, concurrent=False, timeout=_MATCH_SECONDS
                )
            except TimeoutError:
                self._is_too_slow = True
                return None
            if found and found.lastgroup:
                numbers.append(int(found.lastgroup.removeprefix("line")))
        return not self._lines[min(numbers)].startswith("!") if numbers else None


def _as_expression(pattern: str) -> str | None:
    """Translate one pattern. The expression takes a folder's path with a slash at its end."""
    body = pattern.removesuffix("/")
    tokens = _TOKEN.findall(body.removeprefix("/"))
    if not tokens or "[" in tokens or "\\" in tokens:
        return None  # To git, an open bracket or a dangling backslash matches nothing.
    if body.endswith("/**"):
        tokens[-1:] = ["**/", "*"]
    end = "/" if pattern.endswith("/") else "/?"
    return f"{''.join(map(_translate, tokens))}(?<=[^/]){end}"


def _translate(token: str) -> str:
    if token.startswith("*"):
        return "(?:.*/)?" if token.endswith("/") else "[^/]*"
    if token == "?":
        return "[^/]"
    if not token.startswith("["):
        return regex.escape(token[-1])
    is_negated = token[1] in "!^"
    members = regex.findall(r"(\[:[a-z]+:\])|\\?(.)(?:-\\?(.))?", token[1 + is_negated : -1])
    inside = "".join(
        named or regex.escape(low) + (f"-{regex.escape(high)}" if high > low else "")
        for named, low, high in members
    )
    source = f"(?!/)[{'^' * is_negated}{inside}]"
    try:
        regex.compile(source)
    except regex.error:
        return "(?!)"
    return source


@lru_cache(maxsize=512)
def patterns_in(text: str) -> Patterns:
    return Patterns(text)


@dataclass(frozen=True)
class GitFacts:
    """What a repository tracks under one folder, and the rules that come from outside it.

    `data` holds pairs of a prefix and rules, then three NULs, then the tracked paths. One NUL
    separates the items of each part.
    """

    data: bytes

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.data)

    @cached_property
    def outer_rules(self) -> list[tuple[str, Patterns]]:
        """Sets of rules, the strongest first, each with the prefix that paths have for it."""
        fields = os.fsdecode(self.data.partition(b"\0\0\0")[0]).split("\0")
        pairs = zip(fields[::2], fields[1::2], strict=False)
        return [(prefix[1:], patterns_in(text)) for prefix, text in pairs]

    @cached_property
    def _tracked(self) -> list[bytes]:
        return self.data.partition(b"\0\0\0")[2].split(b"\0")  # Git lists them in order.

    def tracks(self, path: str) -> bool:
        """Whether the index has this relative path, or anything under it."""
        name = os.fsencode(path)
        return self._first_from(name) == name or self._first_from(name + b"/").startswith(
            name + b"/"
        )

    def _first_from(self, name: bytes) -> bytes:
        index = bisect_left(self._tracked, name)
        return self._tracked[index] if index < len(self._tracked) else b""


class GitFactsCache:
    """Asks git for a repository's facts, and again only when a file that they rest on changes."""

    def __init__(self, environment: Environment, root: str) -> None:
        self._environment = environment
        self._root = root
        self._facts: dict[str, tuple[object, GitFacts | None]] = {}
        self._global_files: dict[str, tuple[object, str]] = {}

    def at(self, folder: str) -> GitFacts | None:
        """The facts of the repository that starts here, or that holds the root. Runs in a thread.

        None if there is none, or git cannot read it.
        """
        home = self._environment.home
        is_root = folder == self._root
        repository = Repository.around(folder, home) if is_root else Repository.at(folder)
        if repository is None:
            return None
        top = repository.top
        parents = [str(each) for each in Path(folder).parents if each.is_relative_to(top)]
        sources = [(parent, f"{parent}/.gitignore") for parent in parents]
        sources.append((top, f"{repository.common}/info/exclude"))
        sources.append((top, self._global_file(folder, repository)))

        files = [f"{repository.git_dir}/index", *(file for _, file in sources)]
        key = [(file, file_stamp(Path(file))) for file in files]
        if folder not in self._facts or self._facts[folder][0] != key:
            self._facts[folder] = key, self._read(folder, sources)
        return self._facts[folder][1]

    def _read(self, folder: str, sources: list[tuple[str, str]]) -> GitFacts | None:
        tracked = self._ask_git(folder, "ls-files", "-z")
        if tracked is None:
            return None
        fields = []
        for base, file in sources:
            prefix = os.fsencode(f"{folder.removeprefix(base)}/")
            fields += [prefix, read_small_file(file).replace(b"\0", b"") + b"\n"]
        return GitFacts(b"\0".join(fields) + b"\0\0\0" + os.fsencode(tracked).rstrip(b"\0"))

    def _global_file(self, folder: str, repository: Repository) -> str:
        """The path of the user's own ignore file, which git's config can name."""
        environment = self._environment
        configs = environment.get("XDG_CONFIG_HOME") or f"{environment.home}/.config"
        user_config = environment.get("GIT_CONFIG_GLOBAL") or f"{environment.home}/.gitconfig"
        files = (f"{repository.common}/config", user_config, f"{configs}/git/config")
        key = [file_stamp(Path(file)) for file in files]
        if folder not in self._global_files or self._global_files[folder][0] != key:
            named = self._ask_git(folder, "config", "--type=path", "core.excludesFile") or ""
            path = os.path.join(repository.top, named.strip() or f"{configs}/git/ignore")
            self._global_files[folder] = key, path
        return self._global_files[folder][1]

    def _ask_git(self, folder: str, *args: str) -> str | None:
        git = Git(Path(folder), Git.at(Path(self._root), self._environment).variables)
        try:
            result = asyncio.run(git.run(*args, max_bytes=_MAX_NAME_BYTES))
        except (ToolFailed, OSError):
            return None
        return result.output if result.code == 0 and result.is_whole else None


class Ignores:
    """Git's view of the paths under one root, given each folder's facts and .gitignore file."""

    def __init__(
        self,
        root: str,
        facts_at: Callable[[str], GitFacts | None],
        gitignore_in: Callable[[str], bytes],
    ) -> None:
        self._root = root
        self._facts_at = facts_at
        self._gitignore_in = gitignore_in
        self._views: dict[str, _FolderView | None] = {}

    def is_in_repository(self, path: str) -> bool:
        return self._view(path.rpartition("/")[0]) is not None

    def is_tracked(self, path: str) -> bool:
        """Whether git tracks this path, or anything under it."""
        view = self._view(path.rpartition("/")[0])
        return view is not None and view.facts.tracks(path[len(view.top) + 1 :])

    def matches(self, path: str, is_folder: bool) -> bool:
        """Whether the rules ignore this path or a folder above it, tracked or not."""
        view = self._view(path.rpartition("/")[0])
        return view is not None and view.ignores(path, is_folder)

    def _view(self, folder: str) -> "_FolderView | None":
        """The rules in force inside a folder, or None outside a repository."""
        if len(folder) < len(self._root):
            return None
        if folder not in self._views:
            self._views[folder] = self._new_view(folder)
        return self._views[folder]

    def _new_view(self, folder: str) -> "_FolderView | None":
        if facts := self._facts_at(folder):
            outer = [(folder, prefix, patterns) for prefix, patterns in facts.outer_rules]
            view = _FolderView(folder, facts, outer, is_ignored=False)
        elif parent := self._view(folder.rpartition("/")[0]):
            view = _FolderView(parent.top, parent.facts, parent.rules, parent.ignores(folder, True))
        else:
            return None
        if not view.is_ignored and (text := self._gitignore_in(folder)):
            view.rules = [(folder, "", patterns_in(os.fsdecode(text))), *view.rules]
        return view


@dataclass
class _FolderView:
    top: str
    facts: GitFacts
    rules: list[tuple[str, str, Patterns]]
    """The strongest first. Each takes a path from its folder, after its prefix."""
    is_ignored: bool

    def ignores(self, path: str, is_folder: bool) -> bool:
        if self.is_ignored:
            return True
        for folder, prefix, patterns in self.rules:
            verdict = patterns.match(prefix + path[len(folder) + 1 :], is_folder)
            if verdict is not None:
                return verdict
        return False
