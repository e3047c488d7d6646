"""Limits the work of analysing one command line.

A short line can expand enormously through variables, braces, loops and globs, or by naming many
files from a deep folder. Past these limits the line asks, as one that is too long does.
"""

from collections.abc import Iterable

from sayso.policy.footprint import Target, Word
from sayso.policy.shell.commands import FileSystem
from sayso.policy.shell.tree import TooComplex

_MAX_EXPANDED_CHARS = 200_000
_MAX_PATH_LEVELS = 200_000
_MAX_GLOBS = 64
_MAX_GLOB_CHARS = 255  # Compiling a glob takes time quadratic in its length.


class Budget:
    """Counts expanded words and resolved paths, and raises TooDeep once there are too many.

    It wraps the file system, so that no path is resolved without being counted.
    """

    def __init__(self, files: FileSystem) -> None:
        self._files = files
        self._chars = 0
        self._levels = 0
        self.home = files.home
        self.temp_dir = files.temp_dir

    def count(self, words: Iterable[Word]) -> None:
        self._chars += sum(len(word.text) + 1 for word in words)
        if self._chars > _MAX_EXPANDED_CHARS:
            raise TooComplex

    def target(self, path: str, descends: list[str] | None = None) -> Target:
        self._count_levels(path)
        return self._files.target(path, descends and _short_globs(descends))

    def matches(self, folder: str, glob: str) -> list[str] | None:
        self._count_levels(folder)
        if any(len(name) > _MAX_GLOB_CHARS for name in glob.split("/")):
            return None
        return self._files.matches(folder, glob)

    def _count_levels(self, path: str) -> None:
        self._levels += path.count("/")
        if self._levels > _MAX_PATH_LEVELS:
            raise TooComplex


def _short_globs(globs: list[str]) -> list[str]:
    """Long globs, or very many, are taken to match every name."""
    is_short = len(globs) <= _MAX_GLOBS and max(map(len, globs)) <= _MAX_GLOB_CHARS
    return globs if is_short else ["*"]
