"""Finds the parts of a git repository that a commit writes, and those that tell git what to run."""

import os
import re
import stat
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sayso.domain.errors import SandboxFailed
from sayso.domain.paths import is_under
from sayso.sandbox.glob_paths import is_closed, list_folder
from sayso.sandbox.profile import Profile, env_with_safe_path

CONFIG_QUERY_ARGS = ("config", "-z", "--show-origin", "--type=path", "--get-regexp")
HOOK_AND_INCLUDE_KEYS = r"^(core\.hookspath|include(if\..*)?\.path)$"
# These name the user's ignore, attribute and template files.
_USER_FILE_KEYS = r"^(core\.(excludes|attributes)file|commit\.template|init\.templatedir)$"

_MAX_BYTES = 1024 * 1024


def read_small_file(path: str) -> bytes:
    """Read up to 1 MiB of a file. Anything but a readable, regular file gives no bytes."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_MAX_BYTES) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except (OSError, ValueError):
        return b""


def parse_config_paths(output: str, folder: str) -> Iterator[str]:
    """Yield the hook folders and included files in git's output for CONFIG_QUERY_ARGS."""
    fields = output.split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, path = setting.partition("\n")
        beside = "." if key == "core.hookspath" else os.path.dirname(origin.removeprefix("file:"))
        if path:
            yield os.path.join(folder, beside, path)


def _read_pointer(file: str, prefix: str = "") -> str | None:
    """The real path that a pointer file, such as a worktree's `.git`, names after `prefix`."""
    text = os.fsdecode(read_small_file(file)).strip()
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return os.path.realpath(os.path.join(os.path.dirname(file), text.removeprefix(prefix).strip()))


def _is_git_folder(folder: str) -> bool:
    """Look for more than HEAD, which a command can move aside. The others are read-only."""
    names = ("HEAD", "config", "commondir")
    return any(os.path.isfile(f"{folder}/{name}") for name in names) or is_closed(folder)


def hooks_and_includes(config: str, folder: str, profile: Profile) -> list[str]:
    """The hook folders and included files that a config names, for git in this folder."""
    if not re.search(rb"(?i)hookspath|include", read_small_file(config)):
        return []
    return _paths_in(config, HOOK_AND_INCLUDE_KEYS, folder, profile)


def paths_named_by(config: str, folder: str, profile: Profile) -> list[str]:
    """Every file and folder that a config sends git to read, for git in this folder."""
    if not re.search(rb"(?i)hookspath|include|sfile|template", read_small_file(config)):
        return []
    return _paths_in(config, f"{HOOK_AND_INCLUDE_KEYS}|{_USER_FILE_KEYS}", folder, profile)


def _paths_in(config: str, keys: str, folder: str, profile: Profile) -> list[str]:
    env = env_with_safe_path(profile.environment, profile.root)
    subcommand, *options = CONFIG_QUERY_ARGS
    argv = ["git", subcommand, "--includes", "--file", config, *options, keys]
    try:
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, timeout=10)
    except FileNotFoundError:
        return []
    except subprocess.TimeoutExpired:
        raise SandboxFailed(f"git could not read {config} in 10 s.") from None
    return list(parse_config_paths(os.fsdecode(done.stdout), folder))


