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
        self.left, self.asked = [ENDING, *[DELTA] * 20], anyio.Event()
        return nullcontext(self)

    async def send(self, text):
        self.asked.set()

    async def receive(self):
        await self.asked.wait()
        await anyio.lowlevel.checkpoint()
        return [self.left.pop()] if self.left else await anyio.sleep_forever()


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
    assert unread == 21 - 8
    assert reply.text == PIECE * 20
    assert sum(isinstance(event, events.Received) for event in log_of(store)) == 21


@pytest.mark.parametrize("anyio_backend", [("trio", {"clock": MockClock()})])
async def test_the_wait_is_not_taken_for_the_servers_silence():
    def release_late():
        trio.lowlevel.current_clock().jump(1000)
        store.release.set()

    store = Gated("xxx")
    await flood_until_stuck(store, release_late)
    assert sum(isinstance(event, events.RequestSent) for event in log_of(store)) == 1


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
    assert (await flood_until_stuck(store, store.release.set))[1] == 21 - 8
