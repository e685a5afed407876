import json

import pytest
from attrs import evolve

from support.play import (
    GO,
    HI,
    answered,
    asked,
    call,
    completed,
    created,
    delta,
    error,
    texts,
    user,
)
from turnfold.engine import events
from turnfold.engine.history.rope import Rope, Text
from turnfold.engine.policy.responses import (
    MAX_RESPONSE_FRAMES,
    MAX_RESPONSE_SIZE,
    MAX_RESPONSE_TEXT,
)
from turnfold.engine.state import Draft
from turnfold.engine.updates import Discard, OtherFrame, ReasoningDelta, TextDelta

THINKING = {"type": "response.reasoning_summary_text.delta", "delta": "Hm"}
COMPACTION = {"type": "compaction", "encrypted_content": "all so far"}


def item_done(item):
    return {"type": "response.output_item.done", "item": item}


def test_the_draft_gathers_frames_however_they_are_batched():
    frames = texts(created(), THINKING, delta("H"), item_done(HI), delta("i"), created("other"))
    together, apart = asked().hear(*frames, at=105), asked()
    for frame in frames:
        apart.hear(frame, at=105)
    size, said, kept = len("".join(frames)), Text().plus("Hi"), Rope().plus(frames[3:4])
    draft = Draft("answer", 105, "r1", size, said, True, kept, began_at=100, heard=6)
    assert together.state.draft == apart.state.draft == draft
    assert together.told == [ReasoningDelta("Hm"), TextDelta("H"), TextDelta("i")]
    assert apart.hear(completed("r1")).history == [GO, HI]


def test_unknown_and_malformed_frames_pass_through_and_cost_nothing():
    unknown, broken = '{"type": "response.new"}', json.dumps(delta(5))
    play = asked().hear(unknown, broken, delta("a"))
    assert play.told == [OtherFrame(unknown), OtherFrame(broken, malformed=True), TextDelta("a")]


@pytest.mark.parametrize(("frame", "retries"), [('{"choices": [{"delta": {"con', 1), ("junk", 0)])
def test_where_deltas_are_the_record_a_lost_one_is_a_failure(frame, retries):
    assert asked(dialect="chat", route="http").hear(frame).link.retries == retries


def test_an_unreadable_ending_is_retried_and_not_waited_for():
    play = asked().hear('{"type": "response.completed", "resp')
    assert play.link.last_failure.message.startswith("a part of the response was unreadable: ")
    assert play.wake == 101


def test_text_from_a_host_that_sends_no_deltas_still_reaches_readers():
    assert answered().hears_of(TextDelta) == [TextDelta("Hi")]
    assert asked().hear(completed("r1", call())).hears_of(TextDelta) == []


def test_streamed_text_that_the_ending_leaves_out_is_kept_before_the_calls():
    assert asked().hear(delta("Hi"), completed("r1")).outcome.text == "Hi"
    play = asked().hear(delta("Hi"), completed("r1", call()))
    assert play.history == [GO, {"role": "assistant", "content": "Hi"}, call()]


def test_readers_take_back_only_what_they_were_shown():
    assert asked().hear(THINKING).drop().hears_of(Discard) == [Discard("")]
    assert asked().hear(created()).drop().hears_of(Discard) == []


def test_frames_after_the_end_are_not_part_of_the_answer():
    play = answered().hear(delta("x"), created("r2"), completed("r2", call()))
    assert (play.told, play.history) == ([], [GO, HI])


def test_frames_after_an_error_are_not_heard():
    play = asked().hear(error("server_error"), completed("r1", HI), at=105)
    assert (play.history, play.wake) == ([GO], 106)


def test_a_second_ending_of_the_previous_response_is_not_the_next_answer():
    echo = completed("r1", HI) | {"type": "response.done"}
    play = answered().say("More").hear(echo)
    assert play.turn.status == "running"
    assert play.hear(created("r1"), echo).turn.status == "idle"  # a host that repeats its ids


def test_an_unreadable_response_is_retried():
    play = asked().hear(completed("r1", "text"))
    assert play.link.last_failure.message.startswith("the response was unreadable: ")
    assert (play.history, play.wake) == ([GO], 101)


@pytest.mark.parametrize(("excess", "status"), [(0, "running"), (1, "failed")])
def test_an_endless_response_fails_the_turn(excess, status):
    play = asked()
    nearly = evolve(play.state.draft, size=MAX_RESPONSE_SIZE - len("{}") + excess)
    play.state = evolve(play.state, draft=nearly)
    assert play.hear("{}").turn.status == status


@pytest.mark.parametrize("frames", [["1"], []], ids=["frame", "keep_alive"])
def test_so_do_endless_short_frames(frames):
    play = asked()
    play.state = evolve(play.state, draft=evolve(play.state.draft, heard=MAX_RESPONSE_FRAMES - 1))
    assert play.hear(*frames).turn.status == "running"
    assert play.hear(*frames).turn.failure.code == "response_too_large"


def test_so_does_endless_text():
    play = asked().hear(delta("x" * MAX_RESPONSE_TEXT))
    assert play.turn.status == "running"
    assert play.hear(delta("x")).turn.failure.code == "response_too_large"


@pytest.mark.parametrize("frame", [completed("", call()), completed("r1", call(arguments="{"))])
def test_there_is_no_chain_unless_the_server_holds_what_we_hold(frame):
    parent, items = asked().hear(frame).finish().request
    assert (parent, len(items)) == (None, 3)


@pytest.mark.parametrize("number", ["1e999", "NaN"])
def test_no_answer_makes_later_requests_invalid_json(number):
    use = {"type": "tool_use", "id": "a", "name": "plain", "input": {}}
    piece = {"type": "input_json_delta", "partial_json": f'{{"n": {number}}}'}
    play = asked(dialect="anthropic", route="http").hear(
        {"type": "content_block_start", "index": 0, "content_block": use},
        {"type": "content_block_delta", "index": 0, "delta": piece},
        {"type": "message_stop"},
    )
    assert json.dumps(play.history, allow_nan=False)


def test_the_servers_compaction_stands_for_all_before_it():
    play = asked().hear(completed("r1", HI, COMPACTION, HI))
    assert play.history == [COMPACTION, HI]
    assert play.say("More").request == ("r1", [user("More")])


def test_a_compaction_never_swallows_an_open_call():
    assert asked().hear(completed("r1", call(), COMPACTION)).history == [GO, call(), COMPACTION]


def test_frames_before_the_link_opens_are_not_heard():
    play = asked().drop().wait().take(events.Received(2, texts("{}")))
    assert play.told == []
