"""Finds a project's secret files, and the credentials in them."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from sayso.domain import limits
from sayso.policy.footprint import Target
from sayso.policy.ruleset import Rules
from sayso.policy.secret_files import is_secret, is_shared_by_rule, is_template
from sayso.sandbox.repositories import Repository, read_small_file
from sayso.tools.base import ToolFailed
from sayso.tools.fs.text_files import decode
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.mask import Secrets
from sayso.tools.masking.values import Secret, secrets_in, secrets_in_git_config

# These hold no credentials of the user's, and may be huge.
_SKIPPED_FOLDERS = {".git", "node_modules", "site-packages", "__pycache__"}
_CACHE_MARKER_FILES = {"pyvenv.cfg", "CACHEDIR.TAG"}
# Package managers' settings are too ordinary to ask about, but often hold a token.
_MAY_HOLD_TOKENS = {".npmrc", ".yarnrc.yml", "pip.conf", "gradle.properties"}
_MTIME_RESOLUTION_NS = 2_000_000_000


@dataclass(frozen=True)
class _Listing:
    modified_ns: int
    folders: tuple[str, ...]
    files: tuple[str, ...]
    """The files that may hold credentials or placeholders, and any `.git`."""


@dataclass
class _ProjectCache:
    listings: dict[str, _Listing] = field(default_factory=dict)
    secrets: dict[str, frozenset[Secret]] = field(default_factory=dict)
    """The secrets by file. A deleted file's entry is kept, since its content may have moved."""
    masked: frozenset[Secret] = frozenset()
    """The result of the last search."""


class SecretFinder:
    """Collects the credentials of projects. It lists a folder again only if that has changed."""

    def __init__(self) -> None:
        self._cache_of = lru_cache(32)(lambda root: _ProjectCache())
        self._parse = lru_cache(256)(_parse)

    def find(self, workspace: Workspace, rules: Rules, passed: Mapping[str, str]) -> Secrets:
        """Collect the secrets in a project and in the `passed` variables. This call blocks."""
        cache = self._cache_of(workspace.root)
        found = set(secrets_in("\n".join(f"{name}={value}" for name, value in passed.items())))
        repositories = [Repository.around(str(workspace.root), workspace.home)]
        placeholders: set[str] = set()
        for path in _walk(workspace, cache):
            if os.path.basename(path) == ".git":
                repositories.append(Repository.at(os.path.dirname(path)))
            elif is_template(path):
                placeholders |= {secret.value for secret in self._read(path, workspace)}
            else:
                cache.secrets[path] = self._read(path, workspace)

        for path, secrets in cache.secrets.copy().items():
            if not is_shared_by_rule(Target(path, path), rules):
                found |= secrets
        configs = {f"{workspace.home}/.gitconfig", f"{workspace.home}/.config/git/config"}
        for repository in filter(None, repositories):
            configs |= {f"{folder}/config" for folder in repository.git_folders()}
        for config in configs:
            found.update(secrets_in_git_config(os.fsdecode(read_small_file(config))))

        # A value that `.env.example` holds too is a placeholder, unless it was copied from `.env`.
        cache.masked = frozenset(
            secret
            for secret in found
            if secret.value not in placeholders or secret.looks_generated or secret in cache.masked
        )
        return Secrets(cache.masked)

    def _read(self, path: str, workspace: Workspace) -> frozenset[Secret]:
        # Masks would let a user test guesses against a file that they may not read.
        if workspace.is_restricted and not os.path.realpath(path).startswith(f"{workspace.root}/"):
            return frozenset()
        return self._parse(read_small_file(path))


def _parse(content: bytes) -> frozenset[Secret]:
    try:
        return frozenset(secrets_in(decode(content).text))
    except ToolFailed:  # A binary key store has no text to mask.
        return frozenset()


def _walk(workspace: Workspace, cache: _ProjectCache) -> Iterator[str]:
    """The files that may hold credentials, nearest to the project's root first."""
    queue = deque(map(str, (workspace.root, *workspace.additional)))
    listings: dict[str, _Listing] = {}
    while queue and len(listings) < limits.SECRET_SCAN_FOLDERS:
        folder = queue.popleft()
        try:
            listing = cache.listings.get(folder)
            if listing is None or listing.modified_ns != os.stat(folder).st_mtime_ns:
                listing = _list_folder(folder, workspace)
        except OSError:
            continue
        listings[folder] = listing
        queue += listing.folders
        yield from listing.files
    cache.listings = listings


def _list_folder(folder: str, workspace: Workspace) -> _Listing:
    modified_ns = os.stat(folder).st_mtime_ns
    if time.time_ns() - modified_ns < _MTIME_RESOLUTION_NS:
        modified_ns = 0  # It could change again and keep this mtime, so do not trust the cache.
    with os.scandir(folder) as scan:
        entries = list(scan)
    is_cache = any(entry.name in _CACHE_MARKER_FILES for entry in entries)

    folders, files = [], []
    for entry in entries:
        if entry.name == ".git":
            files.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            if not (
                is_cache or entry.name in _SKIPPED_FOLDERS or workspace.is_off_limits(entry.path)
            ):
                folders.append(entry.path)
        elif entry.name in _MAY_HOLD_TOKENS or is_secret(entry.path) or is_template(entry.path):
            files.append(entry.path)
    return _Listing(modified_ns, tuple(folders), tuple(files))
