"""What one conversation's commands may do, as the settings and rules say it."""

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from sayso.config.environment import Environment
from sayso.config.sandbox import SandboxConfig
from sayso.domain.verdicts import Policy
from sayso.policy.hosts import host_without_port, is_ip_address, matches_host, normalize_host
from sayso.policy.path_patterns import expand_home, path_below
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.ruleset import Rules

_XDG_FOLDERS = {
    ".config/": "XDG_CONFIG_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".local/state/": "XDG_STATE_HOME",
}
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)


def scratch_dir(environment: Environment, conversation_id: str) -> Path:
    return environment.sandbox_dir / "scratch" / conversation_id


def project_cache_dir(environment: Environment, root: str) -> Path:
    return environment.sandbox_dir / "caches" / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


def is_under(path: str, *folders: str) -> bool:
    return any(path_below(folder, path) is not None for folder in folders)


def env_with_safe_path(environment: Environment, *writable: str) -> dict[str, str]:
    """For a program that Sayso itself runs. A server that was started in a project's virtual
    environment has a PATH on which a command could put its own `git`."""

    @cache
    def is_exposed(path: str) -> bool:
        if not path.strip("/"):
            return False
        is_project = path in writable or project_cache_dir(environment, path).exists()
        return is_project or is_exposed(os.path.dirname(path))

    def is_safe(entry: str) -> bool:
        if not entry.startswith("/"):
            return False
        return not (is_exposed(str(Path(entry))) or is_exposed(os.path.realpath(entry)))

    kept = filter(is_safe, environment.variables.get("PATH", "").split(":"))
    return {**environment.variables, "PATH": ":".join([*kept, os.defpath])}


def summary_pins(summary: Mapping[str, str]) -> dict[str, str]:
    """A card pins each line of a profile's summary."""
    return {f"Sandbox, {name.lower()}": line for name, line in summary.items()}


@dataclass(frozen=True)
class Profile:
    root: str
    config: SandboxConfig
    rules: Rules
    environment: Environment
    conversation_id: str
    hosts: tuple[str, ...] = ()
    """Allowed for this one command."""
    readable_files: tuple[str, ...] = ()
    """Files in Sayso's own folders that this one command may read."""
    hidden_projects: tuple[str, ...] | None = ()
    """Other people's projects. None for an administrator."""
    other_projects: tuple[str, ...] = ()
    """The folders of all other projects. They are hidden, unless the operator opens them."""
    is_admin: bool = False
    """Whether the conversation's owner is an administrator."""

    @cached_property
    def home(self) -> str:
        return self.environment.home

    @cached_property
    def scratch(self) -> str:
        return str(scratch_dir(self.environment, self.conversation_id))

    @cached_property
    def cache(self) -> str:
        return str(project_cache_dir(self.environment, self.root))

    @property
    def writes_project(self) -> bool:
        return self.config.filesystem.mode == "workspace-write"

    @property
    def network(self) -> str:
        return self.config.network.mode

    def full(self, written: str) -> str:
        path = os.path.join(self.root, expand_home(written, self.home))
        return "/" + os.path.normpath(path).lstrip("/")

    def in_home(self, name: str) -> str:
        """The full path of a name in the home folder, which an XDG variable may have moved."""
        for usual, variable in _XDG_FOLDERS.items():
            if name.startswith(usual) and (moved := self.environment.get(variable)):
                return os.path.join(moved, name.removeprefix(usual))
        return f"{self.home}/{name}"

    def is_exposed(self, path: str) -> bool:
        """Whether a command, in this project or another, can have written at this real path."""
        # Commands in a project that holds the home folder can already read all of it.
        others = (folder for folder in self.other_projects if not is_under(self.home, folder))
        return is_under(path, self.root, *self.writable, *others)

    @cached_property
    def writable(self) -> list[str]:
        """Besides the project."""
        folders = self.rules.operator_folders if self.writes_project else ()
        return [*folders, *self.granted(self.config.filesystem.allow_write)]

    def granted(self, entries: list[str]) -> list[str]:
        """A command could have made a link wherever it can write, so none is followed there."""
        allowed = [self.full(entry) for entry in self.config.filesystem.allow_write]
        places = (self.root, *self.rules.operator_folders, *allowed)
        found = []
        for path in map(self.full, entries):
            above = min(
                (p for p in places if p != path and is_under(path, p)), key=len, default=None
            )
            real = os.path.realpath(path)
            if above is None or real == os.path.realpath(above) + path.removeprefix(above):
                found.append(real)
        return found

    def fenced(self, key: str, own: list[str]) -> list[str]:
        return [*own, *(entry for name, entry in self.rules.sandbox_denies if name == key)]

    @property
    def deny_read(self) -> list[str]:
        return self.fenced("denyRead", self.config.filesystem.deny_read)

    @property
    def deny_write(self) -> list[str]:
        return self.fenced("denyWrite", self.config.filesystem.deny_write)

    def denying(self, kind: RuleKind) -> list[Rule]:
        return [r for r in self.rules.of(kind, restricting=True) if r.policy is Policy.DENY]

    @cached_property
    def allowed_hosts(self) -> list[str]:
        saved = (rule.host for rule in self.rules.of(RuleKind.NETWORK, restricting=False))
        return sorted({*self.config.network.allowed_domains, *saved, *self.hosts})

    @cached_property
    def denied_hosts(self) -> list[str]:
        listed = self.fenced("deniedDomains", self.config.network.denied_domains)
        ruled = (
            rule.host for kind in (RuleKind.NETWORK, RuleKind.HOST) for rule in self.denying(kind)
        )
        return sorted({*map(normalize_host, listed), *ruled})

    def private_hosts(self, host: str, port: int) -> list[str]:
        """Only the operator opens these. A name's owner could point it at any address."""
        named = (e for e in self.config.network.allowed_domains if matches_host(e, host, port))
        plain = (
            name
            for name in map(host_without_port, named)
            if name == "localhost" or is_ip_address(name)
        )
        return [*self.config.network.allow_private, *plain]

    @cached_property
    def certificates(self) -> list[str]:
        """The files and folders of certificate authorities that the server's variables name."""
        variables = self.environment.variables
        return [variables[name] for name in _CERTIFICATE_VARIABLES if variables.get(name)]

    @cached_property
    def needed(self) -> list[str]:
        """What commands must go on seeing, though it lies in a folder that is replaced for them."""
        variables = self.environment.variables
        named = (value for name, value in variables.items() if "CERT" in name or "_CA" in name)
        paths = (
            *(self.root, self.home, self.cache, sys.base_prefix, sys.prefix),
            *(*self.writable, *self.rules.places.additional),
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
        def listed(*entries: str, otherwise: str = "nothing more") -> str:
            return ", ".join(dict.fromkeys(entries)) or otherwise

        writes = [*["the project"] * self.writes_project, *self.writable, "its scratch and cache"]
        hosts = listed(*self.allowed_hosts, otherwise="no host")
        hosts += f"; never {listed(*self.denied_hosts)}" if self.denied_hosts else ""
        if private := self.config.network.allow_private:
            hosts += f"; private addresses for {listed(*private)}"
        return {
            "Writes": listed(*writes),
            "Network": hosts if self.network == "domains" else self.network,
            "Read-only": listed(*self.deny_write, *(r.text for r in self.denying(RuleKind.EDIT))),
            "Hidden": listed(*self.deny_read, *(r.text for r in self.denying(RuleKind.READ))),
            "Shown": listed(*self.config.filesystem.allow_read),
        }
