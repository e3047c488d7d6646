"""Reads what the settings of pip, uv and npm say about mirrors, certificates and proxies.

The account's own settings are trusted as the operator's config is. A project's files, and any
other file that a command can have written, only tell the model which hosts to ask for.
"""

import configparser
import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap
from urllib.parse import urlsplit

from sayso.domain.paths import is_under
from sayso.policy.hosts import parse_host_pattern
from sayso.policy.path_patterns import expand_home
from sayso.sandbox.profile import Profile, env_with_safe_path
from sayso.sandbox.repositories import read_small_file
from sayso.sandbox.toolchains import symlinks_in_path

Values = dict[str, str]
"""Settings by key, in lower case and with hyphens. A list's items are joined by spaces."""

PROJECT_FILES = (
    *(("pip", name) for name in ("requirements.txt", "requirements-dev.txt", ".venv/pip.conf")),
    *(("uv", name) for name in ("pyproject.toml", "uv.toml")),
    ("npm", ".npmrc"),
)

_PREFIXES = {"pip": "pip_", "uv": "uv_", "npm": "npm_config_"}
_SOURCE_KEY = re.compile(r"(extra-)?index(-url)?|default-index|find-links|(@.*:)?registry")
_MAIN_INDEX_KEYS = ("index-url", "default-index", "registry")
# A client's certificate holds a private key, so it is not among these.
_FILE_KEYS = ("cert", "cafile")
_REQUIREMENTS_OPTIONS = {
    "index-url": "--index-url|-i",
    "extra-index-url": "--extra-index-url",
    "find-links": "--find-links|-f",
}
_PROXY_SETTING = re.compile(
    rb"^[ \t]*(?:https?|no)?[-_]?proxy(?:\[\])?[ \t]*[=:][ \t]*(?:\[[^\]]*\])?[^\n]*\n?",
    re.I | re.M,
)


@dataclass(frozen=True)
class Mirror:
    """A package index or registry on the network."""

    host: str
    """In the form that `allow_hosts` takes, with a port if it is not the usual one."""
    port: int
    has_login: bool
    is_extra: bool
    """Whether it is used beside the tool's main index, and not in its place."""


@dataclass(frozen=True)
class ToolSettings:
    """The settings of one package manager."""

    tool: str
    values: Values

    @property
    def sources(self) -> list[tuple[str, str]]:
        """Each address or folder from which it gets packages, after the key that names it."""
        return [
            (key, re.sub(r"^[\w.-]+=", "", word))  # In uv's variables, a name can come first.
            for key, text in self.values.items()
            if _SOURCE_KEY.fullmatch(key)
            for word in text.split()
        ]

    @property
    def mirrors(self) -> list[Mirror]:
        return list(filter(None, starmap(self._mirror_at, self.sources)))

    def _mirror_at(self, key: str, address: str) -> Mirror | None:
        try:
            url = urlsplit(address)
            usual_port = {"http": 80, "https": 443}[url.scheme]
            port = url.port or usual_port
        except (KeyError, ValueError):
            return None
        name = url.hostname or ""
        name = f"[{name}]" if ":" in name else name
        host = parse_host_pattern(name if port == usual_port else f"{name}:{port}")
        # In a login with an unescaped slash, the user's name or token would be read as the host.
        has_broken_login = re.search(r"[^/]@", url.path + url.query + url.fragment)
        if host is None or "*" in host or has_broken_login:
            return None
        has_login = "@" in url.netloc or any(each.startswith(f"//{host}/") for each in self.values)
        return Mirror(host, port, has_login, is_extra=key not in _MAIN_INDEX_KEYS)

    def proxy(self, scheme: str) -> str | None:
        address = self.values.get(f"{scheme}-proxy") or self.values.get("proxy")
        return None if address in ("null", "false") else address or None

    @property
    def no_proxy(self) -> str:
        return ",".join((self.values.get("noproxy") or self.values.get("no-proxy", "")).split())


