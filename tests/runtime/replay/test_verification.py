import math

import pytest
from attrs import evolve

from support.scenes import (
    DIALECTS,
    GATED,
    SCENES,
    STEADY,
    changed,
    dropped,
    first,
    record,
    restarted,
    then,
    upto,
)
from turnfold import RetryPolicy, tool
from turnfold.engine import decide, events, fold
from turnfold.engine.close import Close
from turnfold.engine.history.items import History
from turnfold.engine.inspection import invariants
from turnfold.engine.inspection.verification import Divergence, verify
from turnfold.engine.results import Result
from turnfold.engine.transitions.conversation import revise
from turnfold.testing import Call, Say


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("scene", SCENES)
def test_a_true_log_passes_wherever_a_crash_or_a_fork_cuts_it(scene, dialect):
    log = record(**SCENES[scene], dialect=dialect)
    for end in range(1, len(log) + 1):
        for sequel in ([], [events.Resumed(1)], [events.Forked("u", "s")]):
            cut = then(log[:end], *sequel)
            while sequel and (due := decide(fold(cut))):
                cut = then(cut, due[0].intent)
            assert verify(then(cut, *[events.Stopped()] * len(sequel))) is None


def test_an_altered_prompt_shows_in_the_digest():
    log = changed(record(), events.InputAdded, items=({"role": "user", "content": "Stop"},))
    request = "RequestSent(attempt=1, start=0, end=1, digest='"
    divergence = verify(log)
    recorded, decided = divergence.message.split(", but the engine decides ")
    assert divergence.seq == 6
    assert recorded.startswith(f"the log has {request}{log[5].digest}'")
    assert decided.startswith(request) and log[5].digest not in decided


def test_a_decision_may_not_be_skipped():
    log = then(upto(record(), events.InputAdded), events.Cancelled())
    assert str(verify(log)) == (
        "event 4: the log has Cancelled, but the engine decides "
        "Dialing(attempt=1, route='websocket', target=0)"
    )


def test_the_rest_of_a_batch_may_not_be_skipped():
    log = record(**SCENES["parallel"])
    assert verify(then(log[:8], events.Woke())) == Divergence(
        9, f"the log has Woke, but the engine decides ToolStarted(key={log[8].key!r})"
    )


def test_a_decision_may_not_be_invented():
    log = then(upto(record(), events.Configured), events.TurnEnded("completed"))
    assert verify(log) == Divergence(
        3, "the log has TurnEnded(status='completed'), but nothing is due"
    )


def test_a_decision_is_made_at_once():
    assert verify(changed(record(), events.Dialing, at=2.0)) == Divergence(
        4,
        "Dialing(attempt=1, route='websocket', target=0) was due at 0.0, but the log has it at 2.0",
    )


@pytest.mark.parametrize("at", [-1.0, math.nan])
def test_time_never_runs_backwards(at):
    log = changed(record(), events.Opened, at=at)
    assert verify(log) == Divergence(5, f"time runs backwards, from 0.0 to {at}")


def test_events_count_up_from_one_start():
    log, start = record(), "Started must be the first event of a log, and no other"
    assert verify(log[:2] + log[3:]) == Divergence(3, "event 4 stands in its place")
    assert verify(log[:2] + log[1:]) == Divergence(3, "event 2 stands in its place")
    assert verify([evolve(log[1], seq=1)]) == Divergence(1, start)
    assert verify(then(log[:2], log[0])) == Divergence(3, start)


@pytest.mark.parametrize("attempt", [0, 2])
def test_news_comes_only_from_connections_that_were_dialled(attempt):
    news = events.Opened(attempt), events.Received(attempt, ()), events.Closed(attempt, Close())
    for event in news:
        log = then(upto(record(), events.Dialing), event)
        assert verify(log) == Divergence(5, f"connection {attempt} was never dialled")


@pytest.mark.parametrize(
    "event",
    [
        events.ToolStarted("k"),
        events.ToolFinished("k", Result()),
        events.ToolStopped("k"),
        events.CallApproved("k"),
        events.CallDenied("k"),
    ],
)
def test_news_comes_only_of_calls_that_were_made(event):
    log = then(upto(record(), events.ToolStarted), event)
    assert verify(log) == Divergence(10, "the model never made call k")


def test_a_call_may_be_heard_of_after_its_block_has_closed():
    log = record()
    assert verify(then(log, events.ToolStopped(first(log, events.ToolStarted).key))) is None


def test_an_ordinary_call_never_starts_twice():
    log = upto(record(), events.ToolStarted)
    again = then(log, events.Resumed(1), events.TurnResumed(), log[-1])
    message = f"call {log[-1].key} started at event 9, and is not idempotent"
    assert verify(again) == Divergence(12, message)


