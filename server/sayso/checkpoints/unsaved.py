"""Decides which paths are build output, and so are not saved. config/checkpoints.py has the lists.

In a repository, only what git ignores is exempt. Elsewhere, only what is plainly a tool's own.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sayso.checkpoints.ignores import Ignores, Patterns, patterns_in
from sayso.config.checkpoints import BUILD_OUTPUT, CACHES

_ANY_NAME = "\x01"


@dataclass(frozen=True)
class OutputLists:
    """The operator's additions to the lists of build output, and their exceptions."""

    skip: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()


def _patterns(*lines: str) -> Patterns:
    return patterns_in("\n".join(lines))


class BuildOutput:
    """Recognises build output under one root."""

    def __init__(
        self, root: str, lists: OutputLists, ignores: Ignores, is_marked: Callable[[str], bool]
    ) -> None:
        """`is_marked` says whether a folder has held a marker from the start."""
        self._root = root
        self._ignores = ignores
        self._is_marked = is_marked
        self._skip = _patterns(*lists.skip)
        self._keep = _patterns(*lists.keep)
        self._has_exceptions = bool(lists.keep)
        self._caches = _patterns(*CACHES, *lists.skip)
        self._any = _patterns(*CACHES, *BUILD_OUTPUT, *lists.skip)
        self._is_output_folder: dict[str, bool] = {}

    def is_exempt(
        self, path: str, is_folder: bool, children: Callable[[], Iterable[tuple[str, bool]]]
    ) -> bool:
        """Whether a path that has not been saved yet may stay unsaved.

        `children` lists a folder's names, each with whether it is a folder.
        """
        ignores = self._ignores
        if not ignores.is_in_repository(path):
            return self._is_cache(path, is_folder) and not self._is_kept(path, is_folder)
        if not (self._is_listed(path, is_folder) or self._fills(path.rpartition("/")[0])):
            return False
        if ignores.is_tracked(path) or self._is_kept(path, is_folder):
            return False
        if ignores.matches(path, is_folder):
            return True
        # Git also ignores a folder through `dist/*`, or through a .gitignore of its own.
        inner = list(children()) if is_folder else []
        return bool(inner) and all(ignores.matches(f"{path}/{name}", kind) for name, kind in inner)

    def is_skipped_by_operator(self, path: str, is_folder: bool) -> bool:
        return bool(self._skip.match(self._relative(path), is_folder))

    def is_saved_cache(self, path: str, is_folder: bool) -> bool:
        """Whether a saved path is a tool's own all the same, as when git does not ignore it."""
        if self._ignores.is_tracked(path) or self._is_kept(path, is_folder):
            return False
        return any(self._is_cache(*each) for each in self._with_parents(path, is_folder))

    def _relative(self, path: str) -> str:
        return path[len(self._root) + 1 :]

    def _with_parents(self, path: str, is_folder: bool) -> Iterable[tuple[str, bool]]:
        while len(path) > len(self._root):
            yield path, is_folder
            path, is_folder = path.rpartition("/")[0], True

    def _is_kept(self, path: str, is_folder: bool) -> bool:
        paths = self._with_parents(path, is_folder) if self._has_exceptions else ()
        return any(self._keep.match(self._relative(each), kind) for each, kind in paths)

    def _is_cache(self, path: str, is_folder: bool) -> bool:
        is_named = self._caches.match(self._relative(path), is_folder)
        return is_named or (is_folder and self._is_marked(path))

    def _is_listed(self, path: str, is_folder: bool) -> bool:
        is_named = self._any.match(self._relative(path), is_folder)
        return is_named or (is_folder and self._is_marked(path))

    def _fills(self, folder: str) -> bool:
        """Whether build output fills a saved folder, such as a `dist` with a tracked .gitkeep.

        Git must ignore any name in it. A tracked `src/build` that holds an ignored .env is source.
        """
        if len(folder) <= len(self._root):
            return False
        if folder not in self._is_output_folder:
            is_listed = self._is_listed(folder, True) or self._fills(folder.rpartition("/")[0])
            ignores_all = is_listed and self._ignores.matches(f"{folder}/{_ANY_NAME}", False)
            self._is_output_folder[folder] = ignores_all
        return self._is_output_folder[folder]
