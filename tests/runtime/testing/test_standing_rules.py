"""Rules apply to every request that they match."""

import json

import pytest
import trio

from support.client import GO, Client, body_for, post
from turnfold.testing import EndWith, Error, Omit, Rule, Say, SimulatedProvider

pytestmark = pytest.mark.trio

PICTURE = {"role": "user", "content": [{"type": "image", "url": "a.png"}]}
NO = Error(None, status=451, message="Nein")


async def status(provider, dialect="chat", history=(GO,), **fields):
    _, close = await post(provider.transport(dialect, "http"), body_for(dialect, history, **fields))
    return close.status or 200


@pytest.mark.parametrize("dialect", ["responses", "chat", "anthropic"])
@pytest.mark.parametrize(
    ("when", "bad"),
    [
        (lambda request: request.holds('é "x"'), {"history": [GO | {"content": 'thé "x"!'}]}),
        (lambda request: request.holds({"type": "image"}), {"history": [PICTURE, GO]}),
        (lambda request: "seed" in request.body, {"seed": 1}),
    ],
)
async def test_only_matching_requests_are_refused(dialect, when, bad):
    provider = SimulatedProvider([Say("One"), Say("Two")], rules=[Rule(NO, when=when)])
    got = [await status(provider, dialect, **request) for request in (bad, {}, bad, {}, bad)]
    assert got == [451, 200, 451, 200, 451]
    assert not provider.rejections


async def test_a_rule_sees_the_parent_of_a_chained_request():
    provider = SimulatedProvider()
    async with provider.transport().connect() as link:
        first = await (client := Client(link)).ask(PICTURE)
        provider.set_rules([Rule(NO, when=lambda request: request.holds(PICTURE))])
        refused = await client.ask(previous_response_id=first["response"]["id"])
    assert (refused["status"], refused["error"]["message"]) == (451, "Nein")


async def test_rules_lapse(autojump_clock):
    provider = SimulatedProvider(rules=[Rule(NO, times=2)])
    assert [await status(provider) for _ in range(3)] == [451, 451, 200]
    provider.set_rules([Rule(NO, seconds=30)])
    for wait, expected in (100, 451), (29, 451), (1, 200):
        await trio.sleep(wait)
        assert await status(provider) == expected


async def test_rules_combine_with_each_other_and_with_faults():
    def count(request):
        return Say(f"{len(request.history)} items", deltas=1) if request.number == 1 else None

    rules = [Rule(Omit()), Rule(count)]
    provider = SimulatedProvider([Say("Scripted", deltas=1)], faults=[EndWith("x")], rules=rules)
    for text, word in ("1 items", "x"), ("Scripted", "stop"):
        events, _ = await post(provider.transport("chat"), body_for("chat"))
        assert text in json.dumps(events)
        assert events[-1]["choices"][0]["finish_reason"] == word
    assert await status(provider) == 400  # the script is exhausted


async def test_a_broken_predicate_fails_the_test():
    rules = [Rule(NO, when=lambda request: request.body["absent"])]
    with pytest.raises(KeyError, match="absent"), SimulatedProvider(rules=rules) as provider:
        assert await status(provider) == 400