def test_an_idempotent_call_may():
    async def step(n: int) -> str:
        return "again"

    log = restarted(events.ToolStarted, tools=[tool(step, idempotent=True)])
    assert sum(isinstance(event, events.ToolStarted) for event in log) == 2
    assert verify(log) is None


def test_a_gated_call_never_starts_unapproved():
    log = upto(record(**GATED), events.ResponseAccepted)
    key = fold(log).conversation.calls[0].key
    message = f"call {key} starts without the approval that it needs"
    assert verify(then(log, events.ToolStarted(key))) == Divergence(9, message)
    checked = then(log, events.CheckStarted(key), events.CallChecked(key))
    stopped = then(checked, events.TurnEnded("paused"), events.ToolStopped(key))
    assert verify(then(stopped, events.ToolStarted(key))) == Divergence(13, message)


USER = {"role": "user", "content": "Hi"}
CALL = {"type": "function_call", "call_id": "c", "name": "step", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "1"}
FUNCTION = {"id": "c", "type": "function", "function": {"name": "step", "arguments": "{}"}}
ASKS = {"role": "assistant", "tool_calls": [FUNCTION]}
TOLD = {"role": "tool", "tool_call_id": "c", "content": "1"}


def sending(checker, history, dialect="responses"):
    state = fold(upto(record(dialect=dialect), events.Opened))
    event = events.RequestSent(1, 0, 0, None, "", seq=state.seq + 1)
    return checker.broken_by(revise(state, history=history), event)


@pytest.mark.parametrize(
    ("dialect", "items", "fault"),
    [
        ("responses", [USER, CALL, OUTPUT], None),
        ("responses", [USER, CALL, USER, OUTPUT], None),
        ("responses", [USER, CALL], "call c has no result"),
        ("responses", [USER, CALL, USER], "in item 1, the call has no result"),
        ("responses", [USER, OUTPUT], "in item 1, the result answers no call"),
        ("chat", [USER, {"role": "assistant", "content": "A", "tool_calls": []}], None),
        ("chat", [ASKS, USER, TOLD], "in item 2, the result does not directly follow its call"),
    ],
)
def test_what_is_sent_is_paired(dialect, items, fault):
    found = sending(invariants.Invariants(), History().plus(items), dialect)
    assert found == (fault and f"the request is unsound: {fault}")


def test_pairing_is_judged_on_the_whole_history_whether_it_grew_or_was_rewritten():
    fault = "the request is unsound: in item {}, the result answers no call"
    start = History().plus([USER, USER])
    sequels = {
        start.plus([OUTPUT]): fault.format(2),
        History().plus([OUTPUT, USER, USER]): fault.format(0),
        History().plus([OUTPUT]): fault.format(0),
    }
    for history, expected in sequels.items():
        checker = invariants.Invariants()
        assert sending(checker, start) is None
        assert sending(checker, history) == expected


def test_each_item_is_checked_once(monkeypatch):
    log = record([*(Call("step", {"n": 0}) for _ in range(20)), Say("Done.")])
    sizes, unpaired = [], invariants._unpaired

    def measured(history, start, dialect):
        sizes.append(len(history) - start)
        return unpaired(history, start, dialect)

    monkeypatch.setattr(invariants, "_unpaired", measured)
    assert verify(log) is None
    assert sizes == [1] + [2] * 20


def test_an_unreadable_history_is_a_divergence():
    log = then(
        record(dialect="chat")[:2], events.Imported(({"role": "assistant", "tool_calls": 3},))
    )
    divergence = verify(log)
    assert divergence.seq == 3
    assert divergence.message.startswith("the history is unreadable: message 0")


@pytest.mark.parametrize(
    ("policy", "plan"),
    [(RetryPolicy(0), "give up"), (RetryPolicy(delays=(0.25,), jitter=0), "retry after 0.250 s")],
)
def test_another_policy_is_tried(policy, plan):
    assert verify(dropped(), retry=policy) == Divergence(
        15,
        "the connection failed: connection reset; the recorded policy chose to retry after "
        f"1.000 s, and this one would {plan}",
    )


def test_a_policy_that_would_have_done_the_same_passes():
    assert verify(dropped(), retry=evolve(STEADY, max_retries=1, delays=(1, 9))) is None


def test_a_more_patient_policy_would_have_gone_on():
    log = record(**SCENES["exhausted"])
    assert verify(log, retry=evolve(STEADY, max_retries=4)).message.endswith(
        "the recorded policy chose to give up, and this one would retry after 2.000 s"
    )


def test_another_revisions_decisions_are_judged_only_on_request():
    log = changed(dropped(), events.AttemptFailed, retry_at=0.5)
    assert verify(log).seq == 15
    older = changed(log, events.Started, revision=1)
    assert verify(older) is None
    assert verify(older, today=True) == verify(log)
