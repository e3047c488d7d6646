"""Which projects' files this process may touch."""

import os
from dataclasses import dataclass

from sayso.domain.errors import NoWorker
from sayso.sandbox.profile import is_under


def no_worker_error(has_project: bool) -> NoWorker:
    problem = (
        "No worker that has this project's folder is up." if has_project else "No worker is up."
    )
    return NoWorker(problem, "start `sayso worker`; messages and answers wait for it")


@dataclass(frozen=True)
class WorkerScope:
    runs_worker: bool = True
    folders: tuple[str, ...] = ()
    """If there are any, it works only within them."""
    is_clustered: bool = False

    def allows(self, path: str | None) -> bool:
        """None stands for work that needs no folder."""
        if path is None or not self.folders:
            return self.runs_worker
        return self.runs_worker and any(is_under(path, folder) for folder in self.folders)

    def has_folder(self, path: str | None) -> bool:
        """A server that is alone has them all, and says so itself when one has gone."""
        is_here = path is None or not self.is_clustered or os.path.isdir(path)
        return self.allows(path) and is_here
