"""An empty batch of frames is a sign of life."""

from contextlib import asynccontextmanager

import pytest
import trio

from support.sessions import log_of
from turnfold import RetryPolicy, open_session
from turnfold.engine.events import Received
from turnfold.stores import MemoryStore
from turnfold.testing import Say, SimulatedProvider


class Queued:
    """A transport that has only a keep-alive to give, each second for ten minutes."""

    route = "http"

    def __init__(self, inner):
        self._inner = inner

    @asynccontextmanager
    async def connect(self):
        async with self._inner.connect() as self._link:
            self.send = self._link.send
            yield self

    async def receive(self):
        if trio.current_time() >= 600:
            return await self._link.receive()
        await trio.sleep(1)
        return []


@pytest.mark.trio
async def test_keep_alives_outlast_the_idle_timeout_and_few_are_logged(autojump_clock):
    transport, store = Queued(SimulatedProvider([Say("Hi.")]).transport("chat")), MemoryStore()
    options = {"model": "m", "dialect": "chat", "retry": RetryPolicy(0), "store": store}
    async with open_session("s", transport=transport, **options) as session:
        assert (await session.send("Go")).text == "Hi."
    assert sum(isinstance(event, Received) and not event.frames for event in log_of(store)) <= 20
