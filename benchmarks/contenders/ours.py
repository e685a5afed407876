"""turnfold through its public API. Opening and closing the stored session are timed too."""

from contextlib import closing
from functools import cache
from typing import Any

from benchmarks import histories
from benchmarks.agent import INSTRUCTIONS, SPARE_TOOLS
from benchmarks.crowds import Crowd, Hear
from benchmarks.databases import new_database, time_sessions
from benchmarks.rounds import Round, expect
from benchmarks.script import KEY, MODEL, Script
from turnfold import TextDelta, open_session, tool
from turnfold.stores import JsonlStore, open_store

_SPARE_TOOLS = [*map(tool, SPARE_TOOLS)]


def settings(
    this: Round, script: Script, scheme: str = "ws", route: str = "/responses", **others: Any
) -> dict[str, Any]:
    """Returns the options of the usual agent, by default on a WebSocket and a JSONL folder."""
    url = script.url(scheme, this.port, route)
    usual = {"model": MODEL, "api_key": KEY, "url": url, "store": this.folder, "max_steps": None}
    agent = {"instructions": INSTRUCTIONS, "tools": [tool(this.tool()), *_SPARE_TOOLS]}
    roomy = {"context_window": 10**7}  # the peers do not compact, so a long history stays whole
    return usual | agent | roomy | others


async def burst(this: Round, deltas: int, **where: Any) -> None:
    """Read one long answer, delta by delta."""
    script, pieces = Script(deltas=deltas), []
    options = settings(this, script, **where)
    with this.timed(deltas):
        async with (
            open_session("bench", **options) as session,
            session.stream(script.prompt()) as updates,
        ):
            async for update in updates:
                if isinstance(update, TextDelta):
                    pieces.append(update.text)
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def loop(this: Round, calls: int, items: int = 0, **where: Any) -> None:
    """Run a turn of tool calls, in a session that is new or has `items` in the store."""
    script = Script(calls, least=histories.text_size(items))
    options = settings(this, script, **where)
    if items:
        async with open_session("bench", history=histories.responses(items), **options):
            pass
    with this.timed(calls):
        async with open_session("bench", **options) as session:
            reply = await session.send(script.prompt())
    this.check(script, reply.text)
    expect("items", len(session.state.history), items + 2 * calls + 2)


class _OnTheLoop(JsonlStore):
    blocking = False


async def stalling_loop(this: Round, calls: int) -> None:
    """`loop` with the syncs on the event loop, which shows what keeping them off it costs."""
    await loop(this, calls, store=_OnTheLoop(this.folder))


async def durable_loop(this: Round, calls: int, database: str, **where: Any) -> None:
    """Runs turns of tool calls, each in a new session of a store that stays open."""
    script = Script(calls)

    async def turn(name: str) -> str:
        async with open_session(name, **options) as session:
            return (await session.send(script.prompt())).text

    with new_database(this, database) as place, closing(open_store(place)) as store:
        options = settings(this, script, store=store, **where)
        await time_sessions(this, script, database, turn)


async def chained(this: Round, calls: int, items: int) -> None:
    """The steps of a loop that follow the first full send."""
    this.time_between_steps(calls)
    await loop(this, calls, items)


async def crowd(this: Round, sessions: int, deltas: int) -> None:
    """Stream in many sessions at once, each with its own socket and log."""

    options = cache(lambda script: settings(this, script, store=store))

    async def speak(script: Script, name: str, hear: Hear) -> None:
        async with (
            open_session(name, **options(script)) as session,
            session.stream(script.prompt()) as updates,
        ):
            async for update in updates:
                if isinstance(update, TextDelta):
                    hear(update.text)

    with closing(JsonlStore(this.folder)) as store:
        await Crowd(sessions, deltas).measure(this, speak)
