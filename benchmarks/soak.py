"""Kill working sessions with SIGKILL, and count what was lost or done twice.

    python benchmarks/soak.py --kills 200 [--postgres URL]

A worker runs turn after turn until it is killed, and the next takes its session over. Workers
note each side effect and each acknowledgement in a ledger of their own, outside the log. The
audit compares that ledger with the history that the provider is sent at the very end, and with
those that its summaries stand for. The window is small, and one provider often runs out of quota.
"""

import json
import multiprocessing
import re
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import count, product
from multiprocessing.synchronize import Semaphore
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import anyio
import click
from attrs import frozen

from turnfold import (
    CallFinished,
    Session,
    SessionNotFound,
    State,
    Target,
    current_call,
    open_session,
    tool,
)
from turnfold.engine import decode, fold
from turnfold.engine.inspection.verification import verify
from turnfold.engine.settings import DialectName
from turnfold.stores import open_store
from turnfold.testing import Answer, Call, Error, Request, Rule, Say, SimulatedProvider, Step

ROUTES: list[DialectName | None] = [None, "chat", None, "anthropic", "responses"]
"""The dialects over HTTP, and `None` for the WebSocket."""
BACKENDS = ["trio", "asyncio"]
FALLBACKS: list[DialectName] = ["anthropic", "responses", "chat", "chat", "anthropic"]
"""The fallback's dialect for each of those."""
WINDOW = 1000
OUTAGES = Rule(
    Error("billing_hard_limit_reached", status=402),
    when=lambda r: r.body["model"] == "own" and r.number % 3 == 0,
)
KILLS_PER_SESSION = 10
LONGEST_LIFE = 40
"""A worker is doomed once it has logged up to this many events, however busy the machine is."""
LONGEST_REPRIEVE = 0.01
"""The seconds that it may then still run, so that kills land anywhere and not just at events."""

Entry = tuple[str, str, str]
"""What happened, to which input or call, and a call's key."""


def script(request: Request) -> Step:
    """Names each call after its place in the conversation, so that a repeat is recognised."""
    if "replaced by your summary" in request.user_texts[-1]:
        return Say(f"See request {request.number}.", deltas=10)
    turn = [text for text in request.user_texts if not text.startswith("Summary")][-1]
    numbers = re.findall(rf"{re.escape(turn)}/(\d)", json.dumps(request.history))
    done = max(map(int, numbers), default=-1) + 1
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
    spare_url: str
    ledger: Path
    resumes: bool
    """Whether it finishes the interrupted turn, or sends a new one over it."""
    retries: bool = False
    """Whether it first sends the last worker's last input again, with the same key."""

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
        spare = Target(model="spare", url=self.spare_url, context_window=WINDOW)
        async with open_session(
            self.session,
            model="own",
            tools=tools,
            store=self.store,
            url=self.url,
            context_window=WINDOW,
            fallbacks=[spare],
            fallback_cooldown=0.05,
        ) as session:
            if doomed:
                last = session.state.seq + lifetime
                session.subscribe(lambda event, _: doomed.release() if event.seq >= last else None)
            offered = [name for kind, name, _ in read_ledger(self.ledger) if kind == "offered"]
            if self.retries and offered:
                self.note("retried", offered[-1])
                await self._turn(session, offered[-1])
            if self.resumes and session.state.turn.unfinished:
                await self._turn(session, None)
            for number in count() if doomed else [0]:
                await self._turn(session, f"{self.name}.{number}")

    async def _turn(self, session: Session, text: str | None) -> None:
        if text:
            self.note("offered", text)
        async with session.stream(text, key=text) as updates:
            if text:
                self.note("input", text)
            async for update in updates:
                if isinstance(update, CallFinished) and (result := update.call.result):
                    self.note("placeholder" if result.is_error else "result", result.text)
            self.note("reply", (await updates.reply()).text)


