from itertools import permutations

import pytest
import trio

from support.scenes import DIALECTS, converse, save
from support.windows import Worker
from turnfold import (
    Image,
    ProviderChanged,
    ProviderError,
    RetriesExhausted,
    Target,
    UsageError,
    open_session,
    replay,
    tool,
)
from turnfold.engine import events, fold
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Drop, Error, Rule, SimulatedProvider

every_direction = pytest.mark.parametrize(
    ("own", "other"), [*permutations(DIALECTS, 2), ("anthropic",) * 2]
)
DOWN, NO_QUOTA = Error("server_is_overloaded"), Error("billing_hard_limit_reached", status=402)


def from_request(number, fault, **limits):
    return Rule(fault, when=lambda request: request.number >= number, **limits)


class Pair:
    """A provider and its fallback, with one model behind both."""

    def __init__(self, own="responses", other="anthropic", rules=(), other_rules=(), steps=4):
        self.worker = Worker(steps, reasoning="Hm.")
        self.first = SimulatedProvider(self.worker, rules=rules)
        self.second = SimulatedProvider(self.worker, rules=other_rules)
        self.own, self.other = own, other

    def run(self, act=lambda session: session.send("Go"), **options):
        fallback = Target(model="spare", transport=self.second.transport(self.other), top_k=3)
        options = {"tools": [self.worker.read], "fallbacks": [fallback], "top_p": 1} | options
        result, self.log = converse(self.first.transport(self.own), act, **options)
        assert not self.first.rejections and not self.second.rejections
        return result


@every_direction
@pytest.mark.parametrize(("fault", "tries"), [(DOWN, 2), (Drop("start"), 2), (NO_QUOTA, 1)])
def test_a_fallback_finishes_the_turn(own, other, fault, tries):
    pair = Pair(own, other, [from_request(3, fault)])
    assert (pair.run().text, pair.worker.ran) == ("All read.", [1, 2, 3, 4])
    assert len(pair.first.requests) == 2 + tries
    body = pair.second.requests[-1].body
    assert (body["model"], body["top_k"], "top_p" in body) == ("spare", 3, False)
    assert len(pair.second.requests[-1].results) == 4


@every_direction
def test_the_session_goes_back_with_its_own_reasoning(own, other):
    async def act(session):
        async with session.stream("Go") as updates:
            changes = [u async for u in updates if isinstance(u, ProviderChanged)]
        await session.send(["Still there?", Image("image/png", "AAAA")])
        assert len(pair.first.requests) == 4
        await trio.sleep(61)
        await session.send("And now?")
        return changes

    pair = Pair(own, other, [from_request(3, DOWN, times=2)])
    [change] = pair.run(act)
    before, after = pair.first.requests[2], pair.first.requests[-1]
    assert (change.model, change.failure.code or change.failure.type) in {
        ("spare", "server_is_overloaded"),
        ("spare", "overloaded_error"),
    }
    assert after.history[: len(before.history)] == before.history and before.holds("Hm.")
    assert after.user_texts == ["Go", "Still there?", "And now?"] and len(after.results) == 4
    assert fold(pair.log).conversation.original is None


def test_a_long_wait_is_not_sat_out():
    pair = Pair(rules=[Rule(Error("rate_limit_exceeded", retry_after=600))])
    pair.run()
    assert (len(pair.first.requests), fold(pair.log).failover.back_at) == (1, 600)


@pytest.mark.parametrize("code", ["invalid_prompt", "invalid_api_key", "model_not_found"])
def test_a_rejection_does_not_fail_over(code):
    pair = Pair(rules=[Rule(Error(code))])
    with pytest.raises(ProviderError, match=code):
        pair.run()
    assert not pair.second.requests


@pytest.mark.parametrize(
    ("own", "other"), [(Rule(DOWN, times=4), Rule(NO_QUOTA)), (Rule(NO_QUOTA), Rule(DOWN, times=4))]
)
def test_whichever_provider_may_recover_gets_the_whole_retry_budget(own, other):
    assert Pair(rules=[own], other_rules=[other]).run().text == "All read."


