"""Exact waits on default settings, under a mock clock."""

from email.utils import formatdate
from itertools import pairwise

import pytest
import trio
from pytest import approx

from support.trials import ROUTES, Trial, in_memory, two_steps
from turnfold import RetriesExhausted, RetryPolicy
from turnfold.engine import events
from turnfold.testing import (
    AgeLimit,
    DeadPeer,
    Drop,
    Error,
    ForgetParent,
    Insert,
    Refuse,
    Say,
    SimulatedProvider,
    Stall,
)

pytestmark = pytest.mark.trio

EXACT = RetryPolicy(jitter=0)
MINUTE = 60


def trial_of(script=two_steps, route="socket", **faults):
    """A trial, and its options. With a seed, the log's times are those of the mock clock."""
    provider = SimulatedProvider(script, **faults)
    return Trial(provider, route), {**in_memory(provider, route), "retry": EXACT, "log_seed": 1}


def gaps(trial):
    return [later.at - dial.at for dial, later in pairwise(trial.logged(events.Dialing))]


@pytest.mark.parametrize("route", ROUTES)
async def test_backoff(route, autojump_clock):
    trial, options = trial_of(route=route, faults=[Drop("text")] * 6)
    with pytest.raises(RetriesExhausted):
        await trial.run(**options)
    assert gaps(trial) == approx([1, 2, 4, 8, 16])
    assert trio.current_time() == approx(31)


async def test_last_delay_repeats(autojump_clock):
    trial, options = trial_of(handshakes=[Refuse(503)] * 7)
    await trial.run(**options | {"retry": RetryPolicy(max_retries=7, jitter=0)})
    assert gaps(trial) == approx([1, 2, 4, 8, 16, 16, 16])


async def test_default_jitter(autojump_clock):
    shares = []
    for seed in range(4):
        trial, options = trial_of(faults=[Drop()] * 5)
        del options["retry"]
        await trial.run(**options | {"log_seed": seed})
        shares += [gap / base for gap, base in zip(gaps(trial), [1, 2, 4, 8, 16], strict=True)]
    assert all(1 <= share <= 1.2 for share in shares)
    assert len({round(share, 6) for share in shares}) == 20


async def test_finished_response_resets_the_backoff(autojump_clock):
    trial, options = trial_of(faults=[Drop(), Drop(), None, Drop(), Drop()])
    trial.assert_whole(await trial.run(**options))
    assert gaps(trial) == approx([1, 2, 1, 2])


def limited(**details):
    return Error("rate_limit_exceeded", **details)


