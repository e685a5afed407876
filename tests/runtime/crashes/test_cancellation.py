"""Cancellation at each turn of the event loop, from opening a session to closing it."""

import asyncio
from contextlib import suppress
from itertools import count

import anyio
import anyio.lowlevel
import pytest

from support.sessions import cancelled_stream
from support.trials import ROUTES, Trial, in_memory, log_of, two_steps
from turnfold import TextDelta
from turnfold.engine import events
from turnfold.engine.inspection.verification import verify
from turnfold.stores import MemoryStore
from turnfold.testing import SimulatedProvider, Stall

pytestmark = pytest.mark.anyio


async def by_scope(work, moment):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        await moment()
        tasks.cancel_scope.cancel()


async def by_task_cancel(work, moment, times=1):
    task = asyncio.create_task(work())
    await moment()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    with suppress(asyncio.CancelledError):
        await task


async def by_impatient_task_cancel(work, moment):
    await by_task_cancel(work, moment, times=5)


async def by_timeout(work, moment):
    async def expire():
        await moment()
        limit.reschedule(0)

    with suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            timer = asyncio.create_task(expire())
            await work()
    timer.cancel()


every_way = pytest.mark.parametrize(
    ("anyio_backend", "cancel"),
    [
        ("trio", by_scope),
        ("asyncio", by_scope),
        ("asyncio", by_task_cancel),
        ("asyncio", by_impatient_task_cancel),
        ("asyncio", by_timeout),
    ],
)


class Interrupted(Trial):
    """A trial whose tool can be cancelled after its effect."""

    def __init__(self, provider, route, store):
        super().__init__(provider, route)
        self.store = store
        self.acknowledged = self.finished = self.closed = False

    async def step(self, n: int) -> str:
        """Do step n."""
        self.ran.append(n)
        await anyio.lowlevel.checkpoint()
        return f"did {n}"

    async def go(self, session):
        async with session.stream("Go") as updates:
            self.acknowledged = True
            await updates.reply()
        self.finished = True

    async def assert_goes_on(self, session):
        await session.resume()
        if not self.provider.requests:
            assert (self.acknowledged, self.ran) == (False, [])
            return
        last = self.provider.requests[-1]
        assert (last.user_texts, last.results_since_user) == (["Go"], 2)
        assert "All done." in str(session.state.history[-1])
        for n, result in enumerate(last.results, 1):
            possible_runs = (
                [1]
                if result.output == f"did {n}"
                else [0, 1]
                if "unknown" in result.output
                else [0]
            )
            assert self.ran.count(n) in possible_runs
        assert not self.provider.rejections
        assert verify(log_of(self.store)) is None


@every_way
@pytest.mark.parametrize("what", ["turn", "block"])
async def test_cancel_at_every_tick(what, cancel, anyio_backend):
    async def attempt(ticks):
        provider = SimulatedProvider(two_steps)
        trial = Interrupted(provider, "socket", MemoryStore())
        options = {"store": trial.store, **in_memory(provider)}

        async def moment():
            for _ in range(ticks):
                await anyio.lowlevel.checkpoint()

        async def whole_block():
            async with trial.open(**options) as session:
                await trial.go(session)
            trial.closed = True

        if what == "block":
            await cancel(whole_block, moment)
        async with trial.open(**options) as session:
            if what == "turn":
                await cancel(lambda: trial.go(session), moment)
            await trial.assert_goes_on(session)
        return trial.finished if what == "turn" else trial.closed

    for ticks in count():
        if await attempt(ticks):
            break
    assert ticks > 10


@every_way
async def test_cancel_the_block_at_an_append(cancel, anyio_backend, tmp_path):
    """Over a socket and on disk, so that cancellation meets threads and real I/O."""

    async def attempt(provider, seq):
        provider.requests.clear()
        trial, reached = Interrupted(provider, "socket", tmp_path / str(seq)), anyio.Event()

        async def whole_block():
            async with trial.open(store=trial.store) as session:
                session.subscribe(lambda event, _: event.seq >= seq and reached.set())
                await trial.go(session)
            reached.set()

        await cancel(whole_block, reached.wait)
        async with trial.open(store=trial.store) as session:
            await trial.assert_goes_on(session)

    with SimulatedProvider(two_steps) as provider:
        for seq in (1, 5, 7, 10, 11, 15, 18):
            await attempt(provider, seq)


@pytest.mark.parametrize("route", ROUTES)
async def test_an_exception_in_a_stream_interrupts_the_turn(route):
    with SimulatedProvider(two_steps, faults=[Stall("after_call")]) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            async with cancelled_stream(session, "Go") as updates:
                while not isinstance(await anext(updates), TextDelta):
                    pass
            assert (session.state.turn.status, trial.ran) == ("interrupted", [])
            trial.assert_whole(await trial.turn(session, None))
    assert len(trial.logged(events.Cancelled)) == 1
    assert provider.requests[1].connection != provider.requests[0].connection
