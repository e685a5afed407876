"""Sending, streaming and chaining."""

from contextlib import closing

import pytest
import trio

import turnfold
from support.sessions import DIALECTS, cancelled_stream, log_of, outputs, session_with
from turnfold import (
    CallFinished,
    CallStarted,
    Image,
    ProviderError,
    ReasoningDelta,
    SessionClosed,
    StepLimitReached,
    TextDelta,
    TurnFinished,
    UsageError,
    open_session,
)
from turnfold.driver.readers import MAX_BACKLOG
from turnfold.engine import encode, events, fold
from turnfold.engine.dialects.pieces import NOTES
from turnfold.stores import MemoryStore
from turnfold.testing import (
    Answer,
    Call,
    Drop,
    Error,
    Incomplete,
    PauseTurn,
    Rule,
    Say,
    SimulatedProvider,
)

pytestmark = pytest.mark.trio
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


async def step(n: int) -> str:
    """Do step n."""
    return f"did {n}"


async def test_a_tool_loop_sends_only_what_is_new_and_all_of_it_after_a_drop(autojump_clock):
    steps = [Call("step", {"n": 1}), Call("step", {"n": 2}), Drop("text"), Say("Done.")]
    provider, store = SimulatedProvider(steps), MemoryStore()
    async with session_with(provider, tools=[step], store=store) as session:
        reply = await session.send("Go")

    assert (reply.text, reply.status) == ("Done.", "completed")
    sent = [(len(r.new_items), r.parent is not None) for r in provider.requests]
    assert sent == [(1, False), (1, True), (1, True), (5, False)]
    assert all(request.body["store"] is False for request in provider.requests)
    assert fold(log_of(store)) == session.state


@every_dialect
async def test_a_stream_tells_the_turn_in_order(dialect):
    provider = SimulatedProvider([Call("step", {"n": 1}), Say("All done.", reasoning="Hm.")])
    async with session_with(provider, dialect, tools=[step]) as session, session.stream("Go") as s:
        updates = [update async for update in s]
        assert await s.reply() == updates[-1].outcome

    told = [CallStarted, CallFinished, ReasoningDelta, TextDelta, TurnFinished]
    assert list(dict.fromkeys(type(u) for u in updates if type(u) in told)) == told
    assert "".join(u.text for u in updates if type(u) is TextDelta) == "All done."
    assert next(u for u in updates if type(u) is CallFinished).call.result.text == "did 1"


@every_dialect
async def test_usage_adds_up_by_turn_and_by_session(dialect):
    provider = SimulatedProvider([Call("step", {"n": 1}), Say("One."), Say("Two.")])
    async with session_with(provider, dialect, tools=[step]) as session:
        first, second = await session.send("Go"), await session.send("More")
    assert (first.usage.input_tokens, first.usage.output_tokens) == (40, 10)
    assert session.state.usage == first.usage + second.usage


@pytest.mark.parametrize(
    ("dialect", "kinds"),
    [
        ("responses", ["input_text", "input_image"]),
        ("chat", ["text", "image_url"]),
        ("anthropic", ["text", "image"]),
    ],
)
async def test_text_and_pictures_become_one_message(dialect, kinds):
    provider = SimulatedProvider([Say("A cat.")])
    async with session_with(provider, dialect) as session:
        await session.send(["What is this?", Image.from_bytes(b"png", "image/png")])
    [message] = provider.requests[0].history
    assert [part["type"] for part in message["content"]] == kinds


async def test_provider_items_are_sent_as_they_were_when_given():
    item = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,x"}]}
    provider = SimulatedProvider([Say("One."), Drop(), Say("Two.")])
    async with session_with(provider) as session:
        await session.send([item])
        item["content"].clear()
        session.state.history[0].clear()
        await session.send("Again")
    assert provider.requests[-1].history[0]["content"][0]["image_url"] == "data:,x"


@pytest.mark.parametrize(
    "bad",
    [
        "",
        " \n",
        None,
        42,
        b"bytes",
        [],
        [{"role": "user", "content": float("nan")}],
        [{"type": "function_call_output", "call_id": "c", "output": "x"}],
        [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}],
    ],
)
async def test_input_that_would_spoil_the_history_is_refused_before_it_is_logged(bad):
    async with session_with(SimulatedProvider([Say("Fine.")])) as session:
        with pytest.raises(UsageError):
            await session.send(bad)
        assert session.state.turn.number == 0
        assert (await session.send("Hello")).text == "Fine."


@every_dialect
async def test_a_call_that_was_cut_short_is_not_run_and_the_turn_ends_incomplete(dialect):
    provider = SimulatedProvider([Incomplete(Call("step", {"n": 12345}), cut=True), Say("Sorry.")])
    async with session_with(provider, dialect, tools=[step]) as session:
        assert (await session.send("Go")).status == "incomplete"
        await session.send("Shorter")
    assert "not run" in outputs(provider)[0]


