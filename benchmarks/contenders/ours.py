"""turnfold through its public API. Opening and closing the stored session are timed too."""

from typing import Any

from benchmarks import histories
from benchmarks.rounds import Round, expect
from benchmarks.script import KEY, MODEL, Script
from turnfold import TextDelta, open_session, tool


def settings(this: Round, script: Script) -> dict[str, Any]:
    """A WebSocket to the server, and a JSONL folder on disk."""
    url = script.url("ws", this.port, "/responses")
    return {"model": MODEL, "api_key": KEY, "url": url, "store": this.folder, "max_steps": None}


async def burst(this: Round, deltas: int) -> None:
    """Read one long answer, delta by delta."""
    script, pieces = Script(deltas=deltas), []
    with this.timed(deltas):
        async with (
            open_session("bench", **settings(this, script)) as session,
            session.stream(script.prompt()) as updates,
        ):
            async for update in updates:
                if isinstance(update, TextDelta):
                    pieces.append(update.text)
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def loop(this: Round, calls: int, items: int = 0) -> None:
    """Run a turn of tool calls, in a session that is new or has `items` in the store."""
    script = Script(calls, least=histories.text_size(items))
    options = settings(this, script) | {"tools": [tool(this.tool())]}
    if items:
        async with open_session("bench", history=histories.responses(items), **options):
            pass
    with this.timed(calls):
        async with open_session("bench", **options) as session:
            reply = await session.send(script.prompt())
    this.check(script, reply.text)
    expect("items", len(session.state.history), items + 2 * calls + 2)
