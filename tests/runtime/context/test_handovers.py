"""Failovers that meet the session's other features."""

import json
from dataclasses import dataclass
from itertools import permutations

import pytest
import trio

from support.scenes import DIALECTS, converse, save
from support.windows import Worker, window_of
from turnfold import Image, ProviderError, Result, Target, replay
from turnfold.engine import events, fold
from turnfold.engine.policy.context import server_summaries
from turnfold.properties import laws
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Compact, Error, Rule, Say, SimulatedProvider

DOWN, NO_QUOTA = Error("server_is_overloaded"), Error("billing_hard_limit_reached", status=402)
every_direction = pytest.mark.parametrize("dialects", [*permutations(DIALECTS, 2)], ids="-".join)


def after(results, fault=NO_QUOTA, **limits):
    return [Rule(fault, when=lambda request: request.holds(f"{results}: "), **limits)]


class Chain:
    """Providers in the order in which they take over, each with its own rules."""

    def __init__(self, dialects, *rules, script=None):
        self.worker, self.store = Worker(6, lambda n: "ok", reasoning="Hm."), MemoryStore()
        self.providers = [SimulatedProvider(script or self.worker, rules=each) for each in rules]
        self.ways = [p.transport(d) for p, d in zip(self.providers, dialects, strict=True)]

    def run(self, act=lambda session: session.send("Go"), window=None, **options):
        fallbacks = [
            Target(model=f"spare{n}", transport=way, context_window=window)
            for n, way in enumerate(self.ways[1:], 1)
        ]
        options = {"tools": [self.worker.read], "fallbacks": fallbacks} | options
        result, self.log = converse(self.ways[0], act, store=self.store, **options)
        assert not [rejection.why for each in self.providers for rejection in each.rejections]
        return result

    def last(self, provider):
        return self.providers[provider].requests[-1]


@pytest.mark.parametrize("dialects", [*permutations(DIALECTS)], ids="-".join)
def test_three_providers_in_a_chain_and_back(dialects):
    async def act(session):
        await session.send("Go")
        await trio.sleep(61)
        return await session.send("And now?")

    chain = Chain(dialects, after(2, times=1), after(4, DOWN), [])
    assert (chain.run(act).text, chain.worker.ran) == ("All read.", [1, 2, 3, 4, 5, 6])
    assert len(chain.last(2).results) == len(chain.last(0).results) == 6
    assert chain.last(0).holds("Hm.") and chain.last(0).user_texts == ["Go", "And now?"]


@pytest.mark.parametrize("code", ["invalid_api_key", "model_not_found"])
def test_a_broken_fallback_makes_nothing_worse(code):
    chain = Chain(DIALECTS[:2], [Rule(DOWN, times=4)], [Rule(Error(code))])
    assert chain.run().text == "All read."
    assert Chain(DIALECTS, [Rule(DOWN)], [Rule(Error(code))], []).run().text == "All read."


def test_a_rejection_that_names_a_billing_tool_does_not_fail_over():
    refusal = Error(None, status=400, message="Invalid schema for function 'get_billing_address'")
    with pytest.raises(ProviderError):
        (chain := Chain(DIALECTS[:2], [Rule(refusal)], [])).run()
    assert not chain.providers[1].requests


def test_probes_of_one_provider_prove_nothing_at_the_next():
    rules = [
        Rule(Error("invalid_prompt"), when=lambda request: request.number == 3),
        Rule(NO_QUOTA, when=lambda request: request.number > 3),
    ]
    chain = Chain(DIALECTS[:2], rules, [])
    assert chain.run().set_aside == ()
    assert len(chain.providers[1].requests) == 5  # one for each step, and no probe


@every_direction
@pytest.mark.parametrize("again", [True, False])
def test_reopening_during_a_failover(dialects, again):
    chain = Chain(dialects, after(2, times=1), [])
    chain.run()
    chain.run(lambda session: session.send("And now?"), **{} if again else {"fallbacks": []})
    request = chain.last(again)
    assert (request.user_texts, len(request.results)) == (["Go", "And now?"], 6)


