"""No rejection blocks a session, and nothing innocent is set aside."""

from contextlib import suppress

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from turnfold import Image, ProviderError, Result, open_session, replay
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Error, Rule, Say, SimulatedProvider

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
every_way = pytest.mark.parametrize(
    "way",
    [("responses", "websocket"), ("responses", "http"), ("chat", "http"), ("anthropic", "http")],
    ids="-".join,
)

# For each turn, how many tools the model calls in each step before it answers.
CONVERSATIONS = st.lists(st.lists(st.integers(1, 3), max_size=2), min_size=1, max_size=3)
REFUSALS = st.builds(
    Error,
    st.none() | st.from_regex("x[a-z]{5}", fullmatch=True),
    message=st.from_regex("[A-Z][xyz ]{10}", fullmatch=True),
    status=st.sampled_from([400, 403, 422]),
)


def marks(turns):
    """Lists a distinct text for each thing in the conversation that a provider could refuse."""
    found = []
    for turn, steps in enumerate(turns):
        found += [f"prompt{turn}A", f"picture{turn}AAA", f"answer{turn}A", f"thought{turn}A"]
        for step, calls in enumerate(steps):
            places = [f"{turn}{step}{call}" for call in range(calls)]
            found += [f"{kind}{place}A" for place in places for kind in ("argument", "result")]
    return found


def converse(way, turns, rule):
    """Holds the conversation, and asks twice more. Returns what came of it."""
    script, ran, set_aside, store = [], [], [], MemoryStore()

    async def work(note: str) -> Result:
        ran.append(note)
        return Result(note.replace("argument", "result"))

    # The model takes a step only when it sees that its last one is in the history.
    def model(request):
        del script[: max(session.state.conversation.responses - model.done, 0)]
        model.done = session.state.conversation.responses
        return script[0] if script else Say("Fine.")

    async def main():
        nonlocal session
        options = {"model": "m", "tools": [work], "store": store, "dialect": way[0]}
        async with open_session("s", transport=provider.transport(*way), **options) as session:
            for turn, steps in enumerate(turns):
                model.done = session.state.conversation.responses
                script[:] = [
                    Answer(
                        *(Call("work", {"note": f"argument{turn}{step}{n}A"}) for n in range(calls))
                    )
                    for step, calls in enumerate(steps)
                ] + [Say(f"answer{turn}A", reasoning=f"thought{turn}A")]
                with suppress(ProviderError):
                    await session.send([f"prompt{turn}A", Image("image/png", f"picture{turn}AAA")])
                set_aside.extend(session.state.turn.set_aside)
            script.clear()
            with suppress(ProviderError):
                await session.send("Are you there?")
            set_aside.extend(session.state.turn.set_aside)
            provider.set_rules([] if rule.times else [rule])
            assert (await session.send("And now?")).text == "Fine."

    session, provider = None, SimulatedProvider(model, rules=[rule])
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert not provider.rejections
    assert len(ran) == len(set(ran))
    log = list(replay.read_log(store, "s"))
    assert replay.verify(log) is None
    return provider.requests[-1], set_aside, log


def logged(turns, log):
    """Lists the marks that entered the conversation. A failed turn has no answer."""
    text = str([event for event in log if type(event).__name__ != "Received"])
    return [mark for mark in marks(turns) if mark in text]


@every_way
@quick
@given(turns=CONVERSATIONS, refusal=REFUSALS, data=st.data())
def test_only_the_refused_item_is_set_aside(way, turns, refusal, data):
    guilty = data.draw(st.sampled_from(marks(turns)))
    rule = Rule(refusal, when=lambda request: request.holds(guilty))
    last, set_aside, log = converse(way, turns, rule)
    entered = logged(turns, log)
    assert [mark for mark in entered if not last.holds(mark)] == [guilty] * (guilty in entered)
    assert len(set_aside) == (guilty in entered)


@every_way
@quick
@given(turns=CONVERSATIONS, refusal=REFUSALS, start=st.integers(1, 6), times=st.integers(1, 12))
def test_a_provider_that_refuses_everything_for_a_while_costs_nothing(
    way, turns, refusal, start, times
):
    rule = Rule(refusal, when=lambda request: request.number >= start, times=times)
    last, set_aside, log = converse(way, turns, rule)
    assert all(map(last.holds, logged(turns, log)))
    assert not set_aside
