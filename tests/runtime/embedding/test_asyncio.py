"""Sessions on the host's own asyncio loop."""

import asyncio
import threading
from contextvars import ContextVar

import anyio.to_thread
import pytest

from turnfold import ProviderError, TurnfoldError, open_connection, open_session, tool
from turnfold.engine import decode, events
from turnfold.stores import JsonlStore
from turnfold.testing import Answer, Call, Error, Say, SimulatedProvider

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


def session_on(provider, name=None, **options):
    return open_session(name, model="m", transport=provider.transport(), **options)


async def test_a_tool_is_a_coroutine_on_the_hosts_loop_in_the_senders_context():
    user = ContextVar("user")
    seen = []

    async def look() -> None:
        seen.append((asyncio.get_running_loop(), user.get()))

    with SimulatedProvider() as provider:
        async with open_session(model="m", url=provider.url, tools=[look]) as session:
            for name in ("ada", "grace"):
                user.set(name)
                await session.send("Go")
    loop = asyncio.get_running_loop()
    assert seen == [(loop, "ada"), (loop, "grace")]


async def test_a_tool_that_awaits_a_cancelled_future_has_only_failed():
    async def cancelled() -> None:
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async def fine() -> str:
        await asyncio.sleep(0)
        return "fine"

    provider = SimulatedProvider([Answer(Call("cancelled"), Call("fine")), Say("Done.")])
    async with session_on(provider, tools=[cancelled, fine]) as session:
        assert (await session.send("Go")).text == "Done."
    failed, succeeded = provider.requests[-1].results
    assert failed.output.startswith("Error: the tool was cancelled")
    assert succeeded.output == "fine"


async def test_cancelling_the_sending_task_cancels_the_tool_but_not_the_session():
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with session_on(SimulatedProvider([Call("wait"), Say("Next.")]), tools=[wait]) as session:
        sending = asyncio.create_task(session.send("Go"))
        await started.wait()
        sending.cancel()
        await cancelled.wait()
        assert (await session.send("Again")).text == "Next."
    assert sending.cancelled()


async def test_a_plain_except_clause_catches_errors_around_the_block():
    caught = None
    try:
        async with session_on(SimulatedProvider([Error("insufficient_quota")])) as session:
            await session.send("Go")
    except TurnfoldError as error:
        caught = error
    assert type(caught) is ProviderError


async def test_forty_blocking_tools_stall_neither_the_log_nor_the_hosts_threads(tmp_path):
    all_running, release = threading.Barrier(41, timeout=30), threading.Event()

    @tool(concurrent=True)
    def block() -> None:
        all_running.wait()
        release.wait(30)

    store = JsonlStore(tmp_path)
    provider = SimulatedProvider([Answer(*[Call("block")] * 40), Say("Done.")])
    async with session_on(provider, "busy", store=store, tools=[block]) as session:
        sending = asyncio.create_task(session.send("Go"))
        await anyio.to_thread.run_sync(all_running.wait)
        async with session.stream("Meanwhile") as updates:
            log = list(map(decode, store.read("busy")))
            release.set()
            await updates.reply()
        assert (await sending).text == "Done."
    assert log[-1].items == ({"role": "user", "content": "Meanwhile"},)
    assert not any(isinstance(event, events.ToolFinished) for event in log)


async def test_a_connection_can_be_closed_from_a_callback_that_has_no_task():
    async with open_connection(transport=SimulatedProvider().transport()) as connection:
        asyncio.get_running_loop().call_soon(connection.close)
        await asyncio.sleep(0)
        assert connection.status == "closed"
