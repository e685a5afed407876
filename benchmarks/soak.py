"""Kill working sessions with SIGKILL, and count what was lost or done twice.

    python benchmarks/soak.py --kills 200 [--postgres URL]

A worker runs turn after turn until it is killed, and the next takes its session over. Workers
note each side effect and each acknowledgement in a ledger of their own, outside the log. The
audit compares that ledger with the history that the provider is sent at the very end.
"""

import json
import multiprocessing
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import count, product
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import anyio
import click
from attrs import frozen

from turnfold import CallFinished, Session, SessionNotFound, State, current_call, open_session, tool
from turnfold.engine import decode, fold
from turnfold.engine.inspection.verification import verify
from turnfold.engine.settings import DialectName
from turnfold.stores import open_store
from turnfold.testing import Answer, Call, Request, Say, SimulatedProvider, Step

ROUTES: list[DialectName | None] = [None, "chat", None, "anthropic", "responses"]
"""The dialects over HTTP, and `None` for the WebSocket."""
BACKENDS = ["trio", "asyncio"]
KILLS_PER_SESSION = 10
LONGEST_LIFE = 40
"""A worker is doomed once it has logged up to this many events, however busy the machine is."""
LONGEST_REPRIEVE = 0.01
"""The seconds that it may then still run, so that kills land anywhere and not just at events."""

Entry = tuple[str, str, str]
"""What happened, to which input or call, and a call's key."""


def script(request: Request) -> Step:
    """Names each call after its place in the conversation, so that a repeat is recognised."""
    turn, done = request.user_texts[-1], request.results_since_user
    if done >= 4:
        return Say(f"Finished {turn}.")
    first, second = ({"name": f"{turn}/{done + n}"} for n in (0, 1))
    return Answer(Say("Working.", reasoning="Hm."), Call("charge", first), Call("look_up", second))


@frozen
class Worker:
    """One process's life."""

    name: str
    store: str
    session: str
    url: str
    ledger: Path
    resumes: bool
    """Whether it finishes the interrupted turn, or sends a new one over it."""

    def note(self, kind: str, name: str, key: str = "") -> None:
        """Append to the ledger in one write, which a kill cannot undo."""
        with self.ledger.open("ab", buffering=0) as file:
            file.write(json.dumps([kind, name, key]).encode() + b"\n")

    def charge(self, name: str) -> str:
        """An effect that must never happen twice."""
        time.sleep(0.002)
        self.note("charged", name, current_call().key)
        time.sleep(0.002)
        return f"charged {name}"

    async def look_up(self, name: str) -> str:
        """An effect that may be repeated, under the same key."""
        self.note("looked up", name, current_call().key)
        await anyio.sleep(0.003)
        return f"looked up {name}"

    async def work(self, doomed: Semaphore | None = None, lifetime: int = 0) -> None:
        """Run turns until killed. Without `doomed` to signal, run just one."""
        tools = [
            tool(self.charge, concurrent=True),
            tool(self.look_up, idempotent=True, concurrent=True),
        ]
        async with open_session(
            self.session, model="any", tools=tools, store=self.store, url=self.url
        ) as session:
            if doomed:
                last = session.state.seq + lifetime
                session.subscribe(lambda event, _: doomed.release() if event.seq >= last else None)
            if self.resumes and session.state.turn.unfinished:
                await self._turn(session, None)
            for number in count() if doomed else [0]:
                await self._turn(session, f"{self.name}.{number}")

    async def _turn(self, session: Session, text: str | None) -> None:
        async with session.stream(text) as updates:
            if text:
                self.note("input", text)
            async for update in updates:
                if isinstance(update, CallFinished) and (result := update.call.result):
                    self.note("placeholder" if result.is_error else "result", result.text)
            self.note("reply", (await updates.reply()).text)


def audit(ledger: Iterable[Entry], last: Request) -> Counter[str]:
    """Count the ledger's entries, and those that the final history contradicts."""
    entries = list(ledger)
    tally = Counter(kind for kind, _, _ in entries)
    said = Counter([*last.user_texts, *(result.output for result in last.results)])
    history = json.dumps(last.history)
    charges = Counter(name for kind, name, _ in entries if kind == "charged")
    keys = {(name, key) for kind, name, key in entries if kind == "looked up"}
    effects = {f"{kind} {name}" for kind, name, _ in entries}
    real = [text for text in said if text.startswith(("charged ", "looked up "))]

    tally["lost"] += sum(kind in ("input", "result") and not said[n] for kind, n, _ in entries)
    tally["lost"] += sum(kind == "reply" and name not in history for kind, name, _ in entries)
    tally["repeated"] += charges.total() - len(charges)
    tally["repeated"] += sum(said[text] - 1 for text in {*last.user_texts, *real})
    tally["invalid"] += sum(text not in effects for text in real)  # a result with no effect
    tally["invalid"] += len(keys) - len(dict(keys))  # a key that changed
    tally["reruns"] += tally["looked up"] - len(keys)
    return tally