async def test_anthropic_goes_on_by_itself_after_pause_turn():
    provider = SimulatedProvider([PauseTurn(Say("Searching.")), Say("Found.")])
    async with session_with(provider, "anthropic") as session:
        assert (await session.send("Go")).text == "Found."


async def test_the_step_limit_stops_a_turn_that_resume_can_take_further():
    provider = SimulatedProvider([Call("step", {"n": n}) for n in range(3)] + [Say("Done.")])
    async with session_with(provider, tools=[step], max_steps=2) as session:
        with pytest.raises(StepLimitReached, match="max_steps"):
            await session.send("Go")
        assert len(provider.requests) == 2
        assert (await session.resume()).text == "Done."
        assert await session.resume() is None


@pytest.mark.parametrize(
    "rejection",
    [
        Error("invalid_image"),
        Error(None, type="exceed_context_size_error"),
        Error(None, message="This model's maximum context length is 4096 tokens."),
    ],
)
async def test_rejected_input_does_not_spoil_later_turns_and_stays_in_the_log(rejection):
    rule = Rule(rejection, when=lambda request: request.holds("broken"))
    provider, store = SimulatedProvider(rules=[rule]), MemoryStore()
    async with session_with(provider, store=store) as session:
        with pytest.raises(ProviderError, match="leaves out"):
            await session.send("A broken picture")
        await session.send("Hello")
    assert provider.requests[-1].user_texts == [NOTES["prompt"], "Hello"]
    assert sum(isinstance(event, events.InputAdded) for event in log_of(store)) == 2


@every_dialect
async def test_a_rejected_result_is_withheld_within_its_turn(dialect):
    too_long = Error("context_length_exceeded", message="prompt is too long")
    rule = Rule(too_long, when=lambda request: request.holds("did 1"))
    provider = SimulatedProvider(rules=[rule])
    async with session_with(provider, dialect, tools=[step]) as session:
        reply = await session.send("Go")
    assert "the tool ran, but the provider rejected its result" in outputs(provider)[0]
    assert reply.set_aside == ("the tool result in item 2: 'did 1'",)


async def test_input_that_failed_through_no_fault_of_its_own_goes_with_the_next_turn():
    provider = SimulatedProvider([Error("insufficient_quota"), Say("Hi.")])
    async with session_with(provider) as session:
        with pytest.raises(ProviderError):
            await session.send("One")
        await session.send("Two")
    assert provider.requests[-1].user_texts == ["One", "Two"]


async def test_a_reader_that_falls_behind_gets_the_same_text_in_fewer_updates(autojump_clock):
    text = "ab" * MAX_BACKLOG
    provider = SimulatedProvider([Say(text, deltas=len(text))])
    async with session_with(provider) as session, session.stream("Go") as updates:
        await trio.sleep(10)
        assert session.state.turn.status == "idle"
        deltas = [update.text async for update in updates if type(update) is TextDelta]
    assert "".join(deltas) == text
    assert len(deltas) < MAX_BACKLOG


async def test_an_exception_in_a_stream_interrupts_a_turn_that_can_be_resumed(autojump_clock):
    provider = SimulatedProvider(
        [Answer(Say("Let me."), Call("step", {"n": 1})), Say("Done.")], pace=1
    )
    async with session_with(provider, tools=[step]) as session:
        async with cancelled_stream(session, "Go") as updates:
            async for update in updates:
                if type(update) is TextDelta:
                    break
        assert (session.state.turn.status, len(session.state.history)) == ("interrupted", 1)
        async with session.stream() as updates:
            assert (await updates.reply()).text == "Done."
        with pytest.raises(UsageError, match="no unfinished turn"):
            async with session.stream():
                pass


async def test_a_closed_session_says_so():
    async with session_with(SimulatedProvider()) as session:
        pass
    with pytest.raises(SessionClosed):
        await session.send("Go")


async def test_closing_a_session_wakes_a_sender_in_another_task(autojump_clock):
    async def send(session):
        with pytest.raises(SessionClosed):
            await session.send("Go")

    async with trio.open_nursery() as nursery, session_with(SimulatedProvider(pace=9)) as session:
        nursery.start_soon(send, session)
        await trio.sleep(1)
    assert session.state.turn.status == "interrupted"


async def test_the_hosts_own_exceptions_leave_the_block_as_they_are():
    group = ExceptionGroup("mine", [KeyError()])
    for error in (turnfold.TurnfoldError("mine"), group):
        with pytest.raises(type(error)) as caught:
            async with open_session(transport=SimulatedProvider().transport()):
                raise error
        assert repr(caught.value) == repr(error)


async def test_a_log_from_a_clock_that_was_ahead_does_not_stretch_the_waits(autojump_clock):
    store = MemoryStore()
    with closing(store.open("s")) as writer:
        writer.append(1, [encode(events.Started("u", 1, seq=1, at=4e9))], sync=True)
    async with session_with(SimulatedProvider([Drop(), Say("Hi.")]), store=store) as session:
        await session.send("Go")
    assert 1 <= trio.current_time() <= 1.2
