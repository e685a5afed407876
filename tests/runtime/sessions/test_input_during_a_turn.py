"""Queued input and native steering."""

import pytest
import trio

from support.sessions import DIALECTS, session_with
from turnfold import TextDelta
from turnfold.testing import Call, Drop, Say, SimulatedProvider

pytestmark = pytest.mark.trio


async def slow():
    await trio.sleep(100)
    return "finished"


async def overlap(provider, after, dialect="responses", steer=False):
    """The replies to a first input, and to a second that comes `after` seconds later."""
    replies = {}

    async def send(text, **options):
        replies[text] = (await session.send(text, **options)).text

    async with (
        session_with(provider, dialect, tools=[slow]) as session,
        trio.open_nursery() as tasks,
    ):
        tasks.start_soon(send, "First")
        await trio.sleep(after)
        await send("Second", steer=steer)
    assert provider.requests[-1].user_texts == ["First", "Second"]
    said = [item["content"] for item in session.state.history if item.get("role") == "user"]
    assert said.count("Second") == 1
    return replies["First"], replies["Second"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_input_during_a_tool_goes_after_its_result_and_shares_the_reply(
    dialect, autojump_clock
):
    provider = SimulatedProvider([Call("slow"), Say("Both.")])
    assert await overlap(provider, 50, dialect) == ("Both.", "Both.")
    assert provider.requests[-1].history[-1]["content"] == "Second"


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_input_during_the_last_response_gets_a_turn_of_its_own(dialect, autojump_clock):
    provider = SimulatedProvider([Say("One."), Say("Two.")], pace=1)
    assert await overlap(provider, 2.5, dialect) == ("One.", "Two.")


async def test_input_during_a_backoff_goes_with_the_retry(autojump_clock):
    provider = SimulatedProvider([Drop(), Say("Both.")])
    assert await overlap(provider, 0.5) == ("Both.", "Both.")


@pytest.mark.parametrize("steering", ["finish", "interrupt"])
async def test_a_steer_is_answered_by_the_servers_own_successor(steering, autojump_clock):
    provider = SimulatedProvider([Say("Long."), Say("Short.")], pace=1, steering=steering)
    assert await overlap(provider, 2.5, steer=True) == ("Short.", "Short.")
    assert [request.automatic for request in provider.requests] == [False, True]


async def test_a_steer_that_waits_behind_a_call_is_not_sent_again(autojump_clock):
    provider = SimulatedProvider([Call("slow"), Say("Short.")], pace=1)
    assert await overlap(provider, 2.5, steer=True) == ("Short.", "Short.")
    assert [item["type"] for item in provider.requests[-1].body["input"]] == [
        "function_call_output"
    ]


@pytest.mark.parametrize("faults", [[Drop("terminal")], [Drop("end")], [None, Drop("text")]])
@pytest.mark.parametrize("first", [Say("Long."), Call("slow")])
async def test_a_steer_reaches_the_model_once_across_a_drop(first, faults, autojump_clock):
    provider = SimulatedProvider([first, Say("Short.")], pace=1, faults=faults)
    await overlap(provider, 2.5, steer=True)
    assert provider.requests[-1].connection == 2


@pytest.mark.parametrize(
    ("dialect", "steering"), [("responses", "unsupported"), ("chat", "finish")]
)
async def test_a_steer_that_cannot_be_native_is_queued(dialect, steering, autojump_clock):
    provider = SimulatedProvider([Say("One."), Say("Two.")], pace=1, steering=steering)
    assert await overlap(provider, 2.5, dialect, steer=True) == ("One.", "Two.")


async def test_a_queued_stream_shows_only_the_answer_to_its_own_input(autojump_clock):
    provider = SimulatedProvider([Say("One."), Say("Two.")], pace=1)
    async with session_with(provider) as session, trio.open_nursery() as tasks:
        tasks.start_soon(session.send, "First")
        await trio.sleep(1.5)
        async with session.stream("Second") as updates:
            assert "".join([u.text async for u in updates if type(u) is TextDelta]) == "Two."


async def test_cancelling_one_of_two_senders_leaves_the_turn_running(autojump_clock):
    provider = SimulatedProvider([Call("slow"), Say("Both.")])

    async def impatient():
        await trio.sleep(1)
        with trio.move_on_after(1):
            await session.send("Second")

    async with session_with(provider, tools=[slow]) as session, trio.open_nursery() as tasks:
        tasks.start_soon(impatient)
        assert (await session.send("First")).text == "Both."
    assert provider.requests[-1].user_texts == ["First", "Second"]