def _kill(worker: Worker, chance: Random) -> None:
    processes = multiprocessing.get_context("forkserver")
    doomed, backend = processes.Semaphore(0), chance.choice(BACKENDS)
    life = (worker.work, doomed, chance.randint(0, LONGEST_LIFE))
    process = processes.Process(target=anyio.run, args=life, kwargs={"backend": backend})
    process.start()
    try:
        while process.is_alive() and not doomed.acquire(timeout=0.1):
            pass
        time.sleep(chance.uniform(0, LONGEST_REPRIEVE))
    finally:
        process.kill()
        process.join()
    if process.exitcode != -9:
        raise click.ClickException(f"worker {worker.name} ended by itself")


def _soak_session(
    store: str, ledger: Path, kills: int, route: DialectName | None, chance: Random
) -> Counter[str]:
    session, tally = f"soak-{secrets.token_hex(6)}", Counter[str]()
    with SimulatedProvider(script, pace=0.0005) as provider:
        url = provider.url_for(route) if route else provider.url
        for life in range(kills):
            worker = Worker(f"w{life}", store, session, url, ledger, chance.random() < 0.75)
            _kill(worker, chance)
            tally.update(["kills", _moment(store, session)])
        anyio.run(Worker("last", store, session, url, ledger, resumes=True).work)
    entries = [json.loads(line) for line in ledger.read_text().splitlines()]
    tally.update(audit(entries[:-1], provider.requests[-1]))  # the last reply is never sent back
    with closing(open_store(store)) as opened:
        divergence = verify(map(decode, opened.read(session)))
        for problem in filter(None, [divergence, *provider.rejections]):
            tally["invalid"] += 1
            click.echo(f"{session}: {problem}", err=True)
        opened.delete(session)
    return tally


def _moment(store: str, session: str) -> str:
    """What the log says that the dead worker was doing."""
    state = State()
    with closing(open_store(store)) as opened, suppress(SessionNotFound):
        state = fold(map(decode, opened.read(session)))
    if any(call.executing for call in state.conversation.calls):
        return "in a tool"
    return "in a response" if state.draft else "between"


def soak(store: str, folder: Path, kills: int, chance: Random) -> Counter[str]:
    """Kill `kills` workers on one store, changing session and route now and then."""
    tally = Counter[str]()
    for number, done in enumerate(range(0, kills, KILLS_PER_SESSION)):
        ledger, share = folder / secrets.token_hex(6), min(KILLS_PER_SESSION, kills - done)
        tally.update(_soak_session(store, ledger, share, ROUTES[number % len(ROUTES)], chance))
    return tally


@click.command(help=__doc__)
@click.option("--kills", default=200, type=click.IntRange(1), help="Kills on each store.")
@click.option("--seed", default=0, help="Fixes each worker's lifetime, runtime and first move.")
@click.option("--postgres", envvar="TURNFOLD_TEST_POSTGRES", help="Soak this server as well.")
def main(kills: int, seed: int, postgres: str | None) -> None:
    """Soak each durable store, and exit with 1 if anything was lost, repeated or invalid."""
    # Workers are forked from a process that has imported all that a rehearsal needed.
    with SimulatedProvider(script) as provider, TemporaryDirectory() as folder:
        for url, backend in product([provider.url, provider.url_for("chat")], BACKENDS):
            rehearsal = Worker("w", folder, secrets.token_hex(6), url, Path(folder, "ledger"), True)
            anyio.run(rehearsal.work, backend=backend)
    multiprocessing.set_forkserver_preload([*sys.modules, "psycopg"])
    columns = ["kills", "in a tool", "in a response", "between", "input", "result", "charged"]
    columns += ["reruns", "lost", "repeated", "invalid"]
    click.echo(f"| store | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    faults = 0
    with TemporaryDirectory() as folder:
        stores = {"JSONL": f"{folder}/logs", "SQLite": f"{folder}/sessions.db"}
        for name, store in (stores | ({"PostgreSQL": postgres} if postgres else {})).items():
            tally = soak(store, Path(folder), kills, Random(f"{seed} {name}"))
            click.echo(f"| {name} | {' | '.join(str(tally[column]) for column in columns)} |")
            faults += tally["lost"] + tally["repeated"] + tally["invalid"]
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
