"""The OpenAI Agents SDK with SQLiteSession. A waiting run is a RunState, kept in a file."""

from agents import (
    Agent,
    ModelSettings,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from agents.extensions.models.any_llm_model import AnyLLMModel

from contenders.trial import KEY, MODEL, QUESTION

set_tracing_disabled(True)


async def run(trial):
    @function_tool
    async def lookup(number: int) -> str:
        """Look a number up."""
        return trial.lookup(number)

    @function_tool(needs_approval=True)
    async def publish(number: int) -> str:
        """Publish a number."""
        return trial.publish()

    model = AnyLLMModel(f"anthropic/{MODEL}", base_url=trial.url, api_key=KEY)
    agent = Agent(
        "agent",
        model=model,
        tools=[lookup, publish],
        model_settings=ModelSettings(max_tokens=1_000),
    )
    session, saved = SQLiteSession("one", trial.folder / "session.db"), trial.folder / "state.json"
    waiting = await Runner.run(agent, QUESTION, session=session, max_turns=10_000)
    saved.write_text(waiting.to_state().to_string())

    await trial.allow()
    state = await RunState.from_string(agent, saved.read_text())
    state.approve(state.get_interruptions()[0])
    assert (await Runner.run(agent, state, session=session)).final_output == "Done."
    session.close()
