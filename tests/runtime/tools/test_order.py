"""The order in which calls run, and the checks that come before a person is asked."""

import asyncio

import pytest
import trio

from support.sessions import log_of, outputs, session_with
from turnfold import current_call, external_tool, tool
from turnfold.engine.inspection.verification import verify
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Say, SimulatedProvider

pytestmark = pytest.mark.trio


def calling(*calls):
    return SimulatedProvider([Answer(*calls), Say("Done.")])


async def work():
    began = trio.current_time()
    await trio.sleep(1)
    return round(began)


async def shell(command: str, folder: str = "/"):
    return f"ran {command}"


def run(command):
    return Call("shell", {"command": command})


async def test_only_concurrent_neighbours_overlap(autojump_clock):
    provider = calling(*map(Call, ["read", "read", "edit", "edit", "read", "read"]))
    tools = [tool(work, name="read", concurrent=True), tool(work, name="edit")]
    async with session_with(provider, tools=tools) as session:
        await session.send("Go")
    assert outputs(provider) == ["0", "0", "1", "2", "3", "3"]


async def test_calls_past_the_limit_wait(autojump_clock):
    provider = calling(*[Call("work")] * 130)
    async with session_with(provider, tools=[tool(work, concurrent=True)]) as session:
        await session.send("Go")
    assert outputs(provider) == ["0"] * 128 + ["1"] * 2


async def test_a_pause_lists_all_that_wait_and_holds_back_the_rest(autojump_clock):
    provider = calling(Call("ask"), Call("work"), run("rm"), run("ls"), Call("shell", {"x": 1}))
    gated = tool(shell, needs_approval=lambda command: command == "rm")
    async with session_with(provider, tools=[external_tool("ask"), work, gated]) as session:
        ask, remove = (await session.send("Go")).pending
        await session.approve(remove.key)
        assert ((await session.resume()).pending, trio.current_time()) == ((ask,), 0)
        await session.supply(ask.key, "yes")
        await session.resume()
    assert outputs(provider)[:4] == ["yes", "0", "ran rm", "ran ls"]
    assert "arguments are invalid" in outputs(provider)[4]


async def lenient(**arguments):
    return arguments != {"command": "ls", "folder": "/"} or current_call().name != "shell"


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        (lenient, "completed"),
        (lambda folder: folder != "/", "completed"),
        (lambda command: lenient(command=command), "paused"),
        (lambda command: 1 / 0, "paused"),
        (lambda misspelt: False, "paused"),
        (cancels_itself, "paused"),
    ],
)
async def test_a_rule_decides_and_one_that_fails_asks(rule, status):
    store, tools = MemoryStore(), [tool(shell, needs_approval=rule)]
    async with session_with(calling(run("ls")), tools=tools, store=store) as session:
        assert (await session.send("Go")).status == status
    assert verify(log_of(store)) is None


async def test_a_rule_that_was_cut_off_is_asked_again_and_an_answer_stands(autojump_clock):
    asked = []

    async def rule(command):
        asked.append(command)
        await trio.sleep(2)
        return False

    provider = calling(run("a"), run("b"))
    options = {"tools": [tool(shell, needs_approval=rule)], "store": MemoryStore()}
    async with session_with(provider, **options) as session:
        with trio.move_on_after(3):
            await session.send("Go")
    async with session_with(provider, **options) as session:
        assert (session.pending, (await session.resume()).text) == ((), "Done.")
    assert asked == ["a", "b", "b"]


async def test_a_waiver_does_not_outlive_its_rule():
    provider, store = calling(run("rm"), run("ls")), MemoryStore()
    gated = tool(shell, needs_approval=lambda command: command == "rm")
    async with session_with(provider, tools=[gated], store=store) as session:
        assert len((await session.send("Go")).pending) == 1
    async with session_with(provider, tools=[tool(shell, needs_approval=True)], store=store) as s:
        assert len(s.pending) == 2
