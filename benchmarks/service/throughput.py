"""Turns a second through a queue: one process submits, runs and awaits them all.

A turn is a new conversation: a response that calls a tool, the tool, and a response with text.
Both contenders speak HTTP Responses to the loopback server. Only turnfold streams.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks import agent
from benchmarks.script import KEY, MODEL, Script
from benchmarks.service.worker import options, step
from turnfold.service import open_service

SCRIPT = Script(calls=1)
AT_ONCE = 50


async def rate(turn: Callable[[str], Awaitable[str]], turns: int) -> float:
    """Returns the turns a second of `AT_ONCE` users, after a round that warms up."""

    async def user(name: str, count: int) -> None:
        for number in range(count):
            assert await turn(f"{name}-{number}") == SCRIPT.text()

    each = max(turns // AT_ONCE, 1)
    await asyncio.gather(*(user(f"warm{n}", 1) for n in range(AT_ONCE)))
    began = time.perf_counter()
    await asyncio.gather(*(user(f"user{n}", each) for n in range(AT_ONCE)))
    return each * AT_ONCE / (time.perf_counter() - began)


async def ours(place: str, port: int, turns: int) -> float:
    """Measures turnfold."""
    async with open_service(place, options(SCRIPT.url("http", port, "/responses"))) as service:

        async def turn(session: str) -> str:
            return (await service.reply(await service.submit(session, SCRIPT.prompt()))).text

        return await rate(turn, turns)


async def dbos(place: str, port: int, turns: int) -> float:
    """Measures a DBOS queue with tracing off, and its polling shortened from 1 s to 50 ms."""
    from dbos import DBOS
    from openai import AsyncOpenAI

    client = AsyncOpenAI(api_key=KEY, base_url=SCRIPT.url("http", port), max_retries=0)
    config = {"system_database_url": place, "enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "benchmark", **config})

    @DBOS.step()
    async def ask(history: list[Any]) -> list[Any]:
        fields = {"model": MODEL, "store": False, **agent.FIELDS}
        response = await client.responses.create(**fields, input=history)
        return [item.model_dump(exclude_none=True) for item in response.output]

    run_tool = DBOS.step()(step)

    @DBOS.workflow()
    async def converse(prompt: str) -> str:
        history = [{"role": "user", "content": prompt}]
        while (call := (output := await ask(history))[0])["type"] == "function_call":
            result = await run_tool(json.loads(call["arguments"])["n"])
            answer = {"type": "function_call_output", "call_id": call["call_id"], "output": result}
            history += [*output, answer]
        return output[0]["content"][0]["text"]

    async def turn(session: str) -> str:
        handle = await DBOS.enqueue_workflow_async("turns", converse, SCRIPT.prompt())
        return await handle.get_result(polling_interval_sec=0.05)

    DBOS.launch()
    try:
        await DBOS.register_queue_async("turns", worker_concurrency=100, polling_interval_sec=0.05)
        return await rate(turn, turns)
    finally:
        DBOS.destroy()
