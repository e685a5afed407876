"""Responses that repeat themselves, end oddly, hide an error or never end."""

import json
from dataclasses import dataclass
from typing import get_args

import pytest
import trio
from pytest import approx

from support.trials import HTTP_ROUTES, ROUTES, Trial, in_memory, two_steps
from turnfold import OtherFrame, ProviderError, RetryPolicy, Usage, replay
from turnfold.engine import events
from turnfold.testing import (
    Answer,
    Call,
    Drop,
    Endless,
    EndWith,
    Error,
    Incomplete,
    KeepAlive,
    Omit,
    PlainJson,
    Refuse,
    Repeat,
    Rule,
    Say,
    SimulatedProvider,
    Together,
    Tokens,
)
from turnfold.testing.faults import ErrorShape

pytestmark = pytest.mark.trio

TWO_CALLS = Answer(Say("Both."), Call("step", {"n": 1}), Call("step", {"n": 2}))
HOURS = 3600


async def run(route, script=two_steps, *, faults=(), rules=(), **options):
    """Runs one turn over a real socket, and checks its log."""
    with SimulatedProvider(script, faults=faults, rules=rules) as provider:
        trial = Trial(provider, route)
        reply = await trial.run(**options)
    assert replay.verify(trial.events) is None
    return trial, reply


def on_mock_clock(route, *faults, **options):
    trial = Trial(SimulatedProvider(two_steps, faults=faults), route)
    exact = {"retry": RetryPolicy(jitter=0), "log_seed": 1}
    return trial, in_memory(trial.provider, route) | exact | options


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("how", ["frames", "whole", "item", "cumulative"])
async def test_repeated_call_is_one_call(how, route):
    trial, reply = await run(route, rules=[Rule(Repeat(how))])
    trial.assert_whole(reply)


@pytest.mark.parametrize("route", ROUTES)
async def test_reasoning_that_is_repeated_with_its_call_is_not_refused_later(route):
    ran = []

    async def note(n: int):
        ran.append(n)

    calls = Answer(Call("note", {"n": 1}, reasoning="First this."), Call("note", {"n": 2}))
    with SimulatedProvider([calls, Say("Noted.")], faults=[Repeat("item"), Drop()]) as provider:
        async with Trial(provider, route).open(tools=[note]) as session:
            assert (await session.send("Go")).text == "Noted."
    assert (ran, provider.rejections) == ([1, 2], [])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ending", ["abort", "error", "server_timeout"])
async def test_failed_ending_is_retried(ending, route):
    trial, reply = await run(route, faults=[EndWith(ending)])
    trial.assert_whole(reply)
    assert len(trial.provider.requests) == 4


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ending", ["refusal", "content_filter", "never_heard_of"])
async def test_other_ending_runs_no_call(ending, route):
    with SimulatedProvider([TWO_CALLS, Say("Fine.")], faults=[EndWith(ending)]) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            reply = await trial.turn(session)
            assert (await session.send("And now?")).text == "Fine."
    assert (reply.status, reply.reason, reply.text) == ("incomplete", ending, "Both.")
    assert (trial.ran, provider.rejections) == ([], [])


@pytest.mark.parametrize("route", ["chat", "anthropic"])
async def test_no_ending_word(route):
    trial, reply = await run(route, rules=[Rule(EndWith(None))])
    trial.assert_whole(reply)
    cut = Incomplete(Call("step", {"n": 123456}), cut=True)
    trial, reply = await run(route, [cut], faults=[EndWith(None)])
    assert (reply.status, trial.ran) == ("incomplete", [])


async def test_no_ending_word_and_no_arguments_yet():
    def purge(days: int = 0) -> str:
        raise AssertionError

    def ping() -> str:
        return "pong"

    script = [Answer(Call("ping", ""), Call("purge", "")), Say("Oh.")]
    trial, _ = await run("chat", script, faults=[EndWith(None)], tools=[ping, purge])
    pinged, purged = trial.provider.requests[-1].results
    assert pinged.output == "pong" and "not run" in purged.output


@pytest.mark.parametrize(("route", "event"), [("chat", "[DONE]"), ("anthropic", "message_stop")])
async def test_last_event_is_not_needed(route, event):
    trial, reply = await run(route, rules=[Rule(Omit(event))])
    trial.assert_whole(reply)
    assert len(trial.provider.requests) == 3
    trial, reply = await run(route, faults=[Together(Omit(event), EndWith(None))])
    trial.assert_whole(reply)
    assert len(trial.provider.requests) == 4, "with neither, the response broke off"


@pytest.mark.parametrize("step", [Say("Once upon"), Call("step", '{"n": 12')], ids=["text", "call"])
async def test_token_limit_reported_as_completed(step):
    trial, reply = await run("responses", [step], faults=[Tokens(output=20)], max_output_tokens=20)
    assert (reply.status, reply.reason, trial.ran) == ("incomplete", "max_output_tokens", [])
    below = Tokens(output=19, reasoning=50)
    _, reply = await run("responses", [Say("The end.")], faults=[below], max_output_tokens=20)
    assert reply.status == "completed"


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", get_args(ErrorShape))
async def test_error_in_any_shape(shape, route):
    trial, reply = await run(route, faults=[Error(None, status=503, shape=shape, at="call")])
    trial.assert_whole(reply)
    assert len(trial.provider.requests) == 4
    spent = Error("insufficient_quota", status=402, message="Pay up.", shape=shape, at="call")
    with pytest.raises(ProviderError, match="Pay up"):
        await run(route, faults=[spent])


