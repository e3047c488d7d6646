"""Takes up a conversation's next run: new, answered, or left behind by a crash."""

import asyncio
from collections import deque
from contextlib import suppress
from pathlib import Path

from sqlmodel import Session, col, select

from sayso.config.environment import Environment
from sayso.domain.errors import NotFound
from sayso.domain.settings import Settings
from sayso.domain.statuses import Ending, QuestionStatus, Role, RunStatus
from sayso.domain.values import JsonObject, new_id, storable
from sayso.domain.verdicts import Policy
from sayso.model.models import Models
from sayso.runs.active import ActiveRun
from sayso.runs.asking import is_held
from sayso.runs.gate import Gate
from sayso.runs.history import History
from sayso.runs.ledger import Change, Ledger
from sayso.runs.prompt import project_section, system_prompt
from sayso.store.queries import open_calls, open_runs, require
from sayso.store.tables import Conversation, Project, Prompt, Run
from sayso.tools.workspace import Workspace


class Starter:
    def __init__(
        self, ledger: Ledger, gate: Gate, models: Models, environment: Environment
    ) -> None:
        self._ledger = ledger
        self._gate = gate
        self._models = models
        self._environment = environment

    async def take_up(self, conversation_id: str, stop: asyncio.Event) -> ActiveRun | None:
        """The run to advance now, or None if the conversation is idle or waiting."""
        while True:
            stop.clear()  # a Stop from before this point is in the rows read below
            match await self._ledger.database.read(lambda s: self._next(s, conversation_id, stop)):
                case (Run() as queued, workspace):
                    await self._start(queued, workspace)
                case ActiveRun() as active if active.row.status is RunStatus.WAITING:
                    await active.change(_abandon_held_question)
                case ActiveRun() as active:
                    return active
                case _:
                    return None

    def _next(
        self, session: Session, conversation_id: str, stop: asyncio.Event
    ) -> ActiveRun | tuple[Run, Workspace | None] | None:
        runs = open_runs(session, conversation_id)
        if not runs or (runs[0].status is RunStatus.WAITING and not is_held(session, runs[0])):
            return None
        run, workspace = runs[0], self._workspace(session, conversation_id)
        if run.prompt_id is None:
            return run, workspace

        prompt = require(session, Prompt, run.prompt_id)
        return ActiveRun(
            ledger=self._ledger,
            row=run,
            prompt=prompt,
            settings=Settings.model_validate(run.settings),
            workspace=workspace,
            history=History(prompt),
            open_calls=deque(open_calls(session, run.id)),
            stop=stop,
        )

    def _workspace(self, session: Session, conversation_id: str) -> Workspace | None:
        project_id = require(session, Conversation, conversation_id).project_id
        if project_id is None:
            return None
        return Workspace.at(Path(require(session, Project, project_id).path), self._environment)

    async def _start(self, queued: Run, workspace: Workspace | None) -> None:
        await self._gate.toolbox.settle()
        project = await asyncio.to_thread(project_section, workspace) if workspace else None

        available = self._gate.toolbox.available(in_project=workspace is not None)

        def start(change: Change) -> None:
            run, conversation = require(change.session, Run, queued.id), change.conversation
            if run.status is not RunStatus.QUEUED:
                return  # cancelled meanwhile
            settings = Settings.model_validate(conversation.settings)
            verdicts = self._gate.survey(settings, available)
            tools = [tool.definition() for tool, v in verdicts if v.policy is not Policy.DENY]
            system = storable(system_prompt(conversation, project, settings.instructions))

            run.settings = conversation.settings
            run.prompt_id = _prompt(
                change, conversation.model or self._models.default, system, tools
            )
            change.set_run(run, RunStatus.RUNNING)
            if run.input is not None:
                content = [{"type": "text", "text": run.input}]
                change.add_message(new_id("msg"), run, Role.USER, content, Ending.WHOLE)

        with suppress(NotFound):  # deleted meanwhile
            await self._ledger.change(queued.conversation_id, start)


def _abandon_held_question(change: Change, run: Run) -> None:
    """Nothing holds the call open any more, or this conversation would not have been taken up."""
    change.close_questions(open_calls(change.session, run.id)[0], QuestionStatus.INTERRUPTED)


def _prompt(change: Change, model: str, system: str, tools: list[JsonObject]) -> str:
    conversation = change.conversation
    query = select(Prompt).where(Prompt.conversation_id == conversation.id)
    last = change.session.exec(query.order_by(col(Prompt.position).desc()).limit(1)).first()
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
    change.session.add(prompt)
    return prompt.id
