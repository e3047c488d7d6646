"""Reads a project's own settings files, which are untrusted until a user says otherwise."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso.config.document import Document, parse_document
from sayso.config.hooks import HookFile, read_hooks
from sayso.config.mcp import McpServer, read_server, server_entries, server_entries_in_settings
from sayso.config.mcp_filters import ServerFilter
from sayso.config.permissions import PermissionFile, read_permissions
from sayso.config.watched import file_stamp
from sayso.config.worktree import WorktreeSettings
from sayso.domain.errors import ConfigError
from sayso.domain.modes import Mode
from sayso.domain.values import strings_in
from sayso.policy.tool_names import ToolNames
from sayso.projects.last_good import LastGoodLimits
from sayso.sandbox.placeholders import is_placeholder

SETTINGS_FILES = (
    *(".sayso/settings.local.yaml", ".claude/settings.local.json", ".qwen/settings.local.json"),
    *(".sayso/settings.yaml", ".claude/settings.json", ".qwen/settings.json", ".mcp.json"),
)
_MAX_BYTES = 1024 * 1024
_MAX_WORDS = 2_000
_PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "QWEN_PROJECT_DIR", "workspaceFolder")


@dataclass
class ProjectSettings:
    """The content of a project's settings files. Trust applies to one value of `digest`."""

    files: list[PermissionFile] = field(default_factory=list)
    servers: dict[str, McpServer] = field(default_factory=dict)
    written_servers: dict[str, Any] = field(default_factory=dict)
    server_filters: list[ServerFilter] = field(default_factory=list)
    hooks: dict[str, Any] = field(default_factory=dict)
    hook_files: list[HookFile] = field(default_factory=list)
    named: list[str] = field(default_factory=list)
    """The files in the project that its hooks and servers name."""
    hook_paths: list[Path] = field(default_factory=list)
    """The paths that its hooks could name, including those that are missing."""
    worktree: WorktreeSettings | None = None
    worktree_warnings: list[str] = field(default_factory=list)
    digest: str = ""
    file_digests: dict[str, str] = field(default_factory=dict)
    """The hash of each settings file by its name, and of each named file by its path."""
    stamps: dict[Path, object] = field(default_factory=dict)

    def is_current(self) -> bool:
        return all(file_stamp(path) == stamp for path, stamp in self.stamps.items())


def read_project_settings(
    root: Path, variables: Mapping[str, str], last_good: LastGoodLimits, tool_names: ToolNames
) -> ProjectSettings:
    """Read every settings file. A broken one keeps the limits of its last good version."""
    settings = ProjectSettings()
    digest = hashlib.sha256()
    variables = {**variables, **dict.fromkeys(_PROJECT_VARIABLES, str(root))}
    for name in SETTINGS_FILES:
        settings.stamps[root / name] = file_stamp(root / name)
        if not os.path.lexists(root / name) or is_placeholder(str(root / name)):
            last_good.forget(root, name)
            continue
        try:
            data = _read(root, name)
            digest.update(f"{name}\0{len(data)}\0".encode() + data)
            settings.file_digests[name] = hashlib.sha256(data).hexdigest()
            if not data and last_good.has_limits(root, name):
                # A save that failed, or that is still under way, leaves an empty file.
                help = "to drop its rules, delete it or write {}"
                raise ConfigError(f"{name}: it is empty", help)
            document = parse_document(Path(name), data)
            file = _add_file(document, settings, root, variables, tool_names)
        except ConfigError as error:
            digest.update(f"{name}\0broken\0".encode())
            file = PermissionFile(name, errors=[error])
            settings.hook_files.append(last_good.redactors(root, name))
            settings.server_filters.append(ServerFilter(excluded=("*",)))  # It may have had one.
        if file.errors:
            last_good.restore(root, file)
        else:
            last_good.remember(root, document)
        settings.files.append(file)

    for name in list(settings.servers):
        if any(each.excludes(name) for each in settings.server_filters):
            del settings.servers[name], settings.written_servers[name]

    for path in _named_paths(root, [settings.hooks, settings.written_servers]):
        settings.stamps[path] = file_stamp(path)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            settings.named.append(str(path))
            with path.open("rb") as named:
                content = hashlib.file_digest(named, "sha256")
            digest.update(os.fsencode(path) + content.digest())
            settings.file_digests[str(path)] = content.hexdigest()
    settings.hook_paths = _named_paths(root, settings.hooks)
    settings.digest = digest.hexdigest()
    return settings


