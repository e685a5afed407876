"""Input with a key is added once."""

from contextlib import suppress

import pytest
import trio

from support.sessions import log_of, session_with
from turnfold import Image, RetryPolicy, TextDelta, TurnFailed, UsageError, replay, tool
from turnfold.engine import events, fold, receipt, receipt_in
from turnfold.engine.log import snapshots
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Drop, Say, SimulatedProvider

pytestmark = pytest.mark.trio


def echo(request):
    return Say(f"Heard {request.user_texts[-1]}", deltas=4)


async def slow():
    await trio.sleep(100)


def inputs(store):
    return [event for event in log_of(store) if isinstance(event, events.InputAdded)]


async def test_a_reply_outlives_reopening_compaction_pruning_and_a_snapshot():
    store, provider = MemoryStore(), SimulatedProvider(echo)
    async with session_with(provider, store=store) as session:
        first = await session.send("one", key="a")
        await session.send("two", key="b")
        await session.compact("We counted.")
        await session.send("three")
    assert snapshots.thaw(snapshots.freeze(session.state)) == (session.state, [])
    replay.prune(store, "s")
    async with session_with(provider, store=store) as session:
        seq = session.state.seq
        assert await session.send("one", key="a") == first
        async with session.stream("one", key="a") as updates:
            text, end = [update async for update in updates]
        assert (text.text, end.outcome, session.state.seq) == ("Heard one", first, seq)


@pytest.mark.parametrize("status", ["paused", "interrupted", "failed"])
async def test_a_retry_finishes_the_turn(status, autojump_clock):
    store = MemoryStore()
    first = {"paused": Call("refund"), "interrupted": Call("slow"), "failed": Drop()}[status]
    provider = SimulatedProvider([first, Say("Done.")])
    refund = tool(lambda: "ok", name="refund", needs_approval=True)
    options = {"store": store, "tools": [refund, slow], "retry": RetryPolicy(max_retries=0)}
    async with session_with(provider, **options) as session:
        with trio.move_on_after(5), suppress(TurnFailed):
            await session.send("Go", key="k")
    found = receipt(fold(log_of(store)), "k")
    assert (found.status, found.final) == (status, False)
    async with session_with(provider, **options) as session:
        for call in session.pending:
            assert await session.send("Go", key="k") == found.outcome
            await session.approve(call.key)
        assert (await session.send("Go", key="k")).text == "Done."
    assert len(inputs(store)) == 1


async def test_a_retry_joins_a_running_turn_or_waits_for_its_own(autojump_clock):
    store, heard = MemoryStore(), []

    async def stream(text):
        async with session.stream(text, key=text) as updates:
            deltas = [update.text async for update in updates if isinstance(update, TextDelta)]
            heard.append("".join(deltas))

    provider = SimulatedProvider(echo, pace=1)
    async with session_with(provider, store=store) as session, trio.open_nursery() as tasks:
        tasks.start_soon(stream, "one")
        while not (session.state.draft and session.state.draft.text):
            await trio.sleep(0.5)
        for text in ("two", "one", "two"):
            tasks.start_soon(stream, text)
    assert heard == ["Heard one", "Heard one", "Heard two", "Heard two"]
    assert len(inputs(store)) == 2


async def test_stopped_and_overtaken_input(autojump_clock):
    async with session_with(SimulatedProvider(echo, pace=1)) as session:
        async with session.stream("one", key="a"):
            pass
        with trio.move_on_after(1):
            await session.send("two", key="b")
        both = await session.send("three")
        await session.send("four")
        assert (await session.send("one", key="a")).status == "stopped"
        assert await session.send("two", key="b") == both


async def test_any_input_is_found_by_its_number(autojump_clock):
    store, provider = MemoryStore(), SimulatedProvider(echo, pace=1)
    async with session_with(provider, store=store) as session:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(session.send, "one")
            await trio.sleep(2)
            await session.send("two")
        await session.send("three", key="c")
        await session.send("four")
    replies = [receipt_in(log_of(store), event.seq).outcome.text for event in inputs(store)]
    assert replies == ["Heard one", "Heard two", "Heard three", "Heard four"]
    known = [receipt(session.state, event.seq) is not None for event in inputs(store)]
    assert known == [False, False, True, True]
    assert receipt_in(log_of(store), "d") is receipt_in(log_of(store), 1) is None


async def test_a_key_names_one_input():
    async with session_with(SimulatedProvider(echo)) as session:
        await session.send(["Look", Image("image/png", "AAAA")], key="a")
        with pytest.raises(UsageError, match="different input"):
            await session.send(["Look", Image("image/png", "BBBB")], key="a")
        for key in ("", 7, "x" * 2000, "\ud800"):
            with pytest.raises(UsageError, match="a key must be"):
                await session.send("Hi", key=key)
        with pytest.raises(UsageError, match="give that input"):
            async with session.stream(key="a"):
                pass
