"""A profile as real paths at one moment: which are writable, read-only or hidden."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from sayso.config.sandbox import WILDCARD
from sayso.domain.verdicts import Policy
from sayso.policy.path_patterns import PathPattern
from sayso.policy.protected import AGENT_SETTINGS, SHELL_STARTUP_FILES
from sayso.policy.rules import Rule, RuleKind
from sayso.sandbox import credentials
from sayso.sandbox.glob_paths import is_closed, matches, nested_repositories
from sayso.sandbox.profile import Profile, is_under
from sayso.sandbox.repositories import Repository, needed_by, obeyed_by, read_small_file
from sayso.sandbox.toolchains import links_on_the_way, settings_files, toolchain_paths

_HOOK_FOLDERS = (".githooks", ".husky")
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/sbin", "/bin", "/etc")
_OWN_PYTHON = (sys.prefix, sys.base_prefix)
# Bash reads only the first of its login files that exists, so a stand-in must lead to the next.
_PASSING_ON = {".bash_profile": b". ~/.bash_login\n", ".bash_login": b". ~/.profile\n"}


class Access(IntEnum):
    WRITE = 1
    READ = 2
    HIDDEN = 3


@dataclass
class Layout:
    paths: dict[str, Access] = field(default_factory=lambda: {"/": Access.READ})
    """Each differs from the folder above it, and comes after that folder."""
    copies: dict[str, bytes] = field(default_factory=dict)
    """Files that are better shown with their credentials left out."""
    git_configs: list[str] = field(default_factory=list)
    editable_configs: set[str] = field(default_factory=set)
    """The repositories' configs in which a command may change harmless settings."""
    reserved: dict[str, bytes | None] = field(default_factory=dict)
    """Read-only even while missing, each with a harmless content to stand in. None is a folder."""
    links: dict[str, str] = field(default_factory=dict)
    """Read-only paths that are links, and where they lead."""
    shown_links: dict[str, str] = field(default_factory=dict)
    """Links in hidden folders that lead to something shown, with their targets."""
    hidden_by_default: list[str] = field(default_factory=list)
    """The home folder and other projects, unless the operator has opened them."""
    secrets: list[str] = field(default_factory=list)
    """What is hidden as a credential, as Sayso's own, or by a setting or rule."""
    repository: Repository | None = None

    def holder(self, path: str) -> str:
        """The nearest listed path at or above this one."""
        while path not in self.paths:
            path = path.rpartition("/")[0] or "/"
        return path

    def access(self, path: str) -> Access:
        return self.paths[self.holder(path)]

    def holes(self) -> list[str]:
        """What is shut inside a writable folder."""
        inner = (path for path, access in self.paths.items() if access is not Access.WRITE)
        return [path for path in inner if self.access(os.path.dirname(path)) is Access.WRITE]


def build_layout(profile: Profile, *, guards: bool = True) -> Layout:
    """Without `guards`, git's hooks and config and the project's settings are as writable as the
    folder that they are in."""
    draft = _Draft(profile)
    draft.operators_limits()
    draft.grants()
    draft.own_paths()
    draft.credentials()
    draft.home_and_other_projects()
    if guards:
        draft.guards()
    return draft.finished()


def _closed_above(path: str) -> str | None:
    """The folder that keeps a path from being looked at. It has to be shut in that path's place."""
    try:
        os.stat(path)
    except PermissionError:
        return next((os.path.realpath(p) for p in Path(path).parents if is_closed(str(p))), None)
    except (OSError, ValueError):
        pass
    return None


