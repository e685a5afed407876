import pytest

from support.scenes import GATED, SCENES, dropped, first, record, restarted, step, then, upto
from turnfold import Image, Result, tool
from turnfold.engine import events
from turnfold.engine.close import Close
from turnfold.engine.inspection.timeline import Entry, text_of, timeline
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.testing import AgeLimit, Call, Error, ForgetParent, Incomplete, Junk, Say, Stall


def lines(log, *kinds):
    chosen = (e for e in timeline(log) if not kinds or e.kind in kinds)
    return [" | ".join([e.kind, e.summary, e.reason, e.text]).rstrip(" |") for e in chosen]


def added(log, *more):
    return lines(then(log, *more))[len(lines(log)) :]


def test_a_tool_loop_through_a_drop():
    log = dropped()
    assert lines(log) == [
        "session | started",
        "session | m, responses over websocket; tools: step",
        "user | starts turn 1 |  | Go",
        "connection | #1 dialling (websocket) | a request is due, and no connection is open",
        "connection | #1 open",
        "request | sent the whole history, 1 item | this socket holds nothing to build on",
        "assistant | calls step (10 tokens in, 5 out)",
        'tool | step [c1] started | the model called it in a finished response | {"n":1}',
        "result | step [c1] returned |  | did 1",
        "request | sent 1 new item | this socket remembers the rest as resp_1_1",
        "connection | #1 lost",
        "discard | partial answer dropped | it never finished | All",
        "failure | the connection failed: connection reset | retry 1 of 3 follows in 1.00 s",
        "connection | #2 dialling (websocket) | the wait before retry 1 is over",
        "connection | #2 open",
        "request | sent the whole history, 3 items | this socket holds nothing to build on",
        "assistant | replied (30 tokens in, 5 out) |  | All is done.",
        "turn | turn 1 completed | the model replied, and no call is open",
        "session | closed",
        "connection | #2 hung up | the session is closing",
    ]
    assert list(timeline(log))[10] == Entry(14, 1.0, "connection", "#1 lost")


EXHAUSTED = "gave up after 3 retries: the connection failed: connection reset"
EXPECTED = {
    "parallel": ["assistant | calls step, step (10 tokens in, 10 out)"],
    "faults": [
        "connection | #2 hung up | a connection is not trusted after an error",
        "failure | the server sent no event within idle_timeout | retry 2 of 3 follows in 2.00 s",
        "connection | #3 hung up | the server sent no event within idle_timeout",
    ],
    "approval": [
        'tool | step [c1] waits for approval |  | {"n":1}',
        "turn | turn 1 paused | only the host can answer the open calls",
        "tool | step [c1] approved",
        "turn | turn 1 resumed",
        'tool | step [c1] started | the host approved it | {"n":1}',
    ],
    "cancelled tool": [
        "turn | cancelled | nobody waits for the reply",
        "connection | #1 hung up | only closing it stops a response",
        "tool | step [c1] is being cancelled | its turn is no longer running",
        "user | starts turn 2 |  | Never mind",
        "placeholder | step [c1] has no real result | it may have run already, and is not run twice"
        f" | {UNKNOWN_OUTCOME}",
        "tool | step [c1] was cancelled",
    ],
    "steered": [
        "user | joins turn 1 |  | Also this",
        "request | steered with event 8 | a response is in flight",
    ],
    "warmed": [
        "session | warm-up asked for",
        "connection | #1 dialling (websocket) | a warm-up is due, and no connection is open",
        "request | sent the whole history, 0 items, to warm up | "
        "this socket holds nothing to build on",
    ],
    "exhausted": [
        f"failure | {EXHAUSTED} | no retry follows",
        f"turn | turn 1 failed | {EXHAUSTED}",
    ],
    "set aside": [
        "request | the probe was accepted",
        "request | the probe was refused",
        "repair | set aside the user's text in item 0: 'Go' | only with it was the request refused",
    ],
    "compacted": [
        "session | compacted 4 items",
        "history | user |  | Summary of the conversation so far:\n\nSteps were done.",
    ],
    "reasoning dropped": [
        "failure | Invalid `signature` (status 400, invalid_encrypted_content) | "
        "the request goes again without reasoning",
        "repair | rewrote the history: 4 items became 3 | the provider rejected it"
        " | the model's reasoning",
    ],
    "history": ["session | imported 1 item", "history | user |  | Earlier"],
}


