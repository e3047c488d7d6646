"""Turns a profile into the real paths that are writable, read-only or hidden at this moment."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from sayso.config.sandbox import WILDCARD
from sayso.domain.paths import is_under
from sayso.domain.verdicts import Policy
from sayso.policy.path_patterns import PathPattern
from sayso.policy.protected import AGENT_SETTINGS, SHELL_STARTUP_FILES
from sayso.policy.rules import Rule, RuleKind
from sayso.sandbox import credentials
from sayso.sandbox.glob_paths import is_closed, matching_paths, nested_repositories
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.package_settings import account_files, without_proxies
from sayso.sandbox.placeholders import is_placeholder
from sayso.sandbox.profile import Profile
from sayso.sandbox.repositories import (
    Repository,
    hooks_and_includes,
    paths_named_by,
    read_small_file,
)
from sayso.sandbox.toolchains import settings_files, symlinks_in_path, toolchain_paths

_HOOK_FOLDERS = (".githooks", ".husky")
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/etc")
_LOCK_REASON = b"a sandboxed command cannot remove or move a worktree; that needs unsandboxed\n"
_OWN_PYTHON = (sys.prefix, sys.base_prefix)
# Bash reads only the first of its login files that exists, so a placeholder sources the next.
_LOGIN_PLACEHOLDERS = {".bash_profile": b". ~/.bash_login\n", ".bash_login": b". ~/.profile\n"}


def build_layout(profile: Profile, *, guards: bool = True) -> Layout:
    """Without `guards`, git's hooks and config and the project's settings get no protection."""
    builder = _LayoutBuilder(profile)
    builder.apply_denies()
    builder.grant_access()
    builder.protect_checkout()
    builder.protect_unsaved()
    builder.protect_sayso()
    builder.hide_credentials()
    builder.hide_home_and_other_projects()
    if guards:
        builder.guard()
    return builder.finish()


def _closed_parent(path: str) -> str | None:
    """The closed folder, if any, that keeps a path from being checked. It is limited instead."""
    try:
        os.stat(path)
    except PermissionError:
        return next((os.path.realpath(p) for p in Path(path).parents if is_closed(str(p))), None)
    except (OSError, ValueError):
        pass
    return None


class _LayoutBuilder:
    """Collects grants and limits, and merges them into a layout. Its steps must run in order."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        if profile.main_checkout:
            repository = Repository.of_worktree(profile.root, profile.main_checkout)
        else:
            repository = Repository.around(profile.root, profile.home)
        self._layout = Layout(repository=repository)
        self._granted: dict[str, Access] = {}
        self._limited: dict[str, Access] = {}
        self._reserved: dict[str, bytes | None] = {}
        self._private = [str(path) for path in profile.environment.private_paths()]
        self._private += profile.hidden_projects or ()
        self._allow_read = profile.resolve_grants(profile.config.filesystem.allow_read)
        configs = profile.environment.get("XDG_CONFIG_HOME") or f"{profile.home}/.config"
        self._config_home = os.path.normpath(configs)
        named = profile.environment.get("GIT_CONFIG_GLOBAL")
        self._git_configs = [
            f"{profile.home}/.gitconfig",
            f"{configs}/git/config",
            "/etc/gitconfig",
            *filter(None, [named]),
        ]

    def _limit(self, access: Access, paths: Iterable[str]) -> None:
        """Allow at most this access to each of the paths that exists."""
        for path in paths:
            closed = _closed_parent(path)
            if closed or os.access(path, os.F_OK):
                real = closed or os.path.realpath(path)
                self._limited[real] = max(access, self._limited.get(real, access))
            if access is Access.READ and os.path.islink(path):
                folder, name = os.path.split(path)
                self._layout.links[os.path.join(os.path.realpath(folder), name)] = os.readlink(path)

    def _reserve(self, paths: Iterable[str], content: bytes | None = None) -> None:
        """Make the paths read-only, and keep commands from creating those that are missing."""
        for path in paths:
            self._limit(Access.READ, [path])
            if _closed_parent(path):
                continue
            real = os.path.realpath(path)
            self._limited.setdefault(real, Access.READ)
            self._reserved[real] = content

    def _matching(self, entries: list[str], kind: RuleKind) -> list[str]:
        def rule(entry: str) -> Rule:
            # In a rule, an absolute path starts with two slashes.
            has_one_slash = entry.startswith("/") and not entry.startswith("//")
            pattern = PathPattern(f"/{entry}" if has_one_slash else entry, True)
            return Rule(entry, Policy.DENY, "the sandbox", kind, ("bash",), path=pattern)

        patterns = [rule(entry) for entry in entries if WILDCARD.search(entry)]
        return list(
            matching_paths([*patterns, *self._profile.deny_rules(kind)], self._profile.rules)
        )

    def apply_denies(self) -> None:
        profile = self._profile

        def plain(entries: list[str]) -> list[str]:
            paths = [profile.absolute(entry) for entry in entries if not WILDCARD.search(entry)]
            if main := profile.main_checkout:  # A deny in the project holds in its worktrees too.
                paths += [profile.root + p.removeprefix(main) for p in paths if is_under(p, main)]
            return paths

        self._reserve(plain(profile.deny_write))
        for rule in profile.deny_rules(RuleKind.EDIT):
            if rule.path and not rule.exceptions:
                starts = rule.path.starts(profile.rules.places)
                self._reserve(start for start, depth in starts if depth == 0)
        self._limit(Access.READ, self._matching(profile.deny_write, RuleKind.EDIT))
        self._limit(Access.HIDDEN, plain(profile.deny_read))
        self._limit(Access.HIDDEN, self._matching(profile.deny_read, RuleKind.READ))

    def grant_access(self) -> None:
        """A deny beats any grant inside it, except that the project and `allowRead` are shown."""
        profile, repository = self._profile, self._layout.repository
        read_only = [path for path, access in self._limited.items() if access is Access.READ]
        for path in self._allow_read:
            if os.path.exists(path) and not is_under(path, *self._private):
                self._granted[path] = Access.READ

        git_folders = repository.writable() if repository and profile.writes_project else []
        for path in (*profile.writable, *git_folders):
            if os.path.exists(path) and not is_under(path, *self._limited, *self._private):
                self._granted[path] = Access.WRITE
        writes = profile.writes_project and not is_under(profile.root, *read_only)
        if writes or profile.root not in self._granted:
            self._granted[profile.root] = Access.WRITE if writes else Access.READ
        if repository and profile.main_checkout:  # The project may be a clone in Sayso's data.
            commits = writes and not is_under(repository.common, *read_only)
            self._granted[repository.common] = Access.WRITE if commits else Access.READ
            self._layout.git_view = profile.git_view if commits else None
        self._granted |= dict.fromkeys(profile.readable_files, Access.READ)
        for folder in filter(os.path.isdir, profile.extension_folders):
            self._granted[folder] = Access.READ
        self._granted |= dict.fromkeys(profile.extension_data, Access.WRITE)
        self._granted |= dict.fromkeys((profile.scratch, profile.cache), Access.WRITE)

    def protect_checkout(self) -> None:
        """From a worktree, no setting opens the user's checkout or other worktrees for writing."""
        profile, repository = self._profile, self._layout.repository
        if profile.main_checkout is None:
            return
        trees = {profile.main_checkout, *(repository.work_trees() if repository else ())}
        others = trees - {profile.root}
        shared = repository.common if repository else None
        for path in self._granted.keys() & profile.writable:
            if path != shared and is_under(path, *others) and not is_under(path, profile.root):
                self._granted[path] = Access.READ
        self._limit(Access.READ, others)

    def protect_unsaved(self) -> None:
        """This follows the grants, so that a project inside an unsaved folder stays writable."""
        self._limit(Access.READ, self._profile.unsaved)

    def protect_sayso(self) -> None:
        environment = self._profile.environment
        self._limit(Access.HIDDEN, self._private)
        self._limit(Access.READ, [*map(str, environment.library_paths()), sys.base_prefix])
        self._reserve([str(environment.config_dir), str(environment.managed_file.parent)])

    def hide_credentials(self) -> None:
        profile = self._profile
        paths = set(credentials.ON_SYSTEM)
        for name in credentials.IN_HOME:
            paths.add(f"{profile.home}/{name}")
            if name.startswith(".config/"):
                paths.add(self._config_home + name.removeprefix(".config"))
        for name in credentials.PATH_VARIABLES:
            paths.update(profile.environment.variables.get(name, "").split(":"))
        existing = (path for path in paths if path.startswith("/") and os.path.exists(path))
        self._limit(
            Access.HIDDEN, (p for p in existing if os.path.realpath(p) not in self._allow_read)
        )
        self._layout.git_configs += self._git_configs

    def hide_home_and_other_projects(self) -> None:
        """Hide them, except for the toolchains, the project's repository and what is granted."""
        profile, layout = self._profile, self._layout
        layout.secrets = [path for path, access in self._limited.items() if access is Access.HIDDEN]

        opened = [*self._granted, *profile.rules.places.additional]
        if repository := layout.repository:
            # Git would take the hidden part of a work tree for deleted files.
            opened += [repository.top, *repository.writable()]
            # Git prunes a worktree whose `.git` file it cannot see.
            opened += (f"{top}/.git" for top in repository.worktrees().values())
        checkout = filter(None, [profile.main_checkout])
        for folder in map(os.path.realpath, (profile.home, *profile.other_projects, *checkout)):
            # A service account's home can be `/` or a folder of the system's programs.
            is_system = any(is_under(path, folder) for path in _SYSTEM_FOLDERS)
            if os.path.isdir(folder) and not is_system and not is_under(folder, *opened):
                layout.hidden_by_default.append(folder)
        self._limit(Access.HIDDEN, layout.hidden_by_default)

        filesystem = profile.config.filesystem
        for entry in (*filesystem.allow_read, *filesystem.allow_write):
            layout.shown_links |= symlinks_in_path(profile.absolute(entry))
        for path in opened:
            self._show(path)
        packages = profile.package_paths
        for path in (*toolchain_paths(profile), *packages, *self._users_git_files(), *_OWN_PYTHON):
            if not path.startswith("/") or not os.path.exists(path):
                continue
            # A command could have made a link wherever it can write, so none is followed there.
            links = symlinks_in_path(path)
            if not any(map(profile.is_command_writable, links)):
                layout.shown_links |= links
                self._show(os.path.realpath(path))

    def _show(self, path: str) -> None:
        """Open a path inside a folder that is hidden by default, unless it is a secret."""
        layout = self._layout
        is_inside = is_under(path, *layout.hidden_by_default)
        if is_inside and os.path.exists(path) and not is_under(path, *layout.secrets):
            self._granted.setdefault(path, Access.READ)

    def _users_git_files(self) -> Iterator[str]:
        """Yield the user's git configs, and the paths named in those that no command can edit."""
        profile = self._profile
        for config in self._git_configs:
            yield config
            if not profile.is_command_writable(os.path.realpath(config)):
                yield from paths_named_by(config, profile.root, profile)

    def guard(self) -> None:
        """Protect the files that git, shells and agents later obey, outside the sandbox."""
        profile = self._profile
        denied = set(self._limited)
        self._reserve(f"{profile.root}/{name}" for name in AGENT_SETTINGS)
        self._limit(Access.READ, profile.rules.protected)
        if is_under(profile.home, profile.root, *profile.writable):
            for name in SHELL_STARTUP_FILES:
                self._reserve([f"{profile.home}/{name}"], _LOGIN_PLACEHOLDERS.get(name, b""))
            self._reserve([f"{profile.home}/.ssh"])
        self._guard_repositories(denied)

    def _guard_repositories(self, denied: set[str]) -> None:
        """Protect git's hooks and config. Those that are not `denied` may be edited as drafts."""
        layout, root = self._layout, self._profile.root
        nested = list(nested_repositories(root))
        self._limit(Access.READ, filter(is_closed, nested))
        self._guard_configs(self._git_configs, layout.repository.top if layout.repository else root)
        for repository in filter(None, (layout.repository, *map(Repository.at, nested))):
            # The user's own git replaces the config, which drops a guard on that file alone. A
            # guard on the whole folder holds, and needs no placeholder in it.
            is_viewed = repository is layout.repository and layout.git_view
            if self._profile.is_background and not is_viewed:
                self._limit(Access.READ, [repository.common])
            for folder in repository.git_folders():
                config = f"{folder}/config"
                self._limit(Access.READ, filter(is_closed, (folder, f"{folder}/worktrees")))
                self._reserve([f"{folder}/hooks"])
                self._reserve([config], b"")
                self._reserve([f"{folder}/commondir"], b"./\n")  # It could relocate both of them.
                layout.git_configs.append(config)
                if config not in denied:
                    layout.editable_configs.add(config)
            configs = [f"{repository.common}/config", *repository.worktree_configs()]
            self._guard_configs(configs, repository.top)
            folders = (f"{repository.top}/{name}" for name in _HOOK_FOLDERS)
            self._limit(Access.READ, (*repository.pointers(), *repository.linked_hooks(), *folders))
            self._guard_worktrees(repository)
        if layout.repository and self._profile.main_checkout:
            # The hooks may be files in the user's checkout, which is otherwise hidden.
            named = hooks_and_includes(f"{layout.repository.common}/config", root, self._profile)
            for path in (*layout.repository.linked_hooks(), *named):
                if os.path.realpath(path) == path and is_under(path, self._profile.main_checkout):
                    self._show(path)

    def _guard_worktrees(self, repository: Repository) -> None:
        """Keep commands from changing others' worktrees, and from half removing any."""
        layout = self._layout
        writable = [path for path, access in self._granted.items() if access is Access.WRITE]
        for git_dir, top in repository.worktrees().items():
            is_saysos = is_under(top, str(self._profile.environment.worktrees_dir))
            if top != repository.top and (is_saysos or not is_under(top, *writable)):
                self._limit(Access.READ, [git_dir])
                layout.foreign_worktrees.append(git_dir)
                continue
            # Git would delete its files before it found that the pointers cannot be deleted.
            lock = f"{git_dir}/locked"
            if not os.path.lexists(lock) or is_placeholder(lock):
                layout.copies[lock] = _LOCK_REASON
            self._reserve([lock], b"")
        if repository is layout.repository and self._profile.main_checkout:
            self._limit(Access.READ, (f"{repository.common}/{name}" for name in ("HEAD", "index")))

    def _guard_configs(self, configs: list[str], folder: str) -> None:
        named = [
            path for config in configs for path in hooks_and_includes(config, folder, self._profile)
        ]
        writable = [path for path, access in self._granted.items() if access is Access.WRITE]
        exposed = (p for p in (*configs, *named) if is_under(os.path.realpath(p), *writable))
        self._reserve(exposed, b"")  # Git ignores an empty file, as a config or as a hooks folder.
        self._limit(Access.READ, filter(os.path.islink, named))
        self._layout.git_configs += named

    def finish(self) -> Layout:
        layout = self._layout
        repository = layout.repository
        mounted = (repository.common, repository.git_dir) if repository and layout.git_view else ()
        for path in sorted({*self._granted, *self._limited, *mounted}):
            if self._is_behind_view(path):
                continue
            inherited = layout.access(path)
            granted = self._granted.get(path)
            limit = self._limited.get(path, Access.WRITE)
            # A limit never opens a path, and `allowRead` never makes a writable one read-only.
            if granted is Access.READ and inherited is Access.WRITE and path != self._profile.root:
                granted = None
            access = max(limit, granted or inherited)
            if access is not inherited or path in mounted:
                layout.paths[path] = access

        holes = set(layout.holes())
        layout.reserved = {path: fill for path, fill in self._reserved.items() if path in holes}
        layout.copies = {path: text for path, text in layout.copies.items() if path in holes}
        layout.editable_configs = {
            path
            for path in layout.editable_configs
            if path in holes or self._is_shared_config(path)
        }
        layout.links = {
            link: target
            for link, target in layout.links.items()
            if layout.access(os.path.dirname(link)) is Access.WRITE
            and not self._is_behind_view(link)
        }
        layout.shown_links = {
            link: target
            for link, target in layout.shown_links.items()
            if layout.access(link) is Access.HIDDEN and not is_under(link, *layout.secrets)
        }
        self._scrub_settings()
        return layout

    def _is_behind_view(self, path: str) -> bool:
        """Whether the path is in the shared git folder, and a view hides it from commands."""
        repository = self._layout.repository
        if repository is None or self._layout.git_view is None:
            return False
        return path.startswith(f"{repository.common}/") and not is_under(path, repository.git_dir)

    def _is_shared_config(self, path: str) -> bool:
        """Whether this is the one config behind a view of which commands get a draft."""
        repository = self._layout.repository
        is_config = repository is not None and path == f"{repository.common}/config"
        return is_config and self._is_behind_view(path)

    def _scrub_settings(self) -> None:
        """Show a copy of each settings file that holds credentials or a proxy, without them."""
        layout = self._layout
        layout.git_configs = [os.path.realpath(p) for p in layout.git_configs if os.path.isfile(p)]
        others = [os.path.realpath(p) for p in settings_files(self._profile) if os.path.isfile(p)]
        packages = {os.path.realpath(path) for _, path in account_files(self._profile)}
        for path in {*layout.git_configs, *others, *packages}:
            is_covered = self._is_behind_view(path) and not self._is_shared_config(path)
            if is_covered or layout.access(path) is Access.HIDDEN:
                continue
            content = read_small_file(path)
            copy = content if path in self._allow_read else credentials.scrubbed(content)
            if path in packages and self._profile.network == "domains":
                copy = without_proxies(copy)
            if copy != content:
                layout.copies[path] = copy
