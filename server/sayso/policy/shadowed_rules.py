"""Finds rules that can never decide anything, because a stricter one covers all that they do."""

from collections.abc import Iterator
from dataclasses import replace

from sayso.policy.deny_matching import Match, match_words
from sayso.policy.footprint import Target, words_of
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.ruleset import Rules
from sayso.policy.wildcards import STAR

_ANY = "\ue000"  # This stands in for a wildcard, so that only another wildcard matches it.


def find_shadowed_rules(rules: Rules) -> Iterator[tuple[Rule, Rule]]:
    """Yield each shadowed rule, with the stricter rule that hides it."""
    for rule in rules.rules:
        if rule.tools and (winner := shadowing_rule(rule, rules)):
            yield rule, winner


def shadowing_rule(rule: Rule, rules: Rules) -> Rule | None:
    """Return the first stricter rule that covers all that `rule` does, if there is one."""
    stricter = (r for r in rules.rules if r.tools and r.policy.strictness > rule.policy.strictness)
    return next((other for other in stricter if _covers(other, rule, rules)), None)


def _covers(other: Rule, rule: Rule, rules: Rules) -> bool:
    if not all(other.names([tool.replace("*", _ANY)]) for tool in rule.tools):
        return False
    if other.kind is RuleKind.WHOLE:
        return True
    if other.kind is not rule.kind or other.exceptions:
        return False
    if rule.kind is RuleKind.HOST:
        return other.has_host(rule.host.replace("*", "any-name"))
    if rule.path:
        path = _absolute(rule.path.written.replace("*", _ANY), rules)
        alone = replace(rules, rules=(other,))
        return any(alone.for_path(rule.kind, Target(path, path), restricting=True))
    if rule.kind is RuleKind.COMMAND and len(other.segments) == 1:
        pattern = other.segments[0]
        samples = [
            words_of(*(w.replace(STAR, _ANY) for w in s.words)) for s in rule.segments if s.words
        ]
        plain = bool(pattern.words) and not pattern.variables and not pattern.redirects
        return plain and any(match_words(pattern.words, each) is Match.YES for each in samples)
    return rule.kind is RuleKind.ARGUMENTS and set(other.arguments) <= set(rule.arguments)


def _absolute(pattern: str, rules: Rules) -> str:
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern.startswith("~"):
        return f"{rules.places.home}{pattern[1:]}"
    return f"{rules.places.project}/{pattern.removeprefix('./').removeprefix('/')}"
