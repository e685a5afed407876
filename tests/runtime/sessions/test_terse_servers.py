"""Servers that say less than the real ones do."""

import json
from contextlib import nullcontext

import pytest
import trio

from support.sessions import session_with
from turnfold import ProviderError, RetryPolicy, open_session
from turnfold.testing import Frames, SimulatedProvider

pytestmark = pytest.mark.trio


def completed(*output):
    return {"type": "response.completed", "response": {"id": "r", "output": list(output)}}


class Terse:
    """A transport, and its link, that answers every request with one frame."""

    route = "websocket"
    sent = 0

    def connect(self):
        self.requests, self.answers = trio.open_memory_channel(1)
        return nullcontext(self)

    async def send(self, text):
        self.sent += 1
        await self.requests.send(json.dumps(completed({"role": "assistant", "content": "Yes."})))

    async def receive(self):
        return [await self.answers.receive()]


async def test_one_id_for_every_response_and_none_announced(autojump_clock):
    async with open_session(model="m", transport=(server := Terse())) as session:
        assert [(await session.send("Well?")).text for _ in range(3)] == ["Yes."] * 3
    assert (server.sent, trio.current_time()) == (3, 0)


async def test_text_that_only_the_deltas_hold_is_kept():
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("he", "llo")]
    async with session_with(SimulatedProvider([Frames([*deltas, completed()])])) as session:
        assert (await session.send("Go")).text == "hello"
    assert session.state.history[-1] == {"role": "assistant", "content": "hello"}


async def test_a_whole_chat_message_in_one_chunk():
    chunk = {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}
    async with session_with(SimulatedProvider([Frames([chunk])]), "chat") as session:
        assert (await session.send("Go")).text == "hello"


async def test_another_apis_frames_are_not_an_empty_answer(autojump_clock):
    provider = SimulatedProvider(lambda request: Frames([completed()]))
    async with session_with(provider, "chat", retry=RetryPolicy(max_retries=1)) as session:
        with pytest.raises(ProviderError, match="looks like the responses API"):
            await session.send("Go")
