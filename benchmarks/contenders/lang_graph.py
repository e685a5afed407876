"""LangGraph with the smallest agent graph. It has no WebSocket mode: HTTP, chained, unstreamed."""

import json
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import DefaultAsyncHttpxClient
from pydantic import SecretStr

from benchmarks import histories
from benchmarks.agent import INSTRUCTIONS, SPARE_TOOLS
from benchmarks.databases import new_database, time_sessions
from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT, KEY, MODEL, Script

_CONFIG: RunnableConfig = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10_000}


def _graph(this: Round, script: Script, client: Any) -> Any:
    tools = [this.tool(), *SPARE_TOOLS]
    model = ChatOpenAI(
        model=MODEL,
        api_key=SecretStr(KEY),
        base_url=script.url("http", this.port),
        http_async_client=client,
        use_responses_api=True,
        use_previous_response_id=True,
        max_retries=0,
    ).bind_tools(tools, instructions=INSTRUCTIONS)

    async def ask(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", ask).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition)


def _message(item: histories.Item) -> AnyMessage:
    match item.get("type"):
        case "function_call":
            call = {"name": "step", "args": json.loads(item["arguments"]), "id": item["call_id"]}
            return AIMessage("", tool_calls=[call])
        case "function_call_output":
            return ToolMessage(item["output"], tool_call_id=item["call_id"])
        case "message":
            return AIMessage(item["content"][0]["text"])
    return HumanMessage(item["content"])


async def _stored(this: Round, graph: Any, history: list[histories.Item]) -> str:
    path, messages = str(this.folder / "checkpoints.db"), [*map(_message, history)]
    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        await graph.compile(saver).aupdate_state(_CONFIG, {"messages": messages}, "model")
    return path


async def loop(this: Round, calls: int, items: int = 0) -> None:
    """Run a turn of tool calls after a history that is in memory, and store nothing."""
    script = Script(calls, least=histories.text_size(items))
    history = [*map(_message, histories.responses(items)), HumanMessage(script.prompt())]
    async with DefaultAsyncHttpxClient() as client:
        agent = _graph(this, script, client).compile()
        with this.timed(calls):
            state = await agent.ainvoke({"messages": history}, _CONFIG)
    this.check(script, state["messages"][-1].text)


async def stored_loop(this: Round, calls: int, items: int) -> None:
    """The same with SQLite checkpoints, which by default are written behind the next step."""
    script = Script(calls, least=histories.text_size(items))
    async with DefaultAsyncHttpxClient() as client:
        graph = _graph(this, script, client)
        path, agent = await _stored(this, graph, histories.responses(items)), graph.compile()
        with this.timed(calls):
            async with AsyncSqliteSaver.from_conn_string(path) as agent.checkpointer:
                state = await agent.ainvoke({"messages": [HumanMessage(script.prompt())]}, _CONFIG)
    this.check(script, state["messages"][-1].text)
    expect("items", len(state["messages"]), items + 2 * calls + 2)


async def durable_loop(this: Round, calls: int, database: str) -> None:
    """Runs turns of tool calls in new threads, and stores each checkpoint before going on."""
    script = Script(calls)
    savers: dict[str, Any] = {"SQLite": AsyncSqliteSaver, "PostgreSQL": AsyncPostgresSaver}

    async def turn(name: str) -> str:
        config["configurable"] = {"thread_id": name}
        question = {"messages": [HumanMessage(script.prompt())]}
        state = await agent.ainvoke(question, config, durability="sync")
        return str(state["messages"][-1].text)

    with new_database(this, database) as place:
        async with (
            DefaultAsyncHttpxClient() as client,
            savers[database].from_conn_string(place) as saver,
        ):
            await saver.setup()
            agent, config = _graph(this, script, client).compile(saver), _CONFIG.copy()
            await time_sessions(this, script, database, turn)
            stored = (await agent.aget_state(config)).values["messages"]
    expect("items stored", len(stored), 2 * calls + 2)


async def reopen(this: Round, turns: int) -> None:
    """Open a thread's last checkpoint and read its messages."""
    async with DefaultAsyncHttpxClient() as client:
        graph = _graph(this, CHAT, client)
    path, agent = await _stored(this, graph, histories.scripted(CHAT, turns)), graph.compile()
    with this.timed():
        async with AsyncSqliteSaver.from_conn_string(path) as agent.checkpointer:
            messages = (await agent.aget_state(_CONFIG)).values["messages"]
            this.stop()
    expect("items", (len(messages), messages[-1].text), (4 * turns, CHAT.text()))
