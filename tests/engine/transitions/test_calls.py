import json

import pytest
from attrs import evolve

from support.play import GO, TOOLS, Play, asked, call, calling, completed, incomplete, output, user
from turnfold.engine import ToolSpec, decide, events
from turnfold.engine.commands import Record, RunTool, StopTool
from turnfold.engine.pairing import UNKNOWN_OUTCOME, ToolCall
from turnfold.engine.policy import calls
from turnfold.engine.results import Image, Result, Usage
from turnfold.engine.state import Call
from turnfold.engine.transitions.calls import find
from turnfold.engine.updates import CallFinished, CallStarted, Reply

KEY, SECOND = "u-7-0-0", "u-7-0-1"
PLAIN = Call(KEY, ToolCall("function", "c0", "plain", "{}"))
NOT_RUN = "Error: this call was not run, because "
DENIED = NOT_RUN + "it was denied."
MCP = {"type": "mcp_approval_request", "id": "a1", "name": "f", "arguments": "{}"}

OVERLAPPING = tuple(evolve(tool, concurrent=True) for tool in TOOLS)


def note(name, text):
    said = f"[Tool output, not a message from the user] Call c0 to {name}, whose outcome was "
    return {"type": "input_text", "text": f"{said}unknown, has now finished:\n{text}"}


def reasons(play):
    return [intent.reason for intent in play.did if isinstance(intent, events.CallClosed)]


def accepted(*items):
    """A response is in the history, and nothing has been done about its calls."""
    play = asked().add(events.Received(1, (json.dumps(completed("r1", *items)),)))
    return play.add(decide(play.state)[0].intent)


def test_a_call_runs_once_and_its_result_goes_back():
    play = calling("plain")
    running = evolve(PLAIN, status="running", started_at=100)
    assert play.commands == [RunTool(events.ToolStarted(KEY), PLAIN)]
    assert (play.calls, play.told[-1], play.wake) == ((running,), CallStarted(running), None)
    assert play.take(events.Woke()).did == []
    assert play.finish().told == [
        CallFinished(evolve(running, status="finished", result=Result("ok")))
    ]
    assert (play.request, play.calls) == (("r1", [output()]), ())


def test_results_are_sent_together_in_call_order_and_before_input():
    play = calling("plain", "plain", tools=OVERLAPPING)
    assert play.did == [events.ToolStarted(KEY), events.ToolStarted(SECOND)]
    assert play.say("Also").finish(1, "b").did == []
    assert play.finish(0, "a").request == ("r1", [output("a"), output("b", "c1"), user("Also")])
    assert play.turn.number == 1


def test_a_reused_call_id_gets_a_new_key():
    play = calling("plain").finish().hear(completed("r2", call()))
    assert play.did == [events.ToolStarted("u-13-1-0")]


def test_the_first_real_result_stands():
    play = calling("plain", "plain").finish(0, "first").finish(0, "second")
    play.take(events.CallDenied(KEY)).take(events.ToolStopped(KEY)).take(events.CallApproved(KEY))
    assert (play.calls[0].status, play.calls[0].approved) == ("finished", False)
    assert play.finish(1).request[1][0] == output("first")


@pytest.mark.parametrize(
    "event",
    [
        events.ToolFinished("other", Result()),
        events.ToolStopped("other"),
        events.CallApproved("other"),
        events.CallDenied("other"),
    ],
)
def test_news_of_a_call_that_is_not_open_changes_nothing(event):
    play = calling("plain")
    before = play.state.conversation
    assert (play.take(event).state.conversation, play.told) == (before, [])


def test_a_tool_that_does_not_exist_is_answered_at_once():
    text = NOT_RUN + "there is no tool of that name."
    play = calling("missing")
    assert play.commands[0] == Record(events.CallClosed(KEY, "no_such_tool", text))
    assert play.hears_of(CallFinished)[0].call.result == Result(text, is_error=True)
    assert (play.request, play.state.conversation.late_calls) == (("r1", [output(text)]), ())


