"""Runs git on a project without trusting the project's git folder.

A command can write in `.git`, and git has dozens of settings that name a program. So git runs in a
temporary, empty repository that borrows the project's objects and only its harmless settings.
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
_BUILT_IN_HELPERS = ("", "store", "cache", "osxkeychain", "manager", "libsecret")
_OVERRIDES = (
    *(("core.commitGraph", "false"), ("core.alternateRefsCommand", "true")),
    *(("gc.auto", "0"), ("maintenance.auto", "false")),
)


@dataclass(frozen=True)
class ConfigEntry:
    """One entry of git's config. A local one is the repository's, not the operator's."""

    is_local: bool
    key: str
    value: str

    @property
    def is_harmless(self) -> bool:
        if re.fullmatch(r"credential\.(.*\.)?helper", self.key):
            return self.value in _BUILT_IN_HELPERS
        return bool(_HARMLESS.fullmatch(self.key))


async def _read_config(git: Git) -> list[ConfigEntry]:
    fields = (await git.read("config", "--list", "--show-scope", "-z")).split("\0")
    entries = []
    for scope, text in zip(fields[::2], fields[1::2], strict=False):
        key, newline, value = text.partition("\n")
        entries.append(
            ConfigEntry(scope in ("local", "worktree"), key, value if newline else "true")
        )
    return entries


def _config_text(pairs: Iterable[tuple[str, str]]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value in pairs:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        lines.append(f"[{section} {quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"{name} = {quoted(value)}")
    return os.fsencode("\n".join([*lines, ""]))


@dataclass(frozen=True)
class IsolatedRepo:
    """The temporary repository. `common_dir` and `settings` are those of the real project."""

    git: Git
    folder: Path
    common_dir: Path
    settings: list[ConfigEntry]

    @property
    def shallow_commits(self) -> set[str]:
        """The commits at which a shallow clone's history is cut off."""
        return set(read_small_file(str(self.folder / "shallow")).decode().split())

    def configure(self, pairs: Iterable[tuple[str, str]]) -> None:
        with (self.folder / "config").open("ab") as file:
            file.write(_config_text(pairs))


@contextlib.asynccontextmanager
async def isolated_repo(project: Git, work_dir: Path) -> AsyncIterator[IsolatedRepo]:
    settings = await _read_config(project)
    output = await project.read("rev-parse", "--show-object-format", "--git-common-dir")
    object_format, _, relative_dir = output.removesuffix("\n").partition("\n")
    common_dir = (project.folder / relative_dir).resolve()

    work_dir.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="git-", dir=work_dir) as temporary:
        folder = Path(temporary)
        for subfolder in ("objects/info", "refs", "info"):
            (folder / subfolder).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/sayso/none\n")
        (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{common_dir}/objects\n"))
        shallow_file = read_small_file(f"{common_dir}/shallow")
        if shallow := re.findall(rb"(?m)^[0-9a-f]{40,64}\n", shallow_file):
            (folder / "shallow").write_bytes(b"".join(shallow))

        repo = IsolatedRepo(replace(project, git_dir=folder), folder, common_dir, settings)
        # Without a version, git would ignore `bare`, and obey the project's .gitattributes.
        repo.configure([("core.repositoryFormatVersion", "1"), ("core.bare", "true")])
        repo.configure([("extensions.objectFormat", object_format)])
        # The operator's conditional includes may match only the project's real folder.
        if any(s.key.startswith("includeif.") and not s.is_local for s in settings):
            visible = await _read_config(repo.git)
            missing = (s for s in settings if not s.is_local and s not in visible)
            repo.configure((s.key, s.value) for s in missing if not s.key.startswith("include"))
        repo.configure((s.key, s.value) for s in settings if s.is_local and s.is_harmless)
        repo.configure(_OVERRIDES)
        yield repo
