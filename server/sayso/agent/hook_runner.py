"""Puts a conversation's events to its hooks, one after another, and records what they say."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlmodel import Session

from sayso.agent.active_run import ActiveRun
from sayso.agent.cancellation import unless_stopped
from sayso.agent.prepared_call import PreparedCall
from sayso.config.hooks import GUARD_EVENTS, RESULT_EVENTS, Hook, HookEvent
from sayso.domain import limits
from sayso.domain.errors import NotFound, NoWorker, SaysoError
from sayso.domain.values import JsonObject, now, storable
from sayso.domain.verdicts import Policy
from sayso.hooks.actions import Site, run_hook
from sayso.hooks.dialects import DIALECTS, DialectCall, mode_in
from sayso.hooks.outcomes import HookFailed, Outcome, as_meant_for_event, failure, ruling
from sayso.hooks.responses import replacement_text, tool_response
from sayso.hooks.transcripts import Transcripts
from sayso.model.registry import ModelRegistry
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.policy.decide import PolicyInput, decide
from sayso.policy.ruleset import Rules
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.queries import require
from sayso.store.tables import Conversation, Run
from sayso.tools.output import truncate_middle

log = logging.getLogger(__name__)

_MOST_REMEMBERED = 10_000


class HookRunner:
    """Runs the hooks that match an event, and owns those that go on in the background."""

    def __init__(
        self, ledger: Ledger, permission_loader: PermissionLoader, models: ModelRegistry
    ) -> None:
        self._ledger = ledger
        self._permission_loader = permission_loader
        self._models = models
        self._tasks: set[asyncio.Task[None]] = set()
        self._ran_once: OrderedDict[tuple[str, str], None] = OrderedDict()
        self._deliver: Callable[[str, Outcome], Awaitable[None]] | None = None
        self.transcripts = Transcripts(
            permission_loader.scopes.environment.work_dir / "transcripts"
        )

    def on_background_output(self, deliver: Callable[[str, Outcome], Awaitable[None]]) -> None:
        """`deliver` takes a conversation's id, and what a background hook has for its model."""
        self._deliver = deliver

    async def run_hooks(
        self,
        run: ActiveRun,
        permissions: PermissionContext,
        event: HookEvent,
        about: PreparedCall | str | None,
        facts: JsonObject,
    ) -> Outcome:
        """Passes on the warnings and the context. The rest is for the caller to act on."""
        if not permissions.has_hooks(event):
            return Outcome()
        outcome = await unless_stopped(
            self.collect_outcomes(run.row, permissions, event, about, facts), run.stop
        )
        run.halt_reason = run.halt_reason or outcome.halt
        if outcome.notices or outcome.context:
            await run.commit(partial(record_outcome, outcome))
        return outcome

    def announce(
        self,
        run: Run,
        permissions: PermissionContext,
        event: HookEvent,
        about: PreparedCall | str | None,
        facts: JsonObject,
    ) -> None:
        """For hooks that decide nothing, and that nothing should wait for."""
        if permissions.has_hooks(event):
            self._behind(run, self.collect_outcomes(run, permissions, event, about, facts))

    async def end_session(self, last: Run, reason: str) -> None:
        with contextlib.suppress(NotFound, NoWorker):  # deleted meanwhile, or with no worker up
            permissions = await self._permission_loader.for_conversation(last.conversation_id)
            if not permissions.lane:
                heard = await self.collect_outcomes(
                    last, permissions, HookEvent.SESSION_END, reason, {"reason": reason}
                )
                await self._warn(last, heard)

    async def _warn(self, run: Run, outcome: Outcome) -> None:
        if outcome.notices:
            only = Outcome(notices=outcome.notices)
            await self._ledger.commit(run.conversation_id, lambda tx: record_outcome(only, tx, run))

    async def close(self, *, wait: bool) -> None:
        while self._tasks:
            for task in () if wait else self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def collect_outcomes(
        self,
        run: Run,
        permissions: PermissionContext,
        event: HookEvent,
        about: PreparedCall | str | None,
        facts: JsonObject,
    ) -> Outcome:
        """`about` is a call, or else the word that a matcher is tried on."""
        heard = Outcome()
        # A prompt hook sends the result to a model, so it comes after those that may redact it.
        hooks = [hook for hook in permissions.hooks if hook.event is event]
        if event in RESULT_EVENTS:
            hooks.sort(key=lambda hook: not hook.may_redact)

        ran: list[Hook] = []
        for written in hooks:
            if not (match := await asyncio.to_thread(_match, written, about, permissions)):
                continue
            hook, spoken = match
            if any(_is_copy(hook, other) for other in ran):
                continue
            if heard.withholds and hook.action.type == "prompt":
                continue
            ran.append(hook)

            said = await self._run(run, permissions, hook, about, spoken, facts)
            if spoken and isinstance(about, PreparedCall) and event in GUARD_EVENTS:
                await _apply(hook, said, spoken, about, permissions, heard)
            heard.verdicts += said.verdicts
            heard.context += _marked(hook, said.context)
            heard.notices += said.notices
            heard.halt = heard.halt or said.halt
            heard.withholds = heard.withholds or said.withholds
            # Nothing is left to prevent after a call, and a later hook may redact its result.
            if (heard.block or heard.halt) and event not in RESULT_EVENTS:
                break
        return heard

    async def matching(
        self, permissions: PermissionContext, event: HookEvent, prepared: PreparedCall
    ) -> list[Hook]:
        """The hooks that this event would run for the call."""
        if not permissions.has_hooks(event):
            return []
        hooks = (hook for hook in permissions.hooks if hook.event is event)
        return await asyncio.to_thread(
            lambda: [h for h in hooks if _match(h, prepared, permissions)]
        )

    async def _run(
        self,
        run: Run,
        permissions: PermissionContext,
        hook: Hook,
        about: PreparedCall | str | None,
        spoken: DialectCall | None,
        facts: JsonObject,
    ) -> Outcome:
        once = run.conversation_id, repr((hook.event, hook.matcher, hook.action))
        if hook.runs_once and once in self._ran_once:
            return Outcome()
        site, given = await self._ledger.database.read(partial(self._setting, run, permissions))
        given["hook_event_name"] = hook.event
        given["permission_mode"] = mode_in(hook.dialect or "sayso", permissions.rules.mode)
        if spoken and isinstance(about, PreparedCall):
            given |= _about_call(hook, about, spoken)

        if hook.action.in_background:
            self._behind(run, self._in_background(run, permissions, hook, given | facts, site))
            said = Outcome()
        else:
            said = as_meant_for_event(
                hook, await _run_masked(hook, given | facts, site, permissions)
            )
        if isinstance(about, PreparedCall) and hook.may_redact:
            said = _replace_result(hook, said, about, given.get("tool_response"))

        if hook.runs_once and not said.has_failed and not said.block:
            self._ran_once[once] = None
            if len(self._ran_once) > _MOST_REMEMBERED:
                self._ran_once.popitem(last=False)
        return said

    async def _in_background(
        self, run: Run, permissions: PermissionContext, hook: Hook, given: JsonObject, site: Site
    ) -> Outcome:
        said = await _run_masked(hook, given, site, permissions)
        if hook.action.rewakes and said.block:
            said.wakes = True
            said.context.append(said.block)
            said.notices.append(said.block)
        await self._warn(run, said)
        # A headless run's process must be free to end, and a job has only the one run.
        if said.context and self._deliver and not run.headless and "agent_id" not in given:
            for_model = Outcome(context=_marked(hook, said.context), wakes=said.wakes)
            await self._deliver(run.conversation_id, for_model)
        return Outcome()

    def _setting(
        self, run: Run, permissions: PermissionContext, session: Session
    ) -> tuple[Site, JsonObject]:
        conversation = require(session, Conversation, run.conversation_id)
        folder = (
            permissions.folder.root if permissions.folder else Path(permissions.environment.home)
        )
        fast = self._models.fast_model_for(conversation.model or self._models.default)

        async def ask(model: str | None, system: str, question: str) -> str:
            return await self._models.ask(
                model if model in self._models.names else fast, system, question
            )

        given = {
            "session_id": conversation.root_id or conversation.id,
            "transcript_path": str(self.transcripts.update(session, conversation.id)),
            "cwd": str(folder),
            "timestamp": now().isoformat(),
        }
        if conversation.lane:
            given |= {"agent_id": conversation.id, "agent_type": conversation.lane}
        return Site(
            folder,
            permissions.environment,
            permissions.sandbox,
            permissions.config.shell.pass_env,
            ask,
        ), given

    def _behind(self, run: Run, work: Coroutine[Any, Any, Outcome]) -> None:
        async def finish() -> None:
            try:
                await self._warn(run, await work)
            except SaysoError as error:
                log.warning("A hook's warning could not be kept: %s", error)

        self._tasks.add(task := asyncio.create_task(finish()))
        task.add_done_callback(self._tasks.discard)


async def _run_masked(
    hook: Hook, given: JsonObject, site: Site, permissions: PermissionContext
) -> Outcome:
    """A hook often passes on a program's output, which can hold the project's credentials."""
    said = await run_hook(hook, given, site)
    if not (said.verdicts or said.context or said.notices or said.halt):
        return said
    mask = (await permissions.find_secrets()).mask
    return replace(
        said,
        verdicts=[replace(verdict, reason=mask(verdict.reason)) for verdict in said.verdicts],
        context=[*map(mask, said.context)],
        notices=[*map(mask, said.notices)],
        halt=said.halt and mask(said.halt),
    )


def record_outcome(outcome: Outcome, tx: Transaction, run: Run) -> None:
    for notice in outcome.notices:
        tx.notify(run, notice)
    if outcome.context:
        tx.tell_model(run, "\n\n".join(outcome.context))


def _is_copy(hook: Hook, other: Hook) -> bool:
    """Whether two of a project's files have the same hook. The operator's own always runs."""
    in_two_files = hook.from_project and other.from_project and hook.source != other.source
    return in_two_files and hook.action == other.action


def _marked(hook: Hook, context: list[str]) -> list[str]:
    return [f"[From a {hook.event} hook:]\n{text}" for text in context]


def _match(
    hook: Hook, about: PreparedCall | str | None, permissions: PermissionContext
) -> tuple[Hook, DialectCall | None] | None:
    """If the hook applies: the hook with its dialect settled, and the call in that dialect."""
    if not isinstance(about, PreparedCall):
        fits = hook.condition is None and (about is None or hook.matches(about))
        return (hook, None) if fits else None

    policy_input, root = (
        about.policy_input,
        str(permissions.folder.root) if permissions.folder else "/",
    )
    spoken = {dialect: DialectCall.of(policy_input, dialect, root) for dialect in DIALECTS}
    naming = [dialect for dialect, call in spoken.items() if any(map(hook.matches, call.names))]
    if not naming or not _holds(hook, policy_input, permissions):
        return None
    # One that was pasted into sayso.yaml shows by its matcher which names it expects.
    dialect = hook.dialect or naming[0]
    return replace(hook, dialect=dialect), spoken[dialect]