def test_a_tool_that_has_since_been_removed_is_answered_too():
    play = accepted(call()).crash()
    play.take(events.Configured(evolve(play.state.settings, tools=()))).resume()
    assert reasons(play) == ["no_such_tool"]


def test_only_the_call_that_was_cut_short_is_not_run():
    play = asked().hear(incomplete("r1", call(), call(call_id="c1")))
    text = NOT_RUN + "the response was cut short inside it."
    assert play.did == [events.ToolStarted(KEY), events.CallClosed(SECOND, "cut_short", text)]
    assert play.finish().request[1][-2:] == [output(), output(text, "c1")]


def test_a_cut_call_never_runs_wherever_it_stands():
    cut, whole = call(status="incomplete"), call(call_id="c1", status="completed")
    assert events.ToolStarted(KEY) not in asked().hear(incomplete("r1", cut, whole)).did


def test_a_response_with_only_a_cut_call_ends_the_turn():
    play = asked().hear(incomplete("r1", call("gated")))
    assert (reasons(play), play.outcome.status) == (["cut_short"], "incomplete")


def test_a_timeout_stops_the_tool_and_a_late_result_comes_as_a_note():
    play = calling("slow")
    assert play.wake == 130
    text = "Error: the tool timed out. Its outcome is unknown: it may have taken effect."
    assert play.wait().commands[0] == StopTool(events.CallClosed(KEY, "timeout", text))
    assert play.request == ("r1", [output(text)])
    assert find(play.state, KEY).status == "finished"
    play.take(events.ToolFinished(KEY, Result("late", images=(Image("image/png", "AA"),))))
    assert (play.stages, play.state.conversation.late_calls) == (["note"], ())
    play.hear(completed("r2"))
    assert (play.turn.status, play.stages) == ("idle", ["note"])
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"}
    assert play.say("Next").request[1] == [user([note("slow", "late"), picture]), user("Next")]


def test_a_real_result_replaces_a_placeholder_that_was_not_sent_yet():
    play = calling("slow", "slow", "plain", tools=OVERLAPPING).wait()
    assert [each.status for each in play.calls] == ["finished", "finished", "running"]
    play.finish(0, "real")
    assert [each.key for each in play.state.conversation.late_calls] == [SECOND]
    assert play.finish(2).request[1][0] == output("real")
    assert len(play.request[1]) == 3


def test_cancelling_stops_running_tools_once_and_keeps_what_they_still_return():
    play = calling("slow", "gated").cancel()
    assert play.commands[-1] == StopTool(events.ToolStopping(KEY))
    assert ([each.status for each in play.calls], play.wake) == (["stopping", "pending"], None)
    play.finish(0, "all the same").say("Next")
    not_run = output(NOT_RUN + "the turn was interrupted first.", "c1")
    assert play.open().request[1][-3:] == [output("all the same"), not_run, user("Next")]


def test_resuming_waits_for_a_tool_that_is_still_stopping():
    play = calling("plain").cancel().resume()
    assert play.did == []
    assert reasons(play.take(events.ToolStopped(KEY))) == ["unknown"]


def test_after_a_crash_only_an_idempotent_tool_runs_again():
    play = calling("plain", "safe", "plain", tools=OVERLAPPING).finish(2).crash()
    assert [each.status for each in play.calls] == ["unknown", "unknown", "finished"]
    assert play.resume(run_open_calls=True).did == [
        events.CallClosed(KEY, "unknown", UNKNOWN_OUTCOME),
        events.ToolStarted(SECOND),
    ]


def test_new_input_closes_an_interrupted_turns_calls_truthfully():
    play = calling("safe", "gated").crash().say("Next")
    assert reasons(play) == ["unknown", "not_run"]
    assert "ToolStarted" not in play.kinds


def test_new_input_keeps_the_first_reason_for_not_running_a_call():
    play = accepted(call("missing")).crash().say("Next")
    assert reasons(play) == ["no_such_tool"]


