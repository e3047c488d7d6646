"""The one function that turns a call into auto, ask or deny."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from sayso.domain.modes import Effect, Mode
from sayso.domain.shapes import as_code, quoted
from sayso.domain.values import JsonObject, shorten
from sayso.domain.verdicts import PartVerdict, Policy, Verdict
from sayso.policy import allow_rules
from sayso.policy.deny_ask_rules import by_rule, limits_on, limits_on_command, limits_on_host
from sayso.policy.footprint import Command, Footprint, Part
from sayso.policy.pushes import read_push
from sayso.policy.rules import PUSH, Rule, RuleKind
from sayso.policy.ruleset import BUILT_IN, CONVERSATION_SETTINGS, OPERATOR_CONFIG, Rules
from sayso.policy.secret_files import is_guarded_secret

_PHRASES = {Policy.AUTO: "runs without asking", Policy.ASK: "asks", Policy.DENY: "is denied"}
_HARMLESS = (Effect.NONE, Effect.READ)
_CORE = (Effect.READ, Effect.EDIT, Effect.SHELL, Effect.FETCH)


@dataclass(frozen=True)
class PolicyInput:
    """A call, as far as policy is concerned."""

    names: tuple[str, ...]
    """The tool's name, then any other that it goes by."""
    effect: Effect
    default: Verdict
    footprint: Footprint = field(default_factory=Footprint)
    arguments: JsonObject = field(default_factory=dict)
    advice: tuple[Verdict, ...] = ()
    """What hooks, or the auto mode's model, have said of it. Their allow lifts no limit."""
    refusal: str | None = None
    """Why the tool refuses the call whatever the rules say, as for a path outside the project."""

    @property
    def is_harmless(self) -> bool:
        return self.effect in _HARMLESS


def built_in_default(tool: str, policy: Policy) -> Verdict:
    return Verdict(policy, f"{as_code(tool)} {_PHRASES[policy]} by default.", BUILT_IN)


def configured_verdict(source: str, name: str, policy: Policy) -> Verdict:
    return Verdict(policy, f"{as_code(name)} is set to {policy} in {source}.", source, name)


def decide(subject: PolicyInput, rules: Rules) -> Verdict:
    """Any deny beats any ask, which beats any allow. Then come defaults, and then the mode."""
    if subject.refusal:
        return Verdict(Policy.DENY, subject.refusal, BUILT_IN)
    parts = subject.footprint.parts or (Part(),)
    on_all = [*_limits_on_tool(subject, rules), *_limits_on_call(subject, rules)]
    covered = allow_rules.patterns_covering(parts, rules)
    # A line of nothing but `cd` and the like is left to the tool's own policy.
    has_work = not all(part.command and part.command.neutral for part in parts)

    verdicts = []
    for part in parts:
        pattern = covered.get(id(part.command))
        verdict = _strictest(
            [
                *on_all,
                *limits_on(part, rules),
                *_limits_by_role(part, subject, rules),
                *_limits_on_secrets(part, subject, rules),
            ]
        )
        verdict = verdict or _permission(part, subject, rules, pattern, has_work)
        verdict = _capped(verdict, part, subject, rules)
        text = shorten(part.text, 300) or subject.names[0]
        verdicts.append(
            PartVerdict(text, verdict.policy, verdict.reason, verdict.source, verdict.rule)
        )
    return _joined(list(dict.fromkeys(verdicts)))


def is_tool_denied(subject: PolicyInput, rules: Rules) -> bool:
    """Such a tool is not offered to the model."""
    return any(verdict.policy is Policy.DENY for verdict in _limits_on_tool(subject, rules))


def _strictest(verdicts: Iterable[Verdict]) -> Verdict | None:
    # By reason too, so that the order of rules cannot change even the explanation.
    return min(verdicts, key=lambda v: (-v.policy.strictness, v.reason), default=None)


def _joined(parts: list[PartVerdict]) -> Verdict:
    policy = max((part.policy for part in parts), key=lambda each: each.strictness)
    deciding = sorted((part for part in parts if part.policy is policy), key=lambda p: not p.rule)
    first, reason = deciding[0], deciding[0].reason
    if len(parts) > 1 and {part.reason for part in parts} != {reason}:
        reason = " ".join(f"{quoted(part.text)}: {part.reason}" for part in deciding[:5])
    return Verdict(policy, reason, first.source, first.rule, tuple(parts))


def _entries(names: tuple[str, ...], table: Mapping[str, Policy], source: str) -> Iterator[Verdict]:
    """The entries that name this tool, exact ones first."""
    for name in names:
        if name in table:
            yield configured_verdict(source, name, table[name])
    for pattern, policy in table.items():
        if pattern.endswith("*") and any(name.startswith(pattern[:-1]) for name in names):
            yield configured_verdict(source, pattern, policy)


