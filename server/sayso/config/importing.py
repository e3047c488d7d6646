"""Copies a person's own Claude Code or Qwen Code settings into Sayso's files."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sayso.config.document import Document, read_document, text_of, without_json_tabs
from sayso.config.environment import Environment
from sayso.config.mcp import load_mcp_config, read_server, server_entries_in_settings
from sayso.config.mcp_filters import ServerFilter
from sayso.config.permissions import (
    FENCES,
    LISTS,
    PermissionFile,
    load_strict_permissions,
    read_permissions,
)
from sayso.domain.errors import ConfigError, NotFound
from sayso.domain.modes import Mode
from sayso.domain.verdicts import Policy
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.tool_names import ToolNames

IMPORT_SOURCES = {
    "claude": (".claude/settings.json", ".claude.json"),
    "qwen": (".qwen/settings.json",),
}


@dataclass
class Import:
    copied: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    texts: dict[Path, str] = field(default_factory=dict)

    def write(self) -> None:
        """Each file that changes is first copied to `.bak`."""
        for path, text in self.texts.items():
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                shutil.copy2(path, f"{path}.bak")
            # Private, since a server's entry may hold a key.
            descriptor, draft = tempfile.mkstemp(dir=path.parent)
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(draft, path)


def plan_import(products: list[str], environment: Environment, tool_names: ToolNames) -> Import:
    paths = [
        Path(environment.home, name) for product in products for name in IMPORT_SOURCES[product]
    ]
    if not (found := [path for path in paths if path.is_file()]):
        raise NotFound(f"There is nothing to import: {', '.join(map(str, paths))} do not exist.")

    plan = Import()
    settings, servers = environment.config_dir / "sayso.yaml", environment.config_dir / "mcp.yaml"
    load_strict_permissions(
        settings, "", tool_names
    )  # a file with a mistake in it is not rewritten
    names = set(load_mcp_config(servers, environment.variables))
    for document in map(read_document, found):
        if document.path.name == "settings.json":
            file = read_permissions(document, str(document.path), tool_names)
            _edit(plan, settings, lambda top, file=file: _add_permissions(top, file, plan))  # type: ignore[misc]
            if isinstance(document.value, dict) and document.value.get("hooks"):
                plan.left_out.append(f"{document.path}: `hooks`; paste them, each with a `dialect`")
        elif isinstance(document.value, dict) and document.value.get("projects"):
            plan.left_out.append(f"{document.path}: its settings for single projects")
        if new := _servers_in(document, names, environment, plan):
            _edit(plan, servers, lambda top, new=new: _add_servers(top, new))  # type: ignore[misc]
    return plan


def _edit(plan: Import, path: Path, change: Callable[[Any], None]) -> None:
    """Change a YAML file's content, and keep its comments."""
    before = plan.texts.get(path) or without_json_tabs(
        text_of(path.read_bytes() if path.exists() else b"")
    )
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    loaded = yaml.load(before)
    top = {} if loaded is None else loaded
    shape = repr(top)
    change(top)
    if repr(top) != shape:
        yaml.dump(top, output)
        kept = f"{before.rstrip()}\n\n".lstrip() if loaded is None else ""
        plan.texts[path] = kept + output.getvalue()


def _spellings(rule: Rule) -> list[str]:
    """The rule as sayso.yaml must write it to mean the same."""
    widened = rule.segments and not rule.segments[-1].is_exact and "*" not in rule.text
    family = "Read" if rule.kind is RuleKind.READ else "Edit"
    exceptions = [f"{family}(!{pattern.written})" for pattern in rule.exceptions]
    return [f"{rule.text[:-1]} *)" if widened else rule.text, *exceptions]


def _has_fence(top: Any, key: str, entry: str) -> bool:
    found = top
    for name in ("sandbox", FENCES[key], key):
        found = found.get(name) if isinstance(found, dict) else None
    return isinstance(found, list) and entry in found


def _add_permissions(top: Any, file: PermissionFile, plan: Import) -> None:
    plan.left_out += [*file.warnings, *(error.problem for error in file.errors)]
    if file.only is not None:
        plan.left_out.append(f"{file.source}: `tools.core`; deny the other tools by name")
    sandbox_denies = [
        (key, entry) for key, entry in file.sandbox_denies if not _has_fence(top, key, entry)
    ]
    for key, entry in sandbox_denies:
        plan.left_out.append(
            f"{file.source}: `{entry}` under `{key}`; paste the `sandbox` block, and import again"
        )
    loses_limits = bool(file.errors or sandbox_denies) or file.only is not None
    if loses_limits:
        plan.left_out.append(
            f"{file.source}: all that it allows, since some of its limits are lost"
        )

    block = top.get("permissions") or {}
    for key, policy in LISTS.items():
        had, new = list(block.get(key) or []), list[str]()
        for rule in (rule for rule in file.rules if rule.policy is policy):
            if rule.warning:
                plan.left_out.append(f"{file.source}: `{rule.text}`: {rule.warning}")
            elif (texts := _spellings(rule))[0] not in had + new and not (
                loses_limits and policy is Policy.AUTO
            ):
                new += texts
        if new:
            # In front, so that a `!` among them cannot carve anything out of the operator's own.
            block[key] = block.get(key) or []
            block[key][:0] = new
            plan.copied += [f"{key}: {text}" for text in new]

    if file.mode in (Mode.AUTO, Mode.BYPASS):
        plan.left_out.append(f"{file.source}: the {file.mode} mode, which you must choose yourself")
    values = {"additionalDirectories": file.additional, **file.switches}
    if file.mode and file.mode not in (Mode.AUTO, Mode.BYPASS):
        values["defaultMode"] = file.mode.value
    for key, value in values.items():
        if value and not loses_limits and block.get(key) is None:
            block[key] = value
            plan.copied.append(f"{key}: {value}")
        elif value and block.get(key) != value and not loses_limits:
            plan.left_out.append(f"{file.source}: `{key}`, which sayso.yaml already sets")
    if block:
        top["permissions"] = block


def _servers_in(
    document: Document, names: set[str], environment: Environment, plan: Import
) -> list[Any]:
    new = []
    plan.left_out += ServerFilter.read(document).warnings
    for place, written in server_entries_in_settings(document):
        try:
            name = read_server(document, place, written, environment.variables, Path()).entry.name
        except ConfigError as error:
            plan.left_out.append(f"the MCP server `{place[-1]}`: {error.problem}; {error.help}")
            continue
        if name in names:
            plan.left_out.append(f"the MCP server `{name}`, since mcp.yaml has one of that name")
        else:
            names.add(name)
            new.append(written)
            state = ", switched off" if written.get("enabled") is False else ""
            plan.copied.append(f"MCP server: {name}{state}")
    return new


def _add_servers(top: Any, servers: list[Any]) -> None:
    key = "mcpServers" if "mcpServers" in top else "servers"
    group = top[key] = top.get(key) or []
    for server in servers:
        if isinstance(group, list):
            group.append(server)
        else:
            group[server["name"]] = {k: v for k, v in server.items() if k != "name"}