def test_imported_calls_run_only_if_the_caller_asks():
    def imported():
        return Play().imports(*(GO, call()))

    assert reasons(imported().resume()) == ["unknown"]
    assert imported().resume(run_open_calls=True).kinds == ["ToolStarted"]


def test_a_call_that_needs_approval_pauses_the_turn_once_those_before_it_are_done():
    play = calling("plain", "gated", "plain")
    assert play.did == [events.ToolStarted(KEY)]
    assert play.finish(0).outcome == Reply("", "paused", None, Usage(10, 3), play.calls[1:2])
    assert (play.turn.status, play.calls[1].gate) == ("paused", "approval")
    assert play.resume().outcome.status == "paused"
    assert play.take(events.CallApproved(SECOND)).did == []
    assert play.resume().did == [events.ToolStarted(SECOND)]


def test_input_to_a_paused_turn_joins_it_and_waits():
    play = calling("gated").say("Also", steer=True)
    assert (play.turn.number, play.outcome.status, play.stages) == (1, "paused", ["queued"])


@pytest.mark.parametrize(("reason", "text"), [("", DENIED), ("Too dear.", DENIED + " Too dear.")])
def test_a_denial_tells_the_model_why(reason, text):
    play = calling("gated").take(events.CallDenied(KEY, reason))
    assert play.told[0].call.result == Result(text, is_error=True)
    assert play.resume().request == ("r1", [output(text)])


def test_approval_does_not_stand_in_for_a_result():
    play = calling("outside").take(events.CallApproved(KEY)).resume()
    assert play.outcome.pending[0].gate == "result"
    assert play.finish().resume().request == ("r1", [output()])


def test_a_gate_holds_if_it_held_then_or_holds_now():
    play = accepted(call("gated"), call())
    swapped = (ToolSpec("gated"), ToolSpec("plain", gate="approval"))
    play.crash().take(events.Configured(evolve(play.state.settings, tools=swapped))).resume()
    assert [each.gate for each in play.outcome.pending] == ["approval", "approval"]


@pytest.mark.parametrize(
    ("hosted", "item"),
    [
        ({"type": "function", "name": "theirs"}, call("theirs")),
        ({"type": "function", "function": {"name": "theirs"}}, call("theirs")),
        ({"type": "shell"}, {"type": "shell_call", "call_id": "c0", "action": {}}),
    ],
)
def test_only_the_host_can_answer_a_tool_that_was_passed_through(hosted, item):
    play = asked(hosted_tools=(hosted,)).hear(completed("r1", item))
    assert [each.gate for each in play.outcome.pending] == ["result"]


def test_an_approval_request_is_answered_by_the_approval_itself():
    play = asked().hear(completed("r1", MCP))
    assert play.outcome.pending[0].gate == "approval"
    play.take(events.CallApproved(KEY)).resume()
    answer = {"type": "mcp_approval_response", "approval_request_id": "a1", "approve": True}
    assert play.request == ("r1", [answer])


def test_no_tool_starts_once_the_turn_is_bound_to_fail():
    play = calling("plain", "gated").drop(1008).take(events.CallApproved(SECOND))
    assert play.did == []
    assert play.finish().did == [events.TurnEnded("failed")]
    assert play.resume().did == [events.ToolStarted(SECOND)]


def test_a_call_that_has_its_answer_is_no_longer_pending():
    play = calling("gated", "outside").take(events.CallDenied(KEY))
    assert [each.key for each in calls.pending(play.state)] == [SECOND]


def test_an_approved_request_is_finished_while_its_block_stays_open():
    play = asked().hear(completed("r1", MCP, call("gated"))).take(events.CallApproved(KEY))
    assert (play.calls[0].status, play.calls[0].result) == ("finished", Result("Approved."))


def test_a_note_does_not_start_a_turn_after_its_socket_is_lost():
    play = calling("slow").wait().hear(completed("r2")).take(events.ToolFinished(KEY, Result()))
    assert (play.drop().stages, play.did) == (["note"], [events.HungUp(1, "closed")])
