"""Decides what each tool call needs next, and how results enter the history."""

from collections.abc import Iterable, Sequence

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.commands import Action, CheckCall, Record, RunTool, StopTool
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.writing.names import own_name
from turnfold.engine.events import (
    CallClosed,
    CheckStarted,
    CloseReason,
    LateResultNoted,
    NewCall,
    ResultsAdded,
    ToolStarted,
    ToolStopping,
)
from turnfold.engine.history.edits import appending, edit_between
from turnfold.engine.history.references import referring
from turnfold.engine.policy.context import cutting
from turnfold.engine.results import APPROVAL, ToolCall, held_by
from turnfold.engine.settings import Gate, Settings
from turnfold.engine.state import Call, State

MAX_CONCURRENT = 128
"""How many calls of one session may run at a time."""

MAX_CRASHES = 3
"""How many writers may die while a call is running before it is given up."""

_PLACEHOLDERS: dict[CloseReason, str] = {
    "unknown": pairing.UNKNOWN_OUTCOME,
    "not_run": "Error: this call was not run, because the turn was interrupted first.",
    "cut_short": "Error: this call was not run, because the response was cut short inside it.",
    "no_such_tool": "Error: this call was not run, because there is no tool of that name.",
    "timeout": "Error: the tool timed out. Its outcome is unknown: it may have taken effect.",
    "crashed": f"Error: the program crashed {MAX_CRASHES} times while this call was running, so it "
    "was given up. Its outcome is unknown: it may have taken effect.",
}


def new_calls(requests: Iterable[ToolCall], settings: Settings, prefix: str) -> list[NewCall]:
    """Returns the model's calls as they enter the session, with keys, gates and our names."""
    named = (evolve(request, name=own_name(request.name, settings)) for request in requests)
    return [
        NewCall(
            f"{prefix}-{position}",
            request,
            gate_for(request, settings),
            unchecked=request.kind != APPROVAL and _check(request, settings) is not None,
        )
        for position, request in enumerate(named)
    ]


def gate_for(request: ToolCall, settings: Settings) -> Gate | None:
    """Says what the host must give for such a call."""
    if request.kind == APPROVAL:
        return "approval"
    if request.toolset:  # even if a function of the host's has the same name
        return "result"
    if tool := settings.tool(request.name):
        return tool.gate
    return dialect_named(settings.dialect).gate(request, settings.hosted_tools)


def awaited(call: Call, settings: Settings) -> Gate | None:
    """Says what the call still needs from the host, by its settings then or by those now."""
    if call.result or call.executing or call.skip_reason or call.unchecked:
        return None
    gate = call.gate or gate_for(call.request, settings)
    waived = call.check == "waived" and _check(call.request, settings) == "approval"
    return None if gate == "approval" and (call.approved or waived) else gate


def pending(state: State) -> tuple[Call, ...]:
    """Returns the calls that wait for the host, each with the gate that it is at."""
    gates = ((call, awaited(call, state.settings)) for call in state.conversation.calls)
    return tuple(evolve(call, gate=gate) for call, gate in gates if gate)


def deadline(call: Call, settings: Settings) -> float | None:
    """Returns the time at which a running call times out."""
    tool = settings.tool(call.name) if call.executing else None
    if tool is None or tool.timeout is None:
        return None
    since = call.began_at if tool.reports_beginning else call.started_at
    return None if since is None else since + tool.timeout


def next_action(state: State) -> Action | None:
    """Returns what to do about the open calls now, if anything.

    All are checked first, so that a pause can list all that wait. Then they run in order.
    """
    calls = state.conversation.calls
    for call in calls.executing:
        if action := _while_executing(state, call):
            return action
    if state.turn.status != "running" or (call_due := calls.next_up) is None:
        return None
    if call_due.skip_reason:
        return Record(_placeholder(call_due, call_due.skip_reason))
    if state.turn.failure:
        return None
    if unchecked := calls.next_unchecked:
        return (
            CheckCall(CheckStarted(unchecked.key), unchecked) if unchecked.check == "due" else None
        )
    return _in_its_turn(call_due, calls.executing, state.settings)


def is_busy(state: State) -> bool:
    """Says whether the host is running or checking a call."""
    calls = state.conversation.calls
    unchecked = calls.next_unchecked
    return bool(calls.executing) or (unchecked is not None and unchecked.check == "running")


def _while_executing(state: State, call: Call) -> Action | None:
    if state.turn.status != "running":
        return StopTool(ToolStopping(call.key)) if call.status == "running" else None
    if call.skip_reason:
        return Record(_placeholder(call, call.skip_reason))
    due = deadline(call, state.settings)
    return StopTool(_placeholder(call, "timeout")) if due and state.at >= due else None


def instead_of_rerun(call: Call, *, idempotent: bool) -> Record | None:
    """Returns the placeholder for a call that was cut off, unless it may run again."""
    if call.status == "unknown" and not idempotent:
        return Record(_placeholder(call, "unknown"))
    return Record(_placeholder(call, "crashed")) if call.crashes >= MAX_CRASHES else None


def _in_its_turn(call: Call, executing: Sequence[Call], settings: Settings) -> Action | None:
    """Returns what to do about the first call that has not started."""
    tool = settings.tool(call.name)
    if closed := instead_of_rerun(call, idempotent=bool(tool and tool.idempotent)):
        return closed
    if awaited(call, settings):
        return None
    if tool is None:
        return Record(_placeholder(call, "no_such_tool"))
    if executing:
        other = settings.tool(executing[0].name)  # if that is concurrent, so are the rest
        if not (tool.concurrent and other and other.concurrent) or len(executing) >= MAX_CONCURRENT:
            return None
    return RunTool(ToolStarted(call.key), call)


def closing(call: Call) -> Action:
    """Returns what gives a call of a stopped turn its placeholder, and cancels its tool."""
    intent = _placeholder(call, call.skip_reason or "unknown")
    return StopTool(intent) if call.status == "running" else Record(intent)


def conclude_results(state: State) -> ResultsAdded | LateResultNoted | None:
    """Returns the conclusion that hands results to the model, once they are ready."""
    conversation = state.conversation
    if conversation.untold:
        return _note(state, conversation.untold[0])
    if not conversation.calls or conversation.calls.executing or conversation.calls.next_up:
        return None
    results = [(call.request, call.result) for call in conversation.calls if call.result]
    dialect = dialect_named(state.settings.dialect)
    items = dialect.answer(cutting.fitted(state, results))
    if conversation.needs_repair:
        repaired = pairing.repair([*state.history, *items], dialect.name).messages
        edit = edit_between(state.history, repaired)
    else:
        edit = appending(state.history, items)
    return ResultsAdded(referring(edit, held_by(result for _, result in results)))


def _note(state: State, call: Call) -> LateResultNoted:
    assert call.result
    text = (
        f"[Tool output, not a message from the user] Call {call.request.id} to {call.name}, "
        f"whose outcome was unknown, has now finished:\n{call.result.text}"
    )
    content = dialect_named(state.settings.dialect).parts(text, call.result)
    items = ({"role": "user", "content": content},)
    return LateResultNoted(call.key, referring(items, held_by([call.result])))


def _check(request: ToolCall, settings: Settings) -> str | None:
    tool = settings.tool(request.name)
    return tool.check if tool else None


def _placeholder(call: Call, reason: CloseReason) -> CallClosed:
    return CallClosed(call.key, reason, _PLACEHOLDERS[reason])
