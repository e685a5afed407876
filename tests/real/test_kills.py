"""A turn with a real model survives the death of either side."""

import json
import signal
import sys
from pathlib import Path

import pytest
import trio

from turnfold import Discard, RetryPolicy, TextDelta

pytestmark = pytest.mark.trio

SERVERS = Path(__file__).parents[2] / ".ci" / "servers"
STORY = "Tell me a very long story about a lighthouse."


async def run_until_killed(host, prompt, with_tool):
    """What the client printed."""
    ended = await trio.run_process(
        [sys.executable, Path(__file__).with_name("doomed_client.py")],
        stdin=json.dumps([prompt, with_tool, host.options(60)]).encode(),
        capture_stdout=True,
        check=False,
    )
    assert ended.returncode == -signal.SIGKILL
    return ended.stdout.decode()


async def test_the_server_is_killed_in_mid_answer(host):
    # Behind LiteLLM, it is the model's server that dies, and the proxy that must say so.
    victim = "llama.cpp" if host.server == "litellm" else host.server
    patient = RetryPolicy(max_retries=200, delays=[0.25])
    shown, taken_back = "", ""
    async with (
        trio.open_nursery() as nursery,
        host.open(80, retry=patient) as session,
        session.stream(STORY) as updates,
    ):
        async for update in updates:
            if isinstance(update, TextDelta):
                if not shown and not taken_back:
                    nursery.start_soon(trio.run_process, [SERVERS, "crash", host.folder, victim])
                shown += update.text
            elif isinstance(update, Discard):
                shown, taken_back = shown.removesuffix(update.text), taken_back + update.text
        reply = await updates.reply()
    assert taken_back
    assert shown == reply.text
    assert reply.usage.output_tokens == 80
    assert len(session.state.history) == 2


async def test_the_client_is_killed_in_mid_answer(host):
    await run_until_killed(host, STORY, with_tool=False)
    async with host.open() as session:
        assert (await session.resume()).text
        assert [item["role"] for item in session.state.history] == ["user", "assistant"]


async def test_the_client_is_killed_in_a_tool(host):
    ran = []

    def count(fruit: str) -> int:
        """Count the fruit in the bowl."""
        ran.append(fruit)
        return 7

    assert await run_until_killed(host, "Count the pears.", with_tool=True) == "counting pears\n"
    # Without this choice, the model might well ask again, which would be a new call.
    never = {"type": "none"} if host.route == "anthropic" else "none"
    async with host.open(4, tools=[count], tool_choice=never) as session:
        assert await session.resume()
        assert "unknown" in json.dumps(list(session.state.history))
    assert not ran
