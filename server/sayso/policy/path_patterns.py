"""Matches the paths in `Read` and `Edit` rules: gitignore, plus `//`, `~/`, `/` and `./`."""

import posixpath
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import product

from sayso.domain.paths import path_below


@dataclass(frozen=True)
class PathRoots:
    """The folders that path patterns are relative to."""

    project: str | None = None
    home: str | None = None
    additional: tuple[str, ...] = ()
    main_checkout: str | None = None
    """The project's own folder, if `project` is a worktree of it."""

    def from_root(self, path: str) -> str | None:
        """Return the path relative to the project or additional folder that holds it, if any."""
        roots = (self.project, *self.additional) if self.project else ()
        return next((rest for root in roots if (rest := path_below(root, path)) is not None), None)


def expand_home(path: str, home: str) -> str:
    return home + path[1:] if path == "~" or path.startswith("~/") else path


def fold_name(text: str) -> str:
    """Normalize a name, so that names that look alike compare equal.

    Some file systems ignore case, or store an accent apart from its letter. A rule that was pasted
    from a page may hold no-break spaces, and so does the name of a macOS screenshot.
    """
    return re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFD", text).lower())


@dataclass(frozen=True)
class PathPattern:
    """The path pattern of one rule. Where it is ambiguous, a deny or ask matches more."""

    written: str
    restricting: bool

    @cached_property
    def needle(self) -> str:
        """Text that every matching path contains. It rules out most rules quickly."""
        plain = re.split(r"[*?/~\\]|\[.*\]", self.written)
        pieces = (piece for piece in plain if piece not in (".", ".."))
        return fold_name(max(pieces, key=len, default=""))

    def matches(self, path: str, places: PathRoots, *, whole_folder: bool = False) -> bool:
        """With `whole_folder`, a folder also matches if the pattern names something in it."""
        for fold, (base, pattern) in product(self._folds(path), self._readings(places)):
            if base is None or (rest := path_below(fold(base), fold(path))) is None:
                continue
            names, segments = rest.split("/") if rest else [], fold(pattern).split("/")
            if self._fits(segments, names, whole_folder):
                return True
        return False

    def _folds(self, path: str) -> tuple[Callable[[str], str], ...]:
        if not self.restricting:
            return (str,)
        # Both are tried, since `?` matches an accented letter only while it is one character.
        return (str.lower,) if path.isascii() and self.written.isascii() else (str.lower, fold_name)

    def starts(self, places: PathRoots) -> list[tuple[str, int | None]]:
        """Return (path, depth) pairs that hold every match. A depth of None is unlimited."""
        found = []
        for base, pattern in self._readings(places):
            if base is None:
                continue
            names = pattern.removesuffix("/**").split("/") if pattern != "**" else []
            wild = next((i for i, name in enumerate(names) if re.search(r"[*?\[]", name)), None)
            rest = [] if wild is None else names[wild:]
            depth = None if "**" in rest else len(rest)
            found.append((posixpath.normpath(posixpath.join(base, *names[:wild])), depth))
            if base == places.project and names[:1] == ["**"]:
                found += [(folder, None) for folder in places.additional]
        return found

    def _readings(self, places: PathRoots) -> list[tuple[str | None, str]]:
        """Return each way to read the pattern, as a base folder and a pattern relative to it.

        A full path into the project's own folder also names the same place in a worktree.
        """
        readings = self._plain_readings(places)
        if places.main_checkout is None:
            return readings
        fold = fold_name if self.restricting else str
        for base, pattern in list(readings):
            if base and base != places.project:
                rest = path_below(base, places.main_checkout)
                if rest is not None:
                    inside = _remainders(pattern.split("/"), rest, fold)
                    readings += [(places.project, each) for each in inside]
        return readings

    def _plain_readings(self, places: PathRoots) -> list[tuple[str | None, str]]:
        text = self.written.rstrip("/") or "/**"
        if text.startswith("//"):
            return [("/", text[2:])]
        if text == "~" or text.startswith("~/"):
            return [(places.home, text[2:] or "**")]
        if text.startswith(("../", "./../")) and places.project:
            start = places.main_checkout or places.project
            return [("/", posixpath.normpath(f"{start}/{text}")[1:])]
        if text.startswith("/"):
            # `/` is the project, but people who deny /etc/passwd mean the system's file.
            may_be_absolute = self.restricting and "/" in text[1:] and text[1] != "*"
            return [(places.project, text[1:]), ("/" if may_be_absolute else None, text[1:])]
        if text == "." or text.startswith("./"):
            return [(places.project, text[2:] or "**")]

        any_depth = "/" not in text or (self.restricting and re.fullmatch(r"[^/]+/\*\*", text))
        return [(places.project, f"**/{text}" if any_depth else text)]

    def matches_elsewhere(self, path: str) -> bool:
        """Match a path outside the project. Only a pattern for any depth, like `.env`, can."""
        [(_, pattern), *_] = self._readings(PathRoots())
        any_depth = pattern.startswith("**") and not self.written.startswith(("/", "~", "./"))
        return any_depth and any(
            self._fits(fold(pattern).split("/"), fold(path).split("/")[1:], False)
            for fold in self._folds(path)
        )

    def _fits(self, segments: list[str], names: list[str], whole_folder: bool) -> bool:
        # As in git, what matches a folder matches all that is in it.
        covers_inside = self.restricting or "*" not in segments[-1]
        reached = {0}  # Each entry is a count of segments that the names so far can match.
        for name in names:
            if covers_inside and len(segments) in reached:
                return True
            reached = {
                index + step
                for index in _skipping(segments, reached)
                if index < len(segments)
                for step in ((0, 1) if segments[index] == "**" else (1,))
                if segments[index] in ("**", name) or fnmatchcase(name, segments[index])
            }
        if len(segments) in reached or any(set(segments[i:]) == {"**"} for i in reached):
            return True
        is_named = bool(names) and any(i and segments[i - 1] != "**" for i in reached)
        return whole_folder and is_named


def _remainders(segments: list[str], folder: str, fold: Callable[[str], str]) -> list[str]:
    """Return the patterns that are left for the inside of `folder`, once its names are matched."""
    reached = {0}
    for name in filter(None, folder.split("/")):
        reached = {
            index + (segments[index] != "**")
            for index in _skipping(segments, reached)
            if index < len(segments)
            if fold(segments[index]) in ("**", fold(name))
            or fnmatchcase(fold(name), fold(segments[index]))
        }
    return ["/".join(segments[index:]) or "**" for index in sorted(reached)]


def _skipping(segments: list[str], reached: set[int]) -> set[int]:
    """Add the positions reached by letting `**` match no folder at all."""
    more = set(reached)
    for index, segment in enumerate(segments[:-1]):
        if index in more and segment == "**":
            more.add(index + 1)
    return more
