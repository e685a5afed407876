"""The task group that tools run in, under each event loop."""

import asyncio

import anyio
import pytest

from support.loops import anyio_backend as anyio_backend
from support.loops import asyncio_only
from support.sessions import outputs, session_with
from turnfold import tool
from turnfold.driver.backends import current_backend
from turnfold.testing import Call, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


def open_tool_tasks():
    return current_backend().open_tool_tasks()


async def test_a_task_begins_and_ends_inside_the_block():
    seen = []

    async def job():
        try:
            await anyio.sleep_forever()
        finally:
            seen.append("ended")

    async with open_tool_tasks() as tasks:
        tasks.start_soon(job)
    assert seen == ["ended"]


async def test_a_scope_that_was_cancelled_early_ends_at_its_first_wait():
    left = anyio.Event()

    async def job():
        with scope:
            await anyio.sleep_forever()
        left.set()

    async with open_tool_tasks() as tasks:
        scope = tasks.new_scope()
        scope.cancel()
        tasks.start_soon(job)
        await left.wait()
    assert left.is_set()


@asyncio_only
async def test_the_end_of_the_block_does_not_cut_a_clean_up_short():
    cleaning, cleaned = asyncio.Event(), asyncio.Event()

    async def job():
        with scope:
            try:
                await asyncio.Future()
            finally:
                cleaning.set()
                for _ in range(10):
                    await asyncio.sleep(0)
                cleaned.set()

    async with open_tool_tasks() as tasks:
        scope = tasks.new_scope()
        tasks.start_soon(job)
        scope.cancel()
        await cleaning.wait()
    assert cleaned.is_set()


async def cancels_its_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


async def raises_at_once():
    raise asyncio.CancelledError


def runs_a_loop_that_is_cancelled():
    asyncio.run(cancels_its_own_task())


async def only_fails(function):
    provider = SimulatedProvider([Call("cancelled"), Say("Done.")])
    cancelled = tool(
        function, name="cancelled", idempotent=True
    )  # as unknown, it would run for ever
    async with session_with(provider, tools=[cancelled]) as session:
        with anyio.fail_after(30):
            assert (await session.send("Go")).text == "Done."
    [output] = outputs(provider)
    assert output.startswith("Error: the tool was cancelled from within")


@pytest.mark.parametrize("function", [raises_at_once, runs_a_loop_that_is_cancelled])
async def test_a_tool_that_raises_asyncios_cancellation_has_only_failed(function):
    await only_fails(function)


@asyncio_only
async def test_a_tool_that_cancels_its_own_task_has_only_failed():
    await only_fails(cancels_its_own_task)


@asyncio_only
@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="needs Python 3.12")
async def test_the_same_holds_where_tasks_begin_eagerly():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        await only_fails(raises_at_once)
    finally:
        loop.set_task_factory(None)
