"""Decides the audit log's calls again under other rules. Paths are resolved as they are today."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel, Field
from sqlmodel import Session, select

from sayso.audit.log import AuditFilter, AuditLog, Record
from sayso.config.permissions import PermissionFile
from sayso.domain.errors import Invalid
from sayso.domain.settings import Settings
from sayso.domain.statuses import Decision
from sayso.domain.values import pluralize
from sayso.domain.verdicts import Policy, Verdict
from sayso.external.calls import AUDIT_KEY, ExternalCall
from sayso.external.footprints import inspect
from sayso.external.verdicts import decide_external, proposals_for, rules_for
from sayso.external.worktrees import rooted_at
from sayso.permissions.context import PermissionContext
from sayso.permissions.fetch_guard import COMPOSED_URL_REASON
from sayso.permissions.loader import PermissionLoader
from sayso.policy.decide import PolicyInput, decide
from sayso.policy.descriptions import describe_rule
from sayso.policy.proposals import propose_rules
from sayso.policy.rules import Rule, parse_generated_rule
from sayso.policy.ruleset import BUILT_IN, Rules
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import projects_visible_to

PROPOSAL_SOURCE = "the proposal"

_MAX_CANDIDATES = 50
_REFUSED = (Decision.DECLINED, Decision.EDITED)
_LEFT_TO_AGENT = Verdict(Policy.AUTO, "It is left to the agent.", BUILT_IN)


class Difference(BaseModel):
    """A past call that the proposed rules would decide differently."""

    call: Record
    would_be: Policy
    reason: str


class Backtest(BaseModel):
    """The effect that the proposed rules would have had on past calls."""

    summary: str
    replayed: int
    skipped: int = Field(description="Calls whose tool is gone, or whose project is not here.")
    would_run: int = Field(description="Calls that asked, and would have run.")
    declined: int = Field(description="Those of them that a person declined.")
    differences: list[Difference]
    warnings: list[str]


class Suggestion(BaseModel):
    """An allow rule that would have saved prompts."""

    rule: str
    description: str
    prompts_saved: int


@dataclass(frozen=True)
class _Replay:
    record: Record
    call: PolicyInput
    rules: Rules
    proposed: Rules
    external: ExternalCall | None = None

    def verdict(self, rules: Rules) -> Verdict:
        if self.external is None:
            return decide(self.call, rules)
        rules = rules_for(self.external, self.call, rules)
        return decide_external(self.external, self.call, rules) or _LEFT_TO_AGENT

    def proposals(self) -> list[str]:
        if self.external is None:
            return propose_rules(self.call, self.rules)
        rules = rules_for(self.external, self.call, self.rules)
        return proposals_for(self.external, self.call, rules)


class Backtests:
    """Tries rules on past calls, and suggests rules from past answers."""

    def __init__(self, audit: AuditLog, permission_loader: PermissionLoader) -> None:
        self._audit = audit
        self._permission_loader = permission_loader

    async def test(self, proposed: PermissionFile, audit_filter: AuditFilter) -> Backtest:
        if proposed.errors:
            raise Invalid(proposed.errors[0].problem, proposed.errors[0].help, code="bad_rule")
        replays, skipped = await self._replays(audit_filter, proposed)
        differences = await asyncio.to_thread(lambda: [*filter(None, map(_difference, replays))])
        asked = [each for each in differences if each.call.decision is Decision.ASK]
        freed = [each.call for each in asked if each.would_be is Policy.AUTO]
        declined = sum(call.answer is Decision.DECLINED for call in freed)
        return Backtest(
            summary=_summary(differences, declined),
            replayed=len(replays),
            skipped=skipped,
            would_run=len(freed),
            declined=declined,
            differences=differences,
            warnings=[*proposed.warnings, *await self._warnings(proposed.rules, audit_filter)],
        )

    async def _warnings(self, rules: list[Rule], audit_filter: AuditFilter) -> list[str]:
        loader = self._permission_loader
        project = await loader.database.read(lambda session: _project_of(session, audit_filter))
        servers = await loader.known_servers(project, audit_filter.reader)
        warnings = ((rule, rule.warning or servers.warning_for(rule)) for rule in rules)
        return [f"`{rule.text}`: {warning}" for rule, warning in warnings if warning]

    async def suggest(self, audit_filter: AuditFilter) -> list[Suggestion]:
        replays, _ = await self._replays(replace(audit_filter, decision=Decision.ASK), None)
        return await asyncio.to_thread(_suggestions, replays)

    async def _replays(
        self, audit_filter: AuditFilter, proposed: PermissionFile | None
    ) -> tuple[list[_Replay], int]:
        """Prepare each audited call to be decided again. Also count those that are skipped."""
        loader = self._permission_loader
        rows = await loader.database.read(lambda session: session.exec(select(Project)).all())
        projects = {project.id: project for project in rows}
        elsewhere = {row.id for row in rows if not loader.worker_scope.has_folder(row.path)}
        contexts: dict[object, tuple[PermissionContext, PermissionContext]] = {}
        verdicts = await self._audit.verdicts(audit_filter)
        replays = []
        for record, settings in verdicts:
            if record.project_id in elsewhere:
                continue
            external = None
            if circumstances := settings.pop(AUDIT_KEY, None):
                external = ExternalCall(record.tool or "", record.arguments, **circumstances)
            key = record.conversation_id, json.dumps(settings)
            if key not in contexts:
                load = partial(
                    loader.for_project,
                    projects.get(record.project_id or ""),
                    Settings.model_validate(settings),
                    conversation_id=record.conversation_id,
                    who=audit_filter.reader,
                )
                contexts[key] = await load(), await load(proposed=proposed)
            before, after = contexts[key]
            try:
                if external:
                    before, after = (rooted_at(each, external.root) for each in (before, after))
                    call = await inspect(external, after)
                else:
                    call = await after.inspect_unstored(record.tool or "", record.arguments)
            except Invalid:
                continue
            # The fetch guard's verdict depended on what had been read by then, so it is kept.
            if record.reason.startswith(COMPOSED_URL_REASON):
                footprint = replace(call.footprint, ask_unless_allowed=COMPOSED_URL_REASON)
                call = replace(call, footprint=footprint)
            replays.append(_Replay(record, call, before.rules, after.rules, external))
        return replays, len(verdicts) - len(replays)


def _project_of(session: Session, audit_filter: AuditFilter) -> Project | None:
    """Return the filter's project, or its conversation's, if the reader can see that project."""
    conversation = session.get(Conversation, audit_filter.conversation_id or "")
    id = conversation.project_id if conversation else audit_filter.project_id
    query = select(Project).where(Project.id == id, projects_visible_to(audit_filter.reader))
    return session.exec(query).first()


def _summary(differences: list[Difference], declined: int) -> str:
    counts = Counter((each.would_be, each.call.decision) for each in differences)
    freed = pluralize(counts.pop((Policy.AUTO, Decision.ASK), 0), "call")
    summary = f"It would have run {freed} that asked, {declined} of which you declined."
    verbs = {"auto": "run", "ask": "asked for", "deny": "denied"}
    were = {"auto": "ran", "ask": "asked", "deny": "Sayso denied", "pass": "an agent decided"}
    for (policy, decision), count in sorted(counts.items()):
        calls = pluralize(count, "call")
        summary += f" It would have {verbs[policy]} {calls} that {were[decision]}."
    return summary


def _difference(replay: _Replay) -> Difference | None:
    """Return the change that the proposal makes, but none that other rules have made since."""
    verdict = replay.verdict(replay.proposed)
    decision = Decision.PASS if verdict is _LEFT_TO_AGENT else Decision(verdict.policy)
    if decision is replay.record.decision:
        return None
    sources = {verdict.source, *(part.source for part in verdict.parts)}
    is_proposed = PROPOSAL_SOURCE in sources
    if not is_proposed and replay.verdict(replay.rules).policy is verdict.policy:
        return None
    return Difference(call=replay.record, would_be=verdict.policy, reason=verdict.reason)


def _suggestions(replays: list[_Replay]) -> list[Suggestion]:
    asking = [each for each in replays if each.verdict(each.rules).policy is Policy.ASK]
    allowed = [replay for replay in asking if replay.record.answer is Decision.ALLOWED]
    refused = [replay for replay in asking if replay.record.answer in _REFUSED]
    candidates = Counter(text for replay in allowed for text in replay.proposals())
    rule_sets = {id(replay.rules): replay.rules for replay in asking}

    found = []
    for text, _ in candidates.most_common(_MAX_CANDIDATES):
        rule = parse_generated_rule(text, PROPOSAL_SOURCE)
        wider = {key: replace(old, rules=(*old.rules, rule)) for key, old in rule_sets.items()}
        # The rule may match no part of a refused call, since another could cover the rest of it.
        parts = (part for r in refused for part in r.verdict(wider[id(r.rules)]).parts)
        if any(part.source == PROPOSAL_SOURCE for part in parts):
            continue
        if saved := sum(r.verdict(wider[id(r.rules)]).policy is Policy.AUTO for r in allowed):
            description = describe_rule(text)
            found.append(Suggestion(rule=text, description=description, prompts_saved=saved))
    return sorted(found, key=lambda each: (-each.prompts_saved, each.rule))
