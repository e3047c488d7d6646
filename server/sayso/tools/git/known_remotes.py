"""Records which remotes are the user's own, so that a fetch from one needs no card.

A command can make a repository and give it any remote, and an address can carry data out. So a
remote is known only if it was there when a person added the project, or if a person has allowed a
fetch from it. The record is in the data folder, which commands cannot reach.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayso.config.environment import Environment
from sayso.domain.values import fingerprint
from sayso.tools.base import ToolFailed
from sayso.tools.git.client import Git
from sayso.tools.git.isolated_repo import IsolatedRepo, isolated_repo

_CONNECTION_KEYS = ("url.", "http.", "credential.")


def remote_fingerprint(repo: IsolatedRepo, name: str) -> str:
    """Hash all the text in the project's git folder that a fetch would send to this remote."""
    own_keys = [f"remote.{name}.{key}" for key in ("url", "fetch", "partialclonefilter")]
    sent = [
        (setting.key, setting.value)
        for setting in repo.settings
        if setting.key in own_keys
        or (setting.is_local and setting.is_harmless and setting.key.startswith(_CONNECTION_KEYS))
    ]
    return fingerprint(json.dumps([sent, sorted(repo.shallow_commits)]))


@dataclass(frozen=True)
class KnownRemotes:
    """One project's known remotes: a file for each fingerprint, which lists commits.

    A fetch tells the remote which commits the project has. Only the listed ones are named, since a
    command could spell out data in the ids of commits of its own.
    """

    root: Path
    environment: Environment

    @property
    def _folder(self) -> Path:
        return self.environment.data_dir / "known-remotes" / fingerprint(os.fsencode(self.root))

    def commits(self, remote: str) -> list[str] | None:
        """Return the commits that may be named to this remote, or None if it is not known."""
        try:
            return (self._folder / remote).read_text().split()
        except FileNotFoundError:
            return None

    def remember(self, remote: str, commits: Iterable[str]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as draft:
            draft.writelines(f"{commit}\n" for commit in commits)
        os.replace(draft.name, self._folder / remote)

    async def remember_all(self) -> None:
        """Record the remotes that the project has now. If that fails, its first fetch asks."""
        git = Git.at(self.root, self.environment)
        with contextlib.suppress(ToolFailed, OSError):
            if names := (await git.read("remote")).split():
                commits = await tip_commits(git)
                async with isolated_repo(git, self.environment.work_dir) as repo:
                    for name in names:
                        self.remember(remote_fingerprint(repo, name), commits)

    def forget_all(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


async def tip_commits(git: Git) -> list[str]:
    """Return the commits that the remote-tracking branches and the tags point at."""
    return (await git.read("rev-list", "--no-walk=unsorted", "--remotes", "--tags", "--")).split()
