"""Finds the allow rule that covers a part of a call."""

from collections.abc import Iterator

from sayso.domain.shapes import as_code
from sayso.policy.command_patterns import Segment
from sayso.policy.footprint import UNKNOWN_TARGET, Command, Part, Target
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.ruleset import Rules


def _is_inside(target: Target, rules: Rules) -> bool:
    """Whether it is in the project, an additional folder or the sandbox's scratch folder."""
    is_known = target != UNKNOWN_TARGET
    return target.scratch or (is_known and rules.places.from_root(target.real) is not None)


def _is_inside_or_allowed(kind: RuleKind, target: Target, rules: Rules) -> bool:
    return _is_inside(target, rules) or (
        target != UNKNOWN_TARGET and any(rules.for_path(kind, target, restricting=False))
    )


def writes_inside(part: Part, rules: Rules) -> bool:
    return all(_is_inside(target, rules) for target in part.writes)


def stays_inside(part: Part, rules: Rules) -> bool:
    targets = (*part.reads, *part.enters)
    reads = all(_is_inside_or_allowed(RuleKind.READ, target, rules) for target in targets)
    return reads and writes_inside(part, rules)


def only_reads(part: Part) -> bool:
    return bool(part.command and part.command.read_only and not part.writes)


def only_edits_inside(part: Part, rules: Rules) -> bool:
    command = part.command
    return bool(command and (command.only_edits or command.read_only) and stays_inside(part, rules))


def patterns_covering(parts: tuple[Part, ...], rules: Rules) -> dict[int, Rule]:
    """Map the id() of each command to an allow pattern that covers it, if there is one."""
    covered: dict[int, Rule] = {}
    part_of = {id(part.command): part for part in parts}
    for last in filter(None, (part.command for part in parts)):
        for rule in rules.for_commands([last.words], restricting=False):
            pairs = list(_chain(rule.segments, last))
            fitting = (_covers(segment, each, part_of[id(each)], rules) for segment, each in pairs)
            if len(pairs) < len(rule.segments) or not all(fitting):
                continue
            for segment, command in pairs:
                # An exact pattern also covers whatever the command runs.
                for each in (command, *(command.runs if segment.is_exact else ())):
                    covered.setdefault(id(each), rule)
    return covered


def _chain(segments: list[Segment], command: Command) -> Iterator[tuple[Segment, Command]]:
    """Pair the pattern's commands with this one and those before it, while the operators agree."""
    for segment in reversed(segments):
        yield segment, command
        if not command.after or command.after[0] != segment.operator:
            return
        command = command.after[1]


def _covers(segment: Segment, command: Command, part: Part, rules: Rules) -> bool:
    if not segment.allows(command):
        return False
    if not command.redirects and any(target != "/dev/null" for target in segment.redirects):
        return False
    if command.launches and command.launches[0].text not in segment.words:
        inner = Command(command.launches)
        others = rules.for_commands([inner.words], restricting=False)
        if not any(len(r.segments) == 1 and r.segments[0].allows(inner) for r in others):
            return False
    return _names_outside_targets(segment, command, part, rules)


def _names_outside_targets(segment: Segment, command: Command, part: Part, rules: Rules) -> bool:
    """Whether the pattern names each place outside the project that the command acts on."""
    goes_there = segment.core[:1] in (["cd"], ["pushd"], ["popd"]) or "-C" in segment.core
    if not goes_there and not all(_is_inside(target, rules) for target in part.enters):
        return False
    redirects = set(part.redirect_writes)
    spells_redirects = segment.spells_redirects(command)
    for target in part.writes:
        spelt = spells_redirects if target in redirects else segment.is_exact
        if not spelt and not _is_inside_or_allowed(RuleKind.EDIT, target, rules):
            return False
    return True


def rule_covering(part: Part, tool: str, rules: Rules) -> Rule | None:
    """Return a path or host rule, if such rules cover all that a file or web tool acts on."""
    found: list[Rule | None] = []
    for kind, targets in ((RuleKind.READ, part.reads), (RuleKind.EDIT, part.writes)):
        for target in targets:
            matching = rules.for_path(kind, target, restricting=False)
            found.append(next((rule for rule in matching if tool in rule.tools), None))
    host_rules = rules.of(RuleKind.HOST, restricting=False)
    found += [next((r for r in host_rules if r.has_host(host)), None) for host in part.hosts]
    return found[0] if found and all(found) else None


def why_uncovered(part: Part, rules: Rules) -> str:
    """Return a sentence on why no ordinary pattern can allow the command, or an empty string."""
    command = part.command
    if command is None:
        return ""
    if command.opaque:
        return f" No pattern can allow it, since {command.opaque}."
    if command.exact_only:
        return f" Only an exact rule can allow it, since {command.exact_only}."
    if command.variables:
        return f" A rule would have to spell out {as_code(command.variables[0].partition('=')[0])}."
    if not all(_is_inside(target, rules) for target in (*part.writes, *part.enters)):
        return " It may act outside the project."
    return ""
