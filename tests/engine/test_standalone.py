import pytest

from support.play import STEADY, completed, delta, incomplete, texts
from turnfold.engine import Close, Settings, events, stamp, standalone
from turnfold.engine.commands import Dial, HangUp, Wake
from turnfold.engine.dialects.reading.errors import close_details
from turnfold.engine.results import Failure
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.updates import ConnectionChanged


class Socket:
    def __init__(self, **settings):
        self.state = standalone.StandaloneState(
            Settings(retry=STEADY, **settings), ConnectionState(), at=100
        )

    def take(self, event, at=0):
        self.state, self.notices = standalone.advance(self.state, stamp(self.state, event, at))
        self.link, self.due = self.state.connection, standalone.decide(self.state)
        return self

    def dial(self):
        return self.take(events.Dialing(self.state.connection.attempt + 1))

    def open(self):
        return self.dial().take(events.Opened(self.link.attempt))

    def hear(self, *frames):
        return self.take(events.Received(self.link.attempt, texts(*frames)))

    def drop(self, close, at=0):
        return self.take(events.Closed(self.link.attempt, close), at)


def test_it_dials_with_nothing_to_send_and_then_rests():
    socket = Socket()
    assert standalone.decide(socket.state) == (Dial(events.Dialing(1, "websocket")),)
    assert socket.dial().due == (Wake(120),)
    socket.take(events.Opened(1), at=101)
    assert socket.link == ConnectionState("open", attempt=1, since=101)
    assert (socket.state.seq, socket.notices, socket.due) == (
        2,
        [ConnectionChanged(socket.link)],
        (),
    )


def test_a_stalled_handshake_is_hung_up_and_retried():
    socket = Socket().dial().take(events.Woke(), at=120)
    assert socket.due == (HangUp(events.HungUp(1, "connect_timeout")),)
    socket.take(socket.due[0].intent)
    failure = Failure("the connection did not open within connect_timeout", "connection")
    assert socket.notices == [failure, ConnectionChanged(socket.link)]
    assert socket.due == (Wake(121),)
    assert socket.take(events.Woke(), at=121).due == (Dial(events.Dialing(2)),)
    assert socket.notices == []
    assert Socket(connect_timeout=None).dial().due == ()


def test_subscribers_hear_every_frame_and_what_is_wrong_with_the_rest():
    untyped = Failure('a frame has no "type" field', code="malformed_frame")
    unparsed = "failed to parse a frame: Expecting value: line 1 column 1 (char 0)"
    socket = Socket().open().hear(delta("a"), "junk", "[]", {"type": 5})
    assert socket.notices == [delta("a"), Failure(unparsed, code="malformed_frame"), *[untyped] * 2]


def test_only_a_completed_response_is_the_previous_one_and_it_outlives_the_socket():
    socket = Socket().open().hear(completed("r1"), completed("r2"), incomplete("r3"), completed(4))
    assert socket.drop(Close()).open().state.previous_response_id == "r2"


def test_a_replaced_socket_is_not_heard():
    socket = Socket().open().drop(Close()).dial()
    before = socket.link
    for event in (events.Opened(1), events.Received(1, ("{}",)), events.Closed(1, Close())):
        assert (socket.take(event).link, socket.notices) == (before, [])


@pytest.mark.parametrize(
    "close", [Close(1000), Close(1008), Close(1009), Close(4000), Close(status=401)]
)
def test_final_closes(close):
    socket = Socket().open().drop(close)
    assert (socket.link.status, socket.link.last_close, socket.due) == ("closed", close, ())
    assert socket.notices == [close_details(close, 0), ConnectionChanged(socket.link)]


@pytest.mark.parametrize(
    ("close", "retry_at"),
    [
        (Close(1001), 101),
        (Close(1000, status=503), 101),
        (Close(status=429, body='{"resets_at": 107}'), 107),
    ],
)
def test_closes_that_are_retried(close, retry_at):
    assert Socket().dial().drop(close).due == (Wake(retry_at),)


@pytest.mark.parametrize(("life", "retries"), [(29, 2), (30, 1)])
def test_a_stable_socket_earns_a_fresh_budget(life, retries):
    socket = Socket().open().drop(Close()).open()
    assert socket.drop(Close(), at=100 + life).link.retries == retries


def test_a_response_earns_a_fresh_budget_and_a_slow_handshake_does_not():
    assert Socket().open().drop(Close()).open().hear(completed("r1")).link.retries == 0
    assert Socket().open().drop(Close()).dial().drop(Close(), at=200).link.retries == 2


def test_a_key_is_refreshed_once():
    socket = Socket(refreshable_key=True).dial().drop(Close(status=401))
    assert socket.link.status == "reconnecting"
    assert socket.dial().drop(Close(status=401)).link.status == "closed"


def test_stopping_hangs_up_and_nothing_follows():
    socket = Socket().open().take(events.Stopped())
    assert socket.due == (HangUp(events.HungUp(1, "stopped")),)
    assert (socket.take(socket.due[0].intent).due, socket.link.status) == ((), "closed")
