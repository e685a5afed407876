"""Turns a second through a queue: one process submits, runs and awaits them all.

A turn is a response that calls a tool, the tool, and a response with text. DBOS uses the OpenAI SDK
over HTTP and does not stream. Its caller keeps the history, and passes it to each workflow.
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


Turn = Callable[[str, str], Awaitable[str]]
"""Takes a conversation's name and a prompt, and gives the answer."""


async def rates(turn: Turn, turns: int, name: str) -> dict[str, int]:
    """Returns the turns a second of `AT_ONCE` users, for conversations of 1 and of 10 turns."""

    async def user(who: str, count: int, length: int) -> None:
        for number in range(count):
            conversation, position = divmod(number, length)
            assert await turn(f"{who}-{conversation}", SCRIPT.prompt(position)) == SCRIPT.text()

    each, found = max(turns // AT_ONCE, 1), {}
    await asyncio.gather(*(user(f"{name}-warm{n}", 1, 1) for n in range(AT_ONCE)))
    for length in (1, 10):
        began = time.perf_counter()
        await asyncio.gather(*(user(f"{name}-{length}-{n}", each, length) for n in range(AT_ONCE)))
        found[f"{name}, {length}-turn"] = round(each * AT_ONCE / (time.perf_counter() - began))
    return found


async def ours(place: str, port: int, turns: int) -> dict[str, int]:
    """Measures turnfold, on WebSockets and over HTTP."""
    found = {}
    for scheme in ("ws", "http"):
        async with open_service(place, options(SCRIPT.url(scheme, port, "/responses"))) as service:

            async def turn(session: str, prompt: str) -> str:
                return (await service.reply(await service.submit(session, prompt))).text

            found |= await rates(turn, turns, scheme)
    return found


async def dbos(place: str, port: int, turns: int) -> dict[str, int]:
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
    async def converse(history: list[Any]) -> list[Any]:
        while (call := (output := await ask(history))[0])["type"] == "function_call":
            result = await run_tool(json.loads(call["arguments"])["n"])
            answer = {"type": "function_call_output", "call_id": call["call_id"], "output": result}
            history = [*history, *output, answer]
        return [*history, *output]

    histories: dict[str, list[Any]] = {}

    async def turn(session: str, prompt: str) -> str:
        history = [*histories.get(session, []), {"role": "user", "content": prompt}]
        handle = await DBOS.enqueue_workflow_async("turns", converse, history)
        histories[session] = await handle.get_result(polling_interval_sec=0.05)
        return histories[session][-1]["content"][0]["text"]

    DBOS.launch()
    try:
        await DBOS.register_queue_async("turns", worker_concurrency=100, polling_interval_sec=0.05)
        return await rates(turn, turns, "dbos")
    finally:
        DBOS.destroy()
