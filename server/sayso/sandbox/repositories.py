"""The parts of a git repository that a commit writes, and those that git later obeys."""

import os
import re
import stat
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sayso.domain.errors import SandboxFailed
from sayso.sandbox.glob_paths import entries_in, is_closed
from sayso.sandbox.profile import Profile, env_with_safe_path, is_under

CONFIG_QUERY_ARGS = ("config", "-z", "--show-origin", "--type=path", "--get-regexp")
HOOK_AND_INCLUDE_KEYS = r"^(core\.hookspath|include(if\..*)?\.path)$"
# The files of the user's that decide what git ignores, converts and starts from.
_CONSULTED_KEYS = r"^(core\.(excludes|attributes)file|commit\.template|init\.templatedir)$"

_MOST_BYTES = 1024 * 1024


def read_small_file(path: str) -> bytes:
    """Empty for whatever is not a readable, regular file."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_MOST_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except (OSError, ValueError):
        return b""


def parse_config_paths(printed: str, folder: str) -> Iterator[str]:
    """The hook folders and included files in what git printed for OBEYED."""
    fields = printed.split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, path = setting.partition("\n")
        beside = "." if key == "core.hookspath" else os.path.dirname(origin.removeprefix("file:"))
        if path:
            yield os.path.join(folder, beside, path)


def _pointed_at(file: str, prefix: str = "") -> str | None:
    text = os.fsdecode(read_small_file(file)).strip()
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix).strip()))


def _is_git_folder(folder: str) -> bool:
    """A command can move HEAD aside, but not the files that are guarded."""
    names = ("HEAD", "config", "commondir")
    return any(os.path.isfile(f"{folder}/{name}") for name in names) or is_closed(folder)


def obeyed_by(config: str, folder: str, profile: Profile) -> list[str]:
    """The hook folders and included files that a config names, for git in this folder."""
    if not re.search(rb"(?i)hookspath|include", read_small_file(config)):
        return []
    return _paths_in(config, HOOK_AND_INCLUDE_KEYS, folder, profile)


def needed_by(config: str, folder: str, profile: Profile) -> list[str]:
    """Every file and folder that a config sends git to read, for git in this folder."""
    if not re.search(rb"(?i)hookspath|include|sfile|template", read_small_file(config)):
        return []
    return _paths_in(config, f"{HOOK_AND_INCLUDE_KEYS}|{_CONSULTED_KEYS}", folder, profile)


def _paths_in(config: str, keys: str, folder: str, profile: Profile) -> list[str]:
    variables = env_with_safe_path(profile.environment, profile.root)
    asked = [
        "git",
        CONFIG_QUERY_ARGS[0],
        "--includes",
        "--file",
        config,
        *CONFIG_QUERY_ARGS[1:],
        keys,
    ]
    try:
        done = subprocess.run(asked, cwd=folder, env=variables, capture_output=True, timeout=10)
    except FileNotFoundError:
        return []
    except subprocess.TimeoutExpired:
        raise SandboxFailed(f"git could not read {config} in 10 s.") from None
    return list(parse_config_paths(os.fsdecode(done.stdout), folder))


@dataclass(frozen=True)
class Repository:
    top: str
    own: str
    """Its git folder."""
    common: str
    """The git folder that a worktree shares with others. For any other repository, its own."""

    @classmethod
    def at(cls, top: str) -> "Repository | None":
        marker = os.path.join(top, ".git")
        own = os.path.realpath(marker) if os.path.isdir(marker) else _pointed_at(marker, "gitdir:")
        if own is None or not _is_git_folder(own):
            return None
        return cls(top, own, _pointed_at(f"{own}/commondir") or own)

    @classmethod
    def around(cls, root: str, home: str) -> "Repository | None":
        """A repository of dotfiles in the home folder is not that of every folder in it."""
        folder = root
        while not (found := cls.at(folder)):
            if is_under(home, folder := os.path.dirname(folder)) or folder == "/":
                break
        return found

    def writable(self) -> list[str]:
        """A command can write a `.git` that points anywhere, so the other end must point back."""
        marker = os.path.join(self.top, ".git")
        if self.own == marker:
            return [self.own]
        if _pointed_at(f"{self.own}/gitdir") == marker:
            is_worktree = os.path.dirname(self.own) == f"{self.common}/worktrees"
            return [self.common] if is_worktree else []
        named = re.search(rb"^\s*worktree = (.+)$", read_small_file(f"{self.own}/config"), re.M)
        tree = named and os.path.realpath(os.path.join(self.own, os.fsdecode(named[1])))
        return [self.own] if tree == self.top else []

    def git_folders(self) -> Iterator[str]:
        """Its own, and those of its submodules."""
        waiting = [self.common]
        while waiting:
            folder = waiting.pop()
            if folder == self.common or _is_git_folder(folder):
                yield folder
                folder += "/modules"
            if is_closed(folder):
                yield folder
            waiting += [e.path for e in entries_in(folder) if e.is_dir(follow_symlinks=False)]

    def pointers(self) -> Iterator[str]:
        """The files that tell git where its config is."""
        if not stat.S_ISDIR(os.lstat(marker := os.path.join(self.top, ".git")).st_mode):
            yield marker
        for worktree in entries_in(f"{self.common}/worktrees"):
            yield from (f"{worktree.path}/{name}" for name in ("commondir", "gitdir"))

    def worktree_markers(self) -> Iterator[str]:
        """The `.git` files of its worktrees. Git prunes a worktree whose file it cannot see."""
        for worktree in entries_in(f"{self.common}/worktrees"):
            marker = _pointed_at(f"{worktree.path}/gitdir")
            if marker and _pointed_at(marker, "gitdir:") == worktree.path:
                yield marker

    def worktree_configs(self) -> list[str]:
        if b"worktreeconfig" not in read_small_file(f"{self.common}/config").lower():
            return []
        folders = [self.common, *(each.path for each in entries_in(f"{self.common}/worktrees"))]
        return [f"{folder}/config.worktree" for folder in folders]

    def linked_hooks(self) -> list[str]:
        hooks = entries_in(f"{self.common}/hooks")
        return [os.path.realpath(hook.path) for hook in hooks if hook.is_symlink()]


def paths_git_may_read(root: str) -> Iterator[str]:
    """The real folders and files from which git, run in this folder, may read a repository."""
    for top in (root, *map(str, Path(root).parents)):
        if os.path.lexists(marker := os.path.join(top, ".git")):
            own = _pointed_at(marker, "gitdir:") or os.path.realpath(marker)
            for folder in {own, _pointed_at(f"{own}/commondir") or own}:
                yield folder
                yield from _borrowed_by(folder)
            if Repository.at(top):
                return


def _borrowed_by(folder: str) -> Iterator[str]:
    if read_small_file(f"{folder}/objects/info/alternates").strip():
        yield "/"  # they can name more in their turn
    for parent, folders, files in os.walk(folder):
        links = filter(os.path.islink, (f"{parent}/{name}" for name in (*folders, *files)))
        # A link to a folder could hold further links. Hooks are never run.
        for link in (link for link in links if parent != f"{folder}/hooks"):
            yield "/" if os.path.isdir(link) else os.path.realpath(link)
