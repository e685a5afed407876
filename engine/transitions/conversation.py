"""How results, input and whole histories take their place in the conversation."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.names import own_name
from turnfold.engine.history.items import History, Item
from turnfold.engine.results import APPROVAL, Result, ToolCall
from turnfold.engine.settings import Gate, Settings
from turnfold.engine.state import Call, Conversation, Input, State

_WITHHELD = Result(
    "Error: the tool ran, but the provider rejected its result, so it is not shown.", is_error=True
)


def revise(state: State, **changes: Any) -> State:
    """Returns `state` with these changes to its conversation."""
    return evolve(state, conversation=evolve(state.conversation, **changes))


def open_calls(state: State, requests: Sequence[ToolCall]) -> tuple[Call, ...]:
    """Calls for the response that is finishing now, keyed by its event and their position."""
    conversation = state.conversation
    prefix = f"{conversation.uid}-{state.seq}-{conversation.responses}"
    requests = [evolve(call, name=own_name(call.name, state.settings)) for call in requests]
    return tuple(
        Call(f"{prefix}-{position}", request, gate=gate_for(request, state.settings))
        for position, request in enumerate(requests)
    )


def gate_for(request: ToolCall, settings: Settings) -> Gate | None:
    """What the host must give for such a call."""
    if request.kind == APPROVAL:
        return "approval"
    if tool := settings.tool(request.name):
        return tool.gate
    return dialect_named(settings.dialect).gate(request, settings.hosted_tools)


def restaged(state: State, stage: Literal["queued", "steer_accepted"]) -> tuple[Input, ...]:
    """The inbox, with any steer that the server may hold moved to `stage`."""
    inbox = state.conversation.inbox
    return tuple(evolve(entry, stage=stage) if entry.with_server else entry for entry in inbox)


def settled(state: State) -> State:
    """Move into the history whatever may now enter it: results first, then waiting input."""
    conversation = state.conversation
    if conversation.calls:
        if any(call.result is None for call in conversation.calls):
            return state
        state = evolve(state, conversation=_with_results(conversation, state.settings))
    if not conversation.inbox or not _takes_input(state):
        return state
    items = [item for entry in conversation.inbox for item in entry.items]
    return revise(state, history=state.history.plus(items), inbox=())


def _takes_input(state: State) -> bool:
    turn = state.turn
    return (
        turn.status == "running"
        and turn.reply_due
        and state.draft is None
        and not (turn.response and turn.response.status == "continued")
        and not any(entry.with_server for entry in state.conversation.inbox)
    )


def _with_results(conversation: Conversation, settings: Settings) -> Conversation:
    results = [(call.request, call.result) for call in conversation.calls if call.result]
    history = conversation.history.plus(dialect_named(settings.dialect).answer(results))
    if conversation.half_answered:
        mended = pairing.repair(list(history), settings.dialect).messages
        return evolve(_starting_from(conversation, mended), calls=(), half_answered=False)
    return evolve(conversation, history=history, calls=(), input_from=len(history))


def _starting_from(conversation: Conversation, items: Sequence[Item]) -> Conversation:
    return evolve(
        conversation,
        history=History().plus(items),
        chain=None,
        results_from=len(items),
        input_from=len(items),
    )


def from_elsewhere(call: Call) -> Call:
    """An open call that may have run in another session runs here only if the host asks."""
    return (
        call
        if call.result
        else evolve(call, status="unknown", skip_reason=call.skip_reason or "unknown")
    )


def adopted(state: State, items: Sequence[Item]) -> State:
    """`items` are the whole history now. Their open calls may have run elsewhere."""
    requests = pairing.pending_calls(list(items), state.settings.dialect)
    calls = tuple(map(from_elsewhere, open_calls(state, requests)))
    conversation = _starting_from(state.conversation, items)
    return evolve(state, conversation=evolve(conversation, calls=calls, half_answered=bool(calls)))


def rewritten(state: State, rewrite: Callable[[list[Item]], list[Item]]) -> State:
    """The history after a rewrite that a provider's rejection has forced."""
    conversation = state.conversation
    items = rewrite(list(conversation.history))
    # Such rewrites change what the model said, which lies before the unaccepted end.
    shift = len(items) - len(conversation.history)
    return revise(
        state,
        history=History().plus(items),
        chain=None,
        results_from=max(conversation.results_from + shift, 0),
        input_from=max(conversation.input_from + shift, 0),
    )


def repaired(state: State) -> State:
    """The history after offline repair."""
    return rewritten(state, lambda items: pairing.repair(items, state.settings.dialect).messages)


def withdrawn(state: State) -> State:
    """Take out what the provider has just rejected, or it would reject every later request.

    Input is the first suspect. Results go too if there was no input, or if taking it out failed.
    """
    conversation, dialect = state.conversation, state.settings.dialect
    items = conversation.history[: conversation.input_from]
    if len(items) == len(conversation.history) or conversation.rejections:
        accepted = items[: conversation.results_from]
        if len(accepted) < len(items):
            withheld = [(call, _WITHHELD) for call in pairing.pending_calls(accepted, dialect)]
            items = accepted + dialect_named(dialect).answer(withheld) if withheld else items
    return revise(
        state,
        history=History().plus(items),
        chain=None,
        input_from=len(items),
        rejections=conversation.rejections + 1,
    )
