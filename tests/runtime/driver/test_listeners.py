"""Listeners, which are told of each event once it is stored."""

import pytest

from turnfold import open_session
from turnfold.engine import decode, events, fold
from turnfold.stores import MemoryStore
from turnfold.testing import SimulatedProvider

pytestmark = pytest.mark.anyio


def session_on(provider, **options):
    return open_session("s", model="m", transport=provider.transport(), **options)


async def test_a_listener_hears_each_event_in_order_once_it_is_stored():
    store, heard = MemoryStore(), []

    def listener(event, state):
        heard.append((event, state, len(list(store.read("s")))))

    async with session_on(SimulatedProvider(), store=store, listeners=[listener]) as session:
        await session.send("Hi")
    log = list(map(decode, store.read("s")))
    assert [event for event, _, _ in heard] == log
    assert all(state == fold(log[: event.seq]) for event, state, _ in heard)
    assert all(stored >= event.seq for event, _, stored in heard)


async def test_a_subscription_lasts_until_unsubscribed():
    heard = []
    async with session_on(SimulatedProvider()) as session:
        await session.send("one")
        unsubscribe = session.subscribe(lambda event, state: heard.append(event))
        await session.send("two")
        unsubscribe()
        unsubscribe()
        await session.send("three")
    said = [event.items[0]["content"] for event in heard if isinstance(event, events.InputAdded)]
    assert said == ["two"]


async def test_a_listener_that_raises_harms_neither_the_turn_nor_other_listeners(caplog):
    heard = []
    listeners = [lambda event, state: 1 / 0, lambda event, state: heard.append(event)]
    async with session_on(SimulatedProvider(), listeners=listeners) as session:
        assert (await session.send("Hi")).text == "You said: Hi"
    assert len(heard) == session.state.seq
    assert "ZeroDivisionError" in caplog.text
