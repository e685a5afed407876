import asyncio
import re
import time
from pathlib import Path

import anyio
import pytest
import trio
from hypothesis import Phase, seed

from turnfold import UsageError, current_call, tool
from turnfold.engine import encode, events
from turnfold.properties import CrashAfterTool, Schedule, Send, happens_once, simulate
from turnfold.testing import Answer, Call

PAGE = (Path(__file__).parents[2] / "docs/verification.md").read_text()
RECIPE = re.search(r"```python\n(.*?)\ntest_my_tools\(\)", PAGE, re.DOTALL)[1]
WORK = Call("work")


def recipe(key, number):
    """Runs the documented test with this idempotency key, and this seed."""
    assert "=current_call().key" in RECIPE
    names = {"unshrunk": [Phase.generate]}
    source = RECIPE.replace("deadline=None", "deadline=None, phases=unshrunk")
    exec(source.replace("=current_call().key", f"={key}"), names)
    seed(number)(names["test_my_tools"])()


@pytest.mark.parametrize("number", range(10))
def test_the_recipe_catches_a_tool_that_is_falsely_idempotent(number):
    with pytest.raises(AssertionError, match="'the payment' happened 2 times"):
        recipe("object()", number)


@pytest.mark.parametrize("number", range(2))
def test_the_recipe_passes_a_tool_that_is_truly_idempotent(number):
    recipe("current_call().key", number)


def run(function, *, cancel_after=None, steps=(WORK,), disk=(), options=(), **keywords):
    tools = [tool(function, name="work", **dict(options))]
    return simulate(Schedule((Send(cancel_after),), steps, disk=disk), tools=tools, **keywords)


def of(log, kind):
    return [event for event in log if isinstance(event, kind)]


async def with_asyncio():
    async with asyncio.timeout(100), asyncio.TaskGroup() as tasks:
        tasks.create_task(asyncio.sleep(50))
        tasks.create_task(anyio.sleep(50))
    return current_call().name


async def with_trio():
    with trio.fail_after(100):
        async with trio.open_nursery() as tasks:
            tasks.start_soon(trio.sleep, 50)
    return current_call().name


async def with_anyio():
    with anyio.fail_after(100):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.sleep, 50)
    return current_call().name


def returning_an_awaitable():
    return with_asyncio()


@pytest.mark.parametrize("work", [with_asyncio, with_trio, with_anyio, returning_an_awaitable])
def test_an_async_tool_runs_on_the_mock_clock(work):
    log = run(work)
    [started], [finished] = of(log, events.ToolStarted), of(log, events.ToolFinished)
    assert (finished.result.text, finished.at - started.at) == ("work", pytest.approx(50))
    assert list(map(encode, run(work))) == list(map(encode, log))


async def with_a_thread():
    async with asyncio.timeout(5):
        await asyncio.to_thread(time.sleep, 0.01)
        return await anyio.to_thread.run_sync(str, "done")


async def with_a_socket():
    async def greet(_, writer):
        writer.write(b"done")
        writer.close()

    async with asyncio.timeout(5), await asyncio.start_server(greet, "127.0.0.1") as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        text = await reader.read()
        writer.close()
    return text.decode()


async def yielding():
    await asyncio.sleep(1)
    yield "done"


def with_its_own_loop():
    return anyio.run(asyncio.sleep, 0, "done")


@pytest.mark.parametrize("work", [with_a_thread, with_a_socket, yielding, with_its_own_loop])
def test_a_tool_does_real_work(work):
    [finished] = of(run(work), events.ToolFinished)
    assert "done" in finished.result.text


def test_a_tool_that_mixes_anyio_with_trio():
    async def work():
        await anyio.sleep(1)
        await trio.sleep(1)

    assert of(run(work, trio_only=True), events.ToolFinished)


def test_an_asyncio_tool_is_cancelled_once_and_may_clean_up():
    seen = []

    async def work():
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(1)
            seen.append("cleaned up")

    log = run(work, cancel_after=5)
    assert (seen, len(of(log, events.ToolStopped))) == (["cleaned up"], 1)


def test_asyncio_tools_and_rules_share_one_loop_and_leave_no_task():
    lock, left = asyncio.Lock(), []

    async def is_risky():
        return await asyncio.sleep(1, False)

    async def work():
        left.append(asyncio.create_task(asyncio.sleep(1e9)))
        async with lock:
            await asyncio.sleep(10)

    options = {"concurrent": True, "needs_approval": is_risky}
    log = run(work, steps=(Answer(WORK, WORK),), options=options)
    first, second = of(log, events.ToolFinished)
    assert second.at - first.at == pytest.approx(10)
    assert not of(log, events.CallApproved) and all(task.cancelled() for task in left)


def test_a_tool_that_only_ever_raised_fails_unless_that_is_meant():
    async def work(declined: bool = True):
        await asyncio.sleep(0)
        assert not declined, "no funds"

    with pytest.raises(AssertionError, match=r"'work' only ever raised.*no funds"):
        run(work)
    with pytest.raises(AssertionError, match="'work' only ever raised"):
        run(work, steps=(Call("work", {"declined": "perhaps"}),))
    run(work, may_raise=["work"])
    run(work, steps=(WORK, Call("work", {"declined": False})))
    with pytest.raises(UsageError, match="list of tools' names"):
        run(work, may_raise="work")


@pytest.mark.parametrize("call", [1, 2])
def test_a_crash_strikes_between_the_effect_and_the_result(call):
    keys = []

    def work():
        keys.append(current_call().key)
        happens_once("work")

    log = run(work, steps=(WORK, WORK), disk=(CrashAfterTool(call),))
    assert [event.key for event in of(log, events.CallClosed)] == [keys.pop(call - 1)]
    assert [event.key for event in of(log, events.ToolFinished)] == keys
