"""Callers that overlap, and cancellations that land at the worst time, under both runtimes."""

import asyncio
from contextvars import ContextVar

import anyio
import pytest

from support.loops import asyncio_only
from support.sessions import Gated, cancelled_stream, log_of, outputs, session_with
from turnfold import tool
from turnfold.engine import events
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Hold, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


async def test_a_tool_whose_start_is_being_written_does_not_begin_after_a_cancellation():
    ran = []
    provider, store = SimulatedProvider([Call("charge"), Say("Done.")]), Gated("ToolStarted")
    charge = tool(lambda: ran.append(1), name="charge")
    async with session_with(provider, tools=[charge], store=store) as session:
        stopped = anyio.Event()
        session.subscribe(lambda event, _: isinstance(event, events.ToolStopped) and stopped.set())
        async with cancelled_stream(session, "Go"):
            await anyio.to_thread.run_sync(store.reached.wait)
        store.release.set()
        await stopped.wait()
        assert not ran
        assert (await session.resume()).text == "Done."
    assert ran == [1]


async def test_a_finished_stream_that_is_still_open_does_not_keep_a_cancelled_turn_alive():
    hold = Hold()
    provider = SimulatedProvider([Say("One."), hold, Say("Two.")])
    async with session_with(provider) as session, session.stream("First") as first:
        await first.reply()
        async with cancelled_stream(session, "Second"):
            await hold.wait()
        assert session.state.turn.status == "interrupted"


async def test_one_task_reads_a_stream_while_another_waits_for_its_reply():
    provider = SimulatedProvider([Say("Hello there.")], pace=0.001)
    async with (
        session_with(provider) as session,
        session.stream("Go") as updates,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(updates.reply)
        text = "".join([getattr(update, "text", "") async for update in updates])
    assert text == "Hello there."


async def test_a_queued_callers_turn_has_that_callers_context():
    who, hold = ContextVar("who"), Hold()
    provider = SimulatedProvider([hold, Say("One."), Call("whose"), Say("Two.")])
    async with session_with(provider, tools=[tool(lambda: who.get(), name="whose")]) as session:
        who.set("first")
        async with session.stream("First"):
            await hold.wait()
            who.set("second")
            async with session.stream("Second") as second:
                hold.release()
                await second.reply()
    assert outputs(provider) == ["second"]


async def test_a_steer_that_spells_a_marker_gets_no_credential():
    hold, marker = Hold(), "<withheld: tools.0.authorization>"
    provider = SimulatedProvider([hold, Say("One."), Say("Two.")])
    tools = [{"type": "mcp", "authorization": "token"}]
    async with session_with(provider, tools=tools) as session, session.stream("Go") as updates:
        await anext(update async for update in updates if hasattr(update, "text"))
        async with session.stream(marker, steer=True):
            hold.release()
            await updates.reply()
    assert provider.requests[-1].user_texts == ["Go", marker]


@asyncio_only
async def test_an_asyncio_tool_can_await_its_clean_up():
    @tool(timeout=0.01)
    async def transfer():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            undone.set()

    undone = asyncio.Event()
    async with session_with(
        SimulatedProvider([Call("transfer"), Say("Oh.")]), tools=[transfer]
    ) as s:
        await s.send("Go")
    assert undone.is_set()


async def cancel_all_but(spared):
    tasks = asyncio.all_tasks() - spared
    for task in tasks:
        task.cancel()
    return await asyncio.gather(*tasks, return_exceptions=True)


@asyncio_only
async def test_cancelling_every_task_does_not_pass_for_a_tools_result():
    async def wait():
        began.set()
        await asyncio.Event().wait()

    async def turn():
        async with session_with(SimulatedProvider([Call("wait")]), tools=[wait], store=store) as s:
            await s.send("Go")

    for _ in range(10):  # a set's order varies
        began, store, before = asyncio.Event(), MemoryStore(), asyncio.all_tasks()
        task = asyncio.create_task(turn())
        await began.wait()
        await cancel_all_but(before)
        assert task.cancelled()
        assert not any(isinstance(event, events.ToolFinished) for event in log_of(store))


@asyncio_only
async def test_cancelling_every_task_cancels_a_tool_only_once():
    async def wait():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            await anyio.wait_all_tasks_blocked()
            undone.set()

    async def turn():
        async with session_with(SimulatedProvider([Call("wait")]), tools=[wait]) as session:
            await session.send("Go")

    for _ in range(3):  # a set's order varies
        began, undone, before = asyncio.Event(), asyncio.Event(), asyncio.all_tasks()
        task = asyncio.create_task(turn())
        await began.wait()
        await cancel_all_but(before)
        assert task.cancelled()
        assert undone.is_set()


@pytest.mark.parametrize("anyio_backend", ["trio"])  # which raises it in the task that is running
@pytest.mark.parametrize("idempotent", [False, True])
async def test_ctrl_c_inside_a_tool_starts_nothing_more(idempotent):
    @tool(idempotent=idempotent)
    async def interrupted():
        raise KeyboardInterrupt

    store, provider = MemoryStore(), SimulatedProvider([Call("interrupted"), Say("Oh.")])
    with pytest.raises(KeyboardInterrupt):
        async with session_with(provider, tools=[interrupted], store=store) as session:
            await session.send("Go")
    kinds = [type(event) for event in log_of(store)]
    assert (kinds.count(events.ToolStarted), kinds.count(events.RequestSent)) == (1, 1)
    assert session.state.turn.status == "interrupted"


@asyncio_only
async def test_cancelling_every_task_during_the_load_frees_the_session():
    async def enter():
        async with session_with(SimulatedProvider(), store=store):
            pass

    store, before = Gated("open"), asyncio.all_tasks()
    task = asyncio.create_task(enter())
    await asyncio.to_thread(store.reached.wait)
    asyncio.get_running_loop().call_later(0.01, store.release.set)
    await cancel_all_but(before)
    assert task.cancelled()
    store.open("s").close()
