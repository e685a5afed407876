"""The table of transitions: for each kind of event, the function that applies it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from turnfold.engine import events
from turnfold.engine.dialects.reading.signals import Reader
from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event
from turnfold.engine.state import State
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions import (
    calls,
    embedded,
    frames,
    links,
    providers,
    questions,
    responses,
    turns,
)
from turnfold.engine.updates import Update

Step: TypeAlias = tuple[Event, State, list[Update]]
"""An event, the state after it, and the updates that tell a reader of the change."""

_TRANSITIONS: dict[type[Event], Callable[[State, Any], State]] = {
    # Facts
    events.Started: turns.on_started,
    events.Resumed: turns.on_resumed,
    events.Forked: turns.on_forked,
    events.Stopped: turns.on_stopped,
    events.Woke: lambda state, event: state,
    events.Pruned: lambda state, event: state,
    events.Configured: turns.on_configured,
    events.Imported: turns.on_imported,
    events.Compacted: turns.on_compacted,
    events.InputAdded: turns.on_input,
    events.TurnResumed: turns.on_turn_resumed,
    events.Cancelled: turns.on_cancelled,
    events.StopAsked: turns.on_stop_asked,
    events.WarmUpAsked: turns.on_warm_up_asked,
    events.CallApproved: calls.on_approved,
    events.CallDenied: calls.on_denied,
    events.Consulted: questions.on_consulted,
    events.RequestMade: embedded.on_request_made,
    events.CallClaimed: embedded.on_call_claimed,
    events.ResponseBegan: lambda state, event: state,
    events.Opened: links.on_opened,
    events.Closed: links.on_closed,
    events.CallChecked: calls.on_checked,
    events.ToolBegan: calls.on_began,
    events.ToolProgressed: lambda state, event: state,
    events.ToolFinished: calls.on_finished,
    events.ToolStopped: calls.on_stopped,
    # Intents
    events.Dialing: links.on_dialing,
    events.HungUp: links.on_hung_up,
    events.RequestSent: responses.on_request_sent,
    events.SteerSent: responses.on_steer_sent,
    events.CheckStarted: calls.on_check_started,
    events.ToolStarted: calls.on_started,
    events.ToolStopping: calls.on_stopping,
    events.CallClosed: calls.on_closed,
    events.Consulting: questions.on_consulting,
    events.TurnEnded: turns.on_turn_ended,
    # Conclusions
    events.ResponseAccepted: responses.on_response_accepted,
    events.AttemptFailed: links.on_attempt_failed,
    events.SteerAnswered: responses.on_steer_answered,
    events.ResultsAdded: calls.on_results_added,
    events.LateResultNoted: calls.on_late_result_noted,
    events.HistoryRewritten: responses.on_history_rewritten,
    events.ProbeAnswered: responses.on_probe_answered,
    events.SearchEnded: responses.on_search_ended,
    events.Summarised: responses.on_summarised,
    events.ReplyRejected: questions.on_reply_rejected,
    events.WentBack: providers.on_went_back,
    events.HistoryTranslated: providers.on_history_translated,
}
_ACTIVITY = events.DURABLE | {events.Started, events.TurnResumed}


def apply(
    state: State, event: Event, reader: Callable[[str], Reader], updates: list[Update]
) -> State:
    """Returns the state after `event`, and adds to `updates` what any frames say.

    `reader` gives the reader for a dialect's name, and is asked only if there are frames.
    """
    if type(event) is events.Received:
        return _receive(state, event, reader, updates)
    active = (
        (event.seq, event.at) if type(event) in _ACTIVITY else (state.active_seq, state.active_at)
    )
    try:
        state = evolve(state, seq=event.seq, at=event.at, active_seq=active[0], active_at=active[1])
        state = _TRANSITIONS[type(event)](state, event)
    except LogDamaged as error:
        name = type(event).__name__
        raise LogDamaged(f"event {event.seq}, {name}, does not fit the log: {error}") from None
    if state.inbound and state.inbound.signal is None:
        unread = state.inbound.unread
        return frames.read(state, event, unread, reader(state.settings.dialect), updates)
    return state


def _receive(
    state: State, event: events.Received, reader: Callable[[str], Reader], updates: list[Update]
) -> State:
    connection, inbound = state.connection, state.inbound
    if connection.status == "open" and connection.hears(event.attempt):
        if inbound is None:
            return frames.read(state, event, event.frames, reader(state.settings.dialect), updates)
        inbound = evolve(inbound, unread=inbound.unread + event.frames)
    return evolve(state, seq=event.seq, at=event.at, inbound=inbound)
