"""How much a log grows, and what reading it takes: `python -m benchmarks.log_size`."""

import tracemalloc
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import trio

from turnfold import Session, external_tool, open_session, replay, trim
from turnfold.stores import MemoryStore, Store, open_store
from turnfold.testing import Call, Request, Rewrite, Rule, Say, SimulatedProvider

_DIALECTS = ("responses", "chat", "anthropic")


def _echoing(request: Request) -> Rewrite:
    echo = {name: request.body.get(name) for name in ("instructions", "tools")}
    return Rewrite(lambda e: [e | {"response": e["response"] | echo} if "response" in e else e])


def _converse(
    store: Any, script: Any, act: Any, dialect: Any = "responses", **options: Any
) -> None:
    async def main() -> None:
        transport = SimulatedProvider(script, rules=[Rule(_echoing)]).transport(dialect)
        async with open_session(
            "s", model="m", store=store, transport=transport, dialect=dialect, **options
        ) as session:
            await act(session)

    trio.run(main)


def _size(store: Store) -> int:
    return sum(map(len, store.read("s")))


def _growth(store: Store, work: Callable[[], None]) -> int:
    work()
    before = _size(store)
    work()
    return _size(store) - before


async def _look() -> str:
    return "Nothing here."


def _agent() -> dict[str, Any]:
    tools = [external_tool(f"tool_{n}", description=f"Does job {n}. " * 75) for n in range(49)]
    return {"tools": [_look, *tools], "instructions": "Be exact. " * 1000}


def _step() -> int:
    sizes = []
    for steps in (1, 21):
        store, script = MemoryStore(), [*[Call("_look")] * steps, Say("Done.")]
        _converse(store, script, lambda session: session.send("Go"), **_agent())
        sizes.append(_size(store))
    return (sizes[1] - sizes[0]) // 20


def _history(size: int) -> list[dict[str, str]]:
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"{n:05} " * 100} for n in range(size // 630)]


def _window() -> int:
    async def turn(session: Session) -> None:
        await session.send("y" * 600)
        await session.compact(trim(session.state.history, len(history)))

    store, history = MemoryStore(), _history(250_000)
    return _growth(store, lambda: _converse(store, [Say("z" * 600)], turn, history=history))


def _pruned(dialect: str, tokens: int) -> float:
    async def chat(session: Session) -> None:
        for _ in range(20):
            await session.send("Go on")

    store = MemoryStore()
    _converse(store, lambda _: Say("word" * tokens, deltas=tokens), chat, dialect)
    return replay.prune(store)[0].size_after / (20 * 4 * tokens)


def _wal(url: str) -> float:
    import psycopg

    def request() -> None:
        script = [Say("z" * 600)]
        _converse(url, script, lambda s: s.send("Go"), history=_history(2_000_000), **_agent())

    request()
    with psycopg.connect(url, autocommit=True) as connection:
        [(start,)] = connection.execute("SELECT pg_current_wal_lsn()")
        for _ in range(200):
            request()
        [(grown,)] = connection.execute("SELECT pg_current_wal_lsn() - %s::pg_lsn", [start])
    with closing(open_store(url)) as store:
        store.delete("s")
    return float(grown) / 200


def _peaks(megabytes: int) -> list[float]:
    async def chat(session: Session) -> None:
        for _ in range(megabytes * 2):
            await session.send("Go on")
            await session.compact("So far, so good.")

    with TemporaryDirectory() as folder:
        place, peaks = Path(folder, "sessions.db"), []
        _converse(place, lambda _: Say("word" * 20_000, deltas=20), chat)
        for work in (
            lambda: list(replay.list_sessions(place)),
            lambda: replay.fork(place, "s", "t"),
        ):
            tracemalloc.start()
            work()
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
    return peaks


@click.command()
@click.option("--postgres", metavar="URL", help="A store on an otherwise idle server.")
def main(postgres: str | None) -> None:
    """Print the sizes that docs/log-format.md gives."""
    click.echo(f"A step with 50 tools and 10 kB of instructions: {_step():,} bytes")
    click.echo(f"A 1.2 kB turn in a sliding window of 250 kB: {_window():,} bytes")
    for tokens in (100, 500, 2000):
        ratios = ", ".join(f"{_pruned(dialect, tokens):.1f}x" for dialect in _DIALECTS)
        click.echo(f"Answers of {tokens} tokens after pruning, against their text: {ratios}")
    if postgres:
        click.echo(f"WAL for a request that opens a 2 MB session: {_wal(postgres):,.0f} bytes")
    for megabytes in (10, 100):
        ls, fork = _peaks(megabytes)
        click.echo(f"Peak memory for a {megabytes} MB log: ls {ls:.1f} MB, fork {fork:.1f} MB")


if __name__ == "__main__":
    main()
