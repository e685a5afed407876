"""What a tool says of its progress reaches the stream and the log, within bounds."""

import threading

import anyio
import pytest
import trio

from support.sessions import log_of, outputs, session_with
from turnfold import CallProgress, current_call
from turnfold.engine.events import ToolProgressed
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Say, SimulatedProvider


async def reports_of(function, heard=lambda: None):
    store, provider = MemoryStore(), SimulatedProvider([Call(function.__name__), Say("Done.")])
    texts = []
    async with session_with(provider, tools=[function], store=store) as s, s.stream("Go") as turn:
        async for update in turn:
            if isinstance(update, CallProgress):
                texts.append(update.text)
                heard()
    assert texts == [event.text for event in log_of(store) if isinstance(event, ToolProgressed)]
    assert outputs(provider) == ["null"]
    return texts


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["trio", "asyncio"])
@pytest.mark.parametrize("plain", [True, False])
async def test_a_report_arrives_while_its_tool_runs(plain):
    heard = threading.Event()

    def blocks():
        current_call().report_progress("half")
        assert heard.wait(30)
        current_call().report_progress("all")

    async def awaits():
        await anyio.to_thread.run_sync(blocks)

    assert await reports_of(blocks if plain else awaits, heard.set) == ["half", "all"]


@pytest.mark.trio
async def test_a_chatty_tool_is_thinned_out_and_has_the_last_word(autojump_clock):
    async def chatty():
        for second in range(10):
            for _ in range(1000):
                current_call().report_progress(f"{second} " + "x" * 2000)
            await trio.sleep(1)
        current_call().report_progress("last")

    texts = await reports_of(chatty)
    assert (len(texts), max(map(len, texts)), texts[-1]) == (101, 1000, "last")
