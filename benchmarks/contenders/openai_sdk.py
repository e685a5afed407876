"""The bare `openai` SDK on its WebSocket, with no state and no log."""

import json
from typing import Any

from openai import AsyncOpenAI

from benchmarks import agent, histories
from benchmarks.rounds import Round, expect
from benchmarks.script import KEY, MODEL, Script, continuation

_FIXED: dict[str, Any] = {"model": MODEL, "store": False, **agent.FIELDS}


def client_for(this: Round, script: Script) -> AsyncOpenAI:
    """A client of the loopback server. An application makes one once, so it is never timed."""
    return AsyncOpenAI(
        api_key=KEY,
        base_url=script.url("http", this.port),
        websocket_base_url=script.url("ws", this.port),
        max_retries=0,
    )


async def burst(this: Round, deltas: int) -> None:
    """Read one long answer, delta by delta."""
    script, pieces = Script(deltas=deltas), []
    async with client_for(this, script) as client:
        with this.timed(deltas):
            async with client.responses.connect() as socket:
                await socket.response.create(**_FIXED, input=script.prompt())
                async for event in socket:
                    if event.type == "response.output_text.delta":
                        pieces.append(event.delta)
                    elif event.type == "response.completed":
                        break
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def loop(this: Round, calls: int, items: int = 0) -> None:
    """The shortest chained tool loop that the SDK allows."""
    script, step = Script(calls, least=histories.text_size(items)), this.tool()
    news: dict[str, Any] = {
        "input": [*histories.responses(items), {"role": "user", "content": script.prompt()}]
    }
    async with client_for(this, script) as client:
        with this.timed(calls):
            async with client.responses.connect() as socket:
                while True:
                    await socket.response.create(**_FIXED, **news)
                    while (event := await socket.recv()).type != "response.completed":
                        pass
                    if (call := event.response.output[0]).type != "function_call":
                        break
                    output = await step(json.loads(call.arguments)["n"])
                    news = continuation(event.response.id, call.call_id, output)
    this.check(script, event.response.output_text)
