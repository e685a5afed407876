import pytest
from attrs import evolve

from support.play import (
    GO,
    HI,
    THOUGHT,
    Play,
    answered,
    asked,
    call,
    calling,
    completed,
    delta,
    error,
    output,
    user,
)
from turnfold.engine import Close, events
from turnfold.engine.events import Dialing, Fallback, HungUp
from turnfold.engine.results import Failure
from turnfold.engine.updates import ConnectionChanged, Discard

MORE = user("More")
LOST_PARENT = error("previous_response_not_found")
AGE_LIMIT = error("websocket_connection_limit_reached", status=400)


@pytest.mark.parametrize("code", [1000, 1006])
def test_a_drop_in_mid_answer_discards_it_waits_and_sends_everything(code):
    play = answered().say("More").hear(delta("Ha"), delta("lf")).drop(code, at=110)
    assert play.told == [Discard("Half"), ConnectionChanged(play.link)]
    assert (play.link.status, play.link.last_close, play.wake) == ("reconnecting", Close(code), 111)
    assert play.wait().did == [Dialing(2)]
    assert play.open().request == (None, [GO, HI, MORE])
    assert play.hear(completed("r2", HI)).link.retries == 0


def test_input_that_waited_for_a_lost_response_goes_with_the_retry():
    assert asked().say("More").drop().wait().open().request == (None, [GO, MORE])


def test_a_server_that_accepts_and_closes_uses_up_the_budget():
    play = asked()
    for _ in range(3):
        play.drop().wait().open()
    message = "gave up after 3 retries: the connection closed with code 1006"
    assert play.drop().outcome == Failure(message, "retries", close=Close())
    assert (play.link.status, play.state.at, play.wake) == ("closed", 105, None)
    assert (play.resume().did, play.link.retries) == ([Dialing(5)], 0)


def test_a_refused_handshake_waits_as_told():
    assert Play().say().drop(status=429, body='{"resets_at": 107}').wake == 107


def test_an_error_and_the_close_that_follows_are_one_failure():
    play = asked().hear(error("rate_limit_exceeded", resets_at=107))
    assert play.did == [HungUp(1, "failure")]
    assert (play.drop().link.retries, play.wake) == (1, 107)


def test_a_spent_quota_fails_at_once_with_its_details():
    play = asked().hear(error("insufficient_quota", status=429, resets_in_seconds=9))
    failure = Failure("No.", status=429, code="insufficient_quota", retry_after=9)
    assert play.outcome == play.link.last_failure == play.turn.failure == failure
    assert play.did == [HungUp(1, "failure"), events.TurnEnded("failed")]


@pytest.mark.parametrize("dialled", [False, True])
def test_a_replaced_socket_changes_nothing(dialled):
    play = asked().drop().wait()
    before = (play.open() if dialled else play).state
    late = [events.Opened(1), events.Received(1, ("{}",)), events.Closed(1, Close())]
    for event in late:
        assert play.take(event, at=102).state == evolve(before, seq=len(play.log), at=102)
        assert play.told == []


def test_a_socket_that_opens_after_it_was_given_up_stays_unused():
    play = Play().say().cancel().open()
    assert (play.link.status, play.sent) == ("idle", [])


@pytest.mark.parametrize("end", [lambda play: play.drop(), lambda play: play.hear(error("odd"))])
def test_a_link_that_ends_while_nothing_waits_on_it_costs_nothing(end):
    play = end(answered())
    assert (play.link.status, play.link.retries, play.wake) == ("idle", 0, None)
    assert play.say("More").open().request == (None, [GO, HI, MORE])
    play = end(calling("plain")).finish()
    assert (play.did, play.link.retries) == ([Dialing(2)], 0)


def test_a_policy_close_between_turns_fails_no_turn():
    play = answered().drop(1008)
    assert (play.link.status, play.link.last_failure.close) == ("closed", Close(1008))
    assert (play.turn.status, play.turn.failure) == ("idle", None)
    assert play.say("More").did == [Dialing(2)]


@pytest.mark.parametrize(
    ("scene", "reason", "at", "message"),
    [
        (lambda: Play().say(), "connect_timeout", 120, "the connection did not open within"),
        (
            lambda: asked().hear("{}", at=150),
            "idle_timeout",
            450,
            "the server sent no event within",
        ),
    ],
)
def test_a_timeout_says_which_limit_expired_and_is_retried(scene, reason, at, message):
    play = scene().wait()
    assert (play.did, play.state.at, play.wake) == ([HungUp(1, reason)], at, at + 1)
    assert play.link.last_failure == Failure(f"{message} {reason}", "connection")


def test_a_lost_parent_is_resent_at_once_and_only_once():
    play = answered().say("More").hear(LOST_PARENT)
    assert (play.did, play.link.retries) == ([HungUp(1, "failure"), Dialing(2)], 0)
    waiting = play.hears_of(ConnectionChanged)[0].connection
    assert (waiting.status, waiting.last_failure.code) == (
        "reconnecting",
        LOST_PARENT["error"]["code"],
    )
    assert play.open().request == (None, [GO, HI, MORE])
    assert play.hear(LOST_PARENT).outcome.code == "previous_response_not_found"


