"""Real histories cross to each other dialect, as judged by the simulated provider and the SDKs."""

import json
from collections.abc import Iterator
from functools import cache

import pytest
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from support.client import body_for, post
from support.recordings import recordings
from turnfold import Result, load_transcript, translate
from turnfold.engine.dialects import DIALECTS
from turnfold.properties.validity import violations
from turnfold.testing import Say, SimulatedProvider

pytestmark = pytest.mark.trio

SDK_TYPES = {
    "responses": ResponseInputItemParam,
    "chat": ChatCompletionMessageParam,
    "anthropic": MessageParam,
}


@cache
def sdk_adapter(dialect):
    return TypeAdapter(list[SDK_TYPES[dialect]])


def unrolled(value):
    """The value with each iterator read, since pydantic checks those only then."""
    if isinstance(value, dict):
        return {key: unrolled(each) for key, each in value.items()}
    return [unrolled(each) for each in value] if isinstance(value, list | Iterator) else value


def calls_in(messages, dialect):
    return [call for message in DIALECTS[dialect].to_messages(messages) for call in message.calls]


async def assert_crosses(history, dialect):
    for to in sorted(DIALECTS.keys() - {dialect}):
        moved = translate(history, to, dialect)
        assert len(calls_in(moved.messages, to)) == len(calls_in(history, dialect))
        messages = moved.messages + DIALECTS[to].answer([(c, Result("ok")) for c in moved.pending])
        assert violations(messages, to) == []
        # pydantic leaves out any key that the SDK does not know.
        assert unrolled(sdk_adapter(to).validate_python(messages)) == messages
        provider = SimulatedProvider([Say("Hi")])
        await post(provider.transport(to, "http"), body_for(to, messages))
        assert (len(provider.requests), list(provider.rejections)) == (1, [])


@pytest.mark.parametrize("path", recordings("accepted/*.jsonl"))
async def test_what_real_providers_accepted(path):
    for row in map(json.loads, path.read_bytes().splitlines()):
        if not (row["previous_response_id"] or row["conversation"]):
            await assert_crosses(row["messages"], path.stem)


@pytest.mark.parametrize("path", recordings("transcripts/*/*.jsonl"))
async def test_the_sessions_of_other_products(path):
    transcript = load_transcript(path)
    await assert_crosses(transcript.messages, transcript.dialect)