@every_direction
def test_configure_during_a_failover_keeps_each_providers_own_settings(dialects):
    async def act(session):
        await session.send("Go")
        await session.configure(model="better", top_p=1, instructions="Be brief.")
        await session.send("Again")
        await trio.sleep(61)
        await session.send("And now?")

    (chain := Chain(dialects, after(2, times=1), [])).run(act)
    own, spare = chain.last(0).body, chain.last(1).body
    assert (own["model"], own["top_p"], spare["model"]) == ("better", 1, "spare1")
    assert "Be brief." in str(own) and "Be brief." in str(spare) and "top_p" not in spare


@dataclass
class Verdict:
    ripe: bool


@every_direction
def test_pictures_and_the_output_type_cross_but_hosted_tools_do_not(dialects):
    async def look():
        return Result("1: a pear", images=(Image("image/png", "BBBB"),))

    def model(request):
        return Say('{"ripe": true}') if request.results else Call("look")

    chain, ask = Chain(dialects, after(1), [], script=model), ["Ripe?", Image("image/png", "AAAA")]
    tools = [look, {"type": "web_search"}]
    assert chain.run(lambda s: s.send(ask), tools=tools, output=Verdict).output == Verdict(True)
    sent = json.dumps(chain.last(1).body)
    assert "AAAA" in sent and "BBBB" in sent and '"ripe"' in sent and "web_search" not in sent


@every_direction
def test_a_fallback_with_a_smaller_window_compacts_first(dialects):
    chain = Chain(dialects, after(40), [window_of(3000)])
    chain.worker.steps, chain.worker.result = 44, lambda n: "line\n" * 100
    assert (chain.run(window=3000).text, chain.worker.ran) == ("All read.", list(range(1, 45)))
    assert sum(isinstance(event, events.AttemptFailed) for event in chain.log) == 1


def compacting_at(*steps):
    def compact(request):
        done = int(request.results[-1].output.partition(":")[0]) if request.results else 0
        return Answer(Compact(), Call("read", {"n": done + 1})) if done in steps else None

    return Rule(compact)


@pytest.mark.parametrize("other", DIALECTS)
def test_what_a_servers_compaction_stands_for_reaches_the_fallback(other):
    async def act(session):
        await session.send("Go")
        await trio.sleep(61)
        await session.send("And now?")

    chain = Chain(["responses", other], [*after(5, times=1), compacting_at(1, 3)], [])
    chain.run(act)
    assert [result.output for result in chain.last(1).results] == [f"{n}: ok" for n in range(1, 7)]
    assert chain.last(1).user_texts == ["Go"] and not chain.last(1).holds({"type": "compaction"})
    assert chain.last(0).history[0]["type"] == "compaction" and len(chain.last(0).results) == 3
    laws.folding_in_two_parts_equals_folding_in_one(chain.log)
    laws.pruning_keeps_the_state_and_the_timeline(chain.log)


def test_what_a_servers_compaction_stands_for_is_exported_to_another_dialect():
    provider = SimulatedProvider([Say("One."), Answer(Compact(), Say("Two."))])

    async def act(session):
        await session.send("First")
        await session.send("Second")

    _, log = converse(provider.transport(), act)
    said = [message["content"] for message in replay.export(log, "chat")]
    assert said == ["First", "One.", "Second", "Two."]
    assert replay.export(log, "responses")[0]["type"] == "compaction"


@pytest.mark.unverified
def test_only_so_much_is_kept_behind_a_servers_compaction(monkeypatch):
    monkeypatch.setattr(server_summaries, "MAX_COVERED", 1000)
    chain = Chain(["responses", "chat"], [*after(99), compacting_at(*range(5, 99, 5))], [])
    chain.worker.steps = 99
    chain.run()
    assert fold(chain.log).conversation.covered.size < 4400
    assert chain.last(1).user_texts[0] == "Go" and chain.last(1).holds("steps were removed")


@every_direction
def test_a_log_that_ends_before_its_translation_is_read_exported_and_forked(dialects, turnfold):
    (chain := Chain(dialects, after(2), [])).run()
    end = next(event.seq for event in chain.log if isinstance(event, events.AttemptFailed))
    assert fold(chain.log[:end]).messages == fold(chain.log[: end - 1]).messages
    store = save(chain.log, "logs")
    replay.fork(store, "s", "copy", at=end)
    for session in "s", "copy":
        turnfold("verify", store, session)
        for dialect in DIALECTS:
            exported = turnfold("export", store, session, "--dialect", dialect).stdout
            assert "2: ok" in exported
