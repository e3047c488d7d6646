"""Sayso, with its gate, its audit log and synchronous=FULL."""

import asyncio
import json

from contenders.trial import KEY, MODEL, QUESTION
from sayso.config.environment import Environment
from sayso.conversations.approvals import ApprovalAnswer
from sayso.domain.actors import FIRST_ADMIN
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape
from sayso.domain.verdicts import Policy
from sayso.model.protocol import Model, Reply
from sayso.runtime import open_runtime
from sayso.tools.base import BuiltIn, Result


class Numbered(Shape):
    number: int


def tools_for(trial):
    class Lookup(BuiltIn[Numbered]):
        name, description, shape = "lookup", "Look a number up.", Numbered
        policy, effect = Policy.AUTO, Effect.REMOTE

        async def run(self, arguments, context):
            return Result(trial.lookup(arguments.number))

    class Publish(Lookup):
        name, description, policy = "publish", "Publish a number.", Policy.ASK

        async def run(self, arguments, context):
            return Result(trial.publish())

    return [Lookup(), Publish()]


class InProcessModel(Model):
    def __init__(self, trial):
        self._trial = trial

    async def reply(self, request, listener):
        if (call := self._trial.next_call()) is None:
            return Reply([{"type": "text", "text": "Done."}], "end_turn")
        block = dict(zip(("id", "name", "input"), call, strict=True))
        return Reply([{"type": "tool_use", **block}], "tool_use")


async def run(trial, in_project=False):
    config, project = trial.folder / "config", trial.folder / "project"
    for folder in (config, project):
        folder.mkdir()
    # No peer summarises a long history, so the window is too large for Sayso to do so.
    model = {"api": "messages" if trial.url else "in_process", "context_window": 9_000_000}
    (config / "sayso.yaml").write_text(json.dumps({"limits": {"steps": 5000}, "model": model}))
    variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": trial.url or ""}
    environment = Environment(trial.folder / "data", config, variables | {"HOME": str(config)})

    providers = {"in_process": lambda connection: InProcessModel(trial)}
    async with open_runtime(environment, tools=tools_for(trial), providers=providers) as runtime:
        place = (await runtime.projects.ensure_folder(project)).id if in_project else None

        async def converse():
            chat = await runtime.conversations.create(place, {"model": MODEL}, FIRST_ADMIN)
            id = (await runtime.runs.send(chat.id, QUESTION)).run.id
            card = (await runtime.runs.get(id, wait=600)).approval
            await trial.allow()
            await runtime.approvals.answer(card.id, ApprovalAnswer(approved=True), FIRST_ADMIN)
            await asyncio.sleep(0.1)  # Polling would slow the call, and no peer is polled.
            assert (await runtime.runs.get(id, wait=600)).text == "Done."
            return chat.id

        if trial.url is None:  # Warm up, since SQL is compiled on first use.
            with trial.rehearsal():
                await runtime.conversations.delete(await converse(), "benchmark")
        await converse()
