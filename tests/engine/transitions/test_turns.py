import functools

import pytest
from attrs import evolve

from support.play import (
    GO,
    HI,
    Play,
    answered,
    asked,
    call,
    calling,
    completed,
    created,
    delta,
    error,
    incomplete,
    output,
    said,
    texts,
    user,
)
from turnfold.engine import State, advance, events, fold, reduce, stamp
from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Chain
from turnfold.engine.results import Failure, Response, Usage
from turnfold.engine.state import Turn
from turnfold.engine.state.connection import ConnectionState
from turnfold.engine.updates import (
    ConnectionChanged,
    Discard,
    InputPlaced,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
)

USAGE = Usage(10, 3)


def test_a_plain_turn_from_input_to_reply():
    play = Play().say()
    assert play.did == [events.Dialing(1, "websocket")]
    assert play.told == [InputPlaced(3), ConnectionChanged(play.link)]
    assert play.link == ConnectionState("connecting", attempt=1, since=100, seed=7)
    assert play.open(at=101).request == (None, [GO])
    assert play.link.since == 101
    play.hear(created(), delta("H"), delta("i"), completed("r1", HI))
    response = Response("r1", "completed", "Hi", usage=USAGE)
    assert play.told == [
        TextDelta("H"),
        TextDelta("i"),
        ResponseFinished(response),
        TurnFinished(Reply("Hi", "completed", usage=USAGE)),
    ]
    assert play.turn == Turn(1, "idle", steps=1, usage=USAGE, response=response)
    assert (play.history, play.wake) == ([GO, HI], None)


def test_the_next_turn_counts_afresh_and_sends_only_what_is_new():
    play = answered().say("More")
    assert play.turn == Turn(2, "running", reply_due=True)
    assert play.request == ("r1", [user("More")])
    assert play.hear(completed("r2", HI)).outcome.usage == USAGE
    assert play.state.usage == USAGE + USAGE


def test_a_reply_that_stops_early_says_why():
    play = asked().hear(incomplete("r1", HI))
    assert play.outcome == Reply("Hi", "incomplete", "max_output_tokens", USAGE)
    assert play.say("More").request == (None, [GO, HI, user("More")])


def test_input_during_the_last_response_starts_the_next_turn():
    play = asked().say("Also")
    assert (play.history, play.stages, play.told, play.did) == ([GO], ["queued"], [], [])
    seq = play.state.seq
    play.hear(completed("r1", HI))
    assert (play.outcome.text, play.told[-1]) == ("Hi", InputPlaced(seq))
    assert play.turn == Turn(2, "running", reply_due=True)
    assert play.request == ("r1", [user("Also")])


def test_max_steps_fails_a_turn_and_resuming_grants_as_many_again():
    play = calling("plain", max_steps=2).finish().hear(completed("r2", call())).finish()
    failure = Failure("the turn reached max_steps before the model replied", "steps")
    assert (play.outcome, play.turn.status, play.turn.failure) == (failure, "failed", failure)
    assert play.resume().request == ("r2", [output()])
    assert (play.turn.number, play.turn.steps, play.turn.failure) == (1, 0, None)


def test_steps_survive_an_interruption_and_may_be_unlimited():
    play = calling("plain", max_steps=None).finish().cancel().resume()
    assert (play.turn.steps, play.kinds) == (1, ["Dialing"])


def test_resuming_makes_once_only_remedies_available_again():
    play = asked().hear(error("previous_response_not_found")).cancel().resume()
    assert play.turn == Turn(1, "running", reply_due=True)


@pytest.mark.parametrize("scene", [answered, asked, lambda: asked().drop()])
def test_there_is_nothing_to_resume_in_a_turn_that_is_over_or_running(scene):
    play = scene()
    before = play.state
    assert play.resume().state == evolve(before, seq=before.seq + 1, active_seq=before.seq + 1)


def test_cancelling_drops_the_socket_and_the_partial_answer():
    play = asked().hear(delta("Hal")).cancel()
    assert play.did == [events.HungUp(1, "cancelled")]
    assert play.told[0] == Discard("Hal")
    assert (play.turn.status, play.history, play.wake) == ("interrupted", [GO], None)
    assert play.say("Instead").open().request == (None, [GO, user("Instead")])
    assert play.turn.number == 2


