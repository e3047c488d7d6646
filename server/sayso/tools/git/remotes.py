"""Talks to a project's remote, from a stand-in for its git folder."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sayso.tools.base import ToolFailed
from sayso.tools.git.client import Git, advice, strip_credentials
from sayso.tools.git.isolated_repo import Setting, stand_in_for

NAME = "sayso-remote"
BELIEVED, FOUND = f"refs/remotes/{NAME}", "refs/found"
"""Where the stand-in keeps the remote's refs: as the project remembers them, and as they are."""

TRANSFER_SECONDS = 600
_MOST_FETCHED = 100
_MISSED = re.compile(
    r"core\.(sshcommand|gitproxy|askpass)|(credential|http|ssh|hook)\..*"
    r"|remote\..*\.(receivepack|vcs|proxy)|lfs\.(customtransfer\..*|standalonetransferagent)"
)


def _as_it_is(address: str) -> list[str]:
    """It has been through `insteadOf` once, and git would put it through again."""
    return [] if "=" in address else ["-c", f"url.{address}.insteadOf={address}"]


def _refs_in(listed: str) -> dict[str, str]:
    return {name: id for id, name in re.findall(r"^([0-9a-f]{40,64})[ \t]([^\n]+)$", listed, re.M)}


@dataclass
class Remote:
    git: Git
    """In the stand-in."""
    common: Path
    """The project's git folder."""
    settings: list[Setting]
    believed: dict[str, str]
    """Each branch's commit at the last fetch or push."""
    addresses: list[str]
    options: tuple[str, ...] = ()
    """Git's options for every connection."""

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, project: Git, name: str, work: Path) -> AsyncIterator["Remote"]:
        async with stand_in_for(project, work) as stand_in:
            shape, prefix = "--format=%(objectname) %(refname)", f"refs/remotes/{name}/"
            tracked = _refs_in(await project.read("for-each-ref", shape, prefix))
            believed = {ref.removeprefix(prefix): id for ref, id in tracked.items()}
            up = (await project.read("rev-parse", "--show-cdup")).strip()
            # A relative address starts at the top of the repository.
            git = replace(stand_in.git, folder=(project.folder / up).resolve())
            remote = cls(git, stand_in.common, stand_in.settings, believed, [])
            for kind in ("url", "pushurl"):
                urls = remote.all(f"remote.{name}.{kind}")
                stand_in.configure((f"remote.{NAME}.{kind}", url) for url in urls)
            remote._write_refs({})
            listed = await remote.git.read("remote", "get-url", "--push", "--all", NAME)
            remote.addresses = listed.splitlines()
            yield remote

    def _write_refs(self, found: Mapping[str, str]) -> None:
        lines = [f"{id} {BELIEVED}/{branch}\n" for branch, id in self.believed.items()]
        lines += [f"{id} {FOUND}/{index}\n" for index, id in enumerate(set(found.values()))]
        (self._own / "packed-refs").write_bytes(os.fsencode("".join(lines)))

    def borrow_large_files(self) -> None:
        (self._own / "lfs").mkdir()
        (self._own / "lfs/objects").symlink_to(self.common / "lfs/objects")

    @property
    def _own(self) -> Path:
        assert self.git.stand_in
        return self.git.stand_in

    def all(self, key: str) -> list[str]:
        return [setting.value for setting in self.settings if setting.key == key]

    @property
    def shown(self) -> str:
        return strip_credentials("\n".join(self.addresses))

    @property
    def missed(self) -> list[str]:
        """The repository's own settings that a push would have obeyed."""
        theirs = (s for s in self.settings if s.is_local and not s.is_harmless)
        return sorted({strip_credentials(s.key) for s in theirs if _MISSED.fullmatch(s.key)})

    async def refs_at(self, address: str) -> dict[str, str]:
        words = (*_as_it_is(address), "ls-remote", "--heads", "--", address)
        return _refs_in(await self.connect("Asking the remote", *words))

    async def look(self) -> dict[str, str]:
        """Put the branches that every address has under FOUND, and return them."""
        first, *others = [await self.refs_at(address) for address in self.addresses]
        found = {ref: id for ref, id in first.items() if all(o.get(ref) == id for o in others)}
        self._write_refs(found)
        return found

    async def fetch_moved(self, found: Mapping[str, str], branch: str) -> None:
        """Into the stand-in, to learn what the branches that have moved still hold."""
        believed = {f"refs/heads/{name}": id for name, id in {branch: "", **self.believed}.items()}
        if moved := [ref for ref, id in believed.items() if found.get(ref, id) != id]:
            quietly = ("--quiet", "--no-tags", "--no-recurse-submodules")
            address = self.addresses[0]
            words = (*_as_it_is(address), "fetch", *quietly, "--", address, *moved[:_MOST_FETCHED])
            await self.connect("Fetching from the remote", *words)

    async def connect(
        self, doing: str, *words: str, show: Callable[[str], None] | None = None
    ) -> str:
        outcome = await self.git.run(*self.options, *words, seconds=TRANSFER_SECONDS, show=show)
        if outcome.code == 0:
            return outcome.errors if show else outcome.output
        help = advice(outcome.errors)
        if self.missed:
            moving = f"the repository's {', '.join(self.missed)} is not used; the operator can"
            help = "; ".join(filter(None, (help, f"{moving} set it in their own git config")))
        raise ToolFailed(f"{doing} failed.\n{outcome.errors}", help)
