from hashlib import sha256
from unittest.mock import ANY

from support.play import GO, HI, Play, answered, asked, call, calling, completed, output, user
from turnfold.engine import State, ToolSpec, decide
from turnfold.engine.events import Dialing, HungUp, RequestSent


def test_an_idle_session_does_nothing():
    assert decide(State()) == decide(Play().state) == decide(answered().state) == ()


def test_a_request_is_logged_by_its_range_parent_and_digest():
    def digest(play):
        return sha256(play.commands[0].text.encode()).hexdigest()[:16]

    play = asked()
    assert play.did == [RequestSent(1, 0, 1, None, digest(play), fields=ANY)]
    play.hear(completed("r1", HI)).say("More", at=105)
    assert (play.did, play.wake) == ([RequestSent(1, 2, 3, "r1", digest(play))], 405)
    assert play.sent[-1]["type"] == "response.create"


def test_an_old_socket_is_replaced_before_a_request_and_not_during_one():
    assert answered(rotate_after=50).say(at=150).kinds == ["RequestSent"]
    play = asked(rotate_after=50).hear(completed("r1", HI), at=151)
    assert play.kinds == ["TurnEnded"]
    assert play.say("More").did == [HungUp(1, "rotation"), Dialing(2)]
    assert (play.open().request, play.link.retries) == ((None, [GO, HI, user("More")]), 0)


def test_limits_can_be_switched_off():
    play = Play(
        connect_timeout=None, idle_timeout=None, response_timeout=None, rotate_after=None
    ).say()
    assert play.wake is play.open().wake is None
    assert play.hear(completed("r1", HI)).say(at=1e6).kinds == ["RequestSent"]


def test_the_soonest_deadline_wakes_the_session():
    tools = (
        ToolSpec("long", timeout=9, concurrent=True),
        ToolSpec("short", timeout=2, concurrent=True),
    )
    play = calling("long", "short", tools=tools)
    assert (play.wake, play.finish(1).wake) == (102, 109)


def test_an_http_link_serves_one_request_and_is_given_a_moment_to_end():
    play = asked(route="http").hear(completed("r1", call()), at=110).finish()
    assert (play.did, play.wake) == ([], 110.25)
    assert play.wait().did == [HungUp(1, "response_over"), Dialing(2, "http")]
    assert play.open().request == (None, [GO, call(), output()])
    assert play.sent[-1]["stream"] is True


def test_however_a_spent_http_link_ends_it_is_no_failure():
    play = calling("plain", route="http").drop(cause="frame_too_large")
    assert play.wake is None
    assert (play.finish().did, play.link.retries) == ([Dialing(2, "http")], 0)
