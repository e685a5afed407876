"""Chooses the updates that tell readers what an event has changed."""

from attrs import evolve

from turnfold.engine.events import (
    AttemptFailed,
    CallClosed,
    CallDenied,
    Event,
    HistoryRewritten,
    InputAdded,
    RequestSent,
    ResponseAccepted,
    Summarised,
    ToolFinished,
    ToolProgressed,
    ToolStarted,
    TurnEnded,
    WentBack,
)
from turnfold.engine.policy.outcomes import outcome
from turnfold.engine.state import State
from turnfold.engine.transitions import calls
from turnfold.engine.transitions.receipts import reply_of
from turnfold.engine.updates import (
    CallFinished,
    CallProgress,
    CallStarted,
    CompactionFinished,
    CompactionStarted,
    ConnectionChanged,
    Discard,
    InputPlaced,
    ProviderChanged,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)


def announcements(before: State, event: Event, after: State) -> list[Update]:
    """Returns the updates for an event that holds no frames."""
    updates = _of_event(before, event, after)
    draft = (
        before.draft if before.draft and before.draft.purpose in ("answer", "successor") else None
    )
    if draft and isinstance(event, ResponseAccepted):
        if event.response.text and not draft.said:  # a host that sends no deltas
            updates.append(TextDelta(event.response.text))
        updates.append(ResponseFinished(event.response))
    elif draft and not after.draft and (draft.said or draft.reasoned):
        updates.append(Discard(draft.text))
    if before.connection.status != after.connection.status:
        updates.append(ConnectionChanged(after.connection))
    if before.conversation.inbox:
        waiting = {entry.seq for entry in after.conversation.inbox}
        placed = (entry.seq for entry in before.conversation.inbox if entry.seq not in waiting)
        updates += map(InputPlaced, placed)
    return updates


def _of_event(before: State, event: Event, after: State) -> list[Update]:
    if isinstance(event, TurnEnded):
        # Input that waited may have begun the next turn already.
        return [TurnFinished(outcome(after) or reply_of(before.turn))]
    if isinstance(event, RequestSent) and event.summary:
        return [CompactionStarted()]
    if isinstance(event, Summarised) or (
        isinstance(event, HistoryRewritten) and event.reason == "shortened"
    ):
        return [CompactionFinished(summarised=isinstance(event, Summarised))]
    if isinstance(event, WentBack) or (
        isinstance(event, AttemptFailed) and event.target is not None
    ):
        failure = event.failure if isinstance(event, AttemptFailed) else None
        return [ProviderChanged(after.settings.model, after.settings.url, failure)]
    if isinstance(event, InputAdded) and not after.conversation.inbox:
        return [InputPlaced(event.seq)]
    if isinstance(event, ToolStarted) and (call := calls.find(after, event.key)):
        return [CallStarted(call)]
    if isinstance(event, ToolProgressed) and (call := calls.find(after, event.key)):
        return [CallProgress(call, event.text)] if call.executing else []
    if isinstance(event, (ToolFinished, CallClosed, CallDenied)) and (
        call := calls.find(before, event.key)
    ):
        return [CallFinished(evolve(call, status="finished", result=calls.result_of(event)))]
    return []
