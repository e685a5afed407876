import json

import pytest
from attrs import evolve

from support.play import GO, HI, Play, asked, completed, created, error, texts, user
from turnfold.engine import events
from turnfold.engine.errors import LogDamaged
from turnfold.engine.inspection.exchanges import START_OVER, comparable, exchanges
from turnfold.engine.inspection.moments import moments


def warmed_and_steered():
    play = Play().take(events.WarmUpAsked()).open().hear(created("w")).hear(completed("w"))
    return play.say().hear(created()).say("Left", steer=True)


def sendings(log):
    kinds = (events.RequestSent, events.SteerSent)
    return [moment for moment in moments(log) if isinstance(moment.event, kinds)]


def test_every_request_is_rebuilt_as_it_was_sent():
    play = warmed_and_steered()
    assert [json.loads(moment.sent()) for moment in sendings(play.log)] == play.sent


def test_a_request_that_cannot_be_rebuilt_is_not_made_up():
    warm_up, _, steer = sendings(warmed_and_steered().log)
    altered = evolve(warm_up, event=evolve(warm_up.event, digest="0"))
    for moment in (altered, evolve(steer, before=asked().state)):
        with pytest.raises(LogDamaged) as caught:
            moment.sent()
        assert str(caught.value) == (
            f"the request of event {moment.event.seq} cannot be rebuilt, because its digest "
            "differs: `turnfold verify` finds the first divergence"
        )


def test_an_exchange_knows_what_a_chained_request_leaves_out():
    play = Play().imports(*(GO, HI)).take(events.WarmUpAsked()).open()
    play.hear(completed("w")).say().hear(created())
    warm_up, request = exchanges(play.log)
    assert comparable(json.dumps(play.sent[-1]), warm_up.chained)["input"] == [GO, HI, GO]
    assert request.chained is None


def test_a_steer_is_compared_by_its_input_and_a_crash_after_it_starts_over():
    *_, steer = exchanges(warmed_and_steered().crash().log)
    assert steer.expected() == {"steer": [user("Left")]}
    assert (steer.frames, steer.unfinished) == ([START_OVER], False)


def test_frames_between_turns_belong_to_no_exchange():
    play = asked().hear(completed("r1", HI)).hear({"type": "keepalive"})
    assert tuple(exchanges(play.log)[0].frames) == texts(completed("r1", HI))


def test_a_final_failure_is_played_again_with_its_details():
    failed = asked().hear(error("insufficient_quota", "No: spent.", resets_in_seconds=9))
    [exchange] = exchanges(failed.log)
    assert asked().hear(*exchange.frames).outcome == evolve(
        failed.outcome, should_retry=False, final=True
    )
