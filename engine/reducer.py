"""The fold: what is true after each event.

Theory of operation
-------------------

A session is a log, and its state is what `reduce` makes of that log, one event at a time. Nothing
else changes a state. `decide` looks at a state and says what should happen next, and whatever it
says is logged and reduced before it is done. So there are three kinds of event:

    fact         something happened outside: input, frames, a close, a tool's result
    intent       we are about to dial, send, hang up, or run a tool
    conclusion   this is what the facts came to: a response, a failure, a new history

The state is three small machines side by side: the connection, the turn, and each open call. Their
transitions are in `transitions/table.py`. They are bookkeeping, and make no judgement.

Judging is the job of `decide`, and it happens once. Frames feed only the draft of the response in
flight. When one says that the response has ended or failed, reading stops and the frame waits in
`state.inbound`. `decide` then gives a conclusion, which holds the items, calls and usage, or the
remedy and the wait. The history and all that can be counted follow from conclusions alone. That is
why a later release may read frames better, and an old log still folds to what really happened.

A fact that comes too late, such as the close of a link that was replaced, changes nothing. An
intent or conclusion that does not fit the state cannot be ours, and raises `LogDamaged`.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event, Received, RequestSent, Resumed, TurnEnded
from turnfold.engine.log import format1
from turnfold.engine.policy.announcements import announcements
from turnfold.engine.state import State
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.table import Step, apply
from turnfold.engine.updates import Update

E = TypeVar("E", bound=Event)

# After one of these, nothing is left in the state of the frames before it.
_FRESH_STARTS = (RequestSent, TurnEnded, Resumed)


class Position(Protocol):
    """A place in a log."""

    @property
    def seq(self) -> int:
        """The number of the last event."""

    @property
    def at(self) -> float:
        """Its time."""


def stamp(state: Position, event: E, at: float) -> E:
    """Makes `event` the next one after `state`. Time in a log never runs backwards."""
    return evolve(event, seq=state.seq + 1, at=max(at, state.at))


def reduce(state: State, event: Event) -> State:
    """Returns the state after `event`. One that was seen changes nothing, and a gap is an error."""
    applied = _applied(state, event)
    return applied[-1][1] if applied else state


def advance(state: State, event: Event) -> tuple[State, list[Update]]:
    """Returns the state after `event`, and the updates that tell a reader of the change."""
    updates: list[Update] = []
    after = state
    for step in steps(state, event):
        after, updates = step[1], updates + step[2]
    return after, updates


def steps(state: State, event: Event) -> Iterator[Step]:
    """Yields the step of `event`, and one for each conclusion that its format leaves implied."""
    for applied, after, deltas in _applied(state, event):
        is_frames = type(applied) is Received
        yield applied, after, deltas if is_frames else announcements(state, applied, after) + deltas
        state = after


def fold(log: Iterable[Event], state: State | None = None) -> State:
    """Returns the state after all of `log`, from the beginning or from `state`.

    Only the frames of the last response can show in that state, so no others are read.
    """
    state = state or State()
    waiting: list[Event] = []
    latest = state.seq
    for event in log:
        if type(event) in _FRESH_STARTS and event.seq > latest:
            state, waiting = _skimmed(state, waiting), []
        waiting.append(event)
        latest = max(latest, event.seq)
    for event in waiting:
        state = reduce(state, event)
    return state


def _skimmed(state: State, events: Iterable[Event]) -> State:
    """Reduces events without reading their frames."""
    seq = state.seq
    for event in events:
        if type(event) is Received and event.follows == seq and not format1.applies(state, event):
            seq = event.seq
        else:
            state = reduce(state if seq == state.seq else evolve(state, seq=seq), event)
            seq = state.seq
    return state if seq == state.seq else evolve(state, seq=seq)


def _applied(state: State, event: Event) -> list[Step]:
    if event.follows != state.seq:
        if not 0 < event.seq <= state.seq:
            raise LogDamaged(f"event {event.seq} cannot follow event {state.seq}")
        return []
    if format1.applies(state, event):
        return format1.steps(state, event)
    deltas: list[Update] = []
    return [(event, apply(state, event, dialect_named, deltas), deltas)]
