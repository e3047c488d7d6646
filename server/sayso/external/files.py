"""Resolves the paths in an external agent's call, which need not exist on this machine."""

import os
from dataclasses import dataclass, replace

from sayso.domain.paths import is_under
from sayso.policy.footprint import Target
from sayso.policy.path_patterns import expand_home
from sayso.tools.fs.workspace import Workspace


@dataclass(frozen=True)
class AgentFiles:
    """The `FileSystem` for an external call. It looks only where the user could look anyway.

    Any other path is judged by its name alone, so a verdict reveals nothing of what is there.
    """

    workspace: Workspace | None
    """None for a user who is not an administrator, outside their projects."""
    home: str
    temp_dir: None = None

    def absolute(self, path: str, cwd: str) -> str:
        return os.path.join(cwd, expand_home(path, self.home))

    def target(self, path: str, descends: list[str] | None = None) -> Target:
        written = "/" + os.path.normpath(path).lstrip("/")
        if self.workspace is None or not self._may_see(written):
            return Target(written, written)
        target = self.workspace.target(path, descends)
        if self._may_see(target.real):
            return target
        return replace(target, is_folder=False, protected_reason=None, contents=None)

    def matches(self, folder: str, glob: str) -> list[str] | None:
        start = os.path.dirname(os.path.join(folder, glob))
        if self.workspace is None or not os.path.isdir(folder):
            return None
        # A wildcard among the folders could lead through a link, to anywhere.
        is_deep = any(char in start for char in "*?[")
        if self.workspace.is_restricted and (is_deep or not self.can_list(start)):
            return None
        return self.workspace.matches(folder, glob)

    def can_list(self, folder: str) -> bool:
        """Whether the folder is on this machine, and the user may see what it holds."""
        paths = (os.path.normpath(folder), os.path.realpath(folder))
        return all(map(self._may_see, paths)) and os.path.isdir(folder)

    def _may_see(self, path: str) -> bool:
        workspace = self.workspace
        if workspace is None or not workspace.is_restricted:
            return workspace is not None
        roots = map(str, (workspace.root, *workspace.additional))
        return is_under(path, *roots) and not workspace.is_off_limits(path)