@dataclass(frozen=True)
class Repository:
    """A git repository, found by reading its files."""

    top: str
    """The top of its work tree."""
    git_dir: str
    common: str
    """The git folder that a worktree shares with others. For any other repository, its own."""

    @classmethod
    def at(cls, top: str) -> "Repository | None":
        """The repository whose work tree starts at exactly this folder."""
        marker = os.path.join(top, ".git")
        git_dir = (
            os.path.realpath(marker) if os.path.isdir(marker) else _read_pointer(marker, "gitdir:")
        )
        if git_dir is None or not _is_git_folder(git_dir):
            return None
        return cls(top, git_dir, _read_pointer(f"{git_dir}/commondir") or git_dir)

    @classmethod
    def around(cls, root: str, home: str) -> "Repository | None":
        """The repository that holds `root`. One of dotfiles in `home` is not looked for."""
        folder = root
        while not (found := cls.at(folder)):
            folder = os.path.dirname(folder)
            if is_under(home, folder) or folder == "/":
                break
        return found

    @classmethod
    def of_worktree(cls, top: str, checkout: str) -> "Repository | None":
        """The repository at `top`, if it is still a worktree of the one at `checkout`."""
        found, main = cls.at(top), cls.at(checkout)
        is_linked = found and main and found.git_dir != main.common
        return found if found and main and is_linked and found.writable() == [main.common] else None

    def writable(self) -> list[str]:
        """The git folders that a commit writes.

        A command can write a `.git` file that points anywhere, so the git folder must point back.
        """
        marker = os.path.join(self.top, ".git")
        if self.git_dir == marker:
            return [self.git_dir]
        if _read_pointer(f"{self.git_dir}/gitdir") == marker:
            is_worktree = os.path.dirname(self.git_dir) == f"{self.common}/worktrees"
            return [self.common] if is_worktree else []
        named = re.search(rb"^\s*worktree = (.+)$", read_small_file(f"{self.git_dir}/config"), re.M)
        tree = named and os.path.realpath(os.path.join(self.git_dir, os.fsdecode(named[1])))
        return [self.git_dir] if tree == self.top else []

    def git_folders(self) -> Iterator[str]:
        """Yield its git folder and those of its submodules."""
        # A worktree has submodules of its own.
        worktrees = list_folder(f"{self.common}/worktrees")
        pending = [self.common, *(f"{each.path}/modules" for each in worktrees)]
        while pending:
            folder = pending.pop()
            if folder == self.common or _is_git_folder(folder):
                yield folder
                folder += "/modules"
            if is_closed(folder):
                yield folder
            pending += [e.path for e in list_folder(folder) if e.is_dir(follow_symlinks=False)]

    def pointers(self) -> Iterator[str]:
        """Yield the files that tell git where its config is."""
        marker = os.path.join(self.top, ".git")
        if not stat.S_ISDIR(os.lstat(marker).st_mode):
            yield marker
        for worktree in list_folder(f"{self.common}/worktrees"):
            yield from (f"{worktree.path}/{name}" for name in ("commondir", "gitdir"))

    def worktrees(self) -> dict[str, str]:
        """The top of each of its linked worktrees that still exists, by its git folder."""
        found = {}
        for worktree in list_folder(f"{self.common}/worktrees"):
            marker = _read_pointer(f"{worktree.path}/gitdir")
            if marker and _read_pointer(marker, "gitdir:") == worktree.path:
                found[worktree.path] = os.path.dirname(marker)
        return found

    def work_trees(self) -> list[str]:
        """The tops of its own work tree, of the main one and of the linked ones."""
        main = [os.path.dirname(self.common)] if self.common.endswith("/.git") else []
        return [self.top, *main, *self.worktrees().values()]

    def worktree_configs(self) -> list[str]:
        if b"worktreeconfig" not in read_small_file(f"{self.common}/config").lower():
            return []
        folders = [self.common, *(each.path for each in list_folder(f"{self.common}/worktrees"))]
        return [f"{folder}/config.worktree" for folder in folders]

    def linked_hooks(self) -> list[str]:
        hooks = list_folder(f"{self.common}/hooks")
        return [os.path.realpath(hook.path) for hook in hooks if hook.is_symlink()]


def paths_git_may_read(root: str) -> Iterator[str]:
    """Yield the real paths from which git, run in `root`, may read a repository."""
    for top in (root, *map(str, Path(root).parents)):
        if os.path.lexists(marker := os.path.join(top, ".git")):
            git_dir = _read_pointer(marker, "gitdir:") or os.path.realpath(marker)
            for folder in {git_dir, _read_pointer(f"{git_dir}/commondir") or git_dir}:
                yield folder
                yield from _linked_from(folder)
            if Repository.at(top):
                return


def _linked_from(folder: str) -> Iterator[str]:
    """Yield what a git folder reaches through links and alternates. `/` means anything."""
    if read_small_file(f"{folder}/objects/info/alternates").strip():
        yield "/"  # An alternate can name further alternates.
    for parent, folders, files in os.walk(folder):
        links = filter(os.path.islink, (f"{parent}/{name}" for name in (*folders, *files)))
        # A link to a folder could hold further links. Hooks are never run.
        for link in (link for link in links if parent != f"{folder}/hooks"):
            yield "/" if os.path.isdir(link) else os.path.realpath(link)