def test_after_a_stop_only_a_new_writer_dials():
    play = asked().take(events.Stopped())
    assert play.did == [events.HungUp(1, "stopped")]
    assert play.resume().did == []
    assert play.crash().link == ConnectionState(attempt=1, seed=9)
    assert (play.did, play.turn.status) == ([], "interrupted")
    assert play.resume().did == [events.Dialing(2)]


def test_a_new_writer_has_no_chain():
    play = answered().crash()
    assert play.turn.status == "idle"
    assert play.say("More").open().request == (None, [GO, HI, user("More")])


def test_a_fork_has_its_own_keys_and_is_not_paused_on_the_originals_calls():
    play = calling("gated", "plain").finish(1)
    keys = [each.key for each in play.calls]
    play.take(events.Forked("fork", "s"))
    assert (play.turn.status, play.link) == ("interrupted", ConnectionState(attempt=1, seed=7))
    assert [(each.key, each.status) for each in play.calls] == [
        (keys[0], "unknown"),
        (keys[1], "finished"),
    ]
    play.resume().open().hear(completed("r2", call()))
    assert play.calls[0].key.startswith("fork-")
    assert answered().take(events.Forked("fork", "s")).turn.status == "idle"


def test_new_settings_start_a_new_chain():
    play = answered()
    play.take(events.Configured(evolve(play.state.settings, model="other"))).say("More")
    assert (play.sent[-1]["model"], play.request) == ("other", (None, [GO, HI, user("More")]))


@pytest.mark.parametrize(
    ("items", "unanswered"),
    [
        ([], False),
        ([GO, HI], False),
        ([GO], True),
        ([GO, HI, GO], True),
        ([GO, call()], True),
        ([GO, call(), output()], True),
    ],
)
def test_an_import_that_awaits_the_model_is_an_interrupted_turn(items, unanswered):
    play = Play().imports(*tuple(items))
    assert (play.history, play.did) == (items, [])
    interrupted = Turn(1, "interrupted", reply_due=True, has_called=bool(play.calls))
    assert play.turn == (interrupted if unanswered else Turn())


def test_a_chat_import_that_ends_on_a_result_is_an_interrupted_turn():
    calls = [{"id": "c", "type": "function", "function": {"name": "plain", "arguments": "{}"}}]
    result = {"role": "tool", "tool_call_id": "c", "content": "ok"}
    items = (GO, {"role": "assistant", "tool_calls": calls}, result)
    assert Play(dialect="chat").imports(*items).turn.status == "interrupted"


def test_compaction_replaces_the_history_and_the_chain():
    play = answered().take(events.Compacted((user("In short"),)))
    assert play.say("More").request == (None, [user("In short"), user("More")])


def test_a_summary_is_not_withdrawn_for_the_failure_that_it_cures():
    play = asked().hear(error("context_length_exceeded")).take(events.Compacted((user("Short"),)))
    assert play.turn.failure is None
    assert play.resume().open().request == (None, [user("Short")])


def warming(**settings):
    return Play(**settings).take(events.WarmUpAsked()).open()


def test_a_warm_up_is_chained_on_and_is_never_an_answer():
    play = warming()
    assert (play.sent[-1]["generate"], play.log[-1].warm_up, play.wake) == (False, True, 108)
    play.hear(created("w"), completed("w"))
    assert (play.told, play.did, play.history, play.turn) == ([], [], [], Turn())
    assert (play.state.usage, play.state.conversation.chain) == (USAGE, Chain("w", 0))
    assert play.say().request == ("w", [GO])
    assert "generate" not in play.sent[-1]


def test_a_warm_up_that_the_server_answers_is_no_answer_and_no_parent():
    play = warming().hear(created("w"), completed("w", said("x")))
    assert (play.told, play.history, play.turn) == ([], [], Turn())
    assert play.say().request == (None, [GO])


