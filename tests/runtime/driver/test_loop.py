"""When the loop appends, seen through a state machine that answers each fact with one command."""

from types import SimpleNamespace

import anyio
import pytest
import trio
from trio.testing import MockClock

from turnfold.driver.loop import Driver
from turnfold.engine import events
from turnfold.engine.commands import HangUp, Record

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("anyio_backend", [("trio", {"clock": MockClock()})]),
]

HUNG_UP = events.HungUp(1, "idle_timeout")


class Toy(Driver):
    def __init__(self, command):
        super().__init__(reproducible=True)
        self.command, self.done = command, []

    def _advance(self, state, event):
        return SimpleNamespace(seq=event.seq, at=event.at, event=event), [type(event).__name__]

    def _decide(self, state):
        return [self.command] if isinstance(state.event, events.Opened) else []

    async def _load(self, link_tasks, tool_tasks):
        return SimpleNamespace(seq=0, at=0.0)

    def _entry(self, event, state):
        return event.seq

    async def _append(self, entries, state, *, sync):
        self.done.append(("sync" if sync else "append", *entries))

    def _publish(self, seq, updates):
        self.done.append(("publish", *updates))

    def _perform(self, action):
        self.done.append(("perform", action))

    async def _close(self, entries, *, sync):
        pass


async def what_follows(command, seconds=0):
    """What the driver has done about one fact, so many seconds after it."""
    toy = Toy(command)
    async with toy.running():
        toy.submit(events.Opened(1))
        await anyio.wait_all_tasks_blocked()
        trio.lowlevel.current_clock().jump(seconds)
        await anyio.wait_all_tasks_blocked()
        return list(toy.done)


async def test_an_action_waits_for_its_intent_to_be_appended():
    assert await what_follows(HangUp(HUNG_UP)) == [
        ("append", 1, 2),
        ("publish", "Opened", "HungUp"),
        ("perform", HangUp(HUNG_UP)),
    ]


async def test_a_record_of_a_durable_event_is_synced_before_it_is_published():
    done = await what_follows(Record(events.TurnEnded("completed")))
    assert done == [("sync", 1, 2), ("publish", "Opened", "TurnEnded")]


async def test_any_other_record_costs_no_append_of_its_own():
    assert await what_follows(Record(HUNG_UP)) == [("publish", "Opened", "HungUp")]


async def test_it_is_appended_with_the_next_timed_batch():
    assert (await what_follows(Record(HUNG_UP), seconds=0.5))[1:] == [("append", 1, 2)]
