"""pydantic-ai on its WebSocket, where it chains by default. It stores nothing."""

from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai import messages as m
from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks import histories
from benchmarks.agent import INSTRUCTIONS, SPARE_TOOLS
from benchmarks.contenders.openai_sdk import client_for
from benchmarks.rounds import Round
from benchmarks.script import MODEL, Script


def _agent(this: Round, client: AsyncOpenAI) -> Agent:
    settings = OpenAIResponsesModelSettings(openai_transport="websocket", openai_store=False)
    provider = OpenAIProvider(openai_client=client)
    model = OpenAIResponsesModel(MODEL, provider=provider, settings=settings)
    return Agent(model, name="bench", instructions=INSTRUCTIONS, tools=[this.tool(), *SPARE_TOOLS])


def _history(items: int) -> list[m.ModelMessage]:
    history: list[m.ModelMessage] = []
    for call_id, arguments, _ in histories.turns(items):
        history += [
            m.ModelRequest([m.UserPromptPart(histories.QUESTION)]),
            m.ModelResponse([m.ToolCallPart("step", arguments, call_id)]),
            m.ModelRequest([m.ToolReturnPart("step", histories.RESULT, call_id)]),
            m.ModelResponse([m.TextPart(histories.ANSWER)]),
        ]
    return history


async def burst(this: Round, deltas: int) -> None:
    """Read one long answer, delta by delta."""
    script = Script(deltas=deltas)
    async with client_for(this, script) as client:
        agent = _agent(this, client)
        with this.timed(deltas):
            async with agent, agent.run_stream(script.prompt()) as run:
                pieces = [piece async for piece in run.stream_text(delta=True, debounce_by=None)]
    this.check(script, "".join(pieces))


async def loop(this: Round, calls: int, items: int = 0) -> None:
    """Run a turn of tool calls after a history that is in memory."""
    script, history = Script(calls, least=histories.text_size(items)), _history(items)
    limits = UsageLimits(request_limit=None)
    async with client_for(this, script) as client:
        agent = _agent(this, client)
        with this.timed(calls):
            async with agent:
                run = await agent.run(script.prompt(), message_history=history, usage_limits=limits)
    this.check(script, run.output)