def test_input_waits_for_a_warm_up_in_flight_and_overtakes_one_that_is_not():
    play = warming().say()
    assert play.did == []
    assert play.hear(completed("w")).request == ("w", [GO])
    play = Play().take(events.WarmUpAsked()).say().open().hear(completed("r1", HI))
    assert [request.get("generate") for request in play.sent] == [None]


def test_readers_hear_nothing_of_a_warm_ups_text():
    play = warming().hear(delta("x"))
    assert play.told == []
    assert play.hear(completed("w")).told == []


@pytest.mark.parametrize("ending", [completed(None), incomplete("w")])
def test_a_warm_up_without_an_id_or_a_proper_end_leaves_no_chain(ending):
    assert warming().hear(ending).state.conversation.chain is None


def test_a_failed_warm_up_does_not_fail_the_turn_or_cost_a_retry():
    play = warming().say().wait()
    assert play.did == [events.HungUp(1, "warm_up_timeout"), events.Dialing(2)]
    assert (play.link.retries, play.open().request) == (0, (None, [GO]))


def test_a_warm_up_is_not_retried_but_may_be_asked_for_again():
    play = Play().take(events.WarmUpAsked()).drop(1008)
    assert (play.did, play.wake, play.state.warming_up) == ([], None, False)
    assert play.link.last_failure.message == "the connection closed with code 1008"
    assert play.take(events.WarmUpAsked()).did == [events.Dialing(2)]
    assert not play.cancel().state.warming_up
    assert answered().drop(1008).take(events.WarmUpAsked()).did == [events.Dialing(2)]


@pytest.mark.parametrize(
    "scene",
    [
        answered,
        warming,
        lambda: Play().say(),
        lambda: Play(route="http"),
        lambda: Play().take(events.Stopped()),
    ],
)
def test_a_warm_up_with_nothing_to_warm_is_skipped(scene):
    play = scene()
    before = play.state
    assert play.take(events.WarmUpAsked()).state == evolve(before, seq=before.seq + 1)


def test_compaction_abandons_a_warm_up_of_the_old_history():
    play = warming().take(events.Compacted((user("Short"),)))
    assert (play.did, play.state.draft) == ([events.HungUp(1, "history_changed")], None)


def test_folding_gives_the_live_state_from_any_point():
    play = calling("plain").finish(at=105).hear(completed("r2", HI), at=106)
    assert fold(play.log) == fold(play.log[5:], fold(play.log[:5])) == play.state
    assert functools.reduce(reduce, play.log, State()) == play.state


def test_folding_many_frames_at_once_gives_what_reducing_each_does():
    play = asked().drop().wait().open()
    for second in range(130):
        play.hear(delta("a"), at=110 + second)
    play.take(events.Received(1, ("{}",))).hear(delta("b"), at=300)
    assert fold(play.log) == fold([*play.log, play.log[-1]]) == play.state
    play.add(events.Received(2, texts(error("server_error"))), 301)
    play.add(events.Received(2, texts(delta("c"))), 302)
    assert fold(play.log) == play.state
    with pytest.raises(LogDamaged):
        fold([*play.log[:-2], play.log[-1]])


def test_an_event_that_was_seen_changes_nothing():
    play = answered()
    for event in play.log:
        assert reduce(play.state, event) is play.state
        assert advance(play.state, event) == (play.state, [])


@pytest.mark.parametrize("step", [reduce, advance])
@pytest.mark.parametrize("seq", [0, 5])
def test_a_gap_or_an_unstamped_event_is_an_error(step, seq):
    with pytest.raises(LogDamaged, match=f"^event {seq} cannot follow event 3$"):
        step(State(seq=3), events.Woke(seq=seq))


def test_time_never_runs_backwards():
    assert stamp(State(3, 50), events.Woke(), 49) == events.Woke(seq=4, at=50)
    assert stamp(State(3, 50), events.Woke(), 51) == events.Woke(seq=4, at=51)


def test_the_end_of_a_turn_needs_no_response():
    play = Play().say().add(events.TurnEnded("completed"))
    assert play.outcome == Reply("", "completed")
