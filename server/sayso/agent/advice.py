"""Works out the verdict on one call: its hooks, the rules, and in the auto mode a model."""

import asyncio
import json
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from sayso.agent import auto_mode
from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import unless_stopped
from sayso.agent.hook_runner import HookRunner, PreparedCall
from sayso.config.hooks import HookEvent
from sayso.domain.errors import suggest
from sayso.domain.modes import Effect, Mode
from sayso.domain.shapes import quoted
from sayso.domain.statuses import CallStatus, Decision
from sayso.domain.values import JsonObject, fingerprint
from sayso.domain.verdicts import Policy, Verdict, what_changed
from sayso.model.registry import Models
from sayso.permissions.loader import PermissionLoader
from sayso.permissions.provenance import trace
from sayso.runs.ledger import Transaction
from sayso.store.queries import require
from sayso.store.tables import Approval, Call, Run
from sayso.tools.base import Tool, ToolFailed

NOBODY_TO_ASK = "This run has nobody to ask, so what would ask is denied."


@dataclass(frozen=True)
class Judged:
    matter: PreparedCall
    verdict: Verdict
    preview: JsonObject | None = None
    proposals: list[str] = field(default_factory=list)
    provenance: JsonObject | None = None

    def changes_since(self, card: Approval) -> list[str]:
        is_edited = card.edited_arguments is not None
        changes = what_changed(card.preview, self.preview, partly=is_edited)
        if self.matter.written != (card.edited_arguments if is_edited else card.arguments):
            changes.insert(0, "A hook rewrote the arguments that you allowed.")
        return changes


def _digest(arguments: JsonObject) -> str:
    return fingerprint(json.dumps(arguments, sort_keys=True))


@dataclass
class _Advice:
    """It holds only for the arguments that it was given on."""

    seen: str
    heard: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    is_rewritten: bool = False

    @classmethod
    def on(cls, call: Call) -> "_Advice":
        stored, seen = call.advice, _digest(call.arguments)
        if not stored or stored["seen"] != seen:
            return cls(seen)
        verdicts = [
            Verdict(Policy(v["policy"]), v["reason"], v["source"], v["rule"])
            for v in stored["verdicts"]
        ]
        return cls(seen, [*stored["heard"]], verdicts, stored["is_rewritten"])


