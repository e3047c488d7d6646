"""Decides the audit log's calls again under other rules. Paths are resolved as they are today."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel, Field
from sqlmodel import select

from sayso.audit.log import AuditFilter, AuditLog, Record
from sayso.config.permissions import PermissionFile
from sayso.domain.errors import Invalid
from sayso.domain.settings import Settings
from sayso.domain.statuses import Decision
from sayso.domain.values import pluralize
from sayso.domain.verdicts import Policy
from sayso.permissions.context import PermissionContext
from sayso.permissions.fetch_guard import COMPOSED
from sayso.permissions.loader import PermissionLoader
from sayso.policy.decide import PolicyInput, decide
from sayso.policy.descriptions import describe_rule
from sayso.policy.proposals import propose_rules
from sayso.policy.rules import parse_generated_rule
from sayso.policy.ruleset import Rules
from sayso.store.tables import Project

PROPOSAL_SOURCE = "the proposal"

_CANDIDATES = 50
_REFUSED = (Decision.DECLINED, Decision.EDITED)


class Difference(BaseModel):
    call: Record
    would_be: Policy
    reason: str


class Backtest(BaseModel):
    summary: str
    replayed: int
    skipped: int = Field(description="Calls whose tool is gone, or whose project is not here.")
    would_run: int = Field(description="Calls that asked, and would have run.")
    declined: int = Field(description="Those of them that a person declined.")
    differences: list[Difference]
    warnings: list[str]


class Suggestion(BaseModel):
    rule: str
    description: str
    prompts_saved: int


@dataclass(frozen=True)
class _Replay:
    record: Record
    call: PolicyInput
    rules: Rules
    proposed: Rules


class Backtests:
    def __init__(self, audit: AuditLog, permission_loader: PermissionLoader) -> None:
        self._audit = audit
        self._permission_loader = permission_loader

    async def test(self, proposed: PermissionFile, search: AuditFilter) -> Backtest:
        if proposed.errors:
            raise Invalid(proposed.errors[0].problem, proposed.errors[0].help, code="bad_rule")
        replays, skipped = await self._replays(search, proposed)
        differences = await asyncio.to_thread(lambda: [*filter(None, map(_difference, replays))])
        freed = [
            d.call
            for d in differences
            if (d.call.decision, d.would_be) == (Decision.ASK, Policy.AUTO)
        ]
        declined = sum(call.answer is Decision.DECLINED for call in freed)

        summary = f"It would have run {pluralize(len(freed), 'call')} that asked"
        summary += f", {declined} of which you declined."
        others = Counter((d.would_be, d.call.decision) for d in differences)
        del others[Policy.AUTO, Decision.ASK]
        verbs = {"auto": "run", "ask": "asked for", "deny": "denied"}
        were = {"auto": "ran", "ask": "asked", "deny": "Sayso denied"}
        for (policy, decision), count in sorted(others.items()):
            summary += (
                f" It would have {verbs[policy]} {pluralize(count, 'call')} that {were[decision]}."
            )
        return Backtest(
            summary=summary,
            replayed=len(replays),
            skipped=skipped,
            would_run=len(freed),
            declined=declined,
            differences=differences,
            warnings=[
                *proposed.warnings,
                *(f"`{r.text}`: {r.warning}" for r in proposed.rules if r.warning),
            ],
        )

    async def suggest(self, search: AuditFilter) -> list[Suggestion]:
        replays, _ = await self._replays(replace(search, decision=Decision.ASK), None)
        return await asyncio.to_thread(_suggestions, replays)

    async def _replays(
        self, search: AuditFilter, proposed: PermissionFile | None
    ) -> tuple[list[_Replay], int]:
        rows = await self._permission_loader.database.read(
            lambda session: session.exec(select(Project)).all()
        )
        projects = {project.id: project for project in rows}
        scenes: dict[object, tuple[PermissionContext, PermissionContext]] = {}
        replays, verdicts = [], await self._audit.verdicts(search)
        elsewhere = {
            p.id for p in rows if not self._permission_loader.worker_scope.has_folder(p.path)
        }
        for record, settings in verdicts:
            if record.project_id in elsewhere:
                continue
            key = record.conversation_id, json.dumps(settings)
            if key not in scenes:
                where = projects.get(record.project_id or ""), Settings.model_validate(settings)
                permissions = partial(
                    self._permission_loader.for_project,
                    *where,
                    conversation_id=record.conversation_id,
                    who=search.reader,
                )
                scenes[key] = await permissions(), await permissions(proposed=proposed)
            before, after = scenes[key]
            try:
                call = await after.inspect_unstored(record.tool or "", record.arguments)
            except Invalid:
                continue
            if record.reason.startswith(COMPOSED):  # This rests on what had been read by then.
                call = replace(call, footprint=replace(call.footprint, ask_unless_allowed=COMPOSED))
            replays.append(_Replay(record, call, before.rules, after.rules))
        return replays, len(verdicts) - len(replays)


def _difference(replay: _Replay) -> Difference | None:
    """Only what the proposal brings about, not what other rules have changed since."""
    verdict = decide(replay.call, replay.proposed)
    if verdict.policy.value == replay.record.decision.value:
        return None
    deciding = {verdict.source, *(part.source for part in verdict.parts)}
    if (
        PROPOSAL_SOURCE not in deciding
        and decide(replay.call, replay.rules).policy is verdict.policy
    ):
        return None
    return Difference(call=replay.record, would_be=verdict.policy, reason=verdict.reason)


def _suggestions(replays: list[_Replay]) -> list[Suggestion]:
    asking = [
        replay for replay in replays if decide(replay.call, replay.rules).policy is Policy.ASK
    ]
    allowed = [replay for replay in asking if replay.record.answer is Decision.ALLOWED]
    refused = [replay for replay in asking if replay.record.answer in _REFUSED]
    candidates = Counter(
        text for replay in allowed for text in propose_rules(replay.call, replay.rules)
    )

    found = []
    for text, _ in candidates.most_common(_CANDIDATES):
        rule = parse_generated_rule(text, PROPOSAL_SOURCE)
        bases = {id(replay.rules): replay.rules for replay in asking}
        wider = {key: replace(rules, rules=(*rules.rules, rule)) for key, rules in bases.items()}
        # Even one part of a refused call, since a second suggestion could cover the rest of it.
        if any(
            p.source == PROPOSAL_SOURCE
            for r in refused
            for p in decide(r.call, wider[id(r.rules)]).parts
        ):
            continue
        saved = sum(decide(r.call, wider[id(r.rules)]).policy is Policy.AUTO for r in allowed)
        found += (
            [Suggestion(rule=text, description=describe_rule(text), prompts_saved=saved)]
            if saved
            else []
        )
    return sorted(found, key=lambda each: (-each.prompts_saved, each.rule))
