"""The rules and mode in a settings file: Sayso's own, Claude Code's or Qwen Code's."""

import difflib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sayso.config.auto_mode import AutoMode
from sayso.config.document import Document, KeyPath, read_document
from sayso.domain import limits
from sayso.domain.errors import ConfigError, Invalid, suggest
from sayso.domain.modes import Mode, find_mode, mode_help
from sayso.domain.shapes import quoted
from sayso.domain.verdicts import Policy
from sayso.policy.rules import Rule, apply_exceptions, parse_rule
from sayso.policy.tool_names import ToolNames

LISTS = {"allow": Policy.AUTO, "ask": Policy.ASK, "deny": Policy.DENY}
SWITCHES = (
    "allowReadOnlyCommands",
    "allowBypassPermissionsMode",
    "disableBypassPermissionsMode",
    "disableAutoMode",
)
PERMISSION_KEYS = (*LISTS, "defaultMode", "additionalDirectories", "autoMode", *SWITCHES)
MANAGED_ONLY = "allowManagedPermissionRulesOnly"
LIMIT_KEYS = ("permissions", "tools", "coreTools", "excludeTools", "sandbox")
"""The top-level keys under which a project's file can deny something."""

_OLDER_LISTS: dict[KeyPath, Policy] = {
    **dict.fromkeys([("tools", "allowed"), ("allowedTools",)], Policy.AUTO),
    **dict.fromkeys([("tools", "exclude"), ("excludeTools",)], Policy.DENY),
}
_READ_ELSEWHERE = {"permissions", "tools", "mcpServers", "$schema", "$version", "coreTools"}
_READ_ELSEWHERE |= {"allowedTools", "excludeTools", "approvalMode", "sandbox"}
_READ_ELSEWHERE |= {"hooks", "disableAllHooks", "mcp", "disabledMcpjsonServers"}
FENCES = {"denyRead": "filesystem", "denyWrite": "filesystem", "deniedDomains": "network"}
_FORBIDDING = re.compile(r"den(y|ied)|disallow|block|forbid|exclude|reject|^ask$", re.I)


@dataclass(eq=False)
class PermissionFile:
    source: str
    rules: list[Rule] = field(default_factory=list)
    only: list[Rule] | None = None
    mode: Mode | None = None
    additional: list[str] = field(default_factory=list)
    switches: dict[str, bool] = field(default_factory=dict)
    auto_mode: AutoMode | None = None
    sandbox_denies: list[tuple[str, str]] = field(default_factory=list)
    """Entries for the sandbox's deny lists, as (key, entry)."""
    warnings: list[str] = field(default_factory=list)
    """What was left out without harm."""
    errors: list[ConfigError] = field(default_factory=list)
    """What was left out and may have been meant to forbid something."""


def load_strict_permissions(
    path: Path, source: str, tool_names: ToolNames, *, managed: bool = False
) -> PermissionFile:
    """For the operator's and the managed file, where any mistake is an error."""
    document = read_document(path)
    file = _Reader(document, source, tool_names, strict=True).read()
    if managed and not file.errors:
        for key, value in document.value.items():
            if key == MANAGED_ONLY and isinstance(value, bool):
                file.switches[key] = value
            elif key != "permissions":
                help = f"a managed file holds `permissions`, and `{MANAGED_ONLY}`: true or false"
                raise document.error((key,), f"{quoted(key)} cannot be used here", help)
    if file.errors:
        raise file.errors[0]
    return file


def read_permissions(document: Document, source: str, tool_names: ToolNames) -> PermissionFile:
    """For a file that another product may own. Nothing in it is passed over in silence."""
    return _Reader(document, source, tool_names, strict=False).read()


def _forbids(key: object, value: object) -> bool:
    name = str(key)
    if value and (
        _FORBIDDING.search(name)
        or difflib.get_close_matches(name.lower(), ["deny", "ask"], 1, 0.66)
    ):
        return True
    if isinstance(value, dict):
        return any(_forbids(*pair) for pair in value.items())
    return any(_forbids("", item) for item in value) if isinstance(value, list) else value == "deny"


