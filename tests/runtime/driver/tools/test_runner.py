"""The life of a running tool: closing, ownership, timeouts, odd exceptions and sub-agents."""

import asyncio
import signal
import threading
import time
from contextlib import suppress

import anyio
import anyio.from_thread
import anyio.to_thread
import pytest

from support.loops import anyio_backend as anyio_backend
from support.postgres import drop_connections
from support.postgres import postgres_url as postgres_url
from support.sessions import Gated, log_of, outputs, session_with
from turnfold import Result, SessionBusy, StoreError, blocking, current_call, open_session, tool
from turnfold.engine.events import ToolFinished
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


class Held:
    """A plain tool that runs until it is released."""

    def __init__(self):
        self.began, self.release = threading.Event(), threading.Event()

    def __call__(self):
        self.began.set()
        self.release.wait(30)
        return "receipt"

    async def until_begun(self):
        await anyio.to_thread.run_sync(self.began.wait, 30)


def calling(name):
    return SimulatedProvider(lambda request: Say("Done.") if request.results else Call(name))


def results(store):
    return [event.result.text for event in log_of(store) if isinstance(event, ToolFinished)]


@pytest.mark.parametrize("way", ["leaving", "raising", "cancelling"])
async def test_closing_waits_for_a_plain_tool_and_logs_its_result(way):
    held, store, closing = Held(), MemoryStore(), anyio.Event()

    async def request():
        with suppress(KeyError), anyio.CancelScope() as scope:
            async with session_with(calling("Held"), tools=[held], store=store) as session:
                session.subscribe(lambda _, state: state.connection.stopped and closing.set())
                async with session.stream("Go") as updates:
                    await held.until_begun()
                    if way == "raising":
                        raise KeyError
                    if way == "cancelling":
                        scope.cancel()
                        await updates.reply()

    handler = signal.getsignal(signal.SIGINT)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(request)
        await closing.wait()
        with pytest.raises(SessionBusy):
            store.open("s")
        held.release.set()
    assert results(store) == ["receipt"]
    assert signal.getsignal(signal.SIGINT) is handler


def test_so_does_the_end_of_asyncios_run():
    held, store = Held(), MemoryStore()

    async def request():
        async with session_with(calling("Held"), tools=[held], store=store) as session:
            try:
                await session.send("Go")
            finally:
                asyncio.get_running_loop().call_later(0.05, held.release.set)

    async def main():
        task = asyncio.create_task(request())
        await held.until_begun()
        return task

    assert asyncio.run(main()).cancelled()
    assert results(store) == ["receipt"]


async def test_a_tools_own_timeout_ends_the_wait():
    held, store = Held(), MemoryStore()
    tools = [tool(held, timeout=0.1)]
    async with session_with(calling("Held"), tools=tools, store=store) as s, s.stream("Go"):
        await held.until_begun()
    held.release.set()
    assert results(store) == []


async def test_a_writer_that_has_lost_the_session_cancels_its_tools(postgres_url):
    cancelled = anyio.Event()

    async def watched():
        try:
            await anyio.to_thread.run_sync(drop_connections, postgres_url)
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    async with session_with(calling("watched"), tools=[watched], store=postgres_url) as session:
        with anyio.fail_after(30), pytest.raises(StoreError):
            await session.send("Go")
        await cancelled.wait()


@pytest.mark.parametrize("function", [lambda: "fine", anyio.lowlevel.checkpoint])
async def test_a_timeout_leaves_out_the_wait_for_the_store(function):
    store, provider = Gated("ToolStarted"), calling("quick")
    quick = tool(function, name="quick", timeout=0.3)
    async with session_with(provider, tools=[quick], store=store) as s, s.stream("Go") as updates:
        assert await anyio.to_thread.run_sync(store.reached.wait, 30)
        await anyio.sleep(0.4)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(s.send, "An event that comes meanwhile")
            await anyio.wait_all_tasks_blocked()
            released = time.time()
            store.release.set()
        await updates.reply()
    assert outputs(provider) in (["fine"], ["null"])
    assert s.state.at >= released - 0.01  # the log's clock kept going


class Odd(BaseException):
    pass


class Mute(Exception):
    def __str__(self):
        raise Odd


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (GeneratorExit("x"), "GeneratorExit: x"),
        (StopIteration(), "StopIteration"),
        (StopAsyncIteration(), "StopAsyncIteration"),
        (Odd("x"), "Odd: x"),
        (Mute(), "Mute: (its message cannot be shown)"),
        (BaseExceptionGroup("", [Odd(1), ExceptionGroup("", [OSError(2)])]), "Odd: 1; OSError: 2"),
        (BaseExceptionGroup("", [asyncio.CancelledError(), SystemExit(3)]), "SystemExit: 3"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_an_odd_exception_fails_only_its_call(error, text, is_async):
    def plain():
        raise error

    async def awaiting():
        raise error

    provider, odd = calling("odd"), tool(awaiting if is_async else plain, name="odd")
    async with session_with(provider, tools=[odd]) as session:
        assert (await session.send("Go")).text == "Done."
    assert text in outputs(provider)[0]


class Unspeakable:
    def __repr__(self):
        raise Odd


@pytest.mark.parametrize(
    "make", [Unspeakable, lambda: 10**5000, lambda: Result(parts="abc"), lambda: {(1, 2): 3}]
)
async def test_so_does_an_odd_result(make):
    provider, odd = calling("odd"), tool(lambda: make(), name="odd")
    async with session_with(provider, tools=[odd]) as session:
        assert (await session.send("Go")).text == "Done."
    assert isinstance(outputs(provider)[0], str)


async def test_a_plain_tool_can_call_back_into_the_event_loop():
    provider = calling("back")
    back = tool(lambda: anyio.from_thread.run_sync(threading.get_ident), name="back")
    async with session_with(provider, tools=[back]) as session:
        await session.send("Go")
    assert outputs(provider) == [str(threading.get_ident())]


async def test_a_call_names_its_session_and_a_sub_agent_cannot_wait_for_its_parent():
    inner, seen = calling("ask"), []

    async def ask():
        seen.append((current_call().session_id, current_call().parent.session_id))
        await parent.send("A question")

    async def delegate():
        async with open_session("child", model="m", transport=inner.transport(), tools=[ask]) as s:
            await s.send("Work")

    async with session_with(calling("delegate"), tools=[delegate]) as parent:
        await parent.send("Go")
    assert seen == [("child", "s")]
    assert "cannot wait for its own session" in outputs(inner)[0]


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("blocks", [False, True])
async def test_more_sub_agents_than_any_pool_has_threads(blocks, tmp_path):
    count, store = 48, tmp_path / "sessions.db"
    everyone = threading.Barrier(count)
    meet = tool(lambda: everyone.wait(60), name="meet")

    def options():
        transport = calling("meet").transport()
        return {"model": "m", "transport": transport, "tools": [meet], "store": store}

    def plain():
        with blocking.open_session(**options()) as child:
            child.send("Work")

    async def awaiting():
        async with open_session(**options()) as child:
            await child.send("Work")

    async def parent():
        provider = SimulatedProvider([Call("delegate"), Say("Done.")])
        tools = [tool(plain if blocks else awaiting, name="delegate")]
        async with open_session(
            **options() | {"transport": provider.transport(), "tools": tools}
        ) as s:
            await s.send("Go")
        assert outputs(provider) == ["null"]

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(parent)
    assert not everyone.broken
