"""When a standalone connection dials again, under a mock clock."""

from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing
from pytest import approx

from turnfold import NotConnected, RetriesExhausted, RetryPolicy, open_connection
from turnfold.testing import Drop, Refuse, SimulatedProvider, Stall

pytestmark = pytest.mark.trio

HOUR = 3600


class Watched:
    """A connection, with the times of its dials and the errors that it reported."""

    def __init__(self, provider, connection):
        self.provider, self.connection = provider, connection
        self.dials, self.errors = [], []
        connection.on_error(self.errors.append)
        connection.on_change(self._changed)

    def _changed(self, change):
        if change.connection.status == "connecting":
            self.dials.append(trio.current_time())

    async def drop(self, code=None, reason=""):
        self.provider.drop_connections(code, reason)
        await trio.testing.wait_all_tasks_blocked()


@asynccontextmanager
async def watched(*handshakes, dial=True, **policy):
    provider = SimulatedProvider(handshakes=handshakes)
    retry = RetryPolicy(jitter=0, **policy)
    async with open_connection(transport=provider.transport(), retry=retry, connect=False) as link:
        watch = Watched(provider, link)
        if dial:
            await link.wait_open()
        yield watch, link


@pytest.mark.parametrize("code", [1001, 1005, 1006, 1011, 1012, 1013, 1015])
async def test_retryable_close(code, autojump_clock):
    async with watched() as (watch, connection):
        await watch.drop(code)
        assert (connection.status, connection.is_open) == ("reconnecting", False)
        assert (connection.last_close.code, connection.last_close.retryable) == (code, True)
        with pytest.raises(NotConnected, match="reconnecting"):
            await connection.send({"type": "response.create"})
        await connection.wait_open()
    assert watch.dials == approx([0, 1])


@pytest.mark.parametrize("code", [1000, 1002, 1008, 1009, 4000])
async def test_final_close(code, autojump_clock):
    async with watched() as (watch, connection):
        await watch.drop(code, "enough")
        await trio.sleep(HOUR)
        close = connection.last_close
        assert (close.code, close.reason, close.retryable) == (code, "enough", False)
        assert (connection.status, watch.dials) == ("closed", [0])


@pytest.mark.parametrize("fault", [Refuse(503), Drop()], ids=["refused", "accepted_then_dropped"])
async def test_each_failed_attempt_costs_one_retry(fault, autojump_clock):
    async with watched(None, *[fault] * 9) as (watch, connection):
        await watch.drop()
        await trio.sleep(HOUR)
        assert connection.status == "closed"
        with pytest.raises(RetriesExhausted):
            await connection.wait_open()
    assert watch.dials == approx([0, 1, 3, 7, 15, 31])
    assert [error.kind == "retries" for error in watch.errors] == [False] * 5 + [True]
    assert "5 retries" in watch.errors[-1].message


async def test_own_policy(autojump_clock):
    async with watched(None, *[Drop()] * 9, max_retries=3, delays=(5, 10)) as (watch, _):
        await watch.drop()
        await trio.sleep(HOUR)
    assert watch.dials == approx([0, 5, 15, 25])


@pytest.mark.parametrize(("proof", "delay"), [("none", 2), ("response", 1), ("lifetime", 1)])
async def test_only_a_useful_socket_resets_the_count(proof, delay, autojump_clock):
    async with watched() as (watch, connection):
        await watch.drop()
        await connection.wait_open()
        if proof == "response":
            await connection.warm_up("any")
        await trio.sleep(31 if proof == "lifetime" else 1)
        await watch.drop()
        dropped_at = trio.current_time()
        await connection.wait_open()
    assert watch.dials[-1] - dropped_at == approx(delay)


async def test_stalled_dial_times_out(autojump_clock):
    async with watched(Stall()) as (watch, _):
        assert watch.dials == approx([0, 21])
        assert "connect_timeout" in watch.errors[0].message


@pytest.mark.parametrize(
    ("status", "handshakes"),
    [("idle", []), ("connecting", [Stall()]), ("open", []), ("reconnecting", [Refuse(503)])],
)
async def test_close_is_final_in_every_state(status, handshakes, autojump_clock):
    async with watched(*handshakes, dial=False) as (watch, connection):
        if status != "idle":
            with trio.move_on_after(0.5):
                await connection.wait_open()
        assert connection.status == status
        connection.close()
        connection.close()
        await watch.drop()
        await trio.sleep(HOUR)
        with pytest.raises(NotConnected):
            await connection.wait_open()
        assert connection.status == "closed"
    assert len(watch.provider.handshakes) == (status != "idle")
