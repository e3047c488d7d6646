"""Merges the scopes: every scope's rules hold, and for a single value the highest scope wins."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from sayso.config.auto_mode import AutoMode
from sayso.config.document import read_document
from sayso.config.environment import Environment
from sayso.config.hooks import Hook, HookFile, read_hooks
from sayso.config.operator import OperatorConfig
from sayso.config.permissions import MANAGED_ONLY, PermissionFile, load_strict_permissions
from sayso.config.watched import WatchedFile
from sayso.domain.errors import ConfigError
from sayso.domain.modes import Mode, find_mode
from sayso.domain.settings import Permissions, Settings
from sayso.domain.verdicts import Policy
from sayso.policy.path_patterns import PathRoots, expand_home
from sayso.policy.rules import Rule, RuleKind, apply_exceptions, parse_rule
from sayso.policy.ruleset import BUILT_IN, CONVERSATION_SETTINGS, OPERATOR_CONFIG, Rules
from sayso.policy.strictness import restrictions_only
from sayso.policy.tool_names import ToolNames

MANAGED = "the managed settings"
_BARS = {Mode.AUTO: "disableAutoMode", Mode.BYPASS: "disableBypassPermissionsMode"}

ScopedRule = tuple[str, Policy, str]
"""A rule's text, policy and source."""


@dataclass(frozen=True)
class ProjectScope:
    root: str
    files: tuple[PermissionFile, ...]
    """Local files first."""
    trusted: bool
    protected: frozenset[str]
    hooks: tuple[Hook, ...] = field(default=(), compare=False)
    """Those that may run, and those that cannot and so count as failing."""


def parse_permissions(permissions: Permissions, source: str, tool_names: ToolNames) -> list[Rule]:
    lists = (
        [parse_rule(t, policy, source, tool_names) for t in texts]
        for policy, texts in permissions.lists().items()
    )
    return [rule for rules in lists for rule in apply_exceptions(rules)]


def _opens_network(rule: Rule) -> bool:
    return rule.kind is RuleKind.NETWORK and rule.policy is Policy.AUTO


def _load_hooks(path: Path, tool_names: ToolNames) -> HookFile:
    file = read_hooks(read_document(path), OPERATOR_CONFIG, tool_names)
    if file.errors:
        raise file.errors[0]
    return file


