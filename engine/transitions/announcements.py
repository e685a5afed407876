"""Turns a change of state into updates for readers."""

from attrs import evolve

from turnfold.engine.events import (
    CallClosed,
    CallDenied,
    Event,
    InputAdded,
    ToolFinished,
    ToolStarted,
    TurnEnded,
)
from turnfold.engine.results import Failure
from turnfold.engine.state import State
from turnfold.engine.transitions import calls
from turnfold.engine.transitions.turns import STEP_LIMIT
from turnfold.engine.updates import (
    CallFinished,
    CallStarted,
    ConnectionChanged,
    Discard,
    InputPlaced,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)


def changes(before: State, after: State) -> list[Update]:
    """The updates that show in the two states alone."""
    updates: list[Update] = []
    draft, response = None if before.warming_up else before.draft, after.turn.response
    if draft and response and after.conversation.responses > before.conversation.responses:
        if response.text and not draft.said:  # a host that sends no deltas
            updates.append(TextDelta(response.text))
        updates.append(ResponseFinished(response))
    elif draft and not after.draft and (draft.said or draft.reasoned):
        updates.append(Discard(draft.text))
    if before.connection.status != after.connection.status:
        updates.append(ConnectionChanged(after.connection))
    if before.conversation.inbox:
        waiting = {entry.seq for entry in after.conversation.inbox}
        placed = (entry.seq for entry in before.conversation.inbox if entry.seq not in waiting)
        updates += map(InputPlaced, placed)
    return updates


def announcements(before: State, event: Event, after: State) -> list[Update]:
    """The updates that the event itself makes."""
    if isinstance(event, TurnEnded):
        return [TurnFinished(_outcome(before, event))]
    if isinstance(event, InputAdded) and not after.conversation.inbox:
        return [InputPlaced(event.seq)]
    if isinstance(event, ToolStarted) and (call := calls.find(after, event.key)):
        return [CallStarted(call)]
    if isinstance(event, (ToolFinished, CallClosed, CallDenied)) and (
        call := calls.find(before, event.key)
    ):
        return [CallFinished(evolve(call, status="finished", result=calls.result_of(event)))]
    return []


def _outcome(state: State, event: TurnEnded) -> Reply | Failure:
    turn = state.turn
    if event.status == "failed":
        return turn.failure or STEP_LIMIT
    text, reason = (turn.response.text, turn.response.reason) if turn.response else ("", None)
    return Reply(text, event.status, reason, turn.usage, calls.pending(state))
