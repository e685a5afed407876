"""A store that is slower than the provider costs time, and not memory."""

import json
from contextlib import nullcontext

import anyio
import pytest
import trio
from trio.testing import MockClock

from support.sessions import Gated, log_of
from turnfold import StoreError, open_session
from turnfold.engine import events

pytestmark = pytest.mark.anyio

PIECE = "x" * (1 << 20)
DELTA = json.dumps({"type": "response.output_text.delta", "delta": PIECE})
ENDING = json.dumps({"type": "response.completed", "response": {"id": "r"}})


class Flood:
    """A transport, and its link, whose 20 MiB answer is there as fast as it is read."""

    route = "websocket"

    def connect(self):
        self.left, self.asked = [], anyio.Event()
        return nullcontext(self)

    async def send(self, text):
        self.left = [ENDING, *[DELTA] * 20]
        self.asked.set()

    async def receive(self):
        if not self.left:
            await self.asked.wait()
            self.asked = anyio.Event()
        await anyio.lowlevel.checkpoint()
        return [self.left.pop()]


async def flood_until_stuck(store, release):
    """The reply, and how many frames were still unread while the store stood still."""
    flood, unread = Flood(), []

    async def look_then_release():
        await anyio.to_thread.run_sync(store.reached.wait)
        await anyio.wait_all_tasks_blocked()
        unread.append(len(flood.left))
        release()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(look_then_release)
        async with open_session("s", model="m", transport=flood, store=store) as session:
            reply = await session.send("Go")
    return reply, unread[0]


async def test_reading_waits_for_the_log_and_then_goes_on():
    store = Gated("xxx")
    reply, unread = await flood_until_stuck(store, store.release.set)
    assert unread == 21 - 4
    assert reply.text == PIECE * 20
    assert sum(isinstance(event, events.Received) for event in log_of(store)) == 21


@pytest.mark.parametrize("anyio_backend", [("trio", {"clock": MockClock()})])
async def test_the_wait_is_not_taken_for_the_servers_silence():
    store, flood = Gated("xxx"), Flood()
    async with (
        open_session("s", model="m", transport=flood, store=store, idle_timeout=300) as session,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(session.send, "Go")
        await anyio.to_thread.run_sync(store.reached.wait)
        for _ in range(5):
            await anyio.wait_all_tasks_blocked()
            trio.lowlevel.current_clock().jump(100)
        tasks.start_soon(session.send, "Are you there?")
        await anyio.wait_all_tasks_blocked()
        unread = len(flood.left)
        store.release.set()
    assert unread == 21 - 4 - 2
    assert "idle_timeout" not in [getattr(event, "reason", "") for event in log_of(store)]


@pytest.mark.unverified
async def test_what_a_failed_session_left_unwritten_holds_nobody_up():
    class Failing(Gated):
        def pause(self, text):
            super().pause(text)
            if self.stops_at in text:
                raise OSError("the disk is full")

    failing = Failing("xxx")
    with pytest.RaisesGroup(StoreError):
        await flood_until_stuck(failing, failing.release.set)

    store = Gated("xxx")
    assert (await flood_until_stuck(store, store.release.set))[1] == 21 - 4