class Scopes:
    def __init__(
        self, environment: Environment, config: WatchedFile[OperatorConfig], tool_names: ToolNames
    ) -> None:
        self.environment = environment
        self.config = config
        self.tool_names = tool_names
        self.operator = config.also(
            partial(load_strict_permissions, tool_names=tool_names, source=OPERATOR_CONFIG)
        )
        load_managed = partial(
            load_strict_permissions, tool_names=tool_names, source=MANAGED, managed=True
        )
        self.managed = WatchedFile(environment.managed_file, load_managed)
        self.hooks = config.also(partial(_load_hooks, tool_names=tool_names))
        self._other_files: list[WatchedFile[Any]] = []
        self._remembered = lru_cache(64)(self._merge)

        for mode, source in self._modes(None, (), (self.operator.current,), self.managed.current):
            if why := self.why_unavailable(mode):
                if source == OPERATOR_CONFIG and self.managed.current.switches.get(
                    _BARS.get(mode, "")
                ):
                    continue  # overruled, which is no mistake of the operator's
                raise ConfigError(f"{source} chooses the {mode} mode", why)

    def watch(self, file: WatchedFile[Any]) -> None:
        """Adds another file that holds limits, so that calls ask while it has a mistake."""
        self._other_files.append(file)

    @property
    def errors(self) -> dict[str, ConfigError]:
        """Mistakes made since the start in sayso.yaml and the managed file, by source."""
        found = {OPERATOR_CONFIG: self.config.error, MANAGED: self.managed.error}
        return {source: error for source, error in found.items() if error}

    @property
    def auto_mode(self) -> AutoMode:
        files = (self.managed.current, self.operator.current)
        return AutoMode.joined([file.auto_mode for file in files if file.auto_mode])

    def why_unavailable(self, mode: Mode) -> str | None:
        switch = _BARS.get(mode, "")
        files = (self.managed.current, self.operator.current)
        if barring := next((file for file in files if file.switches.get(switch)), None):
            return f"it is switched off in {barring.source}"
        if mode is Mode.BYPASS and not any(
            f.switches.get("allowBypassPermissionsMode") for f in files
        ):
            return "the operator must set permissions.allowBypassPermissionsMode in sayso.yaml"
        return None

    def rules(
        self,
        settings: Settings,
        project: ProjectScope | None,
        saved: tuple[ScopedRule, ...] = (),
        proposed: PermissionFile | None = None,
        *,
        may_only_tighten: bool = False,
    ) -> Rules:
        settings = restrictions_only(settings) if may_only_tighten else settings
        own = settings.model_dump_json(exclude={"instructions"})
        defaults = tuple(self.config.current.tool_policies.items())
        operator = (proposed, self.operator.current) if proposed else (self.operator.current,)
        managed = self.managed.current
        broken = (*self.errors, *(file.path.name for file in self._other_files if file.error))
        return self._remembered(
            own, project, saved, operator, managed, defaults, broken, may_only_tighten
        )

    def _merge(
        self,
        own: str,
        project: ProjectScope | None,
        saved: tuple[ScopedRule, ...],
        operator: tuple[PermissionFile, ...],
        managed: PermissionFile,
        defaults: tuple[tuple[str, Policy], ...],
        broken: tuple[str, ...],
        may_only_tighten: bool,
    ) -> Rules:
        settings = Settings.model_validate_json(own)
        theirs = project.files if project else ()
        trusted = theirs if project and project.trusted else ()
        only_managed = managed.switches.get(MANAGED_ONLY, False)

        others = [
            *parse_permissions(settings.permissions, CONVERSATION_SETTINGS, self.tool_names),
            *(parse_rule(*rule, self.tool_names) for rule in saved),
        ]
        # Not even a trusted project opens the sandbox's network.
        others += [rule for file in trusted for rule in file.rules if not _opens_network(rule)]
        others += [rule for file in operator for rule in file.rules]
        allowing = [] if only_managed else others
        carve_outs = tuple(
            pattern
            for rule in (*managed.rules, *allowing)
            if rule.kind is RuleKind.READ and rule.policy is not Policy.AUTO
            if not (may_only_tighten and rule.source == CONVERSATION_SETTINGS)
            for pattern in rule.exceptions
        )
        if not trusted:  # a stranger's file can only tighten
            others += [
                rule for file in theirs for rule in file.rules if rule.policy is not Policy.AUTO
            ]
        kept = [rule for rule in others if not (only_managed and rule.policy is Policy.AUTO)]

        def mode_with(own_choice: str | None) -> tuple[Mode, str]:
            modes = self._modes(own_choice, trusted, operator, managed)
            usable = ((mode, source) for mode, source in modes if not self.why_unavailable(mode))
            return next(usable, (Mode.STANDARD, BUILT_IN))

        given = mode_with(None)[0]
        may_choose = not (may_only_tighten and given in (Mode.PLAN, Mode.DONT_ASK))
        mode, mode_source = mode_with(settings.mode if may_choose else None)
        deciding = (managed,) if only_managed else (managed, *trusted, *operator)
        reading = next(
            (file for file in deciding if "allowReadOnlyCommands" in file.switches), None
        )

        return Rules(
            rules=(*managed.rules, *kept),
            conversation=settings.tool_policies,
            operator=dict(defaults),
            mode=mode,
            mode_source=mode_source,
            configured_mode=given,
            mode_is_fixed=mode_source in (MANAGED, "--mode", "SAYSO_MODE"),
            read_only_commands=reading.source
            if reading and reading.switches["allowReadOnlyCommands"]
            else None,
            places=self._places(project, (managed, *trusted, *operator)),
            malformed_files=(*broken, *(file.source for file in theirs if file.errors)),
            protected=project.protected if project else frozenset(),
            only=tuple(
                (f.source, tuple(f.only)) for f in (*theirs, *operator) if f.only is not None
            ),
            carve_outs=carve_outs,
            managed_allows_only=only_managed,
            may_only_tighten=may_only_tighten,
            mode_only_tightens=may_only_tighten and given is Mode.STANDARD,
            operator_folders=self._places(project, (managed, *operator)).additional,
            sandbox_denies=tuple(fence for file in theirs for fence in file.sandbox_denies),
        )

    def _modes(
        self,
        conversation: str | None,
        project: Sequence[PermissionFile],
        operator: Sequence[PermissionFile],
        managed: PermissionFile,
    ) -> Iterator[tuple[Mode, str]]:
        if managed.mode:
            yield managed.mode, MANAGED
        if chosen := self.environment.chosen_mode:
            yield chosen
        if mode := find_mode(conversation):
            yield mode, CONVERSATION_SETTINGS
        for file in project:
            if file.mode and file.mode not in (Mode.AUTO, Mode.BYPASS):
                yield file.mode, file.source
        yield from ((file.mode, file.source) for file in operator if file.mode)

    def _places(self, project: ProjectScope | None, files: Sequence[PermissionFile]) -> PathRoots:
        home = self.environment.home
        if project is None:
            return PathRoots(None, home)
        written = (expand_home(f, home) for file in files for f in file.additional)
        additional = (os.path.realpath(os.path.join(project.root, folder)) for folder in written)
        return PathRoots(project.root, home, tuple(additional))
