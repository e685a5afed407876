import pytest

from support.play import (
    GO,
    HI,
    Play,
    asked,
    call,
    completed,
    created,
    error,
    incomplete,
    output,
    texts,
    user,
)
from turnfold.engine import events
from turnfold.engine.policy.requests import digest
from turnfold.engine.updates import InputPlaced

LEFT = user("Left")
ACCEPTED, FAILED = {"type": "response.steer.accepted"}, {"type": "response.steer.failed"}


def steered():
    return asked().hear(created()).say("Left", steer=True)


def test_a_steer_waits_for_the_response_id_and_is_sent_once():
    play = asked().say("Left", steer=True)
    assert (play.did, play.stages) == ([], ["to_steer"])
    play.hear(created())
    assert play.did == [events.SteerSent(1, 7, digest(play.commands[0].text), "r1")]
    assert play.sent[-1] == {
        "type": "response.steer",
        "previous_response_id": "r1",
        "input": [LEFT],
    }
    assert (play.stages, play.hear(ACCEPTED).stages) == (["steer_sent"], ["steer_accepted"])


def test_the_servers_own_successor_commits_the_steer_and_gives_the_reply():
    play = steered().hear(ACCEPTED, incomplete("r1", HI, reason="steered"), at=110)
    assert (play.did, play.history, play.wake) == ([], [GO, HI], 410)
    assert play.hear(created("r2")).told == [InputPlaced(8)]
    assert play.hear(completed("r2", HI)).outcome.status == "completed"
    assert (play.history, play.turn.number, len(play.sent)) == ([GO, HI, LEFT, HI], 1, 2)


def test_with_calls_open_only_their_results_are_sent():
    play = steered().hear(ACCEPTED, completed("r1", call())).finish()
    assert play.request == ("r1", [output()])
    assert play.hear(created("r2")).history == [GO, call(), output(), LEFT]


def test_a_refused_steer_is_ordinary_input():
    play = steered().hear(FAILED)
    assert (play.stages, play.state.draft.id) == (["queued"], "r1")
    assert play.hear(completed("r1", HI)).request == ("r1", [LEFT])


def test_a_late_refusal_means_that_no_successor_is_coming():
    play = steered().hear(completed("r1", HI))
    assert play.hear(ACCEPTED).did == []
    assert (play.hear(FAILED).request, play.turn.number) == (("r1", [LEFT]), 1)


def test_a_refusal_of_the_second_steer_leaves_the_successor_running():
    play = steered().say("Right", steer=True)
    assert play.stages == ["steer_sent", "to_steer"]
    assert play.hear(ACCEPTED).stages == ["steer_accepted", "to_steer"]
    play.hear(completed("r1", HI), created("r2"))
    assert (play.kinds, play.sent[-1]["previous_response_id"]) == (["SteerSent"], "r2")
    assert (play.hear(FAILED).state.draft.id, play.did) == ("r2", [])


def test_a_stray_refusal_does_not_end_an_ordinary_request():
    assert asked().hear(FAILED).did == []


@pytest.mark.parametrize(
    "frames", [[completed("r1", call())], [ACCEPTED, incomplete("r1", call(status="completed"))]]
)
def test_a_steer_in_doubt_starts_over_on_a_new_socket(frames):
    play = steered().hear(*frames).finish()
    assert play.did == [events.HungUp(1, "steer_in_doubt"), events.Dialing(2)]
    assert play.open().request[1][-2:] == [output(), LEFT]


def test_a_steer_that_dies_with_its_socket_is_sent_again_as_input():
    assert steered().hear(ACCEPTED).drop().wait().open().request == (None, [GO, LEFT])
    assert steered().say("Right", steer=True).cancel().stages == ["queued", "to_steer"]


def test_a_host_that_knows_no_steering_gets_the_input_in_a_new_request():
    objection = error("invalid_type", status=400)
    play = steered().hear(objection).open()
    assert (play.request, play.turn.tried) == ((None, [GO, LEFT]), ("resend",))
    assert steered().hear(ACCEPTED, objection).outcome.code == "invalid_type"
    assert steered().drop(1008).outcome.close.code == 1008


def test_a_steer_never_overtakes_earlier_input():
    play = asked().say("First").hear(created()).say("Left", steer=True)
    assert (play.did, play.history) == ([], [GO])


@pytest.mark.parametrize(
    ("settings", "item", "steers"),
    [
        ({}, {"type": "message", **LEFT}, True),
        ({}, {"role": "developer", "content": "Left"}, False),
        ({}, {"id": "msg_1", **LEFT}, False),
        ({"route": "http"}, LEFT, False),
        ({"fields": {"context_management": [{"type": "compaction"}]}}, LEFT, False),
    ],
)
def test_only_what_the_api_allows_is_steered(settings, item, steers):
    play = asked(**settings).hear(created()).take(events.InputAdded((item,), steer=True))
    assert play.kinds == (["SteerSent"] if steers else [])


def test_a_warm_up_is_not_steered():
    play = Play().take(events.WarmUpAsked()).open().hear(created("w"))
    assert (play.say(steer=True).did, play.stages) == ([], ["queued"])


def test_steers_that_wait_together_are_sent_one_at_a_time():
    play = asked().say("Left", steer=True).say("Right", steer=True).hear(created())
    assert (play.kinds, play.stages) == (["SteerSent"], ["steer_sent", "to_steer"])


def test_a_successor_that_never_begins_times_out():
    play = steered().hear(ACCEPTED).add(events.Received(1, texts(completed("r1", HI))), at=110)
    assert play.take(events.Woke()).wake == 410
    assert play.wait().wait().open().request == (None, [GO, HI, LEFT])