def _read(root: Path, name: str) -> bytes:
    path = Path(os.path.realpath(root / name))
    try:
        # An error quotes the file, which through a link could be any file on the machine.
        if not path.is_relative_to(root) or not path.is_file():
            raise ConfigError(f"{name}: it is not a file in the project", "make it a plain file")
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(f"{name}: it is over 1 MB", "shorten it")
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{name}: {error.strerror}", "make it a readable file") from None


def _add_file(
    document: Document,
    settings: ProjectSettings,
    root: Path,
    variables: Mapping[str, str],
    tool_names: ToolNames,
) -> PermissionFile:
    """Add one file's hooks and MCP servers to `settings`, and return its permissions."""
    name = str(document.path)
    only_servers = name == ".mcp.json"
    file = PermissionFile(name) if only_servers else read_permissions(document, name, tool_names)
    if file.mode in (Mode.AUTO, Mode.BYPASS):
        file.warnings.append(f"{name}: a project cannot choose the {file.mode} mode")
    if not only_servers:
        if isinstance(document.value, dict) and document.value.get("hooks"):
            settings.hooks[name] = _to_json(document.value["hooks"])
        hooks = read_hooks(document, name, tool_names, from_project=True)
        settings.hook_files.append(hooks)
        server_filter = ServerFilter.read(document)
        settings.server_filters.append(server_filter)
        file.warnings += [f"{error.problem}, so that hook cannot run" for error in hooks.errors]
        file.warnings += [*hooks.warnings, *server_filter.warnings]
        file.warnings += _add_worktree_settings(document, settings)

    try:
        entries = list((server_entries if only_servers else server_entries_in_settings)(document))
    except ConfigError as error:
        file.errors.append(error)
        return file
    for place, written in entries:
        try:
            server = read_server(document, place, written, variables, root)
        except ConfigError as error:
            file.warnings.append(f"{error.problem}, so that MCP server is left out")
            continue
        settings.servers.setdefault(server.entry.name, server)
        settings.written_servers.setdefault(server.entry.name, _to_json(written))
    return file


def _add_worktree_settings(document: Document, settings: ProjectSettings) -> list[str]:
    """Take the first file's `worktree` section, and return a warning if it has a mistake."""
    section = document.at(("worktree",))
    if not section or settings.worktree or settings.worktree_warnings:
        return []
    if document.path.parts[0] != ".sayso":
        return [f"{document.path}: `worktree` is read only from the files in .sayso"]
    try:
        settings.worktree = document.validate(WorktreeSettings, section, ("worktree",))
    except ConfigError as error:
        settings.worktree_warnings = [f"{error.problem}, so no set-up command runs"]
    return settings.worktree_warnings


def _to_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def _named_paths(root: Path, commands: Any) -> list[Path]:
    """Return every project path that a word of `commands` could name, even if it is missing."""
    words: set[str] = set()
    for text in strings_in(commands):
        text = re.sub(rf"\"?\$\{{?({'|'.join(_PROJECT_VARIABLES)})}}?\"?", ".", text)
        quoted = map("".join, re.findall(r"'([^']*)'|\"([^\"]*)\"", text))
        words |= {text, *quoted, *re.split(r"[\s;&|<>()='\"]+", text)}

    names = sorted(word for word in words if 0 < len(word) < 250 and word.isprintable())
    # A server's `cwd` may be any folder that is named, and `python -m server` names server.py.
    subfolders = [root / name for name in names if name != "." and os.path.isdir(root / name)]
    folders = [root, *subfolders[:4]]
    names = [*names, *(f"{name.replace('.', '/')}.py" for name in names)][:_MAX_WORDS]
    paths = (Path(os.path.normpath(folder / name)) for folder in folders for name in names)
    return sorted({path for path in paths if path.is_relative_to(root) and not os.path.isdir(path)})
