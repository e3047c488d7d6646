"""The project's cache folder, which tools use in place of the user's own caches.

Some tools keep more than a cache there: browsers, environments or settings. The project's cache
links to those, so that a command finds what the user has installed and can still install more.
"""

import contextlib
import os
from collections.abc import Iterator
from glob import escape, glob

from sayso.sandbox.profile import Profile

_FOLDERS = {
    "XDG_CACHE_HOME": "",
    "npm_config_cache": "/npm",
    "UV_TOOL_DIR": "/uv-tools",
    "GOPATH": "/go",
    "GOMODCACHE": "/go/pkg/mod",
    "CARGO_HOME": "/cargo",
}
# Each folder under ~/.cache, with the variable that moves it and the entries that are linked.
_INSTALLED = {
    "ms-playwright": ("PLAYWRIGHT_BROWSERS_PATH", "*-*"),
    "Cypress": ("CYPRESS_CACHE_FOLDER", "*"),
    "pypoetry/virtualenvs": ("POETRY_VIRTUALENVS_PATH", "*-py*"),
    "node/corepack/v1/pnpm": ("", "*"),
    "node/corepack/v1/yarn": ("", "*"),
}


def variables(profile: Profile) -> dict[str, str]:
    """The environment variables that point tools at the project's cache."""
    moved = {name: profile.cache + folder for name, folder in _FOLDERS.items()}
    return moved | {"UV_LINK_MODE": "copy"}  # A hard link from another mount would fail.


def cargo_configs(profile: Profile) -> list[str]:
    folder = profile.environment.get("CARGO_HOME") or profile.in_home(".cargo")
    return [f"{folder}/config.toml", f"{folder}/config"]


def installed(profile: Profile) -> Iterator[str]:
    """Yield the paths in the user's own caches that commands must be able to read."""
    for name, (variable, _) in _INSTALLED.items():
        yield _users_folder(profile, name, variable)
    # Only pre-commit's environments are shown. Beside them are every project's unstaged changes.
    yield from glob(f"{escape(_pre_commit_folder(profile))}/repo*")


def link_installed(profile: Profile) -> None:
    """Bring the project's cache up to date with what the user has installed."""
    for name, (variable, pattern) in _INSTALLED.items():
        _link(profile, name, glob(f"{escape(_users_folder(profile, name, variable))}/{pattern}"))
    _link(profile, "cargo", [path for path in cargo_configs(profile) if os.path.isfile(path)])
    with contextlib.suppress(OSError):
        _copy_pre_commit_index(profile)


def _users_folder(profile: Profile, name: str, variable: str) -> str:
    return profile.environment.get(variable) or profile.in_home(f".cache/{name}")


def _pre_commit_folder(profile: Profile) -> str:
    return _users_folder(profile, "pre-commit", "PRE_COMMIT_HOME")


def _link(profile: Profile, name: str, targets: list[str]) -> None:
    for target in targets:
        # An entry that is already there stays, whether it is this link or a command's own install.
        with contextlib.suppress(OSError), _open_cache_folder(profile, name) as folder:
            os.symlink(target, os.path.basename(target), dir_fd=folder)


def _copy_pre_commit_index(profile: Profile) -> None:
    """Copy pre-commit's index, which it must be able to write. It lists environments by path."""
    with (
        open(f"{_pre_commit_folder(profile)}/db.db", "rb") as original,
        _open_cache_folder(profile, "pre-commit") as folder,
    ):
        with contextlib.suppress(FileNotFoundError):
            if os.lstat("db.db", dir_fd=folder).st_mtime > os.fstat(original.fileno()).st_mtime:
                return
            os.unlink("db.db", dir_fd=folder)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open("db.db", flags, 0o600, dir_fd=folder), "wb") as copy:
            copy.write(original.read())


@contextlib.contextmanager
def _open_cache_folder(profile: Profile, name: str) -> Iterator[int]:
    """Make and open a folder in the cache. Commands write there, so no link is followed."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with contextlib.ExitStack() as stack:
        folder = os.open(profile.cache, flags)
        stack.callback(os.close, folder)
        for part in name.split("/"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            folder = os.open(part, flags, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder
