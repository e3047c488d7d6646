"""Puts a conversation's events to its hooks, one after another, and records what they say."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlmodel import Session

from sayso.config.hooks import Dialect, Hook, HookEvent
from sayso.domain.errors import NotFound, NoWorker, SaysoError
from sayso.domain.values import JsonObject, now
from sayso.domain.verdicts import Policy
from sayso.hooks.actions import Site, run_hook
from sayso.hooks.dialects import DIALECTS, Spoken, mode_in
from sayso.hooks.outcomes import Outcome, ruling
from sayso.hooks.transcripts import Transcripts
from sayso.model.models import Models
from sayso.policy.decide import Subject, decide
from sayso.policy.ruleset import Rules
from sayso.runs.active import ActiveRun
from sayso.runs.ledger import Change, Ledger
from sayso.runs.rulebook import Rulebook
from sayso.runs.scene import Case, Scene
from sayso.runs.stopping import unless_stopped
from sayso.store.queries import require
from sayso.store.tables import Conversation, Run
from sayso.tools.base import Tool

log = logging.getLogger(__name__)

_MAY_REWRITE = (HookEvent.PRE_TOOL_USE, HookEvent.PERMISSION_REQUEST)


@dataclass
class Matter:
    """The call that an event is about, as hooks have left it so far."""

    tool: Tool[Any]
    tool_use_id: str
    written: JsonObject
    case: Case

    async def rewrite(self, given: JsonObject, scene: Scene) -> None:
        """Many hooks give back only what they changed. Raises if the result is no valid call."""
        needed = self.tool.schema().get("required", ())
        written = given if all(key in given for key in needed) else {**self.written, **given}
        self.case = await scene.case_of(self.tool, written, self.tool.parse(written))
        self.written = written


class Hooking:
    def __init__(self, ledger: Ledger, rulebook: Rulebook, models: Models) -> None:
        self._ledger = ledger
        self._rulebook = rulebook
        self._models = models
        self._tasks: set[asyncio.Task[None]] = set()
        self.transcripts = Transcripts(rulebook.scopes.environment.work_dir / "transcripts")

    async def scene_of(self, run: ActiveRun) -> Scene:
        if just_read := run.just_read:
            run.just_read = None
            return await self._rulebook.of_row(*just_read, run.settings)
        return await self._rulebook.of_conversation(run.row.conversation_id, run.settings)

    async def has_say_in_ending(self, run: ActiveRun) -> bool:
        scene = await self.scene_of(run)
        return scene.has_hooks(HookEvent.SUBAGENT_STOP if scene.lane else HookEvent.STOP)

    async def hear(
        self,
        run: ActiveRun,
        scene: Scene,
        event: HookEvent,
        about: Matter | str | None,
        facts: JsonObject,
    ) -> Outcome:
        """Passes on the warnings and the context. The rest is for the caller to act on."""
        if not scene.has_hooks(event):
            return Outcome()
        outcome = await unless_stopped(self.consult(run.row, scene, event, about, facts), run.stop)
        run.halt = run.halt or outcome.halt
        if outcome.notices or outcome.context:
            await run.change(partial(pass_on, outcome))
        return outcome

    def announce(
        self,
        run: Run,
        scene: Scene,
        event: HookEvent,
        about: Matter | str | None,
        facts: JsonObject,
    ) -> None:
        """For hooks that decide nothing, and that nothing should wait for."""
        if scene.has_hooks(event):
            self._behind(run, self.consult(run, scene, event, about, facts))

    async def end_session(self, last: Run, reason: str) -> None:
        with contextlib.suppress(NotFound, NoWorker):  # deleted meanwhile, or with no worker up
            scene = await self._rulebook.of_conversation(last.conversation_id)
            if not scene.lane:
                heard = await self.consult(
                    last, scene, HookEvent.SESSION_END, reason, {"reason": reason}
                )
                await self._warn(last, heard)

    async def _warn(self, run: Run, outcome: Outcome) -> None:
        if outcome.notices:
            only = Outcome(notices=outcome.notices)
            await self._ledger.change(
                run.conversation_id, lambda change: pass_on(only, change, run)
            )

    async def close(self, *, wait: bool) -> None:
        while self._tasks:
            for task in () if wait else self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def consult(
        self,
        run: Run,
        scene: Scene,
        event: HookEvent,
        about: Matter | str | None,
        facts: JsonObject,
    ) -> Outcome:
        """`about` is a call, or else the word that a matcher is tried on."""
        heard = Outcome()
        for hook in (hook for hook in scene.hooks if hook.event is event):
            if not (match := await asyncio.to_thread(_match, hook, about, scene)):
                continue
            dialect, spoken = match
            site, given = await self._ledger.database.read(partial(self._setting, run, scene))
            given |= {
                "hook_event_name": event,
                "permission_mode": mode_in(dialect, scene.rules.mode),
            }
            if spoken and isinstance(about, Matter):
                given |= {"tool_name": spoken.names[0], "tool_input": spoken.arguments}
                given["tool_use_id"] = about.tool_use_id
            if hook.action.in_background:
                self._behind(run, run_hook(hook, given | facts, site))
                continue

            said = await run_hook(hook, given | facts, site)
            if spoken and isinstance(about, Matter) and event in _MAY_REWRITE:
                await _apply(hook, said, spoken, about, scene, heard)
            heard.verdicts += said.verdicts
            heard.context += [f"[From a {event} hook:]\n{text}" for text in said.context]
            heard.notices += said.notices
            heard.halt = said.halt
            if heard.block or heard.halt:
                break
        return heard

    def _setting(self, run: Run, scene: Scene, session: Session) -> tuple[Site, JsonObject]:
        conversation = require(session, Conversation, run.conversation_id)
        folder = scene.folder.root if scene.folder else Path(scene.environment.home)
        fast = self._models.fast_beside(conversation.model or self._models.default)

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
            folder, scene.environment, scene.sandbox, scene.config.shell.pass_env, ask
        ), given

    def _behind(self, run: Run, work: Coroutine[Any, Any, Outcome]) -> None:
        async def finish() -> None:
            try:
                await self._warn(run, await work)
            except SaysoError as error:
                log.warning("A hook's warning could not be kept: %s", error)

        self._tasks.add(task := asyncio.create_task(finish()))
        task.add_done_callback(self._tasks.discard)


def pass_on(outcome: Outcome, change: Change, run: Run) -> None:
    for notice in outcome.notices:
        change.notify(run, notice)
    if outcome.context:
        change.tell_model(run, "\n\n".join(outcome.context))


def _match(
    hook: Hook, about: Matter | str | None, scene: Scene
) -> tuple[Dialect, Spoken | None] | None:
    if not isinstance(about, Matter):
        fits = hook.condition is None and (about is None or hook.matches(about))
        return (hook.dialect or "sayso", None) if fits else None

    subject, root = about.case.subject, str(scene.folder.root) if scene.folder else "/"
    spoken = {dialect: Spoken.of(subject, dialect, root) for dialect in DIALECTS}
    naming = [dialect for dialect, call in spoken.items() if any(map(hook.matches, call.names))]
    if not naming or not _holds(hook, subject, scene):
        return None
    # One that was pasted into sayso.yaml shows by its matcher which names it expects.
    dialect = hook.dialect or naming[0]
    return dialect, spoken[dialect]


def _holds(hook: Hook, subject: Subject, scene: Scene) -> bool:
    if (rule := hook.condition) is None:
        return True
    bare = replace(subject, touches=replace(subject.touches, doubts=(), acts_as=(), opens=()))
    verdict = decide(bare, Rules((rule,), places=scene.rules.places))
    return any(part.rule == rule.text for part in verdict.parts)


async def _apply(
    hook: Hook, said: Outcome, spoken: Spoken, matter: Matter, scene: Scene, heard: Outcome
) -> None:
    if spoken.stands_in:
        said.verdicts = [verdict for verdict in said.verdicts if verdict.policy is not Policy.AUTO]
    if said.arguments is None or said.block or said.arguments == spoken.arguments:
        return
    if spoken.stands_in:
        why = "it would change the command, and this tool cannot be changed in that way"
        said.verdicts.append(ruling(hook, Policy.ASK, why))
        return
    known = matter.tool.schema().get("properties", ())
    try:
        await matter.rewrite(spoken.in_our_words(said.arguments, known), scene)
    except SaysoError as error:
        said.verdicts.append(ruling(hook, Policy.DENY, f"its `updatedInput` is unusable. {error}"))
    # An earlier hook's allow was for another call.
    heard.verdicts = [verdict for verdict in heard.verdicts if verdict.policy is not Policy.AUTO]
