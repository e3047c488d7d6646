"""Decides which projects this process may work in."""

import os
from dataclasses import dataclass

from sayso.domain.errors import NoWorker
from sayso.domain.paths import is_under


def no_worker_error(has_project: bool) -> NoWorker:
    which = " that has this project's folder" if has_project else ""
    help = "start `sayso worker`; messages and answers wait for it"
    return NoWorker(f"No worker{which} is up.", help)


@dataclass(frozen=True)
class WorkerScope:
    """The work that this process takes on: none, all, or that under some folders."""

    runs_worker: bool = True
    folders: tuple[str, ...] = ()
    """If there are any, the process works only under them."""
    is_clustered: bool = False

    def allows(self, path: str | None) -> bool:
        """Whether this process may work in `path`. None stands for work that needs no folder."""
        if path is None or not self.folders:
            return self.runs_worker
        return self.runs_worker and any(is_under(path, folder) for folder in self.folders)

    def has_folder(self, path: str | None) -> bool:
        """Whether `path` is allowed and is here. A lone server reports a missing folder itself."""
        is_here = path is None or not self.is_clustered or os.path.isdir(path)
        return self.allows(path) and is_here
