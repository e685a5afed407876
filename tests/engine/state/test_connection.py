import pytest
from attrs import evolve

from turnfold.engine import Close, events
from turnfold.engine.events import Fallback
from turnfold.engine.policy.recovery.remedies import next_retry
from turnfold.engine.results import Failure
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state.connection import ConnectionState

LOST = Failure("lost", "connection")
OPEN = ConnectionState("open", attempt=2, since=5, retries=1)
WAITING = ConnectionState("reconnecting", attempt=2, retries=1, retry_at=9)
CLOSED = ConnectionState("closed", attempt=2, retries=1, last_failure=LOST)
POLICY = RetryPolicy(max_retries=4, delays=(1, 2, 4), jitter=0, max_wait=60)


def backing_off(link, failure, policy, at):
    retry = next_retry(link, failure, policy, at)
    return link.closed(retry) if isinstance(retry, Failure) else link.retrying(failure, retry)


def test_dialling_and_opening_forgive_no_retries():
    dialled = evolve(WAITING, spent=True).dialing(events.Dialing(3, "http", at=9))
    assert dialled == ConnectionState("connecting", 3, "http", since=9, retries=1)
    assert dialled.opened(10) == ConnectionState("open", 3, "http", since=10, retries=1)


def test_only_the_latest_link_is_heard_and_only_while_it_lives():
    assert [OPEN.hears(attempt) for attempt in (1, 2, 3)] == [False, True, False]
    assert OPEN.lost(Close(1001)) == evolve(OPEN, status="idle", last_close=Close(1001))
    assert not WAITING.hears(2)


def test_a_link_that_is_given_up_stays_unwanted_until_it_is_hung_up():
    given_up = OPEN.given_up("cancelled")
    assert given_up == evolve(OPEN, status="idle", unwanted="cancelled")
    assert given_up.given_up("stopped") == given_up
    assert given_up.hung_up() == OPEN.hung_up() == evolve(OPEN, status="idle")
    assert WAITING.hung_up() == WAITING


def test_giving_up_cancels_a_retry_and_reopens_nothing():
    assert WAITING.given_up("cancelled") == ConnectionState("idle", attempt=2, retries=1)
    assert CLOSED.given_up("cancelled") == CLOSED


def test_delays_grow_and_the_last_repeats_until_the_budget_is_spent():
    link, waits = ConnectionState(), []
    for retries in range(1, 5):
        link = backing_off(link, LOST, POLICY, 100)
        assert (link.status, link.retries, link.last_failure) == ("reconnecting", retries, LOST)
        waits.append(link.retry_at - 100)
    assert waits == [1, 2, 4, 4]
    spent = Failure("gave up after 4 retries: lost", "retries")
    assert backing_off(link, LOST, POLICY, 100) == ConnectionState(
        "closed", retries=4, last_failure=spent
    )


def test_with_no_retries_allowed_the_failure_is_reported_as_it_is():
    link = backing_off(ConnectionState(), LOST, RetryPolicy(max_retries=0), 0)
    assert link == ConnectionState("closed", last_failure=LOST)


@pytest.mark.parametrize(("hint", "retry_at"), [(0, 100), (60, 160), (61, None)])
def test_the_servers_wait_is_honoured_up_to_max_wait(hint, retry_at):
    failure = Failure("busy", retry_after=hint)
    link = backing_off(ConnectionState(), failure, POLICY, 100)
    assert (link.retry_at, link.last_failure) == (retry_at, failure)


def test_jitter_only_lengthens_and_spreads_over_seeds_and_attempts():
    policy = RetryPolicy(delays=(10,), jitter=0.5)
    links = [ConnectionState(seed=seed, attempt=n) for seed in range(10) for n in range(10)]
    waits = {backing_off(link, LOST, policy, 0).retry_at for link in links}
    assert len(waits) == 100
    assert 10 <= min(waits) < 10.5
    assert 14.5 < max(waits) < 15


def test_a_new_wish_forgives_earlier_failures():
    assert OPEN.renewed() == evolve(OPEN, retries=0)
    assert WAITING.renewed() == ConnectionState("idle", attempt=2)
    assert evolve(CLOSED, retries=0).renewed().status == "idle"


@pytest.mark.parametrize("link", [OPEN, WAITING, CLOSED])
def test_shutting_is_final_in_every_state(link):
    shut, unwanted = link.shut(), "stopped" if link is OPEN else None
    assert shut == evolve(link, status="closed", stopped=True, retry_at=None, unwanted=unwanted)
    assert shut.renewed() == shut


def test_proof_of_http_keeps_the_fallback():
    assert ConnectionState(fallback=Fallback(9, 5, LOST)).served(0).fallback == Fallback(9, 5)
