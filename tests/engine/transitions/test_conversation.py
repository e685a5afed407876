from support.play import (
    GO,
    Play,
    asked,
    user,
)
from turnfold.engine.pairing import check


def test_a_half_answered_import_ends_with_all_its_results_in_one_message():
    uses = [{"type": "tool_use", "id": key, "name": "plain", "input": {}} for key in "ab"]
    results = [{"type": "tool_result", "tool_use_id": key, "content": "ok"} for key in "ab"]
    items = (GO, {"role": "assistant", "content": uses}, user(results[1:]))
    play = Play(dialect="anthropic", route="http").imports(*items)
    assert [each.request.id for each in play.calls] == ["a"]
    assert play.finish().history == [*items[:2], user(results)]
    assert (play.calls, play.state.conversation.needs_repair) == ((), False)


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