@pytest.mark.parametrize("scene", EXPECTED)
def test_each_kind_of_session(scene):
    expected = EXPECTED[scene]
    assert [line for line in lines(record(**SCENES[scene])) if line in expected] == expected


def test_a_step_limit_is_the_turns_failure_and_no_attempts():
    assert lines(record(**SCENES["step limit"]), "turn", "failure") == [
        "turn | turn 1 failed | the turn reached max_steps before the model replied"
    ]


def test_http_and_instructions():
    found = lines(record([Say("Hi.")], dialect="chat", tools=[], instructions="Be brief."))
    assert found[1] == "session | m, chat over http |  | Be brief."
    assert found[5] == "request | sent the whole history, 1 item | each HTTP request stands alone"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (ForgetParent(), "the whole history goes again at once"),
        (AgeLimit(), "a new socket is taken at once"),
        (Error("x", message="No tool output found for"), "the request goes again after repair"),
    ],
)
def test_a_remedy_that_changes_no_history_is_no_repair(fault, reason):
    [line] = lines(record(faults=[None, fault]), "failure", "repair")
    assert line.endswith(f" | {reason}")


def test_a_failed_warm_up_costs_no_turn():
    [line] = lines(record(**SCENES["warmed"], faults=[Stall()]), "failure")
    assert line.endswith("warm_up_timeout | no turn was waiting for it")


def test_a_malformed_frame_is_shown_and_an_unknown_one_is_not():
    [line] = lines(record(faults=[Junk("malformed"), Junk("unknown")]), "failure")
    assert line.startswith("failure | a frame was malformed |  | {")


def test_an_early_stop():
    log = record([Incomplete(Call("step", {"n": 1}, id="c1"), cut=True)])
    answer, placeholder, turn = lines(log, "assistant", "placeholder", "turn")
    assert answer == "assistant | calls step, max_output_tokens (10 tokens in, 5 out)"
    assert "step [c1] has no real result | the response was cut short inside it" in placeholder
    assert turn == "turn | turn 1 incomplete | the model stopped early"


def test_reopening_and_forking():
    log = record()
    assert added(log, events.Resumed(1), events.Forked("u", "old")) == [
        "session | reopened",
        "session | forked from old",
    ]
    assert added(log[:3], events.Resumed(1)) == [
        "session | reopened | its last writer died in mid-turn"
    ]


def test_an_idempotent_call_says_why_it_runs_again():
    log = restarted(events.ToolStarted, tools=[tool(step, idempotent=True)])
    assert "| its outcome was unknown, and it is idempotent |" in lines(log, "tool")[1]


def test_a_denial_and_a_late_result():
    paused = upto(record(**GATED), events.TurnEnded)
    key = first(record(), events.ToolStarted).key
    assert added(paused, events.CallDenied(key, "No.")) == [
        "placeholder | step [c1] has no real result | the host denied it | "
        "Error: this call was not run, because it was denied. No."
    ]
    result = Result("Oops", True, (Image("image/png", "AA"),), ({"text": "more"},))
    assert added(restarted(events.ToolStarted), events.ToolFinished(key, result)) == [
        "result | step [c1] failed | it came after its placeholder | Oops\n[image]\nmore"
    ]


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (1000, "connection | #1 ended"),
        (1001, "connection | #1 ended | the connection closed with code 1001"),
    ],
)
def test_a_close_between_turns_is_no_failure(code, line):
    assert added(upto(record(), events.TurnEnded), events.Closed(1, Close(code))) == [line]


def test_an_imported_placeholder_is_marked():
    call = {"type": "function_call", "call_id": "c", "name": "step", "arguments": "{}"}
    log = record([Say("Hi.")], history=[call, {"role": "user", "content": "Well?"}])
    assert lines(log, "placeholder") == [
        f"placeholder | function_call_output |  | {UNKNOWN_OUTCOME}"
    ]


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (
            {"content": [{"text": "a"}, {"type": "input_image"}, {"x": 1}, 2]},
            'a\n[image]\n{"x":1}\n2',
        ),
        ({"output": "out"}, "out"),
        ({"content": "a", "tool_calls": [1]}, '{"content":"a","tool_calls":[1]}'),
        ({"content": None}, '{"content":null}'),
    ],
)
def test_any_item_has_a_text(item, text):
    assert text_of(item) == text
