"""Conversations with a real model. Its template teaches it one tool, `count`."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pytest
import trio

from turnfold import Image, ProviderError, RetryPolicy, StepLimitReached, TextDelta, TurnFailed

pytestmark = pytest.mark.trio

QUESTION = "What is the capital of France?"
STORY = "Tell me a very long story about a lighthouse."
TOO_LONG = "one two " * 800
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
# LiteLLM passes these two routes on to llama.cpp's Responses API.
LLAMA_RESPONSES = ("llama.cpp-responses", "litellm-responses", "litellm-websocket")
overflows = pytest.mark.skips_on("ollama", reason="Ollama cuts a long prompt, and reports nothing")


def counter(result=7):
    """The tool, and the list of what it was called with."""
    ran = []

    def count(fruit: str):
        """Count the fruit in the bowl."""
        ran.append(fruit)
        return result

    return count, ran


async def test_a_streamed_answer(host):
    async with host.open(10) as session, session.stream(QUESTION) as updates:
        deltas = [update.text async for update in updates if isinstance(update, TextDelta)]
        reply = await updates.reply()
    assert len(deltas) > 1
    assert "".join(deltas) == reply.text
    assert "Paris" in reply.text
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0


async def test_a_tool_loop_and_another_after_reopening(host):
    count, ran = counter()
    for fruit in "pears", "oranges":
        async with host.open(60, tools=[count]) as session:
            reply = await session.send(f"Count the {fruit}.")
        assert (reply.text, reply.status) == ("There are 7.", "completed")
    assert ran == ["pears", "oranges"]


@dataclass
class Verdict:
    ripe: bool


@pytest.mark.skips_on(
    *LLAMA_RESPONSES, "llama.cpp-anthropic", "ollama-anthropic", reason="it ignores the schema"
)
async def test_structured_output(host):
    async with host.open(30, output=Verdict) as session:
        assert isinstance((await session.send("Is it ripe? Answer in JSON.")).output, Verdict)


async def test_an_answer_at_the_token_limit_is_incomplete(host):
    async with host.open(4) as session:
        assert (await session.send(STORY)).status == "incomplete"


async def test_a_call_that_the_token_limit_cuts_does_not_run(host):
    count, ran = counter()
    async with host.open(20, tools=[count]) as session:
        await session.send("Count the pears.")
    async with host.open(2, tools=[count]) as session:
        await session.send("Hello")
    assert not ran


@overflows
async def test_a_prompt_that_overflows_fails_only_its_own_turn(host):
    async with host.open() as session:
        await session.send("I keep bees.")
        with pytest.raises(ProviderError, match="context"):
            await session.send(TOO_LONG)
        assert (await session.send(QUESTION)).text
        assert "I keep bees." in json.dumps(list(session.state.history))


@overflows
async def test_a_result_that_overflows_is_cut_and_its_turn_goes_on(host):
    count, ran = counter(TOO_LONG)
    async with host.open(40, tools=[count], max_steps=2) as session:
        with suppress(StepLimitReached):  # the model may well count again
            await session.send("Count the pears.")
        assert (session.state.turn.steps, session.state.turn.set_aside) == (2, ())
        assert "characters were cut here" in json.dumps(list(session.state.history))
    assert ran[:1] == ["pears"]
    async with host.open(2, tools=[count]) as session:
        await session.send("Hello")
        assert "Count the pears." in json.dumps(list(session.state.history))


async def test_an_image_for_a_text_model_does_not_block_the_session(host):
    async with host.open(2) as session:
        with suppress(TurnFailed):
            await session.send(["What is this?", Image.from_bytes(PIXEL, "image/png")])
        assert (await session.send(QUESTION)).text


async def test_a_history_of_plain_messages(host):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    async with host.open(2, history=history) as session:
        assert (await session.send(QUESTION)).text


async def test_a_history_with_another_hosts_reasoning(host):
    if host.route not in ("responses", "websocket"):
        pytest.skip("only Responses has reasoning items")
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "gAAA"}
    history = [{"role": "user", "content": "Hi"}, thought, {"role": "assistant", "content": "Yes"}]
    async with host.open(2, history=history) as session:
        reply = await session.send(QUESTION)
    assert (bool(reply.text), reply.set_aside) == (True, ())


async def test_a_warm_up_loses_no_history(host):
    seen = {}
    for name in "cold", "warm":
        async with host.open(2, name) as session:
            await session.send("I keep bees.")
        async with host.open(2, name) as session:
            if name == "warm":
                await session.warm_up()
            seen[name] = (await session.send(QUESTION)).usage.input_tokens
    assert seen["warm"] == seen["cold"]


async def test_input_during_an_answer_stalls_nothing(host):
    once = {"idle_timeout": 10, "retry": RetryPolicy(max_retries=0)}
    async with host.open(20, **once) as session:
        async with trio.open_nursery() as nursery, session.stream(STORY) as updates:
            steered = False
            async for update in updates:
                if isinstance(update, TextDelta) and not steered:
                    nursery.start_soon(partial(session.send, QUESTION, steer=True))
                    steered = True
            await updates.reply()
        roles = [item["role"] for item in session.state.history]
    assert roles == ["user", "assistant"] * 2
