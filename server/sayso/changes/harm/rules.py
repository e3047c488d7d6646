"""Applies `Edit` rules to the paths that a command changed, and proposes new ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from sayso.changes.harm.findings import Finding, HarmKind, common_folder
from sayso.domain.errors import Invalid
from sayso.domain.paths import path_below
from sayso.domain.values import storable
from sayso.policy.deny_ask_rules import rule_verdict
from sayso.policy.footprint import Target
from sayso.policy.protected import why_protected
from sayso.policy.rules import EDIT_TOOLS, Rule, RuleKind, parse_generated_rule
from sayso.policy.ruleset import Rules

_MAX_PROPOSALS = 5
_WILDCARD = re.compile(r"[*?\[]")


def why_guarded(path: str, rules: Rules) -> str | None:
    """Say why any change to a path needs a review: it is protected, or a rule asks for it."""
    target = Target(path, path)
    bare = rules.named(RuleKind.WHOLE, EDIT_TOOLS[:1], restricting=True)
    restricting = (
        *rules.for_path(RuleKind.EDIT, target, restricting=True),
        *(rule for rule in bare if set(EDIT_TOOLS) <= set(rule.tools)),
    )
    return rule_verdict(restricting[0]).reason if restricting else why_protected(target, rules)


def is_allowed(path: str, rules: Rules) -> bool:
    """Whether an allow rule names this file, or a folder in the project that holds it."""
    matching = rules.for_path(RuleKind.EDIT, Target(path, path), restricting=False)
    return any(_is_narrow(rule, path, rules) for rule in matching)


def _is_narrow(rule: Rule, path: str, rules: Rules) -> bool:
    """People write `Edit(**)` or `Edit(*.py)` to allow editing, and not to allow losing files."""
    root = path.removesuffix(rules.places.from_root(path) or "").rstrip("/")
    if rule.path is None or rule.path.matches(root, rules.places):
        return False
    last_name = rule.path.written.removesuffix("/**").rstrip("/").rpartition("/")[2]
    starts = rule.path.starts(rules.places)
    is_below_root = any(path_below(root, start) for start, _ in starts)
    return is_below_root or not _WILDCARD.search(re.sub(r"\[.\]", "", last_name))


def propose_edit_rules(
    findings: Sequence[Finding], rules: Rules, is_ignored: Callable[[str], bool]
) -> list[str]:
    """Return a few allow rules that together would have stopped this card, or none."""
    if rules.managed_allows_only or not all(each.kind.can_be_allowed for each in findings):
        return []

    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in dict.fromkeys(finding.path for finding in findings):
        inside = rules.places.from_root(path) or ""
        groups[path.removesuffix(inside), inside.partition("/")[0]].append(path)
    if len(groups) > _MAX_PROPOSALS:
        return []

    proposals = []
    for (root, _), paths in groups.items():
        folder = common_folder(paths)
        # One lost source file is no reason to give up its neighbours. Outputs come in new names.
        is_whole_folder = len(paths) > 1 or (path_below(root, folder) and is_ignored(folder))
        named = _as_pattern(folder, rules) + "/**" if is_whole_folder else None
        proposals.append(storable(f"Edit({named or _as_pattern(paths[0], rules)})"))
    return proposals if _would_allow(proposals, findings, rules) else []


def _as_pattern(path: str, rules: Rules) -> str:
    inside = path_below(rules.places.project, path) if rules.places.project else None
    return _WILDCARD.sub(r"[\g<0>]", f"/{inside or path}")


def _would_allow(proposals: list[str], findings: Sequence[Finding], rules: Rules) -> bool:
    try:
        added = tuple(map(parse_generated_rule, proposals))
    except Invalid:
        return False
    in_force = replace(rules, rules=added)
    return all(is_allowed(finding.path, in_force) for finding in findings)


def over_limit(paths: Sequence[str], limit: int) -> list[Finding]:
    """Return a finding for each of these changed files, if there are too many."""
    reason = f"It is one of {len(paths):,} changed files, and `limits.review_files` is {limit:,}."
    return [Finding(path, HarmKind.TOO_MANY, reason) for path in paths if len(paths) > limit]
