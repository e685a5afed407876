"""What comes while a send or an append is under way keeps its place in line."""

import json
from contextlib import asynccontextmanager, nullcontext

import anyio
import pytest
from trio.testing import MockClock

from support.sessions import Gated, cancelled_stream
from turnfold import open_session, tool
from turnfold.engine.close import Close
from turnfold.transports import LinkClosed

pytestmark = pytest.mark.anyio

CALL = {"type": "function_call", "call_id": "c", "name": "wait", "arguments": "{}"}


class Puppet:
    """A transport, and its link. It answers with one frame, and the test does the rest."""

    route = "websocket"

    def __init__(self, frame):
        self.frames, self.sent = [json.dumps(frame)], []
        self.asked, self.taken, self.dropped = anyio.Event(), anyio.Event(), anyio.Event()

    def connect(self):
        return nullcontext(self)

    async def send(self, text):
        self.sent.append(json.loads(text)["type"])
        self.asked.set()
        await self.taken.wait()

    async def receive(self):
        await self.asked.wait()
        if self.frames:
            return [self.frames.pop()]
        await self.dropped.wait()
        raise LinkClosed(Close(code=1000))


async def test_a_steer_waits_until_the_link_has_taken_the_request():
    link = Puppet({"type": "response.created", "response": {"id": "r"}})
    async with open_session(model="m", transport=link) as session, session.stream("Go"):
        await anyio.wait_all_tasks_blocked()
        async with session.stream("Also", steer=True):
            await anyio.wait_all_tasks_blocked()
            assert link.sent == ["response.create"]
            link.taken.set()
            await anyio.wait_all_tasks_blocked()
            assert link.sent == ["response.create", "response.steer"]


@asynccontextmanager
async def dropped_while_a_start_is_stored(store):
    """A turn's updates, once its tool is running."""

    async def wait():
        running.set()
        await anyio.sleep_forever()

    link = Puppet({"type": "response.completed", "response": {"output": [CALL]}})
    running = anyio.Event()
    async with (
        open_session(model="m", transport=link, store=store, tools=[tool(wait)]) as session,
        cancelled_stream(session, "Go") as updates,
    ):
        await anyio.to_thread.run_sync(store.reached.wait)
        link.dropped.set()
        await anyio.wait_all_tasks_blocked()
        assert not session.state.connection.live
        store.release.set()
        await running.wait()
        yield updates


async def test_updates_keep_the_order_of_their_events():
    async with dropped_while_a_start_is_stored(Gated("ToolStarted")) as updates:
        kinds = [type(update).__name__ for update in await updates.batch()]
    assert kinds[2:] == ["ResponseFinished", "CallStarted", "ConnectionChanged"]


@pytest.mark.parametrize("anyio_backend", [("trio", {"clock": MockClock()})])
async def test_keeping_that_order_costs_no_append():
    class Counted(Gated):
        def pause(self, text):
            appends.append(text)
            super().pause(text)

    appends = []
    async with dropped_while_a_start_is_stored(Counted("ToolStarted")):
        await anyio.wait_all_tasks_blocked()
    assert '"Cancelled"' in next(text for text in appends if '"Closed"' in text)
