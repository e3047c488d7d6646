"""Finds the restrictions on a part of a call: deny rules, ask rules and built-in guards."""

from collections.abc import Iterator

from sayso.domain.modes import Mode
from sayso.domain.shapes import as_code
from sayso.domain.verdicts import Policy, Verdict
from sayso.policy.deny_matching import Match, match_command
from sayso.policy.footprint import UNKNOWN_TARGET, Command, Part, Target, Word
from sayso.policy.hosts import pattern_covers
from sayso.policy.protected import why_critical, why_protected
from sayso.policy.pushes import PushCommand, read_push
from sayso.policy.rules import EDIT_TOOLS, PUSH, READ_TOOLS, Rule, RuleKind
from sayso.policy.ruleset import BUILT_IN, Rules

_VERBS = {Policy.AUTO: "allows", Policy.ASK: "asks for", Policy.DENY: "denies"}


def rule_verdict(rule: Rule, what: str = "it") -> Verdict:
    reason = f"The rule {as_code(rule.text)} in {rule.source} {_VERBS[rule.policy]} {what}."
    return Verdict(rule.policy, reason, rule.source, rule.text)


def _might_apply(rule: Rule, why: str) -> Verdict:
    reason = f"The rule {as_code(rule.text)} in {rule.source} might apply, since {why}."
    return Verdict(Policy.ASK, reason, rule.source, rule.text)


def part_restrictions(part: Part, rules: Rules, *, is_contained: bool = False) -> Iterator[Verdict]:
    if part.command:
        yield from command_restrictions(part.command, rules)
        yield from _bare_file_rules(part, rules)
    if part.acts_as == PUSH:
        yield from _on_push(read_push(part.command), rules)
    for target in part.reads:
        yield from _on_path(RuleKind.READ, target, rules)
        yield from _on_contents(target, rules)
    deletes_below = bool(part.command and Word("-delete") in part.command.words)
    removed = set(part.removes)
    for target in part.writes:
        yield from _on_path(RuleKind.EDIT, target, rules, whole=deletes_below or target in removed)
        # A read deny also stops writes: an edit reveals the file, and a write destroys it unseen.
        yield from (v for v in _on_path(RuleKind.READ, target, rules) if v.policy is Policy.DENY)
    for host in part.hosts:
        for rule in rules.of(RuleKind.HOST, restricting=True):
            if rule.has_host(host):
                yield rule_verdict(rule, as_code(host) if host else "it")
            elif not host:
                yield _might_apply(rule, "the host cannot be known")
    yield from _guards(part, rules, is_contained)


def host_restrictions(host: str, rules: Rules) -> Iterator[Verdict]:
    """Yield the restrictions on a host that a call asks the sandbox to let through."""
    for kind in (RuleKind.NETWORK, RuleKind.HOST):
        for rule in rules.of(kind, restricting=True):
            if pattern_covers(rule.host, host):
                yield rule_verdict(rule, as_code(host))
    if not any(
        pattern_covers(rule.host, host) for rule in rules.of(RuleKind.NETWORK, restricting=False)
    ):
        yield Verdict(Policy.ASK, f"It asks to reach {as_code(host)} from the sandbox.", BUILT_IN)


def command_restrictions(command: Command, rules: Rules) -> Iterator[Verdict]:
    for rule in rules.for_commands(command.views, restricting=True):
        match match_command(rule.segments, command):
            case Match.YES:
                yield rule_verdict(rule)
            case Match.MAYBE:
                yield _might_apply(rule, "not all of its arguments can be known")
    if command.opaque:  # It could do anything, so any one restriction is a reason to ask.
        kinds = (RuleKind.COMMAND, RuleKind.READ, RuleKind.EDIT, RuleKind.HOST)
        reaching = [rule for kind in kinds for rule in rules.of(kind, restricting=True)]
        for tools in (READ_TOOLS, EDIT_TOOLS, ("git_push", "open_pr")):
            reaching += rules.named(RuleKind.WHOLE, tools, restricting=True)
        reaching += rules.named(RuleKind.ARGUMENTS, (PUSH,), restricting=True)
        yield from (_might_apply(rule, command.opaque) for rule in reaching[:1])


def _on_push(push: PushCommand, rules: Rules) -> Iterator[Verdict]:
    for rule in rules.named(RuleKind.ARGUMENTS, (PUSH,), restricting=True):
        if not rule.has_arguments(push.arguments, push.unknown):
            continue
        if any(name in push.unknown for name, _ in rule.arguments):
            yield _might_apply(rule, "the command does not spell out what it pushes")
        else:
            yield rule_verdict(rule)


def _bare_file_rules(part: Part, rules: Rules) -> Iterator[Verdict]:
    """Apply a bare `Read` or `Edit` rule to a command, since it is a rule on every file."""
    for family, targets in ((READ_TOOLS, part.reads), (EDIT_TOOLS, part.writes)):
        if targets:
            whole = rules.named(RuleKind.WHOLE, family[:1], restricting=True)
            yield from (rule_verdict(rule) for rule in whole if set(family) <= set(rule.tools))


def _on_path(
    kind: RuleKind, target: Target, rules: Rules, *, whole: bool = False
) -> Iterator[Verdict]:
    if target == UNKNOWN_TARGET:
        for rule in rules.of(kind, restricting=True)[:1]:
            yield _might_apply(rule, "the file cannot be known")
        return
    for rule in rules.for_path(kind, target, restricting=True, whole=whole):
        yield rule_verdict(rule, rules.display_path(target))


def _on_contents(folder: Target, rules: Rules) -> Iterator[Verdict]:
    if folder.contents and rules.of(RuleKind.READ, restricting=True):
        for path in folder.contents():
            if not path:
                first = rules.of(RuleKind.READ, restricting=True)[0]
                yield _might_apply(first, "it reads a folder that is too large to check")
                return
            file = Target(path, path)
            for rule in rules.for_path(RuleKind.READ, file, restricting=True):
                yield _might_apply(rule, f"it reads a folder that holds {rules.display_path(file)}")
                return


def _guards(part: Part, rules: Rules, is_contained: bool) -> Iterator[Verdict]:
    # The review of a contained command sees what it removed, and any protected file that it wrote.
    removes = (each for each in part.removes if not (is_contained and each == UNKNOWN_TARGET))
    reasons = [why_critical(target, rules.places) for target in removes]
    if rules.mode is not Mode.BYPASS and not is_contained:
        reasons += [why_protected(target, rules) for target in part.writes]
    if any(target.own for target in (*part.reads, *part.writes)):
        reasons.append("It names Sayso's own data, config or code.")
    yield from (Verdict(Policy.ASK, reason, BUILT_IN) for reason in reasons if reason)
