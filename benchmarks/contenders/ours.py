"""turnfold through its public API. Opening and closing the stored session are timed too."""

import os
from contextlib import closing
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any
from uuid import uuid4

from benchmarks import histories
from benchmarks.crowds import Crowd, Hear
from benchmarks.rounds import Round, expect
from benchmarks.script import KEY, MODEL, Script
from turnfold import TextDelta, open_session, tool
from turnfold.stores import JsonlStore, SqliteStore


def settings(
    this: Round, script: Script, scheme: str = "ws", route: str = "/responses", **others: Any
) -> dict[str, Any]:
    """By default a WebSocket to the server, and a JSONL folder on disk."""
    url = script.url(scheme, this.port, route)
    usual = {"model": MODEL, "api_key": KEY, "url": url, "store": this.folder, "max_steps": None}
    return usual | others


async def burst(this: Round, deltas: int, **where: Any) -> None:
    """Read one long answer, delta by delta."""
    script, pieces = Script(deltas=deltas), []
    with this.timed(deltas):
        async with (
            open_session("bench", **settings(this, script, **where)) as session,
            session.stream(script.prompt()) as updates,
        ):
            async for update in updates:
                if isinstance(update, TextDelta):
                    pieces.append(update.text)
    this.check(script, "".join(pieces))
    expect("deltas", len(pieces), deltas)


async def loop(this: Round, calls: int, items: int = 0, name: str = "bench", **where: Any) -> None:
    """Run a turn of tool calls, in a session that is new or has `items` in the store."""
    script = Script(calls, least=histories.text_size(items))
    options = settings(this, script, tools=[tool(this.tool())], **where)
    if items:
        async with open_session(name, history=histories.responses(items), **options):
            pass
    with this.timed(calls):
        async with open_session(name, **options) as session:
            reply = await session.send(script.prompt())
    this.check(script, reply.text)
    expect("items", len(session.state.history), items + 2 * calls + 2)


class _OnTheLoop(JsonlStore):
    blocking = False


async def stalling_loop(this: Round, calls: int) -> None:
    """`loop` with the syncs on the event loop, which shows what keeping them off it costs."""
    await loop(this, calls, store=_OnTheLoop(this.folder))


@cache
def _database(folder: Path) -> SqliteStore:
    return SqliteStore(folder / f"{os.getpid()}.db")


async def served_loop(this: Round, calls: int, sessions: int) -> None:
    """The mean of `loop` over new sessions in one SQLite store, which stays open."""
    rounds = [Round(this.port, this.folder, this.shared) for _ in range(sessions)]
    for each in rounds:
        await loop(each, calls, name=uuid4().hex, store=_database(this.shared))
    this.sample = {key: mean(each.sample[key] for each in rounds) for key in ("wall", "cpu")}


async def chained(this: Round, calls: int, items: int) -> None:
    """The steps of a loop that follow the first full send."""
    this.time_between_steps(calls)
    await loop(this, calls, items)


async def crowd(this: Round, sessions: int, deltas: int) -> None:
    """Stream in many sessions at once, each with its own socket and log."""

    async def speak(script: Script, name: str, hear: Hear) -> None:
        async with (
            open_session(name, **settings(this, script, store=store)) as session,
            session.stream(script.prompt()) as updates,
        ):
            async for update in updates:
                if isinstance(update, TextDelta):
                    hear(update.text)

    with closing(JsonlStore(this.folder)) as store:
        await Crowd(sessions, deltas).measure(this, speak)