def _is_entry(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


class _Reader:
    def __init__(
        self, document: Document, source: str, tool_names: ToolNames, *, strict: bool
    ) -> None:
        self._document = document
        self._tool_names = tool_names
        self._strict = strict
        self._file = PermissionFile(source)
        # Qwen Code takes `Bash(git push)` for a prefix, so a deny written for it must be one here.
        self._is_qwen = ".qwen" in document.path.parts

    def read(self) -> PermissionFile:
        top = self._document.value
        if not isinstance(top, dict) or not isinstance(self._at(("permissions",)) or {}, dict):
            self._flaw(("permissions",), "this is not a set of keys with values", None, grave=True)
            return self._file

        for key, value in (top.get("permissions") or {}).items():
            if value is not None:
                self._key(key, value)
        if not self._strict:
            self._sandbox(top.get("sandbox"))
            self._older_keys(top)
        return self._file

    def _at(self, place: KeyPath) -> Any:
        value = self._document.value
        for key in place:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _flaw(self, place: KeyPath, problem: str, help: str | None, *, grave: bool = False) -> None:
        error = self._document.error(place, problem, help)
        if grave or self._strict:
            self._file.errors.append(error)
        else:
            self._file.warnings.append(str(error).replace("\nhelp: ", "; "))

    def _key(self, key: str, value: Any) -> None:
        place = ("permissions", key)
        if key in LISTS:
            self._file.rules += self._rules(
                place, LISTS[key], prefixes=self._is_qwen and key != "allow"
            )
        elif key == "defaultMode":
            self._mode(place)
        elif key == "additionalDirectories":
            if isinstance(value, list) and all(
                isinstance(v, str) and v and "\0" not in v for v in value
            ):
                self._file.additional = value
            else:
                self._flaw(place, f"{quoted(value)} is not a list of folders", None)
        elif key == "autoMode" and not self._strict:
            self._flaw(place, "`autoMode` is read only from sayso.yaml", None)
        elif key == "autoMode":
            self._file.auto_mode = self._document.validate(AutoMode, value, place)
        elif key in SWITCHES:
            if isinstance(value, bool) or (value == "disable" and key.startswith("disable")):
                self._file.switches[key] = bool(value)
            else:
                self._flaw(place, f"{quoted(value)} is not valid", "write true or false")
        elif _forbids(key, value):
            problem = f"`permissions.{key}` is not a known key, and what it forbids would be lost"
            self._flaw(
                place,
                problem,
                "write it under `deny`, like `Bash(rm *)` or `Read(.env)`",
                grave=True,
            )
        else:
            self._flaw(
                place, f"`permissions.{key}` is not a known key", suggest(key, PERMISSION_KEYS)
            )

    def _sandbox(self, block: object) -> None:
        """A project can add to the deny lists, and nothing else."""
        for key, section in FENCES.items():
            entries = self._at(place := ("sandbox", section, key)) or []
            if isinstance(entries, list) and all(map(_is_entry, entries)):
                self._file.sandbox_denies += [(key, entry) for entry in entries[: limits.RULES]]
            else:
                self._flaw(place, f"`{key}` is not a list of names", None, grave=True)
        for section, value in block.items() if isinstance(block, dict) else ():
            for key in value if isinstance(value, dict) else [section]:
                if FENCES.get(key) != section:
                    problem = (
                        f"{quoted(key)} is not used, since a project cannot set up the sandbox"
                    )
                    self._flaw(
                        ("sandbox", section, key), problem, "the operator can, in sayso.yaml"
                    )

    def _older_keys(self, top: dict[str, Any]) -> None:
        for place, policy in _OLDER_LISTS.items():
            self._file.rules += self._rules(place, policy, prefixes=True)
        for place in (("tools", "core"), ("coreTools",)):
            if self._at(place):
                self._file.only = self._rules(place, Policy.AUTO, prefixes=True)
        for place in (("tools", "approvalMode"), ("approvalMode",)):
            if self._at(place) is not None and not self._file.mode:
                self._mode(place)

        policies = top.get("tool_policies")
        for name, policy in policies.items() if isinstance(policies, dict) else ():
            problem = f"`tool_policies` is not read here; put {quoted(name)} under `permissions`"
            self._flaw(("tool_policies", name), problem, None, grave=policy != "auto")
        for key in top.keys() - _READ_ELSEWHERE - {"tool_policies"}:
            misplaced = key in LISTS or bool(
                difflib.get_close_matches(key.lower(), ["permissions"], 1, 0.8)
            )
            help = "rules go under `permissions`" if misplaced else None
            self._flaw(
                (key,),
                f"{quoted(key)} is not used",
                help,
                grave=misplaced and _forbids(key, top[key]),
            )
        self._file.warnings.sort()

    def _mode(self, place: KeyPath) -> None:
        value = self._at(place)
        self._file.mode = find_mode(value)
        if self._file.mode is None:
            self._flaw(place, f"{quoted(value)} is not a mode", mode_help(value), grave=True)

    def _rules(self, place: KeyPath, policy: Policy, *, prefixes: bool) -> list[Rule]:
        written, grave = self._at(place), policy is not Policy.AUTO
        if written is None:
            return []
        if not isinstance(written, list) or len(written) > limits.RULES:
            problem = f"`{place[-1]}` is not a list of at most {limits.RULES:,} rules"
            self._flaw(place, problem, 'write it like ["Bash(pytest *)"]', grave=grave)
            return []

        rules = []
        for index, text in enumerate(written):
            try:
                rule = parse_rule(text, policy, self._file.source, self._tool_names)
                if prefixes and rule.segments and rule.segments[-1].is_exact:
                    wider = parse_rule(
                        f"{rule.text[:-1]} *)", policy, rule.source, self._tool_names
                    )
                    rule = replace(wider, text=rule.text)
            except Invalid as error:
                self._flaw((*place, index), error.problem, error.help, grave=grave)
                continue
            if grave and not rule.tools and is_misspelt(rule, self._tool_names):
                self._flaw((*place, index), f"`{rule.text}`: {rule.warning}", None, grave=True)
            else:
                rules.append(rule)
        return apply_exceptions(rules)


def is_misspelt(rule: Rule, tool_names: ToolNames) -> bool:
    """A slip in one of our tools' names, as against a tool of another product."""
    name = rule.text.partition("(")[0].strip().lower()
    near = difflib.get_close_matches(name, tool_names.lower_names, 1, 0.74)
    return bool(near) and abs(len(near[0]) - len(name)) <= 1 and name not in ("skill", "todoread")
