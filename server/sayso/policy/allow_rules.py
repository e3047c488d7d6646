"""Step three of a decision: the allow rules that cover a part."""

from collections.abc import Iterator

from sayso.domain.shapes import as_code
from sayso.policy.command_patterns import Segment
from sayso.policy.footprint import UNKNOWN_TARGET, Command, Part, Target
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.ruleset import Rules


def is_inside(target: Target, rules: Rules) -> bool:
    return target.scratch or (
        target != UNKNOWN_TARGET and rules.places.from_root(target.real) is not None
    )


def _is_open(kind: RuleKind, target: Target, rules: Rules) -> bool:
    return is_inside(target, rules) or (
        target != UNKNOWN_TARGET and any(rules.for_path(kind, target, restricting=False))
    )


def writes_inside(part: Part, rules: Rules) -> bool:
    return all(is_inside(target, rules) for target in part.writes)


def stays_inside(part: Part, rules: Rules) -> bool:
    reads = all(_is_open(RuleKind.READ, target, rules) for target in (*part.reads, *part.enters))
    return reads and writes_inside(part, rules)


def only_reads(part: Part) -> bool:
    return bool(part.command and part.command.read_only and not part.writes)


def patterns_covering(parts: tuple[Part, ...], rules: Rules) -> dict[int, Rule]:
    """For each command, by its id(), an allow pattern that covers it."""
    covered: dict[int, Rule] = {}
    by_command = {id(part.command): part for part in parts}
    for part in parts:
        if command := part.command:
            for rule in rules.for_commands([command.words], restricting=False):
                chain = list(_chain(rule.segments, command))
                if len(chain) == len(rule.segments) and all(
                    _covers(segment, each, by_command[id(each)], rules) for segment, each in chain
                ):
                    for segment, each in chain:
                        for one in (each, *(each.runs if segment.is_exact else ())):
                            covered.setdefault(id(one), rule)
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
    return _reaches(segment, command, part, rules)


def _reaches(segment: Segment, command: Command, part: Part, rules: Rules) -> bool:
    """A pattern goes outside the project only where it spells that out."""
    goes_there = segment.core[:1] in (["cd"], ["pushd"], ["popd"]) or "-C" in segment.core
    if not goes_there and not all(is_inside(target, rules) for target in part.enters):
        return False
    redirects, spells_redirects = set(part.redirect_writes), segment.spells_redirects(command)
    for target in part.writes:
        spelt = spells_redirects if target in redirects else segment.is_exact
        if not spelt and not _is_open(RuleKind.EDIT, target, rules):
            return False
    return True


def rule_covering(part: Part, tool: str, rules: Rules) -> Rule | None:
    """For a tool other than bash: a path or host rule that covers all that it touches."""
    found: list[Rule | None] = []
    for kind, targets in ((RuleKind.READ, part.reads), (RuleKind.EDIT, part.writes)):
        for target in targets:
            matching = rules.for_path(kind, target, restricting=False)
            found.append(next((rule for rule in matching if tool in rule.tools), None))
    for host in part.hosts:
        found.append(
            next((r for r in rules.of(RuleKind.HOST, restricting=False) if r.has_host(host)), None)
        )
    return found[0] if found and all(found) else None


def why_uncovered(part: Part, rules: Rules) -> str:
    """What keeps an ordinary pattern from covering a command, if anything does."""
    command = part.command
    if command is None:
        return ""
    if command.opaque:
        return f" No pattern can allow it, since {command.opaque}."
    if command.exact_only:
        return f" Only an exact rule can allow it, since {command.exact_only}."
    if command.variables:
        return f" A rule would have to spell out {as_code(command.variables[0].partition('=')[0])}."
    if not all(is_inside(target, rules) for target in (*part.writes, *part.enters)):
        return " It may act outside the project."
    return ""
