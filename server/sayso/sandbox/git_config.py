"""Lets a command change harmless settings in git's config, such as a branch's upstream.

Git runs programs that its config names, so a command never writes the real file. It gets a draft
in that file's place. When the command has ended, the harmless changes are copied from the draft.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sayso.domain.causes import describe_cause
from sayso.domain.values import shorten
from sayso.sandbox.profile import Profile, env_with_safe_path
from sayso.sandbox.repositories import read_small_file

Settings = dict[str, list[str]]

DRAFT_FOLDER = "config.draft"

_MAX_CHANGES = 2_000
_MAX_LISTED = 10
_BOOLEAN = "(?i:true|false|yes|no|on|off|1|0)"
_LINE = r"[^\x00-\x1f]*"
_REBASE = f"{_BOOLEAN}|merges|interactive"
# Each key with the values that it may take. None names a program, a file or an address.
_HARMLESS = {
    r"user\.(name|email)": _LINE,
    r"pull\.rebase": _REBASE,
    r"(pull|merge)\.ff": f"{_BOOLEAN}|only",
    r"merge\.conflictstyle": "merge|diff3|zdiff3",
    r"(merge|rebase)\.autostash|rebase\.(autosquash|updaterefs)": _BOOLEAN,
    r"rerere\.(enabled|autoupdate)|push\.autosetupremote|advice\.\w+": _BOOLEAN,
    r"core\.(filemode|quotepath)": _BOOLEAN,
    r"core\.autocrlf": f"{_BOOLEAN}|input",
    r"lfs\.repositoryformatversion": "0",
    r"branch\.\S+\.merge": r"refs/[^\x00-\x20]+",
    r"branch\.\S+\.rebase": _REBASE,
    r"branch\.\S+\.description": r"[^\r]*",
}
_BRANCH_KEY = re.compile(r"branch\.\S+\.([\w-]+)")


@dataclass(frozen=True)
class ConfigDraft:
    """The copy of a repository's config that one command reads and writes."""

    config: str
    """The real file."""
    folder: Path
    """The command sees this folder beside the real file, under the name DRAFT_FOLDER."""
    original: bytes

    def create(self) -> None:
        self.folder.mkdir()
        (self.folder / "config").write_bytes(self.original)
        # Git saves a file by renaming another over it. That fails on a mount, but follows a link.
        (self.folder / "link").symlink_to(f"{DRAFT_FOLDER}/config")

    @property
    def mount_point(self) -> str:
        return os.path.join(os.path.dirname(self.config), DRAFT_FOLDER)

    def read(self) -> bytes:
        # The command could have left a link to a file that it may not read.
        draft = self.folder / "config"
        return b"" if os.path.islink(draft) else read_small_file(str(draft))

    def apply(self, profile: Profile) -> str | None:
        """Copy the harmless changes to the real file. Returns a note about any others."""
        content = self.read()
        if content == self.original:
            return None

        env = env_with_safe_path(profile.environment, profile.root)
        git = _GitConfig(self.folder.with_suffix(".scratch"), env)
        try:
            before, after = git.parse(self.original), git.parse(content)
            changed_keys = (key for key in before | after if before.get(key) != after.get(key))
            changes = {key: after.get(key, []) for key in changed_keys}
            if not after or len(changes) > _MAX_CHANGES:
                raise ValueError("the command emptied it, or changed too much of it")
            refused = _refused_keys(changes, before)
            kept = {key: changes[key] for key in changes if key not in refused}
            write_settings(self.config, kept, git.file, env)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            return f"The command's changes to {self.config} were not kept: {describe_cause(error)}."
        return _refusal_note(self.config, sorted(refused)) if refused else None


def write_settings(config: str, changes: Settings, scratch: Path, env: Mapping[str, str]) -> None:
    """Change a repository's config in place. `scratch` is a file that no command can reach.

    `git config` would make a new file, which has no read-only mount in the running sandboxes.
    """
    if not changes:
        return
    if os.path.realpath(config) != config:
        raise ValueError("it has become a link")
    with _git_lock(config), open(config, "r+b") as file:
        current = file.read()
        edited = _GitConfig(scratch, env).edit(current, changes)
        # The padding keeps the file valid until it is truncated.
        file.seek(0)
        file.write(edited.ljust(len(current), b"\n"))
        file.truncate(len(edited))


def _refused_keys(changes: Settings, before: Settings) -> set[str]:
    remote_urls = filter(None, (re.fullmatch(r"remote\.(.+)\.url", key) for key in before))
    remotes = {".", *(found[1] for found in remote_urls)}
    # A renamed or copied branch takes along all of its settings, whatever they are.
    branch_settings = {
        (found[1], value)
        for key, values in before.items()
        if (found := _BRANCH_KEY.fullmatch(key))
        for value in values
    }

    def is_harmless(key: str, values: list[str]) -> bool:
        if found := _BRANCH_KEY.fullmatch(key):
            if all((found[1], value) in branch_settings for value in values):
                return True
            if found[1] in ("remote", "pushremote"):
                return remotes.issuperset(values)
        allowed = next((v for pattern, v in _HARMLESS.items() if re.fullmatch(pattern, key)), None)
        return allowed is not None and all(re.fullmatch(allowed, value) for value in values)

    refused = {key for key, values in changes.items() if not is_harmless(key, values)}
    # A branch's keys are refused together, since half an upstream would point at the wrong place.
    branches = {key.rpartition(".")[0] for key in refused if _BRANCH_KEY.fullmatch(key)}
    return refused | {key for key in changes if key.rpartition(".")[0] in branches}


def _refusal_note(config: str, keys: list[str]) -> str:
    listed = ", ".join(shorten(key, 100) for key in keys[:_MAX_LISTED])
    if len(keys) > _MAX_LISTED:
        listed += f" and {len(keys) - _MAX_LISTED:,} more"
    return (
        f"These changes to {config} were not kept: {listed}. Git's config can name programs and "
        "addresses, so the sandbox keeps only settings such as a branch's upstream. The command's "
        "other work stands. If the work needs these, set them again with unsandboxed."
    )


@contextlib.contextmanager
def _git_lock(config: str) -> Iterator[None]:
    """Hold the lock that git itself takes to write this file."""
    lock = Path(f"{config}.lock")
    for _ in range(100):
        with contextlib.suppress(FileExistsError):
            lock.touch(exist_ok=False)
            break
        time.sleep(0.01)
    else:
        raise ValueError(f"another program holds {lock}")
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


@dataclass(frozen=True)
class _GitConfig:
    """Runs `git config` on a scratch file that no command can reach."""

    file: Path
    env: Mapping[str, str]

    def parse(self, content: bytes) -> Settings:
        self.file.write_bytes(content)
        settings: Settings = {}
        for entry in self._run("--list", "-z").split("\0")[:-1]:
            key, has_value, value = entry.partition("\n")
            settings.setdefault(key, []).append(value if has_value else "true")
        return settings

    def edit(self, content: bytes, changes: Settings) -> bytes:
        current = self.parse(content)
        for key, values in changes.items():
            if key in current:
                self._run("--unset-all", "--", key)
            for value in values:
                self._run("--add", "--", key, value)
        return self.file.read_bytes()

    def _run(self, *words: str) -> str:
        argv = ["git", "config", "--no-includes", "--file", str(self.file), *words]
        done = subprocess.run(argv, cwd="/", env=self.env, capture_output=True, timeout=10)
        if done.returncode:
            raise ValueError("git cannot read what the command wrote")
        return os.fsdecode(done.stdout)
