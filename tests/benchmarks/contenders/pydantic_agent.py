"""Pydantic AI. It has no store of its own, so each new message is appended to SQLite."""

import sqlite3
from contextlib import closing

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, UsageLimits
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from contenders.trial import KEY, MODEL, QUESTION

UNLIMITED = UsageLimits(request_limit=None)


async def run(trial):
    model = AnthropicModel(MODEL, provider=AnthropicProvider(api_key=KEY, base_url=trial.url))
    agent = Agent(
        model, output_type=[str, DeferredToolRequests], model_settings={"max_tokens": 1_000}
    )

    @agent.tool_plain
    async def lookup(number: int) -> str:
        """Look a number up."""
        return trial.lookup(number)

    @agent.tool_plain(requires_approval=True)
    async def publish(number: int) -> str:
        """Publish a number."""
        return trial.publish()

    async def saving(prompt, **options):
        saved = len(options.get("message_history", ()))
        async with agent.iter(prompt, usage_limits=UNLIMITED, **options) as going:
            async for _ in going:
                if new := going.all_messages()[saved:]:
                    saved += len(new)
                    database.execute(
                        "INSERT INTO saved VALUES (?)", [ModelMessagesTypeAdapter.dump_json(new)]
                    )
        return going.result.output

    with closing(sqlite3.connect(trial.folder / "messages.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE saved (json)"
        )
        [waiting] = (await saving(QUESTION)).approvals
        await trial.allow()
        rows = database.execute("SELECT json FROM saved ORDER BY rowid")
        history = [m for (row,) in rows for m in ModelMessagesTypeAdapter.validate_json(row)]
        answers = DeferredToolResults(approvals={waiting.tool_call_id: True})
        assert await saving(None, message_history=history, deferred_tool_results=answers) == "Done."