@pytest.mark.parametrize(("fault", "error"), [(DOWN, RetriesExhausted), (NO_QUOTA, ProviderError)])
def test_when_all_are_down_the_turn_fails(fault, error):
    with pytest.raises(error):
        Pair(rules=[Rule(fault)], other_rules=[Rule(fault)]).run()


@every_direction
def test_a_crash_anywhere_in_a_failover_loses_and_repeats_nothing(own, other):
    (pair := Pair(own, other, [from_request(2, DOWN)], steps=2)).run()
    failed = [event.seq for event in pair.log if isinstance(event, events.AttemptFailed)]
    for end in range(failed[0], failed[-1] + 7):
        again, cut = Pair(own, other, [Rule(DOWN)], steps=2), pair.log[:end]
        if not any(call.executing for call in fold(cut).conversation.calls):
            reply = again.run(lambda session: session.resume(), store=save(cut, MemoryStore()))
            assert (reply.text, again.worker.ran) == ("All read.", [2])


def test_a_replay_dials_no_fallback():
    (pair := Pair(rules=[from_request(3, DOWN)])).run()
    spare = Target(model="spare", url="http://127.0.0.1:9/v1/messages", top_k=3)
    options = {"tools": [Worker(4).read], "fallbacks": [spare], "top_p": 1}
    transport = replay.replay_transport(pair.log)
    assert converse(transport, lambda s: s.send("Go"), **options)[0].text == "All read."


def test_translation_does_not_write_long_texts_again():
    pair, store = Pair(rules=[from_request(4, DOWN)]), MemoryStore()
    pair.worker.result = lambda n: f"long{n} " * 5000
    pair.run(store=store)
    assert sum(record.count("long1 ") for record in store.read("s")) == 5000


@pytest.mark.anyio
async def test_each_key_header_and_field_goes_only_to_its_own_target():
    store = MemoryStore()
    with (
        SimulatedProvider(rules=[Rule(NO_QUOTA)], api_key="sk-first-0123456789") as first,
        SimulatedProvider(api_key="sk-second-0123456789") as second,
    ):
        spare = Target(
            model="spare",
            url=second.url_for("anthropic"),
            api_key="sk-second-0123456789",
            headers={"x-second": "2"},
            mcp_servers=[{"authorization_token": "tok-second-0123456789"}],
        )
        options = {"api_key": "sk-first-0123456789", "headers": {"x-first": "1"}, "store": store}
        async with open_session(
            "s", model="m", url=first.url, fallbacks=[spare], **options
        ) as session:
            await session.send("Go")
    sent = [str([r.headers, r.body]) for r in (first.requests[0], second.requests[0])]
    assert "second" not in sent[0] and "first" not in sent[1] and "tok-second" in sent[1]
    assert "0123456789" not in "".join(store.read("s")) + repr(spare)


@every_direction
def test_a_paused_session_goes_on_with_another_api(own, other):
    async def approve(session):
        await session.approve(session.pending[0].key)
        return await session.resume()

    worker, store = Worker(1, reasoning="Hm."), MemoryStore()
    options = {"store": store, "tools": [tool(worker.read, needs_approval=True)]}
    script = [Call("read", {"n": 1}, id="call.with:odd|signs" if own == "chat" else None)]
    converse(SimulatedProvider(script).transport(own), top_p=1, **options)
    provider = SimulatedProvider(worker)
    reply, _ = converse(provider.transport(other), approve, **options)
    assert (reply.text, worker.ran, provider.rejections) == ("All read.", [1], [])
    assert ("top_p" in provider.requests[0].body) == (own == other)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Target(model="m")],
        lambda: [Target(model="m", url="http://127.0.0.1:9/v1/messages", tools=[])],
        lambda: [Target(model="m", url="http://127.0.0.1:9/v1/messages", stream=False)],
        lambda: ["http://127.0.0.1:9/v1/messages"],
    ],
)
def test_a_bad_fallback_is_refused_at_once(make):
    with pytest.raises(UsageError):
        converse(SimulatedProvider().transport(), fallbacks=make())