HINTS = {
    "milliseconds": (limited(headers={"retry-after-ms": 2500, "retry-after": 9}), 2.5),
    "seconds": (limited(headers={"retry-after": 9}, message="Try again in 3s."), 9),
    "date": (limited(headers={"retry-after": formatdate(45, usegmt=True)}), 45),
    "longest": (limited(headers={"retry-after": 120}), 120),
    "message_seconds": (limited(message="Please try again in 1.2s. Thanks."), 1.2),
    "message_milliseconds": (limited(message="Please try again in 20ms."), 0.02),
    "unreadable": (limited(headers={"retry-after": "soon", "retry-after-ms": "nan"}), 1),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", HINTS)
async def test_hint(name, route, autojump_clock):
    fault, seconds = HINTS[name]
    trial, options = trial_of(route=route, faults=[fault])
    trial.assert_whole(await trial.run(**options))
    assert trio.current_time() == approx(seconds)


TOP_LEVEL = '{"type":"error","status":429,"headers":{"Retry-After":"7"},"error":{}}'
DELAYS = {
    "top_level_hint": ({"faults": [Insert(TOP_LEVEL)]}, 7),
    "handshake_hint": ({"handshakes": [Refuse(429, headers={"retry-after": 30})]}, 30),
    "lost_parent": ({"faults": [None, ForgetParent()]}, 0),
    "age_limit": ({"faults": [None, AgeLimit()]}, 0),
    "connect_timeout": ({"handshakes": [Stall()]}, 20 + 1),
    "idle_timeout": ({"faults": [Stall("text")]}, 300 + 1),
    "no_first_event": ({"faults": [Stall("start")]}, 300 + 1),
    "pong_timeout": ({"faults": [DeadPeer("text")]}, 60 + 1),
    "long_thought": ({"faults": [Stall("created", seconds=299)]}, 299),
}


@pytest.mark.parametrize("name", DELAYS)
async def test_delay(name, autojump_clock):
    faults, seconds = DELAYS[name]
    trial, options = trial_of(**faults)
    trial.assert_whole(await trial.run(**options))
    assert trio.current_time() == approx(seconds)


async def test_each_event_renews_the_idle_limit(autojump_clock):
    trial, options = trial_of([Say("Slowly does it.")], pace=299)
    assert (await trial.run(**options)).text == "Slowly does it."
    assert len(trial.provider.requests) == 1


async def test_slow_tool_is_not_silence(autojump_clock):
    trial, options = trial_of()

    async def step(n: int) -> str:
        await trio.sleep(10 * MINUTE)
        return await trial.step(n)

    trial.assert_whole(await trial.run(**options, tools=[step]))
    assert len(trial.provider.handshakes) == 1


@pytest.mark.parametrize(("age", "sockets"), [(50 * MINUTE - 1, 1), (50 * MINUTE + 1, 2)])
async def test_rotation(age, sockets, autojump_clock):
    trial, options = trial_of()
    async with trial.open(**options) as session:
        await trial.turn(session)
        await trio.sleep(age)
        trial.assert_whole(await trial.turn(session), turns=2)
    assert (len(trial.provider.handshakes), len(trial.provider.requests)) == (sockets, 6)
    assert trio.current_time() == approx(age)


async def test_rotation_waits_for_the_response(autojump_clock):
    trial, options = trial_of(faults=[None, None, None, Stall("text", seconds=200)])
    async with trial.open(**options) as session:
        await trial.turn(session)
        await trio.sleep(49 * MINUTE)
        trial.assert_whole(await trial.turn(session), turns=2)
    assert [request.connection for request in trial.provider.requests] == [1, 1, 1, 1, 2, 2]


async def test_idle_session_does_not_redial(autojump_clock):
    trial, options = trial_of()
    async with trial.open(**options) as session:
        await trial.turn(session)
        trial.provider.drop_connections()
        await trio.sleep(600 * MINUTE)
    assert len(trial.provider.handshakes) == 1


@pytest.mark.parametrize(("fault", "seconds"), [(Stall(), 8), (Error(), 0), (Drop(), 0)], ids=repr)
async def test_failed_warm_up(fault, seconds, autojump_clock):
    trial, options = trial_of(faults=[fault])
    async with trial.open(**options) as session:
        assert await session.warm_up() is False
        assert trio.current_time() == approx(seconds)
        trial.assert_whole(await trial.turn(session))


async def test_warm_up_is_never_the_answer(autojump_clock):
    trial, options = trial_of()
    async with trial.open(**options) as session:
        assert await session.warm_up() is True
        trial.assert_whole(await trial.turn(session))
    warm_up, first, *_ = trial.provider.requests
    assert warm_up.warm_up and first.parent


@pytest.mark.parametrize("fault", [Stall(), Refuse(503)], ids=["connecting", "backing_off"])
@pytest.mark.parametrize("method", ["send", "warm_up"])
async def test_cancelled_wait_stays_cancelled(method, fault, autojump_clock):
    trial, options = trial_of(handshakes=[fault])
    async with trial.open(**options) as session:
        with trio.move_on_after(0.5):
            await (session.send("Go") if method == "send" else session.warm_up())
        assert trio.current_time() <= 0.5
        await trio.sleep(10 * MINUTE)
    assert (len(trial.provider.handshakes), trial.provider.requests) == (1, [])


@pytest.mark.parametrize(("wait", "route"), [(59, "http"), (61, "websocket")])
async def test_cool_down(wait, route, monkeypatch, autojump_clock):
    provider = SimulatedProvider(two_steps, handshakes=[Refuse(426)])
    # Only a session with a URL has two routes, so the URL is given transports in memory.
    monkeypatch.setattr(
        "turnfold.driver.links.transport_for", lambda to: provider.transport("responses", to.route)
    )
    trial = Trial(provider)
    with provider:
        async with trial.open(retry=EXACT) as session:
            await trial.turn(session)
            assert trio.current_time() == 0
            await trio.sleep(wait)
            trial.assert_whole(await trial.turn(session), turns=2)
    assert [request.route for request in provider.requests] == ["http"] * 3 + [route] * 3
