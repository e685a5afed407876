"""Recordings that release 0.1.0 made, played against today's requests."""

from contextlib import suppress
from pathlib import Path

import pytest

from support.scenes import converse
from turnfold import ProviderError
from turnfold.replay import ReplayMismatch, read_log, replay_transport

STORE = Path(__file__).with_name("format-1")


def step(n: int) -> str:
    return f"did {n}"


def replies(session_id, prompts, **options):
    async def act(session):
        texts = []
        for prompt in prompts:
            with suppress(ProviderError):
                texts.append((await session.send(prompt)).text)
        return texts

    transport = replay_transport(read_log(STORE, session_id))
    texts, _ = converse(transport, act, tools=[step], **options)
    transport.assert_finished()
    return texts


@pytest.mark.parametrize("dialect", ["responses", "chat"])
def test_rejected_input_that_was_withdrawn_may_stay_now(dialect):
    assert replies(f"withdrawn-{dialect}", ["Same", "Same", "Next", "Last"]) == ["Fine."] * 3
    with pytest.raises(ReplayMismatch, match="Other"):
        replies(f"withdrawn-{dialect}", ["Same", "Same", "Other"])


def test_caching_a_container_and_a_released_tool_choice_make_no_difference():
    assert replies("forced", ["Go"], tool_choice={"type": "any"}) == ["Fine."]
    with pytest.raises(ReplayMismatch, match="tool_choice"):
        replies("forced", ["Go"])
