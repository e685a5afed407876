"""What each event does to a tool call.

pending -> running -> finished
   ^          |-> stopping -> finished        cancelled, but the tool finished all the same
   |          +------+-> unknown              a crash, or the cancellation took effect
   +--------------------- unknown             only if idempotent; else a placeholder
"""

from typing import Any

from turnfold.engine.events import (
    CallApproved,
    CallChecked,
    CallClosed,
    CallDenied,
    CheckStarted,
    LateResultNoted,
    ResultsAdded,
    ToolBegan,
    ToolFinished,
    ToolStarted,
    ToolStopped,
    ToolStopping,
)
from turnfold.engine.history.edits import edited
from turnfold.engine.history.references import resolved
from turnfold.engine.results import APPROVAL, Result, held_by
from turnfold.engine.state import Call, Input, State
from turnfold.engine.state.calls import calls_of
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import require, revise, with_input_placed


def find(state: State, key: str) -> Call | None:
    """Returns the call with this key, while it is open or its real result may still come."""
    late = (call for call in state.conversation.late_calls if call.key == key)
    return state.conversation.calls.get(key) or next(late, None)


def is_running(state: State, key: str) -> bool:
    """Says whether this call's tool has been started, and is still wanted."""
    return (call := find(state, key)) is not None and call.status == "running"


def result_of(event: ToolFinished | CallClosed | CallDenied) -> Result:
    """Returns the result that this event gives its call."""
    if isinstance(event, ToolFinished):
        return event.result
    if isinstance(event, CallClosed):
        return Result(event.text, is_error=True)
    denial = "Error: this call was not run, because it was denied."
    return Result(f"{denial} {event.reason}".rstrip(), is_error=True)


def on_check_started(state: State, event: CheckStarted) -> State:
    """Notes that the host is checking the call."""
    require(_unanswered(state, event.key).check == "due", f"call {event.key} needs no check")
    return _changed(state, event.key, check="running")


def on_checked(state: State, event: CallChecked) -> State:
    """Leaves the call at its gate, unless the check has waived its approval."""
    call = state.conversation.calls.get(event.key)
    if call is None or not call.unchecked:
        return state
    if event.waived and call.gate == "approval":
        return _changed(state, event.key, check="waived", gate=None)
    return _changed(state, event.key, check=None)


def without_running_check(state: State) -> State:
    """Makes a check that was cut off due again. Checks have no effects, so they may repeat."""
    call = state.conversation.calls.next_unchecked
    return _changed(state, call.key, check="due") if call else state


def on_started(state: State, event: ToolStarted) -> State:
    """Marks the call as running. From here on, a crash leaves its outcome unknown."""
    call = _unanswered(state, event.key)
    require(not call.executing, f"call {event.key} is running already")
    rerun = call.status == "unknown"
    return _changed(
        state, event.key, status="running", started_at=event.at, began_at=None, rerun=rerun
    )


def on_began(state: State, event: ToolBegan) -> State:
    """Notes the time from which the tool's timeout counts."""
    call = state.conversation.calls.get(event.key)
    return _changed(state, event.key, began_at=event.at) if call and call.executing else state


def on_stopping(state: State, event: ToolStopping) -> State:
    """Marks the call as being cancelled. A plain function cannot be, so it may yet finish."""
    require(_unanswered(state, event.key).executing, f"call {event.key} is not running")
    return _changed(state, event.key, status="stopping")


def on_stopped(state: State, event: ToolStopped) -> State:
    """Marks the outcome as unknown, unless the tool never began."""
    call = find(state, event.key)
    if call is None or not call.executing:
        return state
    if event.began or call.rerun:
        return _changed(state, event.key, status="unknown")
    return _changed(state, event.key, status="pending", started_at=None)


def on_approved(state: State, event: CallApproved) -> State:
    """Lets the call run. If the server runs it, the approval is the call's result."""
    call = find(state, event.key)
    if call is None or call.result:
        return state
    if call.request.kind == APPROVAL:
        return _changed(state, event.key, status="finished", result=Result("Approved."))
    return _changed(state, event.key, approved=True)


def on_denied(state: State, event: CallDenied) -> State:
    """Answers the call with the denial, unless it has a result."""
    call = find(state, event.key)
    return state if call is None or call.result else on_closed(state, event)


def on_closed(state: State, event: CallClosed | CallDenied) -> State:
    """Answers the call with a placeholder. If it may have run, its real result may still come."""
    call, result = _unanswered(state, event.key), result_of(event)
    if call.status != "pending":
        closed = evolve(call, status="finished", result=result)
        state = revise(state, late_calls=(*state.conversation.late_calls, closed))
    return _changed(state, event.key, status="finished", result=result)


def on_finished(state: State, event: ToolFinished) -> State:
    """Gives the call its result. That replaces a placeholder, unless the history has it already."""
    conversation = state.conversation
    call = find(state, event.key)
    if call is None:
        return state
    if call.result:
        late_calls = tuple(other for other in conversation.late_calls if other.key != event.key)
        if len(late_calls) == len(conversation.late_calls):
            return state
        state = revise(state, late_calls=late_calls)
        if not conversation.calls.get(event.key):
            return revise(state, untold=(*conversation.untold, evolve(call, result=event.result)))
    return _changed(state, event.key, status="finished", result=event.result)


def on_results_added(state: State, event: ResultsAdded) -> State:
    """Closes the calls, and lets input that has waited behind them follow their results."""
    conversation = state.conversation
    results = [call.result for call in conversation.calls if call.result]
    require(results and len(results) == len(conversation.calls), "a call has no result yet")
    history = edited(state.history, resolved(event.history, held_by(results)))
    state = revise(
        state,
        history=history,
        calls=calls_of(()),
        input_from=len(history),
        chain=None if conversation.needs_repair else conversation.chain,
        needs_repair=False,
    )
    return with_input_placed(state)


def on_late_result_noted(state: State, event: LateResultNoted) -> State:
    """Queues the note, which goes with the next request and starts no turn by itself."""
    untold = state.conversation.untold
    require(untold and untold[0].key == event.key, f"call {event.key} has no late result")
    items = resolved(event.items, held_by(filter(None, [untold[0].result])))
    inbox = (*state.conversation.inbox, Input(event.seq, items, "note"))
    return with_input_placed(revise(state, untold=untold[1:], inbox=inbox))


def _unanswered(state: State, key: str) -> Call:
    call = find(state, key)
    require(call and not call.result, f"no open call has the key {key}")
    assert call
    return call


def _changed(state: State, key: str, **changes: Any) -> State:
    calls = state.conversation.calls
    return revise(state, calls=calls.replaced(evolve(calls[calls.positions[key]], **changes)))
