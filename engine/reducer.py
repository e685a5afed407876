"""The fold: what is true after each event."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from attrs import evolve

from turnfold.engine import events
from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event
from turnfold.engine.policy import recovery, requests
from turnfold.engine.state import State
from turnfold.engine.transitions import announcements, calls, turns
from turnfold.engine.transitions.frames import receive
from turnfold.engine.updates import Update

E = TypeVar("E", bound=Event)

_LONGEST_RUN = 128


class Position(Protocol):
    """A place in a log."""

    @property
    def seq(self) -> int:
        """The number of the last event."""

    @property
    def at(self) -> float:
        """Its time."""


def stamp(state: Position, event: E, at: float) -> E:
    """Make `event` the next one after `state`. Time in a log never runs backwards."""
    return evolve(event, seq=state.seq + 1, at=max(at, state.at))


def reduce(state: State, event: Event) -> State:
    """The state after `event`. One that was already seen changes nothing; a gap is an error."""
    if event.seq != state.seq + 1:
        return _out_of_turn(state, event)
    if type(event) is events.Received:
        return receive(state, (event,))
    return _TRANSITIONS[type(event)](evolve(state, seq=event.seq, at=event.at), event)


def advance(state: State, event: Event) -> tuple[State, list[Update]]:
    """Like `reduce`, with the updates that tell a reader of the change."""
    if event.seq != state.seq + 1:
        return _out_of_turn(state, event), []
    if type(event) is events.Received:
        updates: list[Update] = []
        return receive(state, (event,), updates), updates
    after = reduce(state, event)
    return after, announcements.announcements(state, event, after) + announcements.changes(
        state, after
    )


def fold(log: Iterable[Event], state: State | None = None) -> State:
    """The state after all of `log`, from the beginning or from `state`."""
    state = state or State()
    run: list[events.Received] = []  # reduced together, which builds one state and not many
    for event in log:
        if run:
            last = run[-1]
            is_next = event.seq == last.seq + 1 and len(run) < _LONGEST_RUN
            if is_next and type(event) is events.Received and event.attempt == last.attempt:
                run.append(event)
                continue
            state, run = receive(state, run), []
        if type(event) is events.Received and event.seq == state.seq + 1:
            run.append(event)
        else:
            state = reduce(state, event)
    return receive(state, run) if run else state


def _out_of_turn(state: State, event: Event) -> State:
    if not 0 < event.seq <= state.seq:
        raise LogDamaged(f"event {event.seq} cannot follow event {state.seq}")
    return state


def _on_dialing(state: State, event: events.Dialing) -> State:
    return evolve(state, connection=state.connection.dialing(event))


def _on_opened(state: State, event: events.Opened) -> State:
    if not state.connection.awaits(event.attempt):
        return state
    return evolve(state, connection=state.connection.opened(event.at))


_TRANSITIONS: dict[type[Event], Callable[[State, Any], State]] = {
    events.Started: turns.on_started,
    events.Resumed: turns.on_resumed,
    events.Forked: turns.on_forked,
    events.Stopped: turns.on_stopped,
    events.Woke: lambda state, event: state,
    events.Configured: turns.on_configured,
    events.Imported: turns.on_imported,
    events.Compacted: turns.on_compacted,
    events.InputAdded: turns.on_input,
    events.TurnResumed: turns.on_turn_resumed,
    events.Cancelled: turns.on_cancelled,
    events.WarmUpAsked: turns.on_warm_up_asked,
    events.TurnEnded: turns.on_turn_ended,
    events.Dialing: _on_dialing,
    events.Opened: _on_opened,
    events.Closed: recovery.on_closed,
    events.HungUp: recovery.on_hung_up,
    events.RequestSent: requests.on_request_sent,
    events.SteerSent: requests.on_steer_sent,
    events.ToolStarted: calls.on_started,
    events.ToolStopping: calls.on_stopping,
    events.ToolStopped: calls.on_stopped,
    events.ToolFinished: calls.on_finished,
    events.CallApproved: calls.on_approved,
    events.CallDenied: calls.on_closed,
    events.CallClosed: calls.on_closed,
}
