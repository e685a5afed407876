"""Kills workers and restarts the database, while clients submit, retry, stop and watch.

    python -m benchmarks.service.soak postgres --kills 200 --restarts 10

It fails unless every acknowledged input is in the log once and in order, and is answered or was
stopped; no tool has run twice; and each watcher has shown the text of each reply, once.
"""

import argparse
import logging
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import anyio
from anyio.to_thread import run_sync

from benchmarks.service.processes import Child, database, postgres
from turnfold import (
    Discard,
    ResponseFinished,
    SessionNotFound,
    StoreError,
    TextDelta,
    TurnFinished,
    replay,
)
from turnfold.engine.events import InputAdded, Resumed
from turnfold.engine.inspection.verification import verify
from turnfold.service import Service, SessionSetAside, open_service

WORKERS = 3


def answer_to(prompt: str) -> str:
    """Returns what the model says in the end."""
    return f"About {prompt}: " + "so it goes, " * 8


def script(request: Any) -> Any:
    """Has every other prompt paid for, and then answers it."""
    from turnfold.testing import Call, Say

    prompt = request.user_texts[-1]
    if prompt[-1] in "02468" and not request.results_since_user:
        return Call("pay", {"order": prompt})
    return Say(answer_to(prompt), deltas=20)


async def work(place: str, url: str, effects: str) -> None:
    """Is a worker until the standard input closes."""

    async def pay(order: str) -> str:
        with Path(effects).open("a") as file:
            file.write(f"{order}\n")
        await anyio.sleep(0.2)
        return "paid"

    options = {"model": "m", "url": url, "tools": [pay]}
    async with open_service(place, options, max_turns=6, linger=0.5):
        print("ready", flush=True)
        await run_sync(sys.stdin.read)


class Client:
    """One user, with a session and a screen."""

    def __init__(self, service: Service, session: str, counts: Counter[str]) -> None:
        self.service, self.session, self.counts = service, session, counts
        self.chance = Random(session)
        self.keys: list[str] = []
        self.replies: list[str] = []
        self.shown: list[str] = []

    async def talk(self, over: anyio.Event) -> None:
        """Takes turns until the soak is over."""
        while not over.is_set():
            await self.take_turn(f"{self.session}-{len(self.keys)}")
            await anyio.sleep(self.chance.choice([0, 0, 0, 0.7]))

    async def take_turn(self, key: str) -> None:
        """Submits, perhaps again, perhaps stops, and checks the reply."""
        service, session = self.service, self.session
        for _ in range(self.chance.choice([1, 1, 2])):
            ticket = await self.insist(lambda: service.submit(session, key, key=key))
        self.keys.append(key)
        if stops := self.chance.random() < 0.2:
            await anyio.sleep(self.chance.random() * 0.4)
            await self.insist(lambda: service.stop(session))
        reply = await self.insist(lambda: service.reply(ticket))
        if stops and reply.status == "stopped":
            assert answer_to(key).startswith(reply.text), (key, reply)
        else:
            assert (reply.status, reply.text) == ("completed", answer_to(key)), (key, reply)
        self.counts[reply.status] += 1
        self.replies.append(reply.text)

    async def insist(self, call: Callable[[], Awaitable[Any]]) -> Any:
        """Repeats a call until it is acknowledged."""
        while True:
            try:
                return await call()
            except SessionSetAside:  # By chance, five kills in a row can hit one turn.
                self.counts["set aside"] += 1
                with suppress(StoreError):
                    await self.service.resume(self.session)
            except SessionNotFound:
                raise
            except StoreError:
                self.counts["retries"] += 1
                await anyio.sleep(0.1)

    async def watch(self, *, task_status: Any) -> None:
        """Shows the updates, and now and then reconnects with nothing but its cursor."""
        cursor, text, finished = None, "", ""
        while True:
            async with self.service.watch(self.session, after=cursor) as updates:
                if cursor is None:
                    task_status.started()
                async for cursor, update in updates:  # noqa: B007
                    if isinstance(update, TextDelta):
                        text += update.text
                    elif isinstance(update, Discard):
                        pairs = zip(text, update.text, strict=True)
                        assert all(theirs in (ours, "\ufffd") for ours, theirs in pairs), update
                        self.counts["discards"] += 1
                        text = ""
                    elif isinstance(update, ResponseFinished):
                        text, finished = "", text
                    elif isinstance(update, TurnFinished):
                        self.shown.append(finished + text)
                        finished = ""
                    if self.chance.random() < 0.02:
                        break