@pytest.mark.parametrize("code", ["no_capacity", "500", "never_heard_of"])
async def test_error_that_blames_nobody_is_retried(code):
    trial, reply = await run("chat", faults=[Error(code, type="odd", status=None, at="text")])
    trial.assert_whole(reply)


async def test_lasting_unknown_error_does_not_block_the_session():
    odd = Error("E_4711", type="odd", status=None)
    rule = Rule(odd, when=lambda request: request.holds("did 1"))
    trial, reply = await run("chat", rules=[rule])
    assert (reply.text, trial.ran, len(reply.set_aside)) == ("All done.", [1, 2], 1)


@pytest.mark.parametrize("at", ["start", "text"])
@pytest.mark.parametrize("shape", ["google", "list"])
async def test_googles_hint(shape, at, autojump_clock):
    trial, options = on_mock_clock(
        "chat", Error(None, status=429, shape=shape, retry_after=59, at=at)
    )
    trial.assert_whole(await trial.run(**options))
    assert trio.current_time() == approx(59)


async def test_error_line_in_memory(autojump_clock):
    trial, options = on_mock_clock("chat", Error(None, status=500, shape="line", at="text"))
    trial.assert_whole(await trial.run(**options))
    assert [event.failure.status for event in trial.logged(events.AttemptFailed)] == [500]


@pytest.mark.parametrize("route", HTTP_ROUTES)
async def test_plain_json(route):
    trial, reply = await run(route, rules=[Rule(PlainJson())])
    trial.assert_whole(reply)
    assert len(trial.provider.requests) == 3


@pytest.mark.parametrize("route", HTTP_ROUTES)
@pytest.mark.parametrize("fault", [PlainJson(), Omit("[DONE]"), Omit("message_stop")], ids=repr)
async def test_response_that_ends_with_its_body_is_replayed(fault, route):
    trial, reply = await run(route, rules=[Rule(fault)])
    again = Trial(None, route)
    assert await again.run(transport=replay.replay_transport(trial.events)) == reply


@pytest.mark.parametrize("route", HTTP_ROUTES)
@pytest.mark.parametrize("body", ['{"models": ["a"]}', "[1, 2]", "<h1>Sign in</h1>"])
async def test_no_answer_at_all(body, route):
    provider = SimulatedProvider(two_steps, faults=[Refuse(200, body=body)])
    with provider, pytest.raises(ProviderError, match="stream") as raised:
        await Trial(provider, route).run()
    assert body in str(raised.value)
    assert len(provider.requests) == 1


async def test_another_apis_answer_is_named():
    body = json.dumps({"type": "message", "content": [], "usage": {}, "stop_reason": "end_turn"})
    with pytest.raises(ProviderError, match="looks like the anthropic API"):
        await run("chat", faults=[Refuse(200, body=body)])


@dataclass
class Tally:
    count: int


@pytest.mark.parametrize("route", ["socket", "responses"])
async def test_commentary(route):
    script = [
        Answer(Say("Looking.", phase="commentary"), Call("step", {"n": 1})),
        Answer(Say("Counting.", phase="commentary"), Say('{"count": 4}', phase="final_answer")),
        Say("Bye."),
    ]
    with SimulatedProvider(script) as provider:
        trial = Trial(provider, route)
        async with trial.open(output=Tally) as session:
            assert (await trial.turn(session)).output == Tally(4)
    assert trial.screen == 'Looking.{"count": 4}'
    others = [json.loads(each.text) for each in trial.updates if isinstance(each, OtherFrame)]
    assert "".join(frame["delta"] for frame in others) == "Looking.Counting."
    assert "Counting." in str(list(session.state.history))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("apart", [False, True])
async def test_usage_is_what_is_billed(apart, route):
    tokens = Tokens(
        input=1, cache_read=20, cache_write=300, output=4, reasoning=50, reasoning_apart=apart
    )
    _, reply = await run(route, [Say("Hi.")], faults=[tokens])
    assert reply.usage == Usage(321, 54, 20, 0 if route == "anthropic" else 50, 300)


@pytest.mark.parametrize("route", ROUTES)
async def test_keep_alives_are_life_but_not_for_ever(route, autojump_clock):
    queued, stuck = KeepAlive(seconds=1000, every=100), KeepAlive(every=100)
    trial, options = on_mock_clock(route, queued, stuck)
    trial.assert_whole(await trial.run(**options))
    assert trio.current_time() == approx(1000 + 2 * HOURS + 1)


@pytest.mark.parametrize("route", ROUTES)
async def test_endless_output(route, autojump_clock):
    trial, options = on_mock_clock(route, Endless(every=7), response_timeout=600)
    with pytest.raises(ProviderError, match="response_timeout"):
        await trial.run(**options)
    assert (trio.current_time(), len(trial.provider.requests)) == (approx(600), 1)
    assert trial.screen == ""
