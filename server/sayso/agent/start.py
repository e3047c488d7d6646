"""Takes up a conversation's next run: new, answered, or left behind by a crash."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from sqlmodel import Session

from sayso.agent.active_run import ActiveRun, fail_run
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.history import History
from sayso.agent.hook_runner import HookRunner, record_outcome
from sayso.config.hooks import HookEvent
from sayso.domain.errors import NotFound, NoWorker, RunFailed, SaysoError, StorageFailed
from sayso.domain.settings import Settings
from sayso.domain.statuses import Ending, QuestionStatus, Role, RunStatus
from sayso.domain.values import JsonObject, new_id, storable
from sayso.hooks.outcomes import Outcome
from sayso.model.registry import ModelRegistry
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.runs.attachments import block_for
from sayso.runs.jobs import is_working
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.questions import is_held
from sayso.runs.revert_notes import news_of_reverts
from sayso.runs.system_prompt import project_section, system_prompt
from sayso.store.claims import Claims
from sayso.store.queries import last_prompt, open_calls, open_runs, require
from sayso.store.tables import Prompt, Run
from sayso.tools.mcp.instructions import server_instructions

log = logging.getLogger(__name__)

_CLAIM_SECONDS = 1


class RunStarter:
    def __init__(
        self,
        ledger: Ledger,
        permission_loader: PermissionLoader,
        models: ModelRegistry,
        hook_runner: HookRunner,
        claims: Claims,
    ) -> None:
        self._ledger = ledger
        self._permission_loader = permission_loader
        self._models = models
        self._hook_runner = hook_runner
        self._claims = claims

    async def next_run(self, conversation_id: str, stop: asyncio.Event) -> ActiveRun | None:
        """The run to advance now, or None if the conversation is idle or waiting."""
        while True:
            stop.clear()  # a Stop from before this point is in the rows read below
            match await self._ledger.database.read(lambda s: self._next(s, conversation_id, stop)):
                case Run() as theirs if theirs.owner != self._claims.own:
                    if self._claims.own:
                        return None
                    await self._outlast(theirs)
                case Run() as queued:
                    await self._start_or_fail(queued)
                case ActiveRun() as active if active.row.status is RunStatus.WAITING:
                    await active.commit(_abandon_held_question)
                case ActiveRun() as active:
                    return active
                case _:
                    return None

    def _next(
        self, session: Session, conversation_id: str, stop: asyncio.Event
    ) -> ActiveRun | Run | None:
        if not (runs := open_runs(session, conversation_id)):
            return None
        if (run := runs[0]).prompt_id is None or run.owner != self._claims.own:
            return run
        calls = deque(open_calls(session, run.id))
        if run.status is RunStatus.WAITING and not is_held(session, run):
            return None
        if calls and is_working(session, calls[0]) and not run.stopped_by:
            return None
        prompt = require(session, Prompt, run.prompt_id)
        return ActiveRun(self._ledger, run, prompt, History(prompt), calls, stop)

    async def _outlast(self, theirs: Run) -> None:
        """A run of `sayso run` is never the server's to advance, and ends if that command does."""

        def end(tx: Transaction) -> None:
            if not (run := require(tx.session, Run, theirs.id)).status.ended:
                tx.notify(run, "The command that ran this has ended.")
                tx.end_run(run, RunStatus.CANCELLED)

        if await self._claims.is_held(theirs.owner or ""):
            await asyncio.sleep(_CLAIM_SECONDS)
        else:
            with suppress(NotFound):
                await self._ledger.commit(theirs.conversation_id, end)

    async def _hear_of_start(self, run: Run, permissions: PermissionContext) -> Outcome:
        collect_outcomes = partial(self._hook_runner.collect_outcomes, run, permissions)
        if permissions.lane:
            return await collect_outcomes(HookEvent.SUBAGENT_START, permissions.lane, {})
        heard = Outcome()
        if permissions.has_hooks(HookEvent.SESSION_START):
            known = partial(last_prompt, conversation_id=run.conversation_id)
            if await self._ledger.database.read(known) is None:
                heard = await collect_outcomes(
                    HookEvent.SESSION_START, "startup", {"source": "startup"}
                )
        if run.input is None or heard.block or heard.halt:
            return heard
        more = await collect_outcomes(HookEvent.USER_PROMPT_SUBMIT, None, {"prompt": run.input})
        return replace(
            more, context=heard.context + more.context, notices=heard.notices + more.notices
        )

    async def _while_queued(self, run: Run, work: Awaitable[Outcome]) -> Outcome:
        """Stop ends a queued run by itself, and tells no loop."""
        is_over = asyncio.Event()

        def is_queued(session: Session) -> bool:
            return bool((row := session.get(Run, run.id)) and row.status is RunStatus.QUEUED)

        async def watch() -> None:
            async with aclosing(self._ledger.feed.commits(run.conversation_id)) as commits:
                async for _ in commits:
                    with suppress(StorageFailed):
                        if not await self._ledger.database.read(is_queued):
                            is_over.set()

        watching = asyncio.create_task(watch())
        try:
            return await unless_stopped(work, is_over)
        finally:
            watching.cancel()

    async def _start_or_fail(self, queued: Run) -> None:
        """Only a failure that can pass by itself leaves the run queued, for another try."""
        try:
            await self._start(queued)
        except Stopped:
            pass
        except StorageFailed as error:
            self._ledger.warn_unsaved(queued.conversation_id, queued.id, error)
            raise
        except NoWorker:
            raise
        except SaysoError as error:
            await self._fail_queued(queued, error)
        except Exception:
            log.exception("%s could not start.", queued.id)
            problem, help = "Sayso failed unexpectedly.", "see the server's log, then send it again"
            await self._fail_queued(queued, RunFailed(problem, help, code="internal_error"))

    async def _fail_queued(self, queued: Run, error: SaysoError) -> None:
        def fail(tx: Transaction) -> None:
            if (run := require(tx.session, Run, queued.id)).status is RunStatus.QUEUED:
                fail_run(tx, run, error)

        with suppress(NotFound):  # It has been deleted meanwhile.
            await self._ledger.commit(queued.conversation_id, fail)

    async def _start(self, queued: Run) -> None:
        permissions = await self._permission_loader.for_conversation(queued.conversation_id)
        heard = Outcome()
        if permissions.hooks:
            heard = await self._while_queued(queued, self._hear_of_start(queued, permissions))
        await permissions.toolbox.wait_until_connected()
        offered = permissions.offered()
        tools = [tool.definition() for tool in offered]
        project = None
        if permissions.folder:
            project = await asyncio.to_thread(
                project_section, permissions.folder, permissions.rules, permissions.sandbox
            )
            project = (await permissions.find_secrets()).mask(project)

        def start(tx: Transaction) -> None:
            run, conversation = require(tx.session, Run, queued.id), tx.conversation
            changed = Settings.model_validate(conversation.settings) != permissions.settings
            if run.status is not RunStatus.QUEUED or changed:
                return  # cancelled meanwhile, or to be prepared again
            if why := heard.block or heard.halt:
                record_outcome(Outcome(notices=heard.notices), tx, run)
                fail_run(
                    tx, run, RunFailed(why, "the model has not seen it", code="blocked_by_hook")
                )
                return
            system = system_prompt(
                conversation,
                server_instructions(offered),
                project,
                permissions.settings.instructions,
                permissions.rules.mode,
            )
            is_first = last_prompt(tx.session, conversation.id) is None

            run.settings = conversation.settings
            run.prompt_id = _prompt(
                tx, conversation.model or self._models.default, storable(system), tools
            )
            tx.set_run(run, RunStatus.RUNNING)
            record_outcome(heard, tx, run)
            if run.input is not None:
                if news := news_of_reverts(tx):
                    tx.tell_model(run, news)
                content = [
                    *map(block_for, run.attachments or ()),
                    {"type": "text", "text": run.input},
                ]
                tx.add_message(new_id("msg"), run, Role.USER, content, Ending.WHOLE)
            for notice in (
                *permissions.warnings,
                *(permissions.one_time_notices if is_first else ()),
            ):
                tx.notify(run, notice)

        await self._ledger.commit(queued.conversation_id, start)


def _abandon_held_question(tx: Transaction, run: Run) -> None:
    """Nothing holds the call open any more, or this conversation would not have been taken up."""
    tx.close_questions(open_calls(tx.session, run.id)[0], QuestionStatus.INTERRUPTED)


def _prompt(tx: Transaction, model: str, system: str, tools: list[JsonObject]) -> str:
    conversation = tx.conversation
    last = last_prompt(tx.session, conversation.id)
    if last and (last.model, last.system, last.tools) == (model, system, tools):
        return last.id

    prompt = Prompt(
        id=new_id("prompt"),
        conversation_id=conversation.id,
        position=conversation.last_event + 1,
        model=model,
        system=system,
        tools=tools,
    )
    tx.session.add(prompt)
    return prompt.id
