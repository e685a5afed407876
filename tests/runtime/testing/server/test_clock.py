"""In memory, the only time is the event loop's."""

import anyio
import pytest
import trio

from support.client import Client
from turnfold.testing import DeadPeer, Drop, Error, Hold, SimulatedProvider, Stall

DAY = 86_400


@pytest.mark.trio
@pytest.mark.parametrize(
    ("options", "seconds"), [({"faults": [Stall("text", seconds=500)]}, 500), ({"pace": 2}, 22)]
)
async def test_a_slow_response_finishes(autojump_clock, options, seconds):
    async with SimulatedProvider(**options).transport().connect() as link:
        assert (await Client(link).ask())["type"] == "response.completed"
    assert trio.current_time() == seconds


@pytest.mark.trio
@pytest.mark.parametrize(
    "options",
    [
        {"faults": [Stall()]},
        {"faults": [Hold()]},
        {"faults": [Error(then=Stall())]},
        {"handshakes": [Stall()]},
        {"max_age": 0},
    ],
    ids=repr,
)
async def test_silence_lasts(autojump_clock, options):
    with pytest.raises(trio.TooSlowError), trio.fail_after(DAY):
        async with SimulatedProvider(**options).transport().connect() as link:
            await Client(link).ask()
            await Client(link).ask()


@pytest.mark.trio
async def test_a_dead_peer_is_found_out(autojump_clock):
    async with SimulatedProvider([DeadPeer("end")]).transport(pong_timeout=7).connect() as link:
        client = Client(link)
        await client.ask()
        await client.create()
        assert await client.read() == []
    assert (client.close.cause, trio.current_time()) == ("pong_timeout", 7)


@pytest.mark.trio
async def test_a_socket_lasts_an_hour(autojump_clock):
    async with SimulatedProvider().transport().connect() as link:
        await trio.sleep(3599)
        assert (await Client(link).ask())["type"] == "response.completed"
        await trio.sleep(1)
        assert (await Client(link).ask())["error"]["code"] == "websocket_connection_limit_reached"


def test_runs_are_alike_under_trio_and_asyncio():
    async def run():
        transport = SimulatedProvider(faults=[Drop("text")], pace=0.001).transport()
        events = []
        for _ in range(2):
            async with transport.connect() as link:
                client = Client(link)
                await client.create()
                events += await client.read()
        return events

    events = anyio.run(run, backend="trio")
    assert len(events) == 16
    assert events == anyio.run(run, backend="asyncio")