def _configured(subject: PolicyInput, rules: Rules) -> list[Verdict]:
    own = [] if subject.default.source == BUILT_IN else [subject.default]
    defaults = [*_entries(subject.names, rules.operator, OPERATOR_CONFIG), *own]
    return [v for v in defaults if not (rules.managed_allows_only and v.policy is Policy.AUTO)]


def _limits_on_tool(subject: PolicyInput, rules: Rules) -> Iterator[Verdict]:
    names = subject.names
    yield from map(by_rule, rules.named(RuleKind.WHOLE, names, restricting=True))
    own = _entries(names, rules.conversation, CONVERSATION_SETTINGS)
    yield from (verdict for verdict in own if verdict.policy is not Policy.AUTO)
    if rules.may_only_tighten or not any(name in rules.conversation for name in names):
        # Only an entry for this very tool lifts a default of deny; a wildcard does not.
        yield from (v for v in _configured(subject, rules) if v.policy is Policy.DENY)
    for source, listed in rules.only:
        if subject.effect in _CORE and not any(rule.names(names) for rule in listed):
            yield Verdict(
                Policy.DENY, f"`tools.core` in {source} leaves it out.", source, "tools.core"
            )


def _limits_on_call(subject: PolicyInput, rules: Rules) -> Iterator[Verdict]:
    footprint = subject.footprint
    yield from (verdict for verdict in subject.advice if verdict.policy is not Policy.AUTO)
    for rule in rules.named(RuleKind.ARGUMENTS, subject.names, restricting=True):
        if rule.has_arguments(subject.arguments):
            yield by_rule(rule)
    for words in footprint.equivalent_commands:
        yield from limits_on_command(Command(views=[words]), rules)
    for host in footprint.requested_hosts:
        yield from limits_on_host(host, rules)
    for other, default in footprint.acts_as:
        verdict = decide(_remote(other, default, subject.arguments), rules)
        if verdict.policy is not Policy.AUTO:
            yield replace(verdict, reason=f"It does the work of `{other}`. {verdict.reason}")

    yield from (Verdict(Policy.ASK, doubt, BUILT_IN) for doubt in footprint.ask_reasons)
    if subject.effect is not Effect.NONE:
        for file in rules.malformed_files:
            reason = f"{file} has a mistake in it, so reads and changes ask until that is mended."
            yield Verdict(Policy.ASK, reason, file)


def _remote(
    tool: str, default: Policy = Policy.ASK, arguments: JsonObject | None = None
) -> PolicyInput:
    return PolicyInput(
        (tool,), Effect.REMOTE, built_in_default(tool, default), arguments=arguments or {}
    )


def _limits_by_role(part: Part, subject: PolicyInput, rules: Rules) -> Iterator[Verdict]:
    if part.acts_as:
        for verdict in _limits_on_tool(_remote(part.acts_as), rules):
            yield replace(verdict, reason=f"It counts as `{part.acts_as}`. {verdict.reason}")
    if (command := part.command) and not command.neutral:
        for source, listed in rules.only:
            shell = [rule for rule in listed if rule.names(subject.names)]
            if not any(not r.segments or r.segments[0].allows(command) for r in shell):
                reason = f"`tools.core` in {source} leaves this command out."
                yield Verdict(Policy.DENY, reason, source, "tools.core")


def _limits_on_secrets(part: Part, subject: PolicyInput, rules: Rules) -> Iterator[Verdict]:
    """Commands may read a secret file, since its values are masked in their output."""
    if subject.footprint.shows_content:
        for target in part.reads:
            if is_guarded_secret(target, rules):
                name = as_code(rules.places.from_root(target.path) or target.path)
                reason = f"{name} may hold credentials, and the model's server would see them."
                yield Verdict(Policy.ASK, reason, BUILT_IN)


def _permission(
    part: Part, subject: PolicyInput, rules: Rules, pattern: Rule | None, has_work: bool
) -> Verdict:
    command = part.command
    if subject.advice and not rules.managed_allows_only:
        return subject.advice[-1]  # any that was not an allow has already decided
    if pattern:
        return by_rule(pattern)
    if command and command.inner and not part.acts_as and allow_rules.writes_inside(part, rules):
        return Verdict(Policy.AUTO, "The command that runs it decides.", BUILT_IN)

    looks = allow_rules.only_reads(part) and allow_rules.stays_inside(part, rules)
    if command and command.neutral and looks and has_work:
        return Verdict(Policy.AUTO, "It needs no rule.", BUILT_IN)
    if looks and (for_all := rules.of(RuleKind.READ_ONLY, restricting=False)):
        return by_rule(for_all[0])
    if not command and (rule := allow_rules.rule_covering(part, subject.names[0], rules)):
        return by_rule(rule)

    verdict = _if_contained(subject, rules) or _for_whole_tool(subject, rules)
    verdict = verdict or _by_mode(part, subject, rules, looks)
    if verdict.policy is Policy.AUTO and part.acts_as:
        pushed = read_push(command).arguments if part.acts_as == PUSH else None
        other = decide(_remote(part.acts_as, arguments=pushed), rules)
        if other.policy is not Policy.AUTO:
            return replace(other, reason=f"It counts as `{part.acts_as}`. {other.reason}")
    if verdict.policy is Policy.ASK:
        return replace(verdict, reason=verdict.reason + allow_rules.why_uncovered(part, rules))
    return verdict