class Judge:
    def __init__(
        self, permission_loader: PermissionLoader, hook_runner: HookRunner, models: Models
    ) -> None:
        self._permission_loader = permission_loader
        self._hook_runner = hook_runner
        self._models = models

    async def matter_of(self, context: CallContext) -> PreparedCall:
        """Raises for a call that is not valid."""
        call = context.call
        if (tool := await context.permissions.toolbox.find(call.tool)) is None:
            offered = [definition["name"] for definition in context.run.prompt.tools]
            raise ToolFailed(f"There is no tool {quoted(call.tool)}.", suggest(call.tool, offered))
        if tool.effect is Effect.MCP:  # waiting for its server may have taken a while
            context.permissions = await self._hook_runner.scene_of(context.run)
            context.permissions.toolbox.check_granted(call.tool)
        if call.status is CallStatus.PENDING:
            await _repair_arguments(tool, context)
        case = await context.permissions.case_of(tool, call.arguments, tool.parse(call.arguments))
        return PreparedCall(tool, call.tool_use_id, call.arguments, case)

    async def judge(self, context: CallContext, allowed: Approval | None) -> Judged:
        run, is_new = context.run, context.call.status is CallStatus.PENDING
        matter, advice = (
            await unless_stopped(self.matter_of(context), run.stop),
            _Advice.on(context.call),
        )
        if is_new or context.call.edited:
            await self._hear(HookEvent.PRE_TOOL_USE, matter, advice, context, {})
        verdict = await _verdict(matter, advice, context)

        if is_new and await self._hear_the_model(verdict, matter, advice, context):
            verdict = await _verdict(matter, advice, context)
        if is_new and verdict.policy is Policy.ASK:
            facts = {"reason": verdict.reason, "permission_suggestions": []}
            if await self._hear(HookEvent.PERMISSION_REQUEST, matter, advice, context, facts):
                await self._hear(HookEvent.PRE_TOOL_USE, matter, advice, context, {})
                verdict = await _verdict(matter, advice, context)
        if verdict.policy is Policy.ASK and run.has_nobody_to_ask:
            verdict = replace(
                verdict, policy=Policy.DENY, reason=f"{verdict.reason} {NOBODY_TO_ASK}"
            )

        judged = Judged(matter, verdict)
        if verdict.policy is Policy.DENY or (verdict.policy is Policy.AUTO and is_new):
            return judged
        return await unless_stopped(_for_a_card(judged, advice, context, allowed), run.stop)

    async def _hear(
        self,
        event: HookEvent,
        matter: PreparedCall,
        advice: _Advice,
        context: CallContext,
        facts: JsonObject,
    ) -> bool:
        if event in advice.heard or not context.permissions.has_hooks(event):
            return False
        before = matter.written
        outcome = await self._hook_runner.run_hooks(
            context.run, context.permissions, event, matter, facts
        )
        if rewrites := matter.written != before:
            advice.verdicts = [v for v in advice.verdicts if v.policy is not Policy.AUTO]
            advice.seen, advice.is_rewritten = _digest(matter.written), True
            # The guards have not seen these arguments.
            advice.heard = [each for each in advice.heard if each != HookEvent.PRE_TOOL_USE]
        advice.heard.append(event)
        advice.verdicts += outcome.verdicts
        if outcome.halt:
            advice.verdicts.append(Verdict(Policy.DENY, outcome.halt, "a hook", f"{event} hook"))

        def save(tx: Transaction, _: Run) -> None:
            call = require(tx.session, Call, context.call_id)
            call.arguments, call.advice = matter.written, asdict(advice)
            if rewrites:
                tx.audit(call, Decision.REWRITTEN, f"A {event} hook rewrote its arguments.")

        await context.run.commit(save)
        await self._look_again(matter, context)
        return True

    async def _hear_the_model(
        self, verdict: Verdict, matter: PreparedCall, advice: _Advice, context: CallContext
    ) -> bool:
        if context.rules.mode is not Mode.AUTO or auto_mode.RULE in advice.heard:
            return False
        case, guidance = (
            matter.case.advised(advice.verdicts),
            self._permission_loader.scopes.auto_mode,
        )
        if not await asyncio.to_thread(
            auto_mode.is_for_the_model, case, verdict, context.rules, guidance
        ):
            return False
        asking = auto_mode.ask_the_model(case, context, guidance, self._models)
        said, streaks = await unless_stopped(asking, context.run.stop)
        advice.heard.append(auto_mode.RULE)
        advice.verdicts.append(said)

        def save(tx: Transaction, _: Run) -> None:
            require(tx.session, Call, context.call_id).advice = asdict(advice)
            tx.conversation.streaks = streaks

        await context.run.commit(save)
        await self._look_again(matter, context)
        return True

    async def _look_again(self, matter: PreparedCall, context: CallContext) -> None:
        """A hook or a model takes a while, and files and rules may have changed in it."""
        context.permissions = await self._hook_runner.scene_of(context.run)
        await unless_stopped(matter.rewrite(matter.written, context.permissions), context.run.stop)


async def _repair_arguments(tool: Tool[Any], context: CallContext) -> None:
    """Store the mended arguments on the call. The model's own stay in its message."""
    repaired = tool.repair(context.call.arguments)
    if repaired == context.call.arguments:
        return

    def save(tx: Transaction, _: Run) -> None:
        require(tx.session, Call, context.call_id).arguments = repaired

    await context.run.commit(save)
    context.call.arguments = repaired


async def _verdict(matter: PreparedCall, advice: _Advice, context: CallContext) -> Verdict:
    case = matter.case.advised(advice.verdicts)
    if matter.tool.effect is not Effect.SHELL:
        return case.verdict(context.rules)
    return await asyncio.to_thread(case.verdict, context.rules)  # it may have to walk a folder


async def _for_a_card(
    judged: Judged, advice: _Advice, context: CallContext, allowed: Approval | None
) -> Judged:
    matter = judged.matter
    if preview := await matter.tool.preview(matter.tool.parse(matter.written), context):
        context.secrets = await context.permissions.find_secrets()
        masked = await asyncio.to_thread(context.secrets.mask_preview, preview)
        judged = replace(judged, preview=masked.stored())
    if allowed and not judged.changes_since(allowed):
        return judged

    # A saved rule would spare the next such call the model, but not a hook.
    case = matter.case.advised(v for v in advice.verdicts if v.rule != auto_mode.RULE)
    proposals = await asyncio.to_thread(case.proposals, context.rules)
    tracing = partial(
        trace,
        conversation_id=context.conversation_id,
        policy_input=case.policy_input,
        prompt=context.run.prompt,
    )
    return replace(judged, proposals=proposals, provenance=await context.database.read(tracing))
