"""openai-agents on its WebSocket by default, chained wherever it allows that, with tracing off."""

from contextlib import closing
from typing import Any

from agents import Agent, ModelSettings, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.models.interface import Model
from agents.models.openai_chatcompletions import OpenAIChatCompletionsModel
from agents.models.openai_responses import OpenAIResponsesModel, OpenAIResponsesWSModel
from openai import AsyncOpenAI

from benchmarks import histories
from benchmarks.agent import INSTRUCTIONS, SPARE_TOOLS
from benchmarks.contenders.openai_sdk import client_for
from benchmarks.crowds import Crowd, Hear
from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT, MODEL, Script

set_tracing_disabled(True)

_SPARE_TOOLS = [*map(function_tool, SPARE_TOOLS)]


def agent_on(model: Model, step: Any) -> Agent:
    """Returns the usual agent, on this model."""
    tools = [function_tool(step), *_SPARE_TOOLS]
    return Agent("bench", instructions=INSTRUCTIONS, model=model, tools=[*tools])


def _socket(client: AsyncOpenAI) -> OpenAIResponsesWSModel:
    # With pings on, it drops its own sockets once it is 20 seconds behind a crowd.
    return OpenAIResponsesWSModel(MODEL, client, websocket_options={"ping_interval": None})


def _agent(this: Round, client: AsyncOpenAI) -> tuple[Agent, OpenAIResponsesWSModel]:
    agent = agent_on(model := _socket(client), this.tool())
    return agent.clone(model_settings=ModelSettings(store=False)), model


async def _stream(agent: Agent, script: Script, hear: Hear) -> None:
    async for event in Runner.run_streamed(agent, script.prompt()).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            hear(event.data.delta)
    if isinstance(agent.model, Model):
        await agent.model.close()


async def burst(this: Round, deltas: int) -> None:
    """Read one long answer, delta by delta."""
    script, pieces = Script(deltas=deltas), list[str]()
    async with client_for(this, script) as client:
        agent, _ = _agent(this, client)
        with this.timed(deltas):
            await _stream(agent, script, pieces.append)
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def loop(this: Round, calls: int, items: int = 0) -> None:
    """Run a turn of tool calls after a history that is in memory, and store nothing."""
    script = Script(calls, least=histories.text_size(items))
    history: list[Any] = [*histories.responses(items), {"role": "user", "content": script.prompt()}]
    async with client_for(this, script) as client:
        agent, model = _agent(this, client)
        with this.timed(calls):
            run = await Runner.run(
                agent, history, max_turns=calls + 1, auto_previous_response_id=True
            )
            await model.close()
    this.check(script, run.final_output)


async def http_loop(this: Round, calls: int) -> None:
    """A turn of tool calls over HTTP, chained and unstreamed."""
    script = Script(calls)
    async with client_for(this, script) as client:
        agent = agent_on(OpenAIResponsesModel(MODEL, client), this.tool())
        with this.timed(calls):
            run = await Runner.run(
                agent, script.prompt(), max_turns=calls + 1, auto_previous_response_id=True
            )
    this.check(script, run.final_output)


async def chat_burst(this: Round, deltas: int) -> None:
    """Read one long answer from Chat Completions, delta by delta."""
    script, pieces = Script(deltas=deltas), list[str]()
    async with client_for(this, script) as client:
        agent = agent_on(OpenAIChatCompletionsModel(MODEL, client), this.tool())
        with this.timed(deltas):
            await _stream(agent, script, pieces.append)
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def stored_loop(this: Round, calls: int, items: int) -> None:
    """The same in a `SQLiteSession`, which the library refuses to combine with chaining."""
    script, path = Script(calls, least=histories.text_size(items)), this.folder / "sessions.db"
    history: list[Any] = histories.responses(items)
    with closing(SQLiteSession("bench", path)) as session:
        await session.add_items(history)
    async with client_for(this, script) as client:
        agent, model = _agent(this, client)
        with this.timed(calls), closing(SQLiteSession("bench", path)) as session:
            run = await Runner.run(agent, script.prompt(), max_turns=calls + 1, session=session)
            await model.close()
    this.check(script, run.final_output)
    with closing(SQLiteSession("bench", path)) as session:
        expect("items", len(await session.get_items()), items + 2 * calls + 2)


async def chained(this: Round, calls: int, items: int) -> None:
    """The steps of a loop that follow the first full send."""
    this.time_between_steps(calls)
    await loop(this, calls, items)


async def reopen(this: Round, turns: int) -> None:
    """Open a `SQLiteSession` and read its items."""
    history: list[Any] = histories.scripted(CHAT, turns)
    with closing(SQLiteSession("bench", path := this.folder / "sessions.db")) as session:
        await session.add_items(history)
    with this.timed():
        session = SQLiteSession("bench", path)
        items = await session.get_items()
    session.close()
    expect("items", items, history)


async def crowd(this: Round, sessions: int, deltas: int) -> None:
    """Stream in many runs at once. They share a client, and each has its own socket."""

    async def speak(script: Script, name: str, hear: Hear) -> None:
        if script not in clients:
            clients[script] = client_for(this, script)
        await _stream(agent.clone(model=_socket(clients[script])), script, hear)

    everyone = Crowd(sessions, deltas)
    clients = {everyone.script: client_for(this, everyone.script)}
    agent, _ = _agent(this, clients[everyone.script])
    await everyone.measure(this, speak)