def read_ledger(path: Path) -> list[Entry]:
    """Returns what the workers have noted so far."""
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def behind(requests: Sequence[Request]) -> list[Request]:
    """Returns the last request, the one that its summary was made from, and so on."""
    chain = [requests[-1]]
    while cited := re.search(r"See request (\d+)", " ".join(chain[-1].user_texts)):
        chain.append(requests[int(cited[1]) - 1])
    return chain


def audit(ledger: Iterable[Entry], *requests: Request) -> Counter[str]:
    """Count the ledger's entries, and those that these requests' histories contradict."""
    entries = list(ledger)
    tally = Counter(kind for kind, _, _ in entries)
    prompts = Counter[str]()
    for request in requests:  # a prompt may stay beside the summary that covers it
        prompts |= Counter(request.user_texts)
    said = prompts + Counter(result.output for request in requests for result in request.results)
    history = json.dumps([request.history for request in requests])
    charges = Counter(name for kind, name, _ in entries if kind == "charged")
    keys = {(name, key) for kind, name, key in entries if kind == "looked up"}
    effects = {f"{kind} {name}" for kind, name, _ in entries}
    real = [text for text in said if text.startswith(("charged ", "looked up "))]

    tally["lost"] += sum(kind in ("input", "result") and not said[n] for kind, n, _ in entries)
    tally["lost"] += sum(kind == "reply" and name not in history for kind, name, _ in entries)
    tally["repeated"] += charges.total() - len(charges)
    tally["repeated"] += sum(said[text] - 1 for text in {*prompts, *real})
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
    store: str, ledger: Path, kills: int, variant: int, chance: Random
) -> Counter[str]:
    session, tally = f"soak-{secrets.token_hex(6)}", Counter[str]()
    with SimulatedProvider(script, rules=[OUTAGES], pace=0.0005) as provider:
        route = ROUTES[variant]
        urls = (
            provider.url_for(route) if route else provider.url,
            provider.url_for(FALLBACKS[variant]),
        )
        for life in range(kills):
            resumes, retries = chance.random() < 0.75, chance.random() < 0.5
            worker = Worker(f"w{life}", store, session, *urls, ledger, resumes, retries)
            _kill(worker, chance)
            tally.update(["kills", *_moments(store, session)])
        anyio.run(Worker("last", store, session, *urls, ledger, resumes=True).work)
    entries = read_ledger(ledger)[:-1]  # the last reply is never sent back
    tally.update(audit(entries, *behind(provider.requests)))
    with closing(open_store(store)) as opened:
        divergence = verify(map(decode, opened.read(session)))
        for problem in filter(None, [divergence, *provider.rejections]):
            tally["invalid"] += 1
            click.echo(f"{session}: {problem}", err=True)
        opened.delete(session)
    return tally


def _moments(store: str, session: str) -> list[str]:
    """What the log says that the dead worker was doing."""
    state = State()
    with closing(open_store(store)) as opened, suppress(SessionNotFound):
        state = fold(map(decode, opened.read(session)))
    moment = "in a response" if state.draft else "between"
    if any(call.executing for call in state.conversation.calls):
        moment = "in a tool"
    elif state.draft and state.draft.purpose == "summary":
        moment = "in a summary"
    return [moment, "on the fallback"] if state.failover else [moment]


def soak(store: str, folder: Path, kills: int, chance: Random) -> Counter[str]:
    """Kill `kills` workers on one store, changing session and route now and then."""
    tally = Counter[str]()
    for number, done in enumerate(range(0, kills, KILLS_PER_SESSION)):
        ledger, share = folder / secrets.token_hex(6), min(KILLS_PER_SESSION, kills - done)
        tally.update(_soak_session(store, ledger, share, number % len(ROUTES), chance))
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
            rehearsal = Worker(
                "w", folder, secrets.token_hex(6), url, url, Path(folder, "log"), True
            )
            anyio.run(rehearsal.work, backend=backend)
    multiprocessing.set_forkserver_preload([*sys.modules, "psycopg"])
    columns = ["kills", "in a tool", "in a response", "in a summary", "between", "on the fallback"]
    columns += ["input", "retried", "result", "charged", "reruns", "lost", "repeated", "invalid"]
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
