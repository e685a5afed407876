"""What each framework adds to a tool loop: contexts, coercion, handoffs and output tools."""

import asyncio
import datetime
import re
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest
from hypothesis import given, settings

from benchmarks.embed.programs import KEY, PROGRAMS
from support.embedding import QUICK, needs
from turnfold import embed
from turnfold.properties import (
    CrashAfterTool,
    Schedule,
    happens_once,
    program_schedules,
    simulate_program,
)
from turnfold.testing import Answer, Call, Say, SimulatedProvider

ROOT = Path(__file__).parents[3]
EVERYTHING = [module for _, modules in PROGRAMS.values() for module in modules]
BOOK = Call("book", {"day": "2027-01-04", "seats": "2"})


class Booking(pydantic.BaseModel):
    number: int
    day: datetime.date


def twice(program, store, **options):
    """Runs a program and then runs it again, and returns what both said."""
    said = []
    for _ in range(2):
        with embed.run("r", store=store, patience=0, **options):
            said.append(program())
    assert said[0] == said[1]
    return said[0]


def test_openai_agents_with_a_handoff_a_sub_agent_and_a_tool_that_raises(store):
    needs("agents")
    from agents import Agent, OpenAIResponsesModel, RunContextWrapper, Runner, function_tool
    from openai import AsyncOpenAI

    booked = []

    @function_tool
    @embed.once
    async def book(context: RunContextWrapper, day: datetime.date, seats: int) -> Booking:
        booked.append(seats)
        if len(booked) == 2:
            raise ValueError("Sold out")
        return Booking(number=len(booked), day=day)

    async def program():
        api = AsyncOpenAI(base_url=provider.base_url, api_key=KEY, http_client=embed.AsyncClient())
        model = OpenAIResponsesModel("m", api)
        clerk = Agent("clerk", model=model, tools=[book]).as_tool("clerk", "Books seats.")
        front = Agent("front", model=model, handoffs=[Agent("sales", model=model, tools=[clerk])])
        return (await Runner.run(front, "Go", auto_previous_response_id=True)).final_output

    script = [
        Call("transfer_to_sales"),
        Call("clerk", {"input": "Book"}),
        Answer(BOOK, BOOK),
        Say("One of two"),
        Say("Done"),
    ]
    with SimulatedProvider(script) as provider:
        assert twice(lambda: asyncio.run(program()), store, repeatable=["clerk"]) == "Done"
    assert (booked, len(provider.requests)) == ([2, 2], 5)
    assert provider.requests[-1].parent
    assert store.sessions() == ["r", "r.side-1"]


def test_pydantic_ai_with_an_output_tool_and_retries(store):
    needs("pydantic_ai")
    from pydantic_ai import Agent, ModelRetry, RunContext
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    booked = []

    @embed.once
    def book(context: RunContext, day: datetime.date, seats: int) -> Booking:
        booked.append(seats)
        if len(booked) == 1:
            raise ModelRetry("Try again")
        return Booking(number=len(booked), day=day)

    def program():
        api = OpenAIProvider(provider.base_url, api_key=KEY, http_client=embed.AsyncClient())
        model = OpenAIResponsesModel("m", provider=api)
        agent = Agent(model, tools=[book], output_type=Booking, retries=3)
        return asyncio.run(agent.run("Go")).output

    result = Call("final_result", {"number": 2, "day": "2027-01-04"})
    with SimulatedProvider([Call("book", {"day": "soon"}), BOOK, BOOK, result]) as provider:
        assert twice(program, store).number == 2
    assert (booked, len(provider.requests)) == ([2, 2], 4)


def test_langchain_with_an_output_class_and_a_runtime_parameter(store):
    needs("langchain.agents", "langchain_openai")
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain.tools import ToolRuntime, tool
    from langchain_openai import ChatOpenAI

    booked = []

    @tool
    @embed.once
    async def book(day: datetime.date, seats: int, runtime: ToolRuntime) -> dict:
        """Books seats."""
        booked.append(seats)
        return {"number": len(booked), "day": day}

    def program():
        client = embed.AsyncClient()
        model = ChatOpenAI(
            model="m", base_url=provider.base_url, api_key=KEY, http_async_client=client
        )
        agent = create_agent(model, [book], response_format=ToolStrategy(Booking))
        return asyncio.run(agent.ainvoke({"messages": ["Go"]}))["structured_response"]

    result = Call("Booking", {"number": 2, "day": "2027-01-04"})
    with SimulatedProvider([Answer(BOOK, BOOK), result]) as provider:
        assert twice(program, store).number == 2
    assert (booked, len(provider.requests)) == ([2, 2], 2)


SNIPPETS = re.findall(
    r"^### ([^\n]+)\n\n```py\n(.*?)^```", (ROOT / "docs/frameworks.md").read_text(), re.S | re.M
)


def test_the_docs_have_lines_for_each_library():
    assert [name.lower() for name, _ in SNIPPETS] == list(PROGRAMS)


@pytest.mark.parametrize(("name", "code"), SNIPPETS, ids=[name for name, _ in SNIPPETS])
def test_the_docs_lines_repeat_nothing(name, code, tmp_path, monkeypatch):
    needs(*PROGRAMS[name.lower()][1])
    charged = []
    with SimulatedProvider() as provider:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.base_url.removesuffix("/v1"))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        for _ in range(2):
            exec(code, {"embed": embed, "pay": lambda cents: charged.append(cents) or "paid"})
    assert (charged, len(provider.requests)) == ([1], 2)


@pytest.mark.timeout(300)
def test_a_short_soak_of_kills():
    needs(*EVERYTHING)
    soak = [sys.executable, "-m", "benchmarks.embed.soak", "3"]
    ran = subprocess.run(soak, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("3 kills") == len(PROGRAMS)


def test_openai_agents_under_faults_and_crashes():
    needs("agents")
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    def shop(*, idempotent):
        @function_tool
        @embed.once(idempotent=idempotent)
        def pay(cents: int) -> str:
            happens_once("the payment")
            return "paid"

        async def program(base_url, store):
            http = embed.AsyncClient(retry=QUICK)
            api = AsyncOpenAI(base_url=base_url, api_key=KEY, http_client=http)
            agent = Agent("shop", model=OpenAIResponsesModel("m", api), tools=[pay])
            async with api, embed.run("r", store=store):
                result = await Runner.run(agent, "Go", run_config=RunConfig(tracing_disabled=True))
            return result.final_output

        return program

    steps = (Answer(*[Call("pay", {"cents": 5})] * 2), Say("Done"))

    @settings(max_examples=10, derandomize=True, deadline=None)
    @given(program_schedules(steps))
    def survives(schedule):
        assert simulate_program(shop(idempotent=False), schedule) == "Done"

    survives()
    with pytest.raises(AssertionError, match="'the payment' happened 2 times"):
        simulate_program(shop(idempotent=True), Schedule(steps=steps, disk=(CrashAfterTool(),)))
