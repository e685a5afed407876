import json
from contextlib import asynccontextmanager

import pytest
from attrs import evolve
from hypothesis import HealthCheck, given, settings

from turnfold.engine import encode, events, fold
from turnfold.engine.policy import calls
from turnfold.engine.policy.context import compaction
from turnfold.engine.transitions import table
from turnfold.properties import Crash, Idle, Resume, Schedule, Send, fault_schedules, simulate
from turnfold.stores import SqliteStore
from turnfold.testing import Answer, Call, Drop, Error, Incomplete, PauseTurn, Say
from turnfold.transports import Endpoint, transport_for


def quick(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@quick(400)
@given(fault_schedules())
def test_any_schedule_is_survived(schedule):
    simulate(schedule)


@quick(150)
@given(fault_schedules())
def test_any_schedule_is_survived_when_every_read_waits_for_the_log(schedule):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("turnfold.driver.journal._MAX_UNWRITTEN", -1)
        simulate(schedule)


@quick(30)
@given(fault_schedules())
def test_one_schedule_gives_one_log(schedule):
    assert list(map(encode, simulate(schedule))) == list(map(encode, simulate(schedule)))


def add(a: int, b: int) -> int:
    return a + b


@quick(20)
@given(schedule=fault_schedules([Call("add", {"a": 1, "b": 2})]))
def test_a_users_tools_and_store(tmp_path, schedule):
    store = SqliteStore(tmp_path / "sessions.db")
    simulate(schedule, tools=[add], store=store)
    store.close()


def test_a_users_transport_over_real_sockets():
    steps = (Call("add", {"a": 1, "b": 2}),) * 2
    schedule = Schedule(steps=steps, faults=(Drop("call"),))
    log = simulate(schedule, tools=[add], transport=lambda p: transport_for(Endpoint(p.url)))
    assert [e.result.text for e in log if isinstance(e, events.ToolFinished)] == ["3"]


CHARGE = Call("charge", {"seconds": 0.03})

FOUND = {
    "two sends in one instant": Schedule(acts=(Send(interject_after=0.0),)),
    "reasoning between two calls": Schedule(
        steps=(Incomplete(CHARGE, Call("charge", {"seconds": 0}, reasoning="Hm.")),)
    ),
    "a send over a paused server tool": Schedule(
        acts=(Send(cancel_after=0.15), Send()),
        steps=(PauseTurn(Say("Searching.")),),
        dialect="anthropic",
        route="http",
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_schedule_that_once_failed(name):
    simulate(FOUND[name])


def test_a_crash_at_each_append_of_a_keyed_turn_that_compacts_and_fails_over():
    schedule = Schedule(
        acts=(Send(keyed=True), Idle(100)),
        steps=(CHARGE, CHARGE),
        faults=(None, None, Error("insufficient_quota")),
        context_window=2000,
        backlog=30,
        fallback=("anthropic", "http"),
    )
    crashed_in = []
    for append in range(2, 24):
        log = simulate(evolve(schedule, disk=(Crash(append, kept=8),)))
        crashed_in += [fold(log[: e.seq - 1]) for e in log if isinstance(e, events.Resumed)]
    assert any(state.draft and state.draft.purpose == "summary" for state in crashed_in)
    assert any(state.failover and state.turn.unfinished for state in crashed_in)


class TestTheChecksCanFail:
    """Each breaks the product in one way, and expects the simulation to notice."""

    def test_a_tool_start_that_is_not_synced(self, monkeypatch):
        monkeypatch.setattr("turnfold.driver.loop.DURABLE", events.DURABLE - {events.ToolStarted})
        with pytest.raises(AssertionError, match="is not in the log"):
            simulate(Schedule(steps=(CHARGE,), disk=(Crash(4),)))

    def test_input_that_is_not_synced(self, monkeypatch):
        monkeypatch.setattr("turnfold.driver.loop.DURABLE", frozenset())
        with pytest.raises(AssertionError, match="was acknowledged"):
            simulate(Schedule(disk=(Crash(3),)))

    def test_a_stop_that_is_not_synced(self, monkeypatch):
        durable = events.DURABLE - {events.StopAsked, events.TurnEnded}
        monkeypatch.setattr("turnfold.driver.loop.DURABLE", durable)
        with pytest.raises(AssertionError, match="a stop was acknowledged"):
            simulate(Schedule(acts=(Send(stop_after=0.02), Send()), disk=(Crash(4),)))

    def test_a_key_that_is_forgotten(self, monkeypatch):
        monkeypatch.setattr("turnfold.engine.transitions.turns.with_receipts", lambda state: state)
        with pytest.raises(AssertionError, match=r"sent twice|two replies"):
            simulate(Schedule(acts=(Send(keyed=True),)))

    def test_a_summary_that_is_not_shown_what_it_replaces(self, monkeypatch):
        plan = compaction._plan

        def forgetful(*arguments):
            return (made := plan(*arguments)) and evolve(made, request=made.request[-1:], before=[])

        monkeypatch.setattr(compaction, "_plan", forgetful)
        with pytest.raises(AssertionError, match="or summarised"):
            simulate(Schedule(steps=(CHARGE,) * 30, context_window=2000))

    def test_calls_that_overlap(self, monkeypatch):
        decide = calls._in_its_turn
        monkeypatch.setattr(calls, "_in_its_turn", lambda call, _, rest: decide(call, (), rest))
        with pytest.raises(AssertionError, match="is not concurrent"):
            simulate(Schedule(steps=(Answer(CHARGE, CHARGE),)))

    def test_a_turn_that_never_ends(self, monkeypatch):
        monkeypatch.setitem(table._TRANSITIONS, events.TurnResumed, lambda state, event: state)
        with pytest.raises(AssertionError, match="hangs"):
            simulate(Schedule(acts=(Send(cancel_after=0.01), Resume())))

    def test_a_transport_that_spoils_requests(self):
        class Spoiling:
            route = "websocket"

            def __init__(self, provider):
                self.inner = provider.transport()

            @asynccontextmanager
            async def connect(self):
                async with self.inner.connect() as self.link:
                    yield self

            async def send(self, text):
                request = json.loads(text)
                request["input"] += request["input"][-1:]
                await self.link.send(json.dumps(request))

            async def receive(self):
                return await self.link.receive()

            async def aclose(self):
                pass

        with pytest.raises(AssertionError, match="sent twice"):
            simulate(Schedule(), transport=Spoiling)
