"""A stop ends a turn for good, and an interruption does not."""

from contextlib import suppress

import pytest
import trio

from support.sessions import DIALECTS, log_of, outputs, session_with
from turnfold import RetryPolicy, TextDelta, TurnFailed, TurnFinished, tool
from turnfold.engine import encode, events
from turnfold.engine.inspection.overview import overview
from turnfold.engine.inspection.verification import verify
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Drop, Say, SimulatedProvider

pytestmark = pytest.mark.trio

FRUIT = Say("apples pears plums figs", deltas=4, reasoning="Hm.")
refund = tool(lambda: pytest.fail("it ran"), name="refund", needs_approval=True)


async def slow():
    await trio.sleep(100)


async def read_until(updates, word):
    shown = ""
    async for update in updates:
        shown += update.text if isinstance(update, TextDelta) else ""
        if word in shown:
            return shown
    raise AssertionError(f"{word} never came")


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_leaving_a_stream_keeps_its_text_and_runs_nothing(dialect, autojump_clock):
    store, ran = MemoryStore(), []
    provider = SimulatedProvider(
        lambda request: Say("Ok.") if len(request.user_texts) > 1 else Answer(FRUIT, Call("drop")),
        pace=1,
    )
    options = {"store": store, "tools": [tool(lambda: ran.append(1), name="drop")]}
    async with session_with(provider, dialect, **options) as session:
        async with session.stream("List") as updates:
            shown = await read_until(updates, "pears")
        assert overview("s", store.read("s")).status == "stopped"
    async with session_with(provider, dialect, **options) as session:
        assert await session.resume() is None
        assert (await session.send("More")).text == "Ok."
    assert provider.requests[-1].history[1] == {"role": "assistant", "content": shown}
    assert "figs" not in shown
    assert (ran, verify(log_of(store))) == ([], None)


async def test_an_exception_only_interrupts(autojump_clock):
    async with session_with(SimulatedProvider([FRUIT], pace=1)) as session:
        with suppress(KeyError):
            async with session.stream("List") as updates:
                raise KeyError(await read_until(updates, "pears"))
        assert (await session.resume()).text == "apples pears plums figs"


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_every_caller_is_told_and_waiting_input_is_kept(dialect, autojump_clock):
    provider = SimulatedProvider([Answer(Call("slow"), Call("refund")), Say("Ok.")])
    statuses = []

    async def send(text):
        statuses.append((await session.send(text)).status)

    async with session_with(provider, dialect, tools=[slow, refund]) as session:
        async with trio.open_nursery() as tasks:
            for text in ("First", "Second"):
                tasks.start_soon(send, text)
                await trio.sleep(1)
            await session.stop()
        assert (statuses, trio.current_time(), session.pending) == (["stopped"] * 2, 2, ())
        await session.send("Third")
    assert provider.requests[-1].user_texts == ["First", "Second", "Third"]
    assert ["not run" in output for output in outputs(provider)] == [False, True]


async def test_a_turn_goes_on_for_a_second_caller(autojump_clock):
    provider = SimulatedProvider([FRUIT], pace=1)
    async with session_with(provider) as session, session.stream("List") as first:
        async with session.stream() as second:
            await read_until(second, "pears")
        assert (await first.reply()).status == "completed"


@pytest.mark.parametrize("status", ["paused", "interrupted", "failed", "idle"])
async def test_a_turn_that_is_not_running(status, autojump_clock):
    first = {"paused": Call("refund"), "interrupted": Call("slow"), "failed": Drop(), "idle": FRUIT}
    provider = SimulatedProvider([first[status], Say("Ok.")])
    options = {"tools": [slow, refund], "retry": RetryPolicy(max_retries=0)}
    async with session_with(provider, **options) as session:
        with trio.move_on_after(5), suppress(TurnFailed):
            await session.send("Go")
        assert session.state.turn.status == status
        await session.stop()
        assert session.state.turn.status == ("idle" if status == "idle" else "stopped")
        assert await session.resume() is None
        assert (await session.send("Again")).text == "Ok."


@pytest.mark.parametrize(("last", "status"), [(TextDelta, "stopped"), (TurnFinished, "paused")])
async def test_a_pause_stands_only_if_the_reader_saw_it(last, status, autojump_clock):
    provider = SimulatedProvider([Answer(FRUIT, Call("refund"))])
    async with session_with(provider, tools=[refund]) as session:
        async with session.stream("Go") as updates:
            await trio.sleep(5)
            while not isinstance(await anext(updates), last):
                pass
        assert session.state.turn.status == status


async def test_a_crash_anywhere_after_the_stop_leaves_it_stopped(autojump_clock):
    store, provider = MemoryStore(), SimulatedProvider([Answer(Call("slow"), Call("slow"))])
    tools = [tool(slow, idempotent=True)]
    async with session_with(provider, store=store, tools=tools) as session, session.stream("Go"):
        await trio.sleep(5)
    log = log_of(store)
    for end in range(next(e.seq for e in log if isinstance(e, events.StopAsked)), len(log)):
        cut = MemoryStore()
        writer = cut.open("s")
        writer.append(1, list(map(encode, log[:end])), sync=True)
        writer.close()
        async with session_with(provider, store=cut, tools=tools) as session:
            assert (await session.resume(), session.state.turn.status) == (None, "stopped")
        assert verify(log_of(cut)) is None