class _Draft:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._layout = Layout(repository=Repository.around(profile.root, profile.home))
        self._granted: dict[str, Access] = {}
        self._limited: dict[str, Access] = {}
        self._reserved: dict[str, bytes | None] = {}
        self._private = [str(path) for path in profile.environment.private_paths()]
        self._private += profile.hidden_projects or ()
        self._shown = profile.granted(profile.config.filesystem.allow_read)
        configs = profile.environment.get("XDG_CONFIG_HOME") or f"{profile.home}/.config"
        self._configs = os.path.normpath(configs)
        named = profile.environment.get("GIT_CONFIG_GLOBAL")
        self._git_configs = [
            f"{profile.home}/.gitconfig",
            f"{configs}/git/config",
            "/etc/gitconfig",
            *filter(None, [named]),
        ]

    def _limit(self, access: Access, paths: Iterable[str]) -> None:
        for path in paths:
            if closed := _closed_above(path):
                self._limited[closed] = max(access, self._limited.get(closed, access))
            elif os.access(path, os.F_OK):
                real = os.path.realpath(path)
                self._limited[real] = max(access, self._limited.get(real, access))
            if access is Access.READ and os.path.islink(path):
                folder, name = os.path.split(path)
                self._layout.links[os.path.join(os.path.realpath(folder), name)] = os.readlink(path)

    def _reserve(self, paths: Iterable[str], stand_in: bytes | None = None) -> None:
        for path in paths:
            self._limit(Access.READ, [path])
            if _closed_above(path):
                continue
            real = os.path.realpath(path)
            self._limited.setdefault(real, Access.READ)
            self._reserved[real] = stand_in

    def _matching(self, entries: list[str], kind: RuleKind) -> list[str]:
        def rule(entry: str) -> Rule:
            pattern = PathPattern(f"/{entry}" if entry[0] == "/" != entry[1:2] else entry, True)
            return Rule(entry, Policy.DENY, "the sandbox", kind, ("bash",), path=pattern)

        patterns = [rule(entry) for entry in entries if WILDCARD.search(entry)]
        return list(matches([*patterns, *self._profile.denying(kind)], self._profile.rules))

    def operators_limits(self) -> None:
        profile = self._profile

        def plain(entries: list[str]) -> list[str]:
            return [profile.full(entry) for entry in entries if not WILDCARD.search(entry)]

        self._reserve(plain(profile.deny_write))
        for rule in profile.denying(RuleKind.EDIT):
            starts = (
                rule.path.starts(profile.rules.places) if rule.path and not rule.exceptions else []
            )
            self._reserve(start for start, depth in starts if depth == 0)
        self._limit(Access.READ, self._matching(profile.deny_write, RuleKind.EDIT))
        self._limit(Access.HIDDEN, plain(profile.deny_read))
        self._limit(Access.HIDDEN, self._matching(profile.deny_read, RuleKind.READ))

    def grants(self) -> None:
        """A deny beats any grant inside it. Only the project and `allowRead` can be unhidden."""
        profile, repository = self._profile, self._layout.repository
        frozen = [path for path, access in self._limited.items() if access is Access.READ]
        for path in self._shown:
            if os.path.exists(path) and not is_under(path, *self._private):
                self._granted[path] = Access.READ

        more = [*profile.writable]
        more += repository.writable() if repository and profile.writes_project else []
        for path in more:
            if os.path.exists(path) and not is_under(path, *self._limited, *self._private):
                self._granted[path] = Access.WRITE
        writes = profile.writes_project and not is_under(profile.root, *frozen)
        if writes or profile.root not in self._granted:
            self._granted[profile.root] = Access.WRITE if writes else Access.READ
        self._granted |= dict.fromkeys(profile.readable_files, Access.READ)
        self._granted |= dict.fromkeys((profile.scratch, profile.cache), Access.WRITE)

    def own_paths(self) -> None:
        environment = self._profile.environment
        self._limit(Access.HIDDEN, self._private)
        self._limit(Access.READ, [*map(str, environment.library_paths()), sys.base_prefix])
        self._reserve([str(environment.config_dir), str(environment.managed_file.parent)])

    def credentials(self) -> None:
        home, variables = self._profile.home, self._profile.environment.variables
        names = credentials.IN_HOME
        paths = {f"{home}/{name}" for name in names}
        paths |= {self._configs + n[len(".config") :] for n in names if n.startswith(".config/")}
        paths |= {p for name in credentials.NAMED_BY for p in variables.get(name, "").split(":")}
        kept = (p for p in (*paths, *credentials.ON_SYSTEM) if p[:1] == "/" and os.path.exists(p))
        self._limit(Access.HIDDEN, (p for p in kept if os.path.realpath(p) not in self._shown))
        self._layout.git_configs += self._git_configs

    def home_and_other_projects(self) -> None:
        """Hide them, except for the toolchains, the project's repository and what is granted."""
        profile, layout = self._profile, self._layout
        layout.secrets = [path for path, its in self._limited.items() if its is Access.HIDDEN]

        additional = profile.rules.places.additional
        opened = [*self._granted, *additional]
        if repository := layout.repository:
            # Git would take the hidden part of a work tree for deleted files.
            opened += [repository.top, *repository.writable(), *repository.worktree_markers()]
        for folder in map(os.path.realpath, (profile.home, *profile.other_projects)):
            # A service account's home can be `/` or a folder of the system's programs.
            is_system = any(is_under(path, folder) for path in _SYSTEM_FOLDERS)
            if os.path.isdir(folder) and not is_system and not is_under(folder, *opened):
                layout.hidden_by_default.append(folder)
        self._limit(Access.HIDDEN, layout.hidden_by_default)

        filesystem = profile.config.filesystem
        for entry in (*filesystem.allow_read, *filesystem.allow_write):
            layout.shown_links |= links_on_the_way(profile.full(entry))
        for path in opened:
            self._show(path)
        for path in (*toolchain_paths(profile), *self._users_git_files(), *_OWN_PYTHON):
            if not path.startswith("/") or not os.path.exists(path):
                continue
            # A command could have made a link wherever it can write, so none is followed there.
            links = links_on_the_way(path)
            if not any(map(profile.is_exposed, links)):
                layout.shown_links |= links
                self._show(os.path.realpath(path))

    def _show(self, path: str) -> None:
        """Open a path inside a folder that is hidden by default, unless it is a secret."""
        layout = self._layout
        is_inside = is_under(path, *layout.hidden_by_default)
        if is_inside and os.path.exists(path) and not is_under(path, *layout.secrets):
            self._granted.setdefault(path, Access.READ)

    def _users_git_files(self) -> Iterator[str]:
        """A command can write a new repository's config, so only the user's own is followed."""
        profile = self._profile
        for config in self._git_configs:
            yield config
            if not profile.is_exposed(os.path.realpath(config)):
                yield from needed_by(config, profile.root, profile)

    def guards(self) -> None:
        """Git, shells and agents later obey these, outside the sandbox."""
        profile, root = self._profile, self._profile.root
        denied = set(self._limited)
        self._reserve(f"{root}/{name}" for name in AGENT_SETTINGS)
        self._limit(Access.READ, profile.rules.protected)
        if is_under(profile.home, root, *profile.writable):
            for name in SHELL_STARTUP_FILES:
                self._reserve([f"{profile.home}/{name}"], _PASSING_ON.get(name, b""))
            self._reserve([f"{profile.home}/.ssh"])

        nested = list(nested_repositories(root))
        self._limit(Access.READ, filter(is_closed, nested))
        top = self._layout.repository.top if self._layout.repository else root
        self._guard_configs(self._git_configs, top)
        for repository in filter(None, (self._layout.repository, *map(Repository.at, nested))):
            for folder in repository.git_folders():
                self._limit(Access.READ, filter(is_closed, (folder, f"{folder}/worktrees")))
                self._reserve([f"{folder}/hooks"])
                self._reserve([f"{folder}/config"], b"")
                self._reserve([f"{folder}/commondir"], b"./\n")  # it would move both elsewhere
                self._layout.git_configs.append(f"{folder}/config")
                if f"{folder}/config" not in denied:
                    self._layout.editable_configs.add(f"{folder}/config")
            own = [f"{repository.common}/config", *repository.worktree_configs()]
            self._guard_configs(own, repository.top)
            folders = (f"{repository.top}/{name}" for name in _HOOK_FOLDERS)
            self._limit(Access.READ, (*repository.pointers(), *repository.linked_hooks(), *folders))

    def _guard_configs(self, configs: list[str], folder: str) -> None:
        named = [path for config in configs for path in obeyed_by(config, folder, self._profile)]
        # Git passes over an empty file, whether it looks there for hooks or for config.
        writable = [path for path, access in self._granted.items() if access is Access.WRITE]
        self._reserve(
            (p for p in (*configs, *named) if is_under(os.path.realpath(p), *writable)), b""
        )
        self._limit(Access.READ, filter(os.path.islink, named))
        self._layout.git_configs += named

    def finished(self) -> Layout:
        layout = self._layout
        for path in sorted({*self._granted, *self._limited}):
            above, granted = layout.access(path), self._granted.get(path)
            limit = self._limited.get(path, Access.WRITE)
            # A limit never opens anything, and neither does `allowRead` close anything.
            if granted is Access.READ and above is Access.WRITE and path != self._profile.root:
                granted = None
            if (access := max(limit, granted or above)) is not above:
                layout.paths[path] = access

        holes = set(layout.holes())
        layout.reserved = {path: fill for path, fill in self._reserved.items() if path in holes}
        layout.editable_configs &= holes
        layout.links = {
            link: target
            for link, target in layout.links.items()
            if layout.access(os.path.dirname(link)) is Access.WRITE
        }
        layout.shown_links = {
            link: target
            for link, target in layout.shown_links.items()
            if layout.access(link) is Access.HIDDEN and not is_under(link, *layout.secrets)
        }
        layout.git_configs = [os.path.realpath(p) for p in layout.git_configs if os.path.isfile(p)]
        for path in (
            *layout.git_configs,
            *map(os.path.realpath, filter(os.path.isfile, settings_files(self._profile))),
        ):
            if layout.access(path) is not Access.HIDDEN and path not in self._shown:
                content = read_small_file(path)
                if (copy := credentials.scrubbed(content)) != content:
                    layout.copies[path] = copy
        return layout
