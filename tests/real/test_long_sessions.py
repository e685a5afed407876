"""Conversations that outgrow a real model's window, or move to another real endpoint."""

from contextlib import ExitStack

import pytest
from attrs import evolve

from support.proxy import Proxy
from turnfold import Target, replay
from turnfold.engine import events

pytestmark = pytest.mark.trio

WINDOW = 1024
OF_SESSION = ("store", "max_steps")
NOTE = "Note {n}: the bees in the north field were calm today, and the hives were heavy. " * 12


def logged(host, kind):
    return [event for event in replay.read_log(host.store, "s") if isinstance(event, kind)]


@pytest.mark.parametrize("known", [WINDOW, None], ids=["given", "learnt"])
async def test_a_conversation_passes_the_window_and_goes_on(host, known):
    if host.server == "ollama" and not known:
        pytest.skip("Ollama cuts a long prompt, and reports nothing")
    async with host.open(2, context_window=known) as session:
        for number in range(4):
            assert (await session.send(NOTE.format(n=number))).text
    async with host.open(8, context_window=known) as session:
        assert "Paris" in (await session.send("What is the capital of France?")).text
    assert logged(host, events.Summarised)
    # A busy server may close a kept connection just as it is used again, which costs a retry.
    failed = [e for e in logged(host, events.AttemptFailed) if e.failure.kind != "connection"]
    assert [(e.remedy, e.window) for e in failed] == ([] if known else [("compact", WINDOW)])


@pytest.mark.parametrize("host", ["llama.cpp-responses", "ollama-responses"], indirect=True)
async def test_a_turn_moves_to_another_api_between_a_call_and_its_answer(host):
    other = evolve(host, route="anthropic")
    spare = {name: value for name, value in other.options(60).items() if name not in OF_SESSION}
    ran = []

    def count(fruit: str):
        """Count the fruit in the bowl."""
        ran.append(fruit)
        gateway.close()
        return 7

    with ExitStack() as gateway:
        options = {"proxy": gateway.enter_context(Proxy()).url, "fallbacks": [Target(**spare)]}
        async with host.open(60, tools=[count], **options) as session:
            reply = await session.send("Count the pears.")
            assert session.state.settings.dialect == other.route
    assert (reply.text, ran) == ("There are 7.", ["pears"])
