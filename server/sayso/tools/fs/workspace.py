"""Keeps file tools inside a project, and out of Sayso's own folders."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property, partial
from glob import iglob
from itertools import islice
from pathlib import Path, PurePosixPath

from sayso.config.environment import Environment
from sayso.domain.errors import Forbidden, NotFound
from sayso.domain.paths import is_under
from sayso.domain.shapes import quoted
from sayso.policy.footprint import Target
from sayso.policy.path_patterns import expand_home
from sayso.sandbox.repositories import Repository, paths_git_may_read
from sayso.sandbox.sandbox import Sandbox

_MAX_GLOB_MATCHES = 2_000
_MAX_FILES = 20_000
_SKIPPED_FOLDERS = {".git", "node_modules", ".venv", "__pycache__"}
_PROTECTED_BY_GIT = "This file is protected, because git takes settings or hooks from its folder."


def _is_in_git_folder(real: str) -> bool:
    """Whether the path is in a git directory, which need not be named `.git`."""
    while (real := os.path.dirname(real)) != "/":
        if os.path.isfile(f"{real}/HEAD") and any(
            os.path.exists(f"{real}/{n}") for n in ("objects", "commondir")
        ):
            return True
    return False


def _matching_files(folder: str, globs: list[str]) -> Iterator[str]:
    """Yield the files at any depth whose names match. A final "" means that the walk was cut."""
    seen = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _SKIPPED_FOLDERS]
        yield from (f"{parent}/{file}" for file in files if any(fnmatch(file, g) for g in globs))
        seen += len(files)
        if seen > _MAX_FILES:
            yield ""
            return


@dataclass(frozen=True)
class Workspace:
    """The folders that a conversation may use. It resolves and checks the paths in a call."""

    root: Path
    off_limits: tuple[Path, ...]
    home: str
    additional: tuple[Path, ...] = ()
    sandbox: Sandbox | None = None
    """If set, paths are resolved as a command in this sandbox sees them."""
    is_restricted: bool = False
    """Whether the user is not an administrator, and so must not reach other projects."""
    main_checkout: Path | None = None
    """The project's own folder, if `root` is a worktree. File tools keep out of it."""

    @classmethod
    def at(
        cls,
        root: Path,
        environment: Environment,
        additional: Iterable[str] = (),
        *,
        hidden_projects: Sequence[str] | None,
        main_checkout: str | None = None,
    ) -> "Workspace":
        """`hidden_projects` lists other users' project folders. It is None for an administrator."""
        off_limits = environment.own_paths()
        if root.parent in (environment.clones_dir, environment.worktrees_dir):
            # Clones and worktrees live in the data folder, so all the rest of it is off limits.
            paths = (*off_limits, *root.parent.glob("*"), *environment.data_dir.glob("*"))
            off_limits = tuple(path for path in paths if not root.is_relative_to(path))

        # A hidden project that encloses this one cannot be off limits as a whole. Instead, no
        # additional folder may overlap it.
        hidden = [Path(path) for path in hidden_projects or ()]
        enclosing = [path for path in hidden if root.is_relative_to(path)]
        off_limits += tuple(path for path in hidden if path not in enclosing)
        folders = tuple(
            folder
            for folder in map(Path, additional)
            if not any(folder.is_relative_to(p) or p.is_relative_to(folder) for p in enclosing)
        )
        is_restricted = hidden_projects is not None
        checkout = Path(main_checkout) if main_checkout else None
        return cls(root, off_limits, environment.home, folders, None, is_restricted, checkout)

    def check_repository(self) -> None:
        """Raise Forbidden if git would read outside a restricted user's project.

        Git runs on the host, and follows pointers and links that a command could have changed.
        """
        if not self.is_restricted:
            return
        if any(path.is_relative_to(self.root) for path in self.off_limits):
            problem = "This folder holds another that is not yours, and git would look into it."
            raise Forbidden(problem, "only an administrator can have Sayso run git in it")
        for place in paths_git_may_read(str(self.root)):
            if self._is_in_shared_git_folder(place):
                continue
            if self.is_off_limits(place) or not is_under(place, str(self.root)):
                problem = "This repository has parts outside its folder, as a worktree does."
                raise Forbidden(problem, "only an administrator can have Sayso run git in it")

    def written(self, path: str) -> str:
        """Make the path absolute, without following links."""
        return os.path.join(self.root, expand_home(path, self.home))

    def resolve(self, path: str) -> Path:
        """Follow every link in the path. Raises Forbidden if it leads out of the workspace."""
        if not self.root.is_dir():
            raise NotFound(f"The project's folder {self.root} no longer exists.")
        real = os.path.realpath(self.written(path))
        if self.is_in_another_work_tree(real) or self._is_in_shared_git_folder(real):
            problem = f"{quoted(path)} is outside this conversation's worktree."
            raise Forbidden(problem, f"work on the copy in {self.root}")
        if self.root_of(Path(real)) is None:
            raise Forbidden(f"{quoted(path)} is outside the project.", f"stay within {self.root}")
        # At a loop of links realpath gives up, and what it returns may still hold a link.
        if os.path.realpath(real) != real or os.path.islink(real):
            raise Forbidden(f"{quoted(path)} leads through a loop of links.")
        if self.is_off_limits(real):
            others = ", or of another project" if self.is_restricted else ""
            raise Forbidden(f"{quoted(path)} is part of Sayso's own data, config or code{others}.")
        return Path(real)

    def is_in_another_work_tree(self, real: str) -> bool:
        """Whether a path is among the files of the user's checkout or of another worktree."""
        if is_under(real, str(self.root)) or self._is_in_shared_git_folder(real):
            return False
        return is_under(real, *self._work_trees)

    @cached_property
    def _shared_repository(self) -> Repository | None:
        return Repository.at(str(self.main_checkout)) if self.main_checkout else None

    @cached_property
    def _work_trees(self) -> list[str]:
        shared = self._shared_repository
        return shared.work_trees() if shared else []

    def root_of(self, real: Path) -> Path | None:
        return next((r for r in (self.root, *self.additional) if real.is_relative_to(r)), None)

    def checked_target(self, path: str) -> Target:
        """Like `target`, but for a file tool: raises Forbidden for a path outside the workspace."""
        self.resolve(path)
        return self.target(self.written(path))

    @property
    def temp_dir(self) -> str | None:
        return self.sandbox.backend.temp_dir(self.sandbox.profile) if self.sandbox else None

    def target(self, path: str, file_globs: list[str] | None = None) -> Target:
        """Describe a path for the policy. `file_globs` names what a recursive read would open."""
        normalized = "/" + os.path.normpath(path).lstrip("/")
        sandbox = self.sandbox
        on_host = None
        if sandbox and "/.." not in path:
            on_host = sandbox.backend.scratch_path_on_host(sandbox.profile, normalized)
        real = os.path.realpath(on_host or path)
        is_folder = os.path.isdir(real)
        if sandbox and on_host and is_under(real, sandbox.profile.scratch):
            return Target(normalized, real, is_folder, scratch=True)

        contents = partial(_matching_files, real, file_globs) if file_globs and is_folder else None
        protected = _PROTECTED_BY_GIT if _is_in_git_folder(real) else None
        return Target(normalized, real, is_folder, protected, self.is_off_limits(real), contents)

    def matches(self, folder: str, glob: str) -> list[str] | None:
        """Expand a shell glob in `folder`. Returns None if the matches cannot all be listed."""
        # Python knows neither [^a] nor [[:alpha:]], and a glob over many levels may take long.
        if "[^" in glob or "[:" in glob or sum("*" in name for name in glob.split("/")) > 3:
            return None
        found = list(islice(iglob(glob, root_dir=folder), _MAX_GLOB_MATCHES + 1))
        if len(found) > _MAX_GLOB_MATCHES:
            return None
        return [os.path.join(folder, name) for name in found]

    def relative(self, path: Path) -> PurePosixPath:
        """The path from the project's root. A path in an additional folder stays absolute."""
        return PurePosixPath(
            path.relative_to(self.root) if path.is_relative_to(self.root) else path
        )

    def is_off_limits(self, real: str) -> bool:
        is_listed = f"{real}/".casefold().startswith(self._off_limits_prefixes)
        # A worktree's project may be a clone, which lives in the data folder.
        return is_listed and not self._is_in_shared_git_folder(real)

    def _is_in_shared_git_folder(self, real: str) -> bool:
        shared = self._shared_repository
        if shared is None or not is_under(real, shared.common):
            return False
        # A member's git folder must be in the project, since its `.git` file could name any.
        return not self.is_restricted or is_under(shared.common, shared.top)

    @cached_property
    def _off_limits_prefixes(self) -> tuple[str, ...]:
        # Some file systems ignore case.
        return tuple(f"{path}/".casefold() for path in self.off_limits)
