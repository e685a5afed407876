"""Refusals of awkward shapes. `properties/test_search.py` tries one of any item."""

import random
from contextlib import suppress

import pytest

from support.scenes import DIALECTS, converse, save, upto
from turnfold import Image, TurnFailed, replay
from turnfold.engine import events
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, EndWith, Error, Incomplete, Rule, Say, SimulatedProvider

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)

NO = Error(None, message="We would rather not.")
CRASH = Error(None, status=500, message="Oops.")


def model(request):
    """Takes three steps at once when told to work."""
    if request.results_since_user or request.user_texts[-1] != "Work":
        return Say("Fine.")
    return Answer(*(Call("step", {"n": n}) for n in (1, 2, 3)))


def holding(fault, *texts):
    return Rule(fault, when=lambda request: any(map(request.holds, texts)))


def talk(dialect, rules, *acts, **options):
    """Returns how each turn ended, with the number of things set aside, and the last request."""

    async def act(session):
        ends = []
        for each in acts:
            if isinstance(each, dict):
                await session.configure(**each)
                continue
            with suppress(TurnFailed):
                await (session.resume() if each is None else session.send(each))
            turn = session.state.turn
            answered = turn.status == "idle" and turn.response.text == "Fine."
            ends.append((answered, len(turn.set_aside)))
        return ends

    provider = SimulatedProvider(model, rules=rules)
    ends, talk.log = converse(provider.transport(dialect, "http"), act, **options)
    assert not provider.rejections
    assert replay.verify(talk.log) is None
    return ends, provider.requests[-1]


def kept(request):
    return [n for n in (1, 2, 3) if request.holds(f"did {n}")]


def test_two_guilty_results(dialect):
    ends, last = talk(dialect, [holding(NO, "did 1", "did 3")], "Work")
    assert (ends, kept(last)) == ([(True, 2)], [2])


@pytest.mark.parametrize(("guilty", "innocent"), [("Hm.", "Aha."), ("Aha.", "Hm.")])
def test_one_of_two_thoughts_in_a_response(dialect, guilty, innocent):
    if dialect == "chat":
        pytest.skip("a Chat message has only one thought")
    both = Answer(Say("Let me see.", reasoning="Hm."), Call("step", {"n": 1}, reasoning="Aha."))
    rule = Rule(both, when=lambda request: len(request.history) == 1)
    ends, last = talk(dialect, [holding(NO, guilty), rule], "Work")
    assert (ends[0][0], kept(last), last.holds("Let me see.")) == (True, [1], True)
    if dialect == "responses":  # where each is an item of its own
        assert (ends[0][1], last.holds(innocent)) == (1, True)


def test_an_old_item_that_the_error_points_at_and_a_new_one(dialect):
    def refusal(request):
        if request.holds("did 2"):
            return Error(None, message="messages.0: no") if request.holds("Old") else NO
        return NO if request.results and request.holds("Old") else None

    ends, last = talk(dialect, [Rule(refusal)], "Old", "Work")
    assert (ends, kept(last)) == ([(True, 0), (True, 2)], [1, 3])


def test_many_old_images_after_a_change_of_model(dialect):
    rule = Rule(NO, when=lambda request: request.body["model"] == "text" and request.holds("AAAA"))
    album = ["Look", *[Image("image/png", "AAAA")] * 12]
    ends, last = talk(dialect, [rule], album, "Work", {"model": "text"}, "Hi")
    assert (ends[-1], last.holds("Look"), kept(last)) == ((True, 12), True, [1, 2, 3])


def test_an_old_item_that_turns_bad_in_mid_turn_fails_only_that_turn(dialect):
    rule = Rule(NO, when=lambda request: request.number > 2 and request.holds("Old"))
    ends, last = talk(dialect, [rule], "Old", "Work", "Hi")
    assert (ends, kept(last)) == ([(True, 0), (False, 0), (True, 1)], [1, 2, 3])


def test_the_second_of_two_equal_items(dialect):
    rule = Rule(NO, when=lambda request: request.user_texts.count("Same") > 1)
    ends, last = talk(dialect, [rule], "Same", "Same", "Hi")
    assert ends == [(True, 0), (False, 0), (True, 1)]
    assert [text == "Same" for text in last.user_texts] == [True, False, False]


def filtered(dialect, when):
    word = "refusal" if dialect == "anthropic" else "content_filter"
    if dialect == "responses":
        return [Rule(Incomplete(reason=word), when=when)]
    return [Rule(Answer(), when=when), Rule(EndWith(word), when=when)]


def test_an_empty_refusal_that_repeats(dialect):
    rules = filtered(dialect, lambda request: request.holds("Bad") or request.holds("did 2"))
    ends, last = talk(dialect, rules, "Good", "Bad", "Bad", "Work")
    assert ends[:3] == [(True, 0), (False, 0), (False, 0)]
    assert (ends[3], last.holds("Good"), kept(last)) == ((True, 3), True, [1, 3])


@pytest.mark.parametrize("stage", [events.AttemptFailed, events.ProbeAnswered, events.SearchEnded])
def test_a_crash_in_mid_search(dialect, stage):
    rules = [holding(NO, "did 2")]
    talk(dialect, rules, "Work")
    store = save(upto(talk.log, stage), MemoryStore())
    [(answered, _)], last = talk(dialect, rules, None, store=store)
    assert (answered, kept(last)) == (True, [1, 3])


@pytest.mark.parametrize("start", range(4, 9))
def test_a_provider_that_starts_to_refuse_everything_in_mid_search(dialect, start):
    rules = [
        Rule(NO, when=lambda request: request.number >= start, times=6),
        holding(NO, "did 3"),
    ]
    ends, last = talk(dialect, rules, "Work", "Hi", "Hi", "Hi", "Hi")
    assert (ends[-1][0], kept(last)) == (True, [1, 2])


@pytest.mark.parametrize("status", [500, None])
def test_a_500_that_names_an_image(dialect, status):
    fault = Error("server_error", status=status, message="image input is not supported")
    ends, last = talk(dialect, [holding(fault, "AAAA")], ["Look", Image("image/png", "AAAA")], "Hi")
    assert (ends, last.holds("Look")) == ([(False, 0), (True, 1)], True)


def test_a_500_that_names_nothing_and_persists_for_one_item(dialect):
    ends, last = talk(dialect, [holding(CRASH, "did 2")], "Work", "Hi")
    assert (ends, kept(last)) == ([(False, 0), (True, 1)], [1, 3])


@pytest.mark.parametrize("seed", range(2))
def test_a_server_that_fails_at_random_costs_nothing(dialect, seed):
    chance = random.Random(seed)
    rule = Rule(CRASH, when=lambda _: chance.random() < 0.7)
    ends, _ = talk(dialect, [rule], *["Hi"] * 20)
    assert {count for _, count in ends} == {0}
