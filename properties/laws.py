"""What must hold of any log, generated or your own. Each law raises `AssertionError`."""

import json
from collections.abc import Iterator, Sequence

from attrs import evolve

from turnfold.engine import events
from turnfold.engine.commands import Dial, Wake
from turnfold.engine.decisions import decide
from turnfold.engine.events import Event
from turnfold.engine.inspection.pruning import pruned
from turnfold.engine.inspection.timeline import timeline
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log import snapshots
from turnfold.engine.log.codec import decode, encode
from turnfold.engine.reducer import advance, fold, reduce, stamp
from turnfold.engine.state import State
from turnfold.properties.validity import violations

Log = Sequence[Event]

_FINAL_CODES = (1002, 1003, 1007, 1008, 4000)
_NEW_WISHES = (events.InputAdded, events.TurnResumed, events.WarmUpAsked, events.Resumed)


def _steps(log: Log) -> Iterator[tuple[State, Event, State]]:
    state = State()
    for event in log:
        before, state = state, reduce(state, event)
        yield before, event, state


def redelivery_changes_nothing(log: Log) -> None:
    """An event that was already seen leaves the state as it is, and tells readers nothing."""
    final = fold(log)
    for _, event, after in _steps(log):
        assert reduce(after, event) == after
        assert advance(final, event) == (final, [])


def folding_in_two_parts_equals_folding_in_one(log: Log) -> None:
    """A fold can stop anywhere, and go on from there, also by way of a snapshot."""
    whole = fold(log)
    for position, (_, _, after) in enumerate(_steps(log), 1):
        assert fold(log[position:], after) == whole
        assert snapshots.thaw(snapshots.freeze(after)) == (after, [])


def emptying_finished_responses_changes_no_later_state(log: Log) -> None:
    """Frames feed only the draft. Without them, all else in every state is as it was."""
    state = State()
    for _, event, after in _steps(log):
        if isinstance(event, events.Received) and after.format1 is None:
            event = evolve(event, frames=())
        state = reduce(state, event)
        assert evolve(state, draft=None, inbound=None) == evolve(after, draft=None, inbound=None)
        assert (state.draft is None) == (after.draft is None)


def pruning_keeps_the_state_and_the_timeline(log: Log) -> None:
    """A pruned log folds, reads and verifies as the whole one does, and is pruned for good."""
    short = [decode(encode(event)) for event in pruned(log)]
    whole = [decode(encode(event)) for event in log]
    assert fold(short) == fold(whole)
    assert list(timeline(short)) == list(timeline(whole))
    assert (divergence := verify(short)) is None, divergence
    assert list(pruned(short)) == short


def events_survive_serialisation(log: Log) -> None:
    """Each record is one line of ASCII, and reads back as the event that it was."""
    for event in log:
        record = encode(event)
        assert record.isascii() and "\n" not in record
        # Compared as JSON, which joins two halves of a surrogate pair that stood side by side.
        assert encode(decode(record)) == record
        assert "\\ud" in record or decode(record) == event


def no_reconnect_after_close_or_a_final_code(log: Log) -> None:
    """After `Stopped`, nothing dials. After a final code, nothing does until the host asks."""
    stopped = refused = False
    for before, event, after in _steps(log):
        if isinstance(event, (events.Resumed, events.Forked)):
            stopped = refused = False
        elif isinstance(event, events.Stopped):
            stopped = True
        elif isinstance(event, _NEW_WISHES):
            refused = False
        elif isinstance(event, events.Closed) and before.connection.hears(event.attempt):
            # A lost warm-up never counts against the turn that waits behind it.
            serving = not before.warming_up and not before.connection.spent
            refused = serving and event.close.code in _FINAL_CODES
        elif isinstance(event, events.TurnEnded) and after.turn.number > before.turn.number:
            refused = False  # queued input is a wish that the host has already made
        if after.target != before.target:
            refused = False  # another provider has refused nothing
        if stopped or refused:
            assert not any(isinstance(command, Dial) for command in decide(after))


def a_failed_attempt_costs_one_retry(log: Log) -> None:
    """However many signals one attempt gives, the retry count grows at most once for it."""
    charged: set[int] = set()
    for before, _, after in _steps(log):
        old, new = before.connection, after.connection
        if new.retries > old.retries:
            assert new.retries == old.retries + 1
            assert new.attempt not in charged
            charged.add(new.attempt)
        assert new.retries <= after.settings.retry.max_retries or new.retries == old.retries


def no_command_is_issued_again_after_its_intent(log: Log) -> None:
    """Once an intent is reduced, `decide` no longer asks for it."""
    for _, _, state in _steps(log):
        for command in decide(state):
            if not isinstance(command, Wake):
                assert command not in decide(reduce(state, stamp(state, command.intent, state.at)))


def every_history_that_is_sent_is_valid(log: Log) -> None:
    """An independent checker accepts the history at each request, with nothing left open."""
    for before, event, _ in _steps(log):
        if isinstance(event, events.RequestSent):
            history = [*before.history, {"role": "user", "content": "."}]
            assert violations(history, before.settings.dialect) == [], json.dumps(history)


def the_log_verifies(log: Log) -> None:
    """Deciding again gives the recorded intents."""
    assert (divergence := verify(log)) is None, divergence


LOG_LAWS = (
    redelivery_changes_nothing,
    folding_in_two_parts_equals_folding_in_one,
    emptying_finished_responses_changes_no_later_state,
    pruning_keeps_the_state_and_the_timeline,
    events_survive_serialisation,
    no_reconnect_after_close_or_a_final_code,
    a_failed_attempt_costs_one_retry,
    no_command_is_issued_again_after_its_intent,
    every_history_that_is_sent_is_valid,
    the_log_verifies,
)
"""Every law in this module."""
