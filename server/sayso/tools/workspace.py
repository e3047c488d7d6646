"""Keeps file tools inside a project, and out of Sayso's own folders."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from sayso.config.environment import Environment
from sayso.domain.errors import Forbidden, NotFound
from sayso.domain.shapes import quoted


@dataclass(frozen=True)
class Workspace:
    root: Path
    off_limits: tuple[Path, ...]

    @classmethod
    def at(cls, root: Path, environment: Environment) -> "Workspace":
        own = environment.own_paths()
        if root.parent == environment.clones_dir:
            # A clone lives in the data folder, and its root already shuts out the rest of that.
            own = tuple(path for path in own if not root.is_relative_to(path))
        return cls(root, own)

    def resolve(self, path: str) -> Path:
        """The real file that `path` stands for, with every link followed."""
        if not self.root.is_dir():
            raise NotFound(f"The project's folder {self.root} no longer exists.")
        real = os.path.realpath(self.root / os.path.expanduser(path))
        if not Path(real).is_relative_to(self.root):
            raise Forbidden(f"{quoted(path)} is outside the project.", f"stay within {self.root}")
        # At a loop of links realpath gives up, and what it returns may still hold a link.
        if os.path.realpath(real) != real or os.path.islink(real):
            raise Forbidden(f"{quoted(path)} leads through a loop of links.")
        if self.hides(real):
            raise Forbidden(f"{quoted(path)} is part of Sayso's own data, config or code.")
        return Path(real)

    def spellings(self, path: str) -> tuple[PurePosixPath, ...]:
        """The path from the project's root, both as it resolves and as it was written."""
        both = (self.resolve(path), Path(os.path.normpath(self.root / path)))
        return tuple(self.relative(each) for each in both if each.is_relative_to(self.root))

    def relative(self, path: Path) -> PurePosixPath:
        return PurePosixPath(path.relative_to(self.root))

    def hides(self, real: str) -> bool:
        return f"{real}/".casefold().startswith(self._hidden)

    @cached_property
    def _hidden(self) -> tuple[str, ...]:
        # Some file systems ignore case.
        return tuple(f"{path}/".casefold() for path in self.off_limits)
