"""Gathers the settings and rules that say what one conversation's commands may do."""

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from sayso.config.environment import Environment
from sayso.config.sandbox import SandboxConfig
from sayso.domain.paths import is_under
from sayso.domain.verdicts import Policy
from sayso.policy.hosts import host_without_port, is_ip_address, matches_host, normalize_host
from sayso.policy.path_patterns import expand_home
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.ruleset import Rules
from sayso.sandbox.git_view import GitView

_XDG_FOLDERS = {
    ".config/": "XDG_CONFIG_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".local/state/": "XDG_STATE_HOME",
}
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)


def scratch_dir(environment: Environment, conversation_id: str) -> Path:
    return environment.sandbox_dir / "scratch" / conversation_id


def project_cache_dir(environment: Environment, root: str) -> Path:
    return environment.sandbox_dir / "caches" / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


def env_with_safe_path(environment: Environment, *writable: str) -> dict[str, str]:
    """The environment for a program that Sayso runs, with no folder on PATH that commands write.

    A server started in a project's virtual environment could otherwise run a command's own `git`.
    """

    @cache
    def is_command_writable(path: str) -> bool:
        if not path.strip("/"):
            return False
        is_project = path in writable or project_cache_dir(environment, path).exists()
        return is_project or is_command_writable(os.path.dirname(path))

    def is_safe(entry: str) -> bool:
        if not entry.startswith("/"):
            return False
        return not (
            is_command_writable(str(Path(entry))) or is_command_writable(os.path.realpath(entry))
        )

    kept = filter(is_safe, environment.variables.get("PATH", "").split(":"))
    return {**environment.variables, "PATH": ":".join([*kept, os.defpath])}


def summary_pins(summary: Mapping[str, str]) -> dict[str, str]:
    """Turn a profile's summary into a card's pins, one for each line."""
    return {f"Sandbox, {name.lower()}": line for name, line in summary.items()}


