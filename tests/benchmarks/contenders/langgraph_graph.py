"""LangGraph with its SQLite checkpointer, saving before each next step."""

from typing import Annotated, TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, interrupt

from contenders.trial import KEY, MODEL, QUESTION


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


async def run(trial, delta=False):
    @tool
    async def lookup(number: int) -> str:
        """Look a number up."""
        return trial.lookup(number)

    @tool
    async def publish(number: int) -> str:
        """Publish a number."""
        assert interrupt("Publish?")
        return trial.publish()

    tools = {"lookup": lookup, "publish": publish}
    model = ChatAnthropic(model=MODEL, base_url=trial.url, api_key=KEY, max_tokens=1_000)
    model = model.bind_tools(list(tools.values()))

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def act(state):
        [call] = state["messages"][-1].tool_calls
        result = await tools[call["name"]].ainvoke(call["args"])
        return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}

    graph = StateGraph(DeltaState if delta else MessagesState)
    graph.add_node(think).add_node(act).add_edge(START, "think").add_edge("act", "think")
    graph.add_conditional_edges("think", lambda s: "act" if s["messages"][-1].tool_calls else END)
    config = {"configurable": {"thread_id": "one"}, "recursion_limit": 10_000}

    async with AsyncSqliteSaver.from_conn_string(str(trial.folder / "graph.db")) as saver:
        agent = graph.compile(checkpointer=saver)
        await agent.ainvoke({"messages": [HumanMessage(QUESTION)]}, config, durability="sync")
        await trial.allow()
        state = await agent.ainvoke(Command(resume=True), config, durability="sync")
        assert state["messages"][-1].text == "Done."