async def soak(
    place: str, folder: Path, url: str, kills: int, restarts: int, clients: int
) -> Counter[str]:
    """Runs the soak, and returns what it has counted."""
    counts, chance, over = Counter[str](), Random(0), anyio.Event()
    effects = folder / "effects"
    effects.touch()

    def start(number: int) -> Child:
        loop = ["asyncio", "trio"][number % 2]
        return Child("service.soak", "worker", loop, place, url, effects)

    workers = [start(number) for number in range(WORKERS)]
    blows = ["kills"] * kills + ["restarts"] * restarts + ["handovers"] * (kills // 10 + 1)
    chance.shuffle(blows)
    try:
        async with open_service(place) as service, anyio.create_task_group() as watchers:
            users = [Client(service, f"user{n}", counts) for n in range(clients)]
            async with anyio.create_task_group() as talkers:
                for user in users:
                    await watchers.start(user.watch)
                    talkers.start_soon(user.talk, over)
                for blow in blows:
                    await anyio.sleep(0.3 + chance.random())
                    counts[blow] += 1
                    if blow == "restarts":
                        await run_sync(postgres, "restart", folder)
                        continue
                    number = chance.randrange(WORKERS)
                    await run_sync(Child.kill if blow == "kills" else Child.close, workers[number])
                    workers[number] = await run_sync(start, number)
                over.set()
                talkers.cancel_scope.deadline = anyio.current_time() + 60
            assert not talkers.cancel_scope.cancelled_caught, await service.sessions()
            with anyio.move_on_after(30):
                while any(len(user.shown) < len(user.replies) for user in users):
                    await anyio.sleep(0.1)
            watchers.cancel_scope.cancel()
    finally:
        for worker in workers:
            worker.kill()

    for user in users:
        log = list(replay.read_log(place, user.session))
        assert [event.key for event in log if isinstance(event, InputAdded)] == user.keys
        assert user.shown == user.replies, user.session
        assert not verify(log), user.session
        counts["reopenings"] += sum(isinstance(event, Resumed) for event in log)
    orders = effects.read_text().split()
    assert orders and len(orders) == len(set(orders)), Counter(orders).most_common(3)
    counts["effects"] = len(orders)
    return counts


def run(place: str, folder: Path, kills: int, restarts: int = 0, clients: int = 12) -> Counter[str]:
    """Runs the soak against a simulated provider."""
    from turnfold.testing import SimulatedProvider

    with SimulatedProvider(script, pace=0.02) as provider:
        counts = anyio.run(soak, place, folder, provider.url, kills, restarts, clients)
    assert not provider.rejections
    return counts


def main() -> None:
    """Runs the soak that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["postgres", "sqlite"])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--restarts", type=int, default=10, help="of PostgreSQL, as by a crash")
    parser.add_argument("--clients", type=int, default=12)
    given = parser.parse_args()
    restarts = given.restarts if given.database == "postgres" else 0
    with database(given.database) as (place, folder):
        print(dict(run(place, folder, given.kills, restarts, given.clients)))


if __name__ == "__main__":
    logging.basicConfig(level=os.environ.get("LOG_LEVEL", "ERROR"))
    if sys.argv[1:2] == ["worker"]:
        anyio.run(work, *sys.argv[3:], backend=sys.argv[2])
    else:
        main()
