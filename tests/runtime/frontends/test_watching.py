"""The official clients follow a service's turn through a fault, a pause and a rejoin."""

import pytest

from support.service import options
from turnfold import RetryPolicy, tool
from turnfold.frontends import read_chat
from turnfold.service import open_service
from turnfold.testing import Answer, Call, Drop, Say, SimulatedProvider


@tool(needs_approval=True)
async def refund(cents: int) -> str:
    """Refund the customer."""
    return "refunded"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_two_approvals_are_answered_in_one_request(client, tmp_path, anyio_backend):
    calls = Answer(Say("Both."), Call("refund", {"cents": 1}), Call("refund", {"cents": 2}))
    provider = SimulatedProvider([Drop("text"), calls, Drop("text"), Say("One of two.")])
    store, retry = str(tmp_path / "sessions.db"), RetryPolicy(delays=(0,))
    async with open_service(store, options(provider, tools=[refund], retry=retry)) as service:
        ticket = await service.submit("s", "Go", key="m1")
        async with service.watch("s") as updates:
            await client.read("send", client.encoder("m1", "Go"), updates, key="m1", text="Go")

        chat = await read_chat(store, "s")
        first, second = (call.key for call in chat.turns[0].outcome.pending)
        await service.approve("s", first)
        assert (await service.reply(ticket)).status == "paused"  # a pause that the client must miss
        midway = await read_chat(store, "s")
        await service.deny("s", second)
        answers = {first: True, second: False}
        async with service.watch("s", after=chat.cursor) as updates:
            await client.read("answer", client.encoder("m1"), updates, answers=answers)

        late = client.another(client.protocol.messages(midway))
        chat = await read_chat(store, "s")
        async with service.watch("s", after=chat.cursor) as updates:
            await late.read("rejoin", late.rejoiner(chat), updates)

    assert late.shown == client.shown
    assert client.shown[1:] == [
        ("text", "Both."),
        ("refund", {"cents": 1}, "refunded"),
        ("refund", {"cents": 2}, "The call was denied."),
        ("text", "One of two."),
    ]