def test_each_request_has_its_own_remedies():
    play = asked().hear(LOST_PARENT).open().hear(completed("r1", call())).finish()
    assert play.hear(LOST_PARENT).did[-1] == Dialing(3)


def test_an_age_limit_is_met_at_once_but_a_second_one_backs_off():
    play = asked().hear(AGE_LIMIT)
    assert play.did[-1] == Dialing(2)
    assert (play.open().hear(AGE_LIMIT).wake, play.link.retries) == (101, 1)


def test_a_key_is_refreshed_once_if_it_can_be():
    assert Play().say().drop(status=401).outcome.status == 401
    play = Play(refreshable_key=True).say().drop(status=401)
    assert play.did == [Dialing(2)]
    assert play.drop(status=401).outcome.status == 401


def test_refused_reasoning_is_dropped():
    play = asked().hear(completed("r1", THOUGHT, HI)).say("More")
    assert play.hear(error("invalid_encrypted_content")).open().request == (None, [GO, HI, MORE])


def test_an_unsound_history_is_repaired_when_the_provider_objects():
    play = Play().imports(*(output(), HI)).say().open()
    play.hear(error(None, "No tool call found for function call output", status=400))
    assert output() not in play.open().request[1]
    assert play.request[1][-2:] == [HI, GO]


def test_a_repair_that_changes_nothing_is_worth_a_try_only_in_place_of_a_chain():
    objection = error(None, "No tool output found for function call c9.", status=400)
    assert asked().hear(objection).outcome.status == 400
    assert answered().say("More").hear(objection).open().request == (None, [GO, HI, MORE])


def test_without_a_fallback_a_refused_socket_is_reported_at_once():
    assert Play().say().drop(status=426).outcome.status == 426


def test_an_oversized_request_is_never_resent_and_its_size_is_given():
    assert Play().say("x" * 2000).open().drop(1009).outcome.message == (
        "the request, with 2,028 bytes of history, is too large for the socket: "
        "the connection closed with code 1009"
    )


def refused():
    return Play(http_fallback=True).say().drop(status=426)


def test_http_stands_in_for_a_refused_socket_until_the_cooldown_ends():
    play = refused()
    assert play.did == [Dialing(2, "http")]
    play.open().hear(completed("r1", HI)).drop(1000)
    assert play.link.fallback == Fallback(until=160)
    assert play.say(at=159).did == [Dialing(3, "http")]
    assert play.open().hear(completed("r2", HI)).drop(1000).say(at=160).did == [Dialing(4)]


def test_http_stands_in_for_as_long_as_the_history_is_too_large():
    play = asked(http_fallback=True).drop(1009)
    assert play.did == [Dialing(2, "http")]
    play.open().hear(completed("r1", HI)).drop(1000)
    assert play.say(at=9000).did == [Dialing(3, "http")]
    play.open().hear(completed("r2", HI)).drop(1000).take(events.Compacted(({"role": "user"},)))
    assert play.resume().take(events.WarmUpAsked()).did == [Dialing(4)]


def test_if_http_is_not_served_either_the_sockets_failure_is_reported():
    play = refused().drop(status=404)
    assert (play.outcome.status, play.link.fallback) == (426, Fallback())
    play = asked(http_fallback=True).drop(1009).drop(status=404)
    assert "too large for the socket" in play.outcome.message


@pytest.mark.parametrize(
    ("status", "body"),
    [(401, ""), (413, ""), (404, '{"error": {"code": "c"}}'), (400, '{"error": {"type": "t"}}')],
)
def test_an_answer_from_the_api_over_http_is_reported_as_itself(status, body):
    assert refused().drop(status=status, body=body).outcome.status == status


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_api_over_http_is_retried(status):
    play = refused().drop(status=status)
    assert (play.wait().did, play.link.fallback.unproven) == ([Dialing(3, "http")], None)


def test_a_final_answer_over_http_shows_that_it_is_served():
    play = refused().drop(status=401).resume().drop()
    assert play.link.status == "reconnecting"


def test_frames_over_http_show_that_it_is_served():
    assert refused().open().hear(delta("a")).drop().wait().did == [Dialing(3, "http")]


def test_only_a_socket_falls_back_and_only_from_a_refusal():
    assert Play(route="http", http_fallback=True).say().drop(status=404).outcome.status == 404
    assert asked(route="http", http_fallback=True).drop(1009).outcome.close == Close(1009)
    assert asked(http_fallback=True).drop(1008).outcome.close == Close(1008)
    assert asked(http_fallback=True).hear(error("odd", status=404)).outcome.code == "odd"


def test_a_warm_up_tries_the_socket_even_while_http_stands_in():
    play = refused().open().hear(completed("r1", HI)).drop(1000)
    assert play.take(events.WarmUpAsked()).did == [Dialing(3, "websocket")]
