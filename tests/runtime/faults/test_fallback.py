"""HTTP stands in for a socket that is refused, or that finds a request too large."""

import anyio
import pytest

from support.trials import Trial, two_steps
from turnfold import ConnectionFailed, ProviderError
from turnfold.testing import Drop, Refuse, SimulatedProvider

pytestmark = pytest.mark.anyio

BLOCKED = [426, 403, 404]


def routes(provider):
    return [request.route for request in provider.requests]


@pytest.mark.parametrize("status", BLOCKED)
async def test_blocked_socket_falls_back(status):
    with SimulatedProvider(two_steps, handshakes=[Refuse(status, always=True)]) as provider:
        trial = Trial(provider)
        trial.assert_whole(await trial.run())
    assert len(provider.handshakes) == 1
    assert [(request.route, request.parent) for request in provider.requests] == [
        ("http", None)
    ] * 3


@pytest.mark.parametrize("status", BLOCKED)
async def test_blocked_socket_without_fallback(status):
    with (
        SimulatedProvider(handshakes=[Refuse(status, always=True)]) as provider,
        pytest.raises(ProviderError, match=str(status)),
    ):
        await Trial(provider).run(http_fallback=False)
    assert (len(provider.handshakes), provider.requests) == (1, [])


async def test_http_is_blocked_too():
    provider = SimulatedProvider(handshakes=[Refuse(403, always=True)], faults=[Refuse(403)])
    with provider, pytest.raises(ProviderError, match="403"):
        await Trial(provider).run()
    assert (len(provider.handshakes), routes(provider)) == (1, ["http"])


@pytest.mark.parametrize("first", [True, False], ids=["first_request", "later_request"])
async def test_faults_during_fallback_are_retried(first):
    faults = [None] * (not first) + [Drop("text"), Refuse(502)]
    with SimulatedProvider(two_steps, handshakes=[Refuse(426, always=True)], faults=faults) as p:
        trial = Trial(p)
        trial.assert_whole(await trial.run())
    assert routes(p) == ["http"] * 5


async def test_socket_returns_after_the_cool_down():
    with SimulatedProvider(two_steps, handshakes=[Refuse(426)]) as provider:
        trial = Trial(provider)
        async with trial.open(fallback_cooldown=0.2) as session:
            await trial.turn(session)
            await anyio.sleep(0.21)
            trial.assert_whole(await trial.turn(session), turns=2)
    assert routes(provider)[0] == "http"
    assert routes(provider)[3:] == ["websocket"] * 3
    assert provider.requests[-1].parent


async def test_large_request_goes_over_http():
    with SimulatedProvider(two_steps, max_request_bytes=20_000) as provider:
        trial = Trial(provider)
        async with trial.open() as session:
            assert (await session.send("x" * 30_000)).text == "All done."
            assert (len(provider.handshakes), routes(provider)) == (1, ["http"] * 3)
            await session.compact("It was long.")
            await session.send("Go")
    assert routes(provider)[3:] == ["websocket"] * 3
    assert trial.ran == [1, 2, 1, 2]
    assert not provider.rejections


async def test_large_request_without_fallback():
    with SimulatedProvider(two_steps, max_request_bytes=20_000) as provider:
        async with Trial(provider).open(http_fallback=False) as session:
            with pytest.raises(ConnectionFailed, match=r"30,\d\d\d bytes"):
                await session.send("x" * 30_000)
            assert len(provider.handshakes) == 1
            assert (await session.send("Go")).text == "All done."