@dataclass(frozen=True)
class Profile:
    """What a conversation's commands may do. `build_layout` turns it into real paths."""

    root: str
    config: SandboxConfig
    rules: Rules
    environment: Environment
    conversation_id: str
    hosts: tuple[str, ...] = ()
    """The extra hosts that this one command may reach."""
    readable_files: tuple[str, ...] = ()
    """Files in Sayso's own folders that this one command may read."""
    extension_folders: tuple[str, ...] = ()
    """The trusted extensions' files, which commands may read and run."""
    extension_data: tuple[str, ...] = ()
    """The data folder that this one command may write, if it is an extension's hook."""
    unsaved: tuple[str, ...] = ()
    """Paths that this one command may not write, because undo could not put them back."""
    is_background: bool = False
    """Whether this one command outlives its call."""
    package_paths: tuple[str, ...] = ()
    """What the account's package managers need to read. It is filled in as a command starts."""
    hidden_projects: tuple[str, ...] | None = ()
    """The folders of other people's projects. None for an administrator."""
    other_projects: tuple[str, ...] = ()
    """The folders of all other projects. They are hidden, unless the operator opens them."""
    is_admin: bool = False
    """Whether the conversation's owner is an administrator."""
    main_checkout: str | None = None
    """The project's own folder, if `root` is a worktree that Sayso has made of it."""
    git_view: GitView | None = None
    """What commands in such a worktree see in place of the shared git folder."""

    @cached_property
    def home(self) -> str:
        return self.environment.home

    @cached_property
    def scratch(self) -> str:
        return str(scratch_dir(self.environment, self.conversation_id))

    @cached_property
    def cache(self) -> str:
        return str(project_cache_dir(self.environment, self.main_checkout or self.root))

    @property
    def writes_project(self) -> bool:
        return self.config.filesystem.mode == "workspace-write"

    @property
    def network(self) -> str:
        return self.config.network.mode

    def absolute(self, entry: str) -> str:
        """A setting's path, with `~` expanded. A relative one starts at the project."""
        path = os.path.join(self.root, expand_home(entry, self.home))
        return "/" + os.path.normpath(path).lstrip("/")

    def in_home(self, name: str) -> str:
        """The full path of a name in the home folder, which an XDG variable may have moved."""
        for usual, variable in _XDG_FOLDERS.items():
            if name.startswith(usual) and (moved := self.environment.get(variable)):
                return os.path.join(moved, name.removeprefix(usual))
        return f"{self.home}/{name}"

    def is_command_writable(self, path: str) -> bool:
        """Whether a command, in this project or another, can have written at this real path."""
        # Commands in a project that holds the home folder can already read all of it.
        others = (folder for folder in self.other_projects if not is_under(self.home, folder))
        return is_under(path, self.root, self.main_checkout or self.root, *self.writable, *others)

    @cached_property
    def writable(self) -> list[str]:
        """The writable paths other than the project."""
        folders = self.rules.operator_folders if self.writes_project else ()
        return [*folders, *self.resolve_grants(self.config.filesystem.allow_write)]

    def resolve_grants(self, entries: list[str]) -> list[str]:
        """The entries' real paths, without any that goes through a link a command could make."""
        allow_write = map(self.absolute, self.config.filesystem.allow_write)
        writable = sorted((self.root, *self.rules.operator_folders, *allow_write), key=len)
        grants = []
        for path in map(self.absolute, entries):
            outer = next((p for p in writable if p != path and is_under(path, p)), None)
            real = os.path.realpath(path)
            if outer is None or real == os.path.realpath(outer) + path.removeprefix(outer):
                grants.append(real)
        return grants

    def _with_project_denies(self, key: str, configured: list[str]) -> list[str]:
        return [*configured, *(entry for name, entry in self.rules.sandbox_denies if name == key)]

    @property
    def deny_read(self) -> list[str]:
        return self._with_project_denies("denyRead", self.config.filesystem.deny_read)

    @property
    def deny_write(self) -> list[str]:
        return self._with_project_denies("denyWrite", self.config.filesystem.deny_write)

    def deny_rules(self, kind: RuleKind) -> list[Rule]:
        return [r for r in self.rules.of(kind, restricting=True) if r.policy is Policy.DENY]

    @cached_property
    def allowed_hosts(self) -> list[str]:
        saved = (rule.host for rule in self.rules.of(RuleKind.NETWORK, restricting=False))
        return sorted({*self.config.network.allowed_domains, *saved, *self.hosts})

    @cached_property
    def denied_hosts(self) -> list[str]:
        listed = self._with_project_denies("deniedDomains", self.config.network.denied_domains)
        rules = [*self.deny_rules(RuleKind.NETWORK), *self.deny_rules(RuleKind.HOST)]
        return sorted({*map(normalize_host, listed), *(rule.host for rule in rules)})

    def private_hosts(self, host: str, port: int) -> list[str]:
        """The entries by which the operator lets this host be at a private address.

        An allowed domain name is not one, since its owner could point it at any address.
        """
        network = self.config.network
        matching = (entry for entry in network.allowed_domains if matches_host(entry, host, port))
        names = map(host_without_port, matching)
        literal = (name for name in names if name == "localhost" or is_ip_address(name))
        return [*network.allow_private, *literal]

    @cached_property
    def certificates(self) -> list[str]:
        """The files and folders of certificate authorities that the server's variables name."""
        variables = self.environment.variables
        return [variables[name] for name in CERTIFICATE_VARIABLES if variables.get(name)]

    @cached_property
    def needed_paths(self) -> list[str]:
        """The paths that commands must still see if they are in the host's /run or /tmp."""
        variables = self.environment.variables
        named = (value for name, value in variables.items() if "CERT" in name or "_CA" in name)
        paths = (
            *(self.root, self.home, self.cache, sys.base_prefix, sys.prefix),
            *(*self.writable, *self.rules.places.additional, *self.package_paths),
            *(*variables.get("PATH", "").split(":"), *named),
        )
        return [os.path.normpath(path) for path in paths if path.startswith("/")]

    @property
    def warnings(self) -> list[str]:
        if self.writes_project and os.getuid() == 0 and os.stat(self.root).st_uid != 0:
            return [
                "Another account owns the project, and root has no special rights in the sandbox. "
                "For commands to write there, run Sayso as that account."
            ]
        return []

    def summary(self) -> dict[str, str]:
        """Describe the profile for a card, as one line for each heading."""

        def listed(*entries: str, otherwise: str = "nothing more") -> str:
            return ", ".join(dict.fromkeys(entries)) or otherwise

        def rule_texts(kind: RuleKind) -> list[str]:
            return [rule.text for rule in self.deny_rules(kind)]

        project = ["the project"] if self.writes_project else []
        hosts = listed(*self.allowed_hosts, otherwise="no host")
        hosts += f"; never {listed(*self.denied_hosts)}" if self.denied_hosts else ""
        if private := self.config.network.allow_private:
            hosts += f"; private addresses for {listed(*private)}"
        return {
            "Writes": listed(*project, *self.writable, "its scratch and cache"),
            "Network": hosts if self.network == "domains" else self.network,
            "Read-only": listed(*self.deny_write, *rule_texts(RuleKind.EDIT)),
            "Hidden": listed(*self.deny_read, *rule_texts(RuleKind.READ)),
            "Shown": listed(*self.config.filesystem.allow_read),
        }
