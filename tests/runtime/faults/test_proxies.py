"""A proxy that takes a warm-up or a steer, and does nothing with it."""

import trio

from support.scenes import TWO, converse, go, interject
from turnfold import replay
from turnfold.testing import SimulatedProvider, Stall

EARLIER = [{"role": "user", "content": "I keep bees."}, {"role": "assistant", "content": "Good."}]


def test_an_ignored_warm_up_loses_no_history():
    async def act(session):
        assert not await session.warm_up()
        await go(session)

    provider = SimulatedProvider(TWO, warm_ups="ignore")
    converse(provider.transport(), act, history=EARLIER)
    assert provider.requests[-1].user_texts == ["I keep bees.", "Go"]


def test_an_ignored_steer_is_sent_as_input_without_a_stall():
    async def act(session):
        with trio.fail_after(2):
            return await interject(steer=True)(session)

    provider = SimulatedProvider(TWO, steering="ignore", faults=[Stall("text", seconds=1)])
    reply, log = converse(provider.transport(), act)
    assert (reply.text, provider.requests[-1].user_texts) == ("Second.", ["Go", "Also this"])
    assert converse(replay.replay_transport(log), act)[0] == reply
