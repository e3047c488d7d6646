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
from sayso.domain.shapes import quoted
from sayso.policy.footprint import Target
from sayso.policy.path_patterns import expand_home
from sayso.sandbox.profile import is_under
from sayso.sandbox.repositories import paths_git_may_read
from sayso.sandbox.sandbox import Sandbox

_MOST_MATCHES = 2_000
_MOST_FILES = 20_000
_SKIPPED = {".git", "node_modules", ".venv", "__pycache__"}
_IN_GIT = "This file is protected, because git takes settings or hooks from its folder."


def _is_in_git_folder(real: str) -> bool:
    """Whatever that folder is called."""
    while (real := os.path.dirname(real)) != "/":
        if os.path.isfile(f"{real}/HEAD") and any(
            os.path.exists(f"{real}/{n}") for n in ("objects", "commondir")
        ):
            return True
    return False


def _files_in(folder: str, names: list[str]) -> Iterator[str]:
    seen = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _SKIPPED]
        yield from (f"{parent}/{file}" for file in files if any(fnmatch(file, n) for n in names))
        if (seen := seen + len(files)) > _MOST_FILES:
            yield ""
            return


@dataclass(frozen=True)
class Workspace:
    root: Path
    off_limits: tuple[Path, ...]
    home: str
    additional: tuple[Path, ...] = ()
    sandbox: Sandbox | None = None
    """Set to see paths as a command in that sandbox does."""
    is_restricted: bool = False
    """Its user is no administrator, and must not reach other projects."""

    @classmethod
    def at(
        cls,
        root: Path,
        environment: Environment,
        additional: Iterable[str] = (),
        *,
        hidden_projects: Sequence[str] | None,
    ) -> "Workspace":
        """`foreign` holds the folders of other people's projects. None means an administrator."""
        own = environment.own_paths()
        if root.parent == environment.clones_dir:
            # A clone lives in the data folder, and its root already shuts out the rest of that.
            beside = (*root.parent.glob("*"), *environment.data_dir.glob("*"))
            own = tuple(path for path in (*own, *beside) if not root.is_relative_to(path))
        others = [Path(path) for path in hidden_projects or ()]
        around = [path for path in others if root.is_relative_to(path)]
        more = tuple(
            folder
            for folder in map(Path, additional)
            if not any(folder.is_relative_to(p) or p.is_relative_to(folder) for p in around)
        )
        own += tuple(path for path in others if path not in around)
        return cls(root, own, environment.home, more, is_restricted=hidden_projects is not None)

    def check_repository(self) -> None:
        """Git on the host follows pointers and links that a command could have aimed elsewhere."""
        if not self.is_restricted:
            return
        if any(path.is_relative_to(self.root) for path in self.off_limits):
            problem = "This folder holds another that is not yours, and git would look into it."
            raise Forbidden(problem, "only an administrator can have Sayso run git in it")
        for place in paths_git_may_read(str(self.root)):
            if self.is_off_limits(place) or not is_under(place, str(self.root)):
                problem = "This repository has parts outside its folder, as a worktree does."
                raise Forbidden(problem, "only an administrator can have Sayso run git in it")

    def written(self, path: str) -> str:
        return os.path.join(self.root, expand_home(path, self.home))

    def resolve(self, path: str) -> Path:
        """The real file that `path` stands for, with every link followed."""
        if not self.root.is_dir():
            raise NotFound(f"The project's folder {self.root} no longer exists.")
        real = os.path.realpath(self.written(path))
        if self.root_of(Path(real)) is None:
            raise Forbidden(f"{quoted(path)} is outside the project.", f"stay within {self.root}")
        # At a loop of links realpath gives up, and what it returns may still hold a link.
        if os.path.realpath(real) != real or os.path.islink(real):
            raise Forbidden(f"{quoted(path)} leads through a loop of links.")
        if self.is_off_limits(real):
            others = ", or of another project" if self.is_restricted else ""
            raise Forbidden(f"{quoted(path)} is part of Sayso's own data, config or code{others}.")
        return Path(real)

    def root_of(self, real: Path) -> Path | None:
        return next((r for r in (self.root, *self.additional) if real.is_relative_to(r)), None)

    def checked_target(self, path: str) -> Target:
        """For a file tool, which may not leave the project."""
        self.resolve(path)
        return self.target(self.written(path))

    @property
    def temp_dir(self) -> str | None:
        return self.sandbox.backend.temp_dir(self.sandbox.profile) if self.sandbox else None

    def target(self, path: str, descends: list[str] | None = None) -> Target:
        plain, box = "/" + os.path.normpath(path).lstrip("/"), self.sandbox
        moved = (
            box.backend.scratch_path_on_host(box.profile, plain)
            if box and "/.." not in path
            else None
        )
        real = os.path.realpath(moved or path)
        is_folder = os.path.isdir(real)
        if box and moved and is_under(real, box.profile.scratch):
            return Target(plain, real, is_folder, scratch=True)
        contents = partial(_files_in, real, descends) if descends and is_folder else None
        protected_reason = _IN_GIT if _is_in_git_folder(real) else None
        return Target(plain, real, is_folder, protected_reason, self.is_off_limits(real), contents)

    def matches(self, folder: str, glob: str) -> list[str] | None:
        # Python knows neither [^a] nor [[:alpha:]], and a glob over many levels may take long.
        if "[^" in glob or "[:" in glob or sum("*" in name for name in glob.split("/")) > 3:
            return None
        found = list(islice(iglob(glob, root_dir=folder), _MOST_MATCHES + 1))
        return (
            None if len(found) > _MOST_MATCHES else [os.path.join(folder, name) for name in found]
        )

    def relative(self, path: Path) -> PurePosixPath:
        """From the project's root, or whole if it is in an additional folder."""
        return PurePosixPath(
            path.relative_to(self.root) if path.is_relative_to(self.root) else path
        )

    def is_off_limits(self, real: str) -> bool:
        return f"{real}/".casefold().startswith(self._hidden)

    @cached_property
    def _hidden(self) -> tuple[str, ...]:
        # Some file systems ignore case.
        return tuple(f"{path}/".casefold() for path in self.off_limits)
