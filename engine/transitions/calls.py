"""The life of a call: what each event does to it, and what it needs next.

pending -> running -> finished
   ^          |-> stopping -> finished        cancelled, but the tool finished all the same
   |          +------+-> unknown              a crash, or the cancellation took effect
   +--------------------- unknown             only if idempotent; else a placeholder
"""

from typing import Any

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.commands import Action, Record, RunTool, StopTool
from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import (
    CallApproved,
    CallClosed,
    CallDenied,
    CloseReason,
    ToolFinished,
    ToolStarted,
    ToolStopped,
    ToolStopping,
)
from turnfold.engine.results import APPROVAL, Result
from turnfold.engine.settings import Gate, Settings
from turnfold.engine.state import Call, Input, State
from turnfold.engine.transitions.conversation import gate_for, revise, settled

_PLACEHOLDERS: dict[CloseReason, str] = {
    "unknown": pairing.UNKNOWN_OUTCOME,
    "not_run": "Error: this call was not run, because the turn was interrupted first.",
    "cut_short": "Error: this call was not run, because the response was cut short inside it.",
    "no_such_tool": "Error: this call was not run, because there is no tool of that name.",
    "timeout": "Error: the tool timed out. Its outcome is unknown: it may have taken effect.",
}


def find(state: State, key: str) -> Call | None:
    """The call with this key, while its block is open or its real result may still come."""
    for call in (*state.conversation.calls, *state.conversation.late_calls):
        if call.key == key:
            return call
    return None


def is_running(state: State, key: str) -> bool:
    """Whether this call's tool has been started, and is still wanted."""
    return (call := find(state, key)) is not None and call.status == "running"


def awaited(call: Call, settings: Settings) -> Gate | None:
    """What the call still needs from the host. A gate holds if it held then or holds now."""
    gate = call.gate or gate_for(call.request, settings)
    if call.result or call.executing or call.skip_reason or (gate == "approval" and call.approved):
        return None
    return gate


def pending(state: State) -> tuple[Call, ...]:
    """The calls that wait for the host, each with the gate that it is at."""
    gates = ((call, awaited(call, state.settings)) for call in state.conversation.calls)
    return tuple(evolve(call, gate=gate) for call, gate in gates if gate)


def result_of(event: ToolFinished | CallClosed | CallDenied) -> Result:
    """The result that this event gives its call."""
    if isinstance(event, ToolFinished):
        return event.result
    if isinstance(event, CallClosed):
        return Result(event.text, is_error=True)
    denial = "Error: this call was not run, because it was denied."
    return Result(f"{denial} {event.reason}".rstrip(), is_error=True)


def _changed(state: State, key: str, **changes: Any) -> State:
    calls = state.conversation.calls
    calls = tuple(evolve(call, **changes) if call.key == key else call for call in calls)
    return revise(state, calls=calls)


def on_started(state: State, event: ToolStarted) -> State:
    """From here on, a crash leaves the outcome unknown."""
    call = find(state, event.key)
    rerun = call is not None and call.status == "unknown"
    return _changed(state, event.key, status="running", started_at=event.at, rerun=rerun)


def on_stopping(state: State, event: ToolStopping) -> State:
    """A blocking tool cannot be cancelled, so the call may yet finish."""
    return _changed(state, event.key, status="stopping")


def on_stopped(state: State, event: ToolStopped) -> State:
    """Nobody knows how far the tool got, unless it never began."""
    call = find(state, event.key)
    if call is None or not call.executing:
        return state
    if event.began or call.rerun:
        return _changed(state, event.key, status="unknown")
    return _changed(state, event.key, status="pending", started_at=None)


def on_approved(state: State, event: CallApproved) -> State:
    """An approval request is answered by the approval itself: the server runs that tool."""
    call = find(state, event.key)
    if call is None or call.result:
        return state
    if call.request.kind == APPROVAL:
        return settled(_changed(state, event.key, status="finished", result=Result("Approved.")))
    return _changed(state, event.key, approved=True)


def on_closed(state: State, event: CallClosed | CallDenied) -> State:
    """A placeholder answers the call."""
    call = find(state, event.key)
    if call is None or call.result:
        return state
    result = result_of(event)
    if call.status != "pending":
        closed = evolve(call, status="finished", result=result)
        state = revise(state, late_calls=(*state.conversation.late_calls, closed))
    return settled(_changed(state, event.key, status="finished", result=result))


def on_finished(state: State, event: ToolFinished) -> State:
    """A real result beats a placeholder, but never rewrites one that is in the history."""
    conversation = state.conversation
    call = find(state, event.key)
    if call is None:
        return state
    if call.result:
        late_calls = tuple(other for other in conversation.late_calls if other.key != event.key)
        if len(late_calls) == len(conversation.late_calls):
            return state
        state = revise(state, late_calls=late_calls)
    if call not in conversation.calls:
        state = revise(state, inbox=(*conversation.inbox, _note(state, call, event)))
    return settled(_changed(state, event.key, status="finished", result=event.result))


def _note(state: State, call: Call, event: ToolFinished) -> Input:
    result = event.result
    text = (
        f"[Tool output, not a message from the user] Call {call.request.id} to {call.name}, "
        f"whose outcome was unknown, has now finished:\n{result.text}"
    )
    content = dialect_named(state.settings.dialect).parts(text, result)
    return Input(event.seq, ({"role": "user", "content": content},), "note")


def deadline(call: Call, settings: Settings) -> float | None:
    """When a running call times out."""
    tool = settings.tool(call.name) if call.executing else None
    if tool is None or tool.timeout is None or call.started_at is None:
        return None
    return call.started_at + tool.timeout


def next_action(state: State, call: Call) -> Action | None:
    """What to do about one call now, if anything."""
    if call.result:
        return None
    if state.turn.status != "running":
        return StopTool(ToolStopping(call.key)) if call.status == "running" else None
    if call.skip_reason:
        return Record(_placeholder(call, call.skip_reason))
    if call.executing:
        due = deadline(call, state.settings)
        return StopTool(_placeholder(call, "timeout")) if due and state.at >= due else None
    if state.turn.failure:
        return None
    tool = state.settings.tool(call.name)
    if call.status == "unknown" and not (tool and tool.idempotent):
        return Record(_placeholder(call, "unknown"))
    if awaited(call, state.settings):
        return None
    if tool is None:
        return Record(_placeholder(call, "no_such_tool"))
    return RunTool(ToolStarted(call.key), call)


def _placeholder(call: Call, reason: CloseReason) -> CallClosed:
    return CallClosed(call.key, reason, _PLACEHOLDERS[reason])
