"""Runs git on a project without trusting the project's git folder.

A command can write in `.git`, and git has dozens of settings that name a program. So git runs in a
stand-in: an empty repository that borrows the project's objects, and only harmless settings.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sayso.sandbox.repositories import read_small_file
from sayso.tools.git.client import Git

_HARMLESS = re.compile(
    r"url\..*\.(push)?insteadof|credential\.(.*\.)?(username|usehttppath)"
    r"|http\.(.*\.)?(extraheader|postbuffer|version)|lfs\..*\.(access|locksverify)"
    r"|core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)"
)
_GITS_OWN_HELPERS = ("", "store", "cache", "osxkeychain", "manager", "libsecret")
_OURS = (
    *(("core.commitGraph", "false"), ("core.alternateRefsCommand", "true")),
    *(("gc.auto", "0"), ("maintenance.auto", "false")),
)


@dataclass(frozen=True)
class Setting:
    is_local: bool
    key: str
    value: str

    @property
    def is_harmless(self) -> bool:
        is_helper = re.fullmatch(r"credential\.(.*\.)?helper", self.key)
        return bool(
            _HARMLESS.fullmatch(self.key) or (is_helper and self.value in _GITS_OWN_HELPERS)
        )


async def settings_of(git: Git) -> list[Setting]:
    fields = (await git.read("config", "--list", "--show-scope", "-z")).split("\0")
    return [
        Setting(scope in ("local", "worktree"), key, value if has_value else "true")
        for scope, setting in zip(fields[::2], fields[1::2], strict=False)
        for key, has_value, value in [setting.partition("\n")]
    ]


def _config_text(pairs: Iterable[tuple[str, str]]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value in pairs:
        section, _, rest = key.partition(".")
        middle, dot, name = rest.rpartition(".")
        lines.append(f"[{section} {quoted(middle)}]" if dot else f"[{section}]")
        lines.append(f"{name} = {quoted(value)}")
    return os.fsencode("\n".join([*lines, ""]))


@dataclass(frozen=True)
class StandIn:
    git: Git
    folder: Path
    common: Path
    """The project's git folder."""
    settings: list[Setting]

    def configure(self, pairs: Iterable[tuple[str, str]]) -> None:
        with (self.folder / "config").open("ab") as file:
            file.write(_config_text(pairs))


@contextlib.asynccontextmanager
async def stand_in_for(project: Git, work: Path) -> AsyncIterator[StandIn]:
    settings = await settings_of(project)
    place = await project.read("rev-parse", "--show-object-format", "--git-common-dir")
    hashing, _, folder = place.removesuffix("\n").partition("\n")
    common = (project.folder / folder).resolve()

    work.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="git-", dir=work) as made:
        own = Path(made)
        for inner in ("objects/info", "refs", "info"):
            (own / inner).mkdir(parents=True)
        (own / "HEAD").write_text("ref: refs/sayso/none\n")
        (own / "objects/info/alternates").write_bytes(os.fsencode(f"{common}/objects\n"))
        if shallow := re.findall(rb"(?m)^[0-9a-f]{40,64}\n", read_small_file(f"{common}/shallow")):
            (own / "shallow").write_bytes(b"".join(shallow))

        stand_in = StandIn(replace(project, stand_in=own), own, common, settings)
        # Without a version, git would pass over `bare`, and obey the project's .gitattributes.
        version = [("core.repositoryFormatVersion", "1"), ("extensions.objectFormat", hashing)]
        stand_in.configure([*version, ("core.bare", "true")])
        # The operator's own includes may hold only for the project's folder.
        if any(s.key.startswith("includeif.") and not s.is_local for s in settings):
            here = await settings_of(stand_in.git)
            missing = (s for s in settings if not s.is_local and s not in here)
            stand_in.configure((s.key, s.value) for s in missing if not s.key.startswith("include"))
        harmless = ((s.key, s.value) for s in settings if s.is_local and s.is_harmless)
        stand_in.configure([*harmless, *_OURS])
        yield stand_in