def account_files(profile: Profile) -> list[tuple[str, str]]:
    """List each tool with a file that it reads outside a project. A later file overrides."""
    home, variables = profile.home, profile.environment.variables
    system = (profile.environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    pip, uv, npm = (_from_variables(tool, variables.items()) for tool in _PREFIXES)
    node = shutil.which("node", path=env_with_safe_path(profile.environment, profile.root)["PATH"])
    beside_node = node and os.path.realpath(f"{os.path.realpath(node)}/../../etc/npmrc")
    files = {
        "pip": [
            *(f"{folder}/pip/pip.conf" for folder in system),
            *("/etc/pip.conf", f"{home}/.pip/pip.conf", profile.in_home(".config/pip/pip.conf")),
            pip.get("config-file"),
        ],
        "uv": [
            *("/etc/uv/uv.toml", *(f"{folder}/uv/uv.toml" for folder in system)),
            *(profile.in_home(".config/uv/uv.toml"), uv.get("config-file")),
        ],
        "npm": [
            *("/etc/npmrc", npm.get("globalconfig") or beside_node),
            npm.get("userconfig") or f"{home}/.npmrc",
        ],
    }
    listed = ((tool, path) for tool, paths in files.items() for path in paths if path)
    return [(tool, path) for tool, path in listed if path.startswith("/") and os.path.isfile(path)]


def account_settings(profile: Profile, *, with_untrusted: bool = False) -> list[ToolSettings]:
    """Read the server's variables and its account's files, less those that a command can write."""
    files = account_files(profile)
    return _read_all(files if with_untrusted else _trusted(files, profile), profile)


def account_mirrors(profile: Profile) -> list[Mirror]:
    return [mirror for settings in account_settings(profile) for mirror in settings.mirrors]


def package_paths(profile: Profile) -> tuple[str, ...]:
    """List the account's settings files, and the certificates and other paths in them."""
    files = _trusted(account_files(profile), profile)
    named = [path for _, path in files]
    for settings in _read_all(files, profile):
        named += (settings.values.get(key, "") for key in _FILE_KEYS)
        named += settings.values.get("constraint", "").split()
        named += (source.removeprefix("file://") for _, source in settings.sources)

    def can_show(path: str) -> bool:
        is_present = path.startswith("/") and os.path.exists(path)
        return is_present and not is_under(profile.home, os.path.realpath(path))

    paths = dict.fromkeys(expand_home(text, profile.home) for text in named)
    return tuple(map(os.path.normpath, filter(can_show, paths)))


def _trusted(files: list[tuple[str, str]], profile: Profile) -> list[tuple[str, str]]:
    def is_writable(path: str) -> bool:
        places = (*symlinks_in_path(path), os.path.realpath(path))
        return any(map(profile.is_command_writable, places))

    return [(tool, path) for tool, path in files if not is_writable(path)]


def _read_all(files: list[tuple[str, str]], profile: Profile) -> list[ToolSettings]:
    merged: dict[str, Values] = {tool: {} for tool in _PREFIXES}
    for tool, path in files:
        merged[tool] |= parse_settings(tool, path, read_small_file(path)).values
    for tool, values in merged.items():
        values |= _from_variables(tool, profile.environment.variables.items())
    return list(starmap(ToolSettings, merged.items()))


def without_proxies(settings: bytes) -> bytes:
    """A settings file's content without its proxy, which would replace the sandbox's own."""
    return _PROXY_SETTING.sub(b"", settings)


def parse_settings(tool: str, name: str, content: bytes) -> ToolSettings:
    """Read one file. A malformed one gives no settings, and the tool itself will report it."""
    text = content.decode("utf-8-sig", errors="replace")
    try:
        if name.endswith(".txt"):
            values = _parse_requirements(text)
        elif tool == "uv":
            values = _parse_uv(text, is_pyproject=name.endswith("pyproject.toml"))
        else:
            values = _parse_pip(text) if tool == "pip" else _parse_npm(text)
    except (configparser.Error, tomllib.TOMLDecodeError, RecursionError):
        values = {}
    return ToolSettings(tool, values)


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _from_variables(tool: str, variables: Iterable[tuple[str, str]]) -> Values:
    prefix = _PREFIXES[tool]
    return {
        _key(name[len(prefix) :]): value.strip()
        for name, value in variables
        if name.lower().startswith(prefix) and value.strip()
    }


def _parse_pip(text: str) -> Values:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    sections = filter(parser.has_section, ("global", "download", "install"))
    return {_key(key): value for section in sections for key, value in parser.items(section)}


def _parse_requirements(text: str) -> Values:
    return {
        key: " ".join(re.findall(rf"^[ \t]*(?:{option})[ \t=]+(\S+)", text, re.M))
        for key, option in _REQUIREMENTS_OPTIONS.items()
    }


def _parse_npm(text: str) -> Values:
    pairs = (line.partition("=") for line in text.splitlines())
    return {
        _key(key.strip()): re.sub(r"\s[#;].*", "", value).strip().strip("\"'")
        for key, equals, value in pairs
        if equals and not key.lstrip().startswith(("#", ";"))
    }


def _parse_uv(text: str, *, is_pyproject: bool) -> Values:
    table = tomllib.loads(text)
    if is_pyproject:
        table = _table_in(_table_in(table, "tool"), "uv")
    words: dict[str, list[str]] = defaultdict(list)
    # `uv pip` has a table of its own, and the other commands still use the outer one.
    for key, value in (*table.items(), *_table_in(table, "pip").items()):
        for item in value if isinstance(value, list) else [value]:
            index = item if isinstance(item, dict) else {"url": item}
            name = "default-index" if key == "index" and index.get("default") else key
            if isinstance(word := index.get("url"), str):
                words[name].append(word)
    return {key: " ".join(each) for key, each in words.items()}


def _table_in(table: dict[str, object], name: str) -> dict[str, object]:
    inner = table.get(name)
    return inner if isinstance(inner, dict) else {}
