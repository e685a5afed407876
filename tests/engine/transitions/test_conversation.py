import pytest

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
    error,
    output,
    user,
)
from turnfold.engine import events
from turnfold.engine.pairing import check

TOO_LONG = error("context_length_exceeded")
WITHHELD = output("Error: the tool ran, but the provider rejected its result, so it is not shown.")


def then(play, text):
    return play.say(text).open().request[1]


def test_rejected_input_is_withdrawn_by_the_next_input_and_not_before():
    play = answered().say("Huge").hear(TOO_LONG)
    assert play.history == [GO, HI, user("Huge")]
    assert then(play, "Also huge") == [GO, HI, user("Also huge")]
    assert then(play.hear(TOO_LONG), "Small") == [GO, HI, user("Small")]


def test_input_that_was_not_at_fault_stays():
    assert then(asked().hear(error("insufficient_quota")), "Again") == [GO, user("Again")]


def test_a_rejected_result_is_withheld():
    play = calling("plain").finish(text="huge").hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), WITHHELD, user("Next")]


def test_input_is_suspected_before_results():
    play = calling("plain").say("Also").finish().hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), output(), user("Next")]
    assert then(play.hear(TOO_LONG), "Last") == [GO, call(), WITHHELD, user("Last")]


def test_an_answer_clears_the_suspicion():
    play = asked().hear(TOO_LONG).say().open().hear(completed("r1", call()))
    play.say("Also").finish().hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), output(), user("Next")]


def test_imported_items_are_never_withdrawn():
    items = [GO, call(), output(), HI]
    play = Play().take(events.Imported(tuple(items))).say("Huge").open().hear(TOO_LONG)
    assert then(play, "Big") == [*items, user("Big")]
    assert then(play.hear(TOO_LONG), "Small") == [*items, user("Small")]


@pytest.mark.parametrize("rejections", [1, 2])
def test_a_rewrite_does_not_lose_track_of_what_is_unaccepted(rejections):
    play = asked().hear(completed("r1", THOUGHT, call())).say("Also").finish()
    play.hear(error("invalid_encrypted_content")).open()
    for _ in range(rejections):
        items = then(play.hear(TOO_LONG), "Next")
    assert items == [GO, call(), output() if rejections == 1 else WITHHELD, user("Next")]


def test_a_half_answered_import_ends_with_all_its_results_in_one_message():
    uses = [{"type": "tool_use", "id": key, "name": "plain", "input": {}} for key in "ab"]
    results = [{"type": "tool_result", "tool_use_id": key, "content": "ok"} for key in "ab"]
    items = (GO, {"role": "assistant", "content": uses}, user(results[1:]))
    play = Play(dialect="anthropic", route="http").take(events.Imported(items))
    assert [each.request.id for each in play.calls] == ["a"]
    assert play.finish().history == [*items[:2], user(results)]
    assert (play.calls, play.state.conversation.half_answered) == ((), False)


SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}


def paused_by_the_server(play):
    start = {"id": "m1", "content": [SEARCH], "stop_reason": "pause_turn"}
    return play.hear({"type": "message_start", "message": start}, {"type": "message_stop"})


def test_an_abandoned_server_turn_leaves_no_open_call_and_one_that_goes_on_keeps_it():
    play = paused_by_the_server(asked(dialect="anthropic", route="http"))
    assert play.say("Also").history[-1]["content"] == [SEARCH]
    assert check(play.cancel().say("Instead").history) == check([GO])
    assert play.history[-2:] == [user("Also"), user("Instead")]


def test_a_paused_server_turn_goes_back_as_it_is_before_any_input():
    play = paused_by_the_server(asked(dialect="anthropic", route="http").say("Also"))
    play.drop(1000).open()
    assert play.sent[-1]["messages"] == [GO, {"role": "assistant", "content": [SEARCH]}]
    assert (play.turn.number, play.stages) == (1, ["queued"])