def _about_call(hook: Hook, prepared: PreparedCall, spoken: DialectCall) -> JsonObject:
    name = spoken.names[0]
    given = {"tool_name": name, "tool_input": spoken.arguments, "tool_use_id": prepared.tool_use_id}
    if (result := prepared.result) is None:
        return given
    if hook.action.type == "prompt":  # it has to fit in a model's window
        result = replace(result, text=truncate_middle(result.text, limits.RESULT_CHARS))
    path = spoken.arguments.get("file_path")
    response = tool_response(result, name, path, hook.dialect or "sayso")
    return given | {"tool_response": response} | ({"error": result.text} if result.is_error else {})


def _replace_result(hook: Hook, said: Outcome, prepared: PreparedCall, given: object) -> Outcome:
    """Put the hook's `updatedToolOutput` in the result's place, or else return its failure."""
    if said.output is None or (result := prepared.result) is None:
        return said
    try:
        text = storable(replacement_text(said.output, given, result.text))
    except HookFailed as error:
        return failure(hook, str(error))
    if text != result.text:
        note = "\n[A hook replaced this result, so its images are left out.]"
        prepared.result = replace(result, text=text + (note if result.images else ""), images=())
    return said


def _holds(hook: Hook, policy_input: PolicyInput, permissions: PermissionContext) -> bool:
    if (rule := hook.condition) is None:
        return True
    bare = replace(
        policy_input,
        footprint=replace(policy_input.footprint, ask_reasons=(), acts_as=(), requested_hosts=()),
    )
    verdict = decide(bare, Rules((rule,), places=permissions.rules.places))
    return any(part.rule == rule.text for part in verdict.parts)


async def _apply(
    hook: Hook,
    said: Outcome,
    spoken: DialectCall,
    prepared: PreparedCall,
    permissions: PermissionContext,
    heard: Outcome,
) -> None:
    if spoken.stands_in:
        said.verdicts = [verdict for verdict in said.verdicts if verdict.policy is not Policy.AUTO]
    if said.arguments is None or said.block or said.arguments == spoken.arguments:
        return
    if spoken.stands_in:
        why = "it would change the command, and this tool cannot be changed in that way"
        said.verdicts.append(ruling(hook, Policy.ASK, why))
        return
    known = prepared.tool.schema().get("properties", ())
    try:
        await prepared.rewrite(spoken.in_our_words(said.arguments, known), permissions)
    except SaysoError as error:
        said.verdicts.append(ruling(hook, Policy.DENY, f"its `updatedInput` is unusable. {error}"))
    # An earlier hook's allow was for another call.
    heard.verdicts = [verdict for verdict in heard.verdicts if verdict.policy is not Policy.AUTO]