def _if_contained(subject: PolicyInput, rules: Rules) -> Verdict | None:
    if not subject.footprint.contained or rules.managed_allows_only:
        return None
    reason = f"It is sandboxed, and {OPERATOR_CONFIG} lets sandboxed commands through."
    return Verdict(Policy.AUTO, reason, OPERATOR_CONFIG, "autoAllowBashIfSandboxed")


def _for_whole_tool(subject: PolicyInput, rules: Rules) -> Verdict | None:
    names = subject.names
    allowed = [*rules.named(RuleKind.WHOLE, names, restricting=False)]
    allowed += [
        r
        for r in rules.named(RuleKind.ARGUMENTS, names, restricting=False)
        if r.has_arguments(subject.arguments)
    ]
    verdicts = [*sorted(map(by_rule, allowed), key=lambda verdict: verdict.reason)]
    if not rules.managed_allows_only:
        verdicts += _entries(names, rules.conversation, CONVERSATION_SETTINGS)
    # A default of deny that gets this far has been lifted.
    verdicts += [v for v in _configured(subject, rules) if v.policy is not Policy.DENY]

    if rules.mode is Mode.BYPASS:
        verdicts = [verdict for verdict in verdicts if verdict.policy is Policy.AUTO]
    if rules.mode is Mode.AUTO and subject.effect is Effect.SHELL:
        verdicts = [verdict for verdict in verdicts if verdict.policy is not Policy.AUTO]
    return verdicts[0] if verdicts else None


def _by_mode(part: Part, subject: PolicyInput, rules: Rules, looks: bool) -> Verdict:
    mode, effect = rules.mode, subject.effect
    if (reason := subject.footprint.ask_unless_allowed) and mode is not Mode.BYPASS:
        return Verdict(Policy.ASK, reason, BUILT_IN)
    if mode is Mode.STANDARD:
        if looks and (source := rules.read_only_commands):
            reason = f"It only reads, and {source} lets read-only commands through."
            return Verdict(Policy.AUTO, reason, source, "allowReadOnlyCommands")
        if subject.default.source == BUILT_IN:
            return subject.default
        return built_in_default(subject.names[0], Policy.ASK)

    command = part.command
    edits = effect is Effect.EDIT or bool(
        command
        and (command.only_edits or command.read_only)
        and allow_rules.stays_inside(part, rules)
    )
    looks &= not rules.mode_only_tightens or bool(rules.read_only_commands)
    runs = mode is Mode.BYPASS or effect in _HARMLESS or looks
    runs |= edits and mode in (Mode.ACCEPT_EDITS, Mode.AUTO)
    policy = Policy.AUTO if runs else Policy.ASK
    return Verdict(policy, f"In the {mode} mode, it {_PHRASES[policy]}.", rules.mode_source)


def _capped(verdict: Verdict, part: Part, subject: PolicyInput, rules: Rules) -> Verdict:
    effect, source = subject.effect, rules.mode_source
    if verdict.policy is Policy.DENY:
        return verdict
    if effect is Effect.PLAN and rules.mode is not Mode.PLAN:
        return Verdict(Policy.DENY, "It works only in the plan mode.", source)
    if rules.mode is Mode.PLAN:
        changes = effect in (Effect.EDIT, Effect.REMOTE, Effect.JOB)
        if changes or (part.command and not allow_rules.only_reads(part)):
            reason = "The plan mode changes nothing. Present the plan with `exit_plan` first."
            return Verdict(Policy.DENY, reason, source)
        if effect is Effect.MCP and verdict.policy is Policy.AUTO:
            return Verdict(Policy.ASK, "In the plan mode, MCP tools ask.", source)
    if rules.mode is Mode.DONT_ASK and verdict.policy is Policy.ASK:
        reason = f"{verdict.reason} In the dontAsk mode, what would ask is denied."
        return replace(verdict, policy=Policy.DENY, reason=reason)
    return verdict
