"""`turnfold.blocking`, from scripts, notebooks and threads."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
import trio

from turnfold import (
    ProviderError,
    SessionBusy,
    SessionClosed,
    TextDelta,
    TurnFinished,
    UsageError,
)
from turnfold.blocking import open_session
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Error, Say, SimulatedProvider, Stall


def session_on(provider, name=None, **options):
    return open_session(name, model="m", transport=provider.transport(), **options)


def test_a_script_runs_plain_and_async_tools_in_its_own_context():
    user = ContextVar("user")

    def plain() -> str:
        return f"plain for {user.get()}"

    async def awaiting() -> str:
        await asyncio.sleep(0)
        return f"async for {user.get()}"

    with (
        SimulatedProvider([Answer(Call("plain"), Call("awaiting")), Say("Done.")]) as provider,
        open_session(model="m", url=provider.url, tools=[plain, awaiting]) as session,
    ):
        user.set("ada")
        assert session.send("Go").text == "Done."
    outputs = [result.output for result in provider.requests[-1].results]
    assert outputs == ["plain for ada", "async for ada"]


def test_a_closed_session_leaves_no_thread_and_says_that_it_is_closed():
    before = set(threading.enumerate())
    with session_on(SimulatedProvider()) as session:
        session.send("Hi")
    assert set(threading.enumerate()) <= before
    with pytest.raises(SessionClosed):
        session.send("Hi")


@pytest.mark.parametrize("run", [lambda cell: asyncio.run(cell()), trio.run], ids=["aio", "trio"])
def test_it_works_inside_a_running_loop_as_in_a_notebook(run):
    async def cell():
        with session_on(SimulatedProvider()) as session, session.stream("Hi") as updates:
            return list(updates)

    updates = run(cell)
    assert "".join(u.text for u in updates if isinstance(u, TextDelta)) == "You said: Hi"
    assert isinstance(updates[-1], TurnFinished)


def test_threads_have_their_own_sessions_in_one_store(tmp_path):
    def talk(name):
        with open_session(name, model="m", url=provider.url, store=tmp_path / "s.db") as session:
            return [session.send(f"{name}.{turn}").text for turn in range(3)]

    with SimulatedProvider() as provider, ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(talk, map(str, range(12))))
    assert replies == [[f"You said: {name}.{turn}" for turn in range(3)] for name in range(12)]


def test_threads_share_a_session_and_each_input_is_heard_once():
    provider = SimulatedProvider(lambda request: Say(" ".join(request.user_texts)))
    prompts = [f"p{number}" for number in range(48)]
    with session_on(provider) as session, ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(session.send, prompts))
    assert all(prompt in reply.text.split() for prompt, reply in zip(prompts, replies, strict=True))
    assert sorted(provider.requests[-1].user_texts) == sorted(prompts)
    assert not provider.rejections


def test_leaving_a_stream_early_stops_the_turn_and_the_session_goes_on():
    with session_on(SimulatedProvider([Stall("text"), Say("Whole answer.")])) as session:
        with session.stream("Hi") as updates:
            next(update for update in updates if isinstance(update, TextDelta))
        assert session.state.turn.status == "stopped"
        assert session.resume() is None
        assert session.send("Again").text == "Whole answer."


def test_errors_arrive_unwrapped():
    provider = SimulatedProvider(lambda request: Error("insufficient_quota"))
    store = MemoryStore()
    with pytest.raises(ProviderError), session_on(provider) as session:
        session.send("Hi")
    with pytest.raises(ProviderError), session_on(provider) as s, s.stream("Hi") as updates:
        list(updates)
    with pytest.raises(KeyError, match="mine"), session_on(provider) as s, s.stream("Hi"):
        raise KeyError("mine")
    with pytest.raises(UsageError), session_on(provider, max_steps=0):
        pass
    with (
        session_on(provider, "a", store=store),
        pytest.raises(SessionBusy),
        session_on(provider, "a", store=store),
    ):
        pass


OUTLIVES_MAIN = """
import sys, threading
from turnfold.blocking import open_session

def work():
    with open_session(model="m", url=sys.argv[1], store=sys.argv[2]) as session:
        opened.set()
        threading.main_thread().join()
        print(session.send("Go").text)

opened = threading.Event()
threading.Thread(target=work).start()
opened.wait()
"""


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="it cannot start a thread")
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_thread_can_dial_after_the_main_one_has_ended(tmp_path, host):
    with SimulatedProvider([Say("Still here.")]) as provider:
        url = provider.url.replace("127.0.0.1", host)
        command = [sys.executable, "-c", OUTLIVES_MAIN, url, tmp_path]
        assert subprocess.run(command, capture_output=True, text=True).stdout == "Still here.\n"
