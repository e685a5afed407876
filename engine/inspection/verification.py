"""Checks a log by deciding again at each event."""

from collections import deque
from collections.abc import Iterable

from attrs import asdict, evolve, filters, frozen

from turnfold.engine.commands import Wake
from turnfold.engine.decisions import decide
from turnfold.engine.errors import TranscriptError
from turnfold.engine.events import Event, Forked, Intent, Resumed
from turnfold.engine.inspection.invariants import Invariants
from turnfold.engine.reducer import reduce, stamp
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state import State


@frozen
class Divergence:
    """The first place where a log is not what the engine would have written."""

    seq: int
    message: str

    def __str__(self) -> str:
        return f"event {self.seq}: {self.message}"


def verify(events: Iterable[Event], *, retry: RetryPolicy | None = None) -> Divergence | None:
    """Returns the first divergence in a whole log, or `None` if there is none.

    Each intent must be the one that `decide` gives, none that is due may be missing, and the
    invariants must hold. With `retry`, the first thing that this policy would have done
    differently is a divergence too.
    """
    state, invariants = State(), Invariants()
    due: deque[Intent] = deque()
    for event in events:
        try:
            message = invariants.broken_by(state, event) or _undecided(state, event, due)
            if message:
                return Divergence(state.seq + 1, message)
            before, state = state, reduce(state, event)
        except TranscriptError as error:
            return Divergence(event.seq, f"the history is unreadable: {error}")
        if retry and (message := _otherwise(before, event, state, retry)):
            return Divergence(event.seq, message)
    return None


def _undecided(state: State, event: Event, due: deque[Intent]) -> str | None:
    """Says how `event` departs from the decisions. `due` holds those that have yet to come."""
    if isinstance(event, (Resumed, Forked)):  # a crash or a fork can cut a batch anywhere
        due.clear()
        return None
    if not due:
        due += (command.intent for command in decide(state) if not isinstance(command, Wake))
    if not due:
        unasked = isinstance(event, Intent)
        return f"the log has {_spelled(event)}, but nothing is due" if unasked else None
    decided = stamp(state, due.popleft(), state.at)
    if evolve(event, at=state.at) != decided:
        return f"the log has {_spelled(event)}, but the engine decides {_spelled(decided)}"
    if event != decided:
        return f"{_spelled(event)} was due at {state.at}, but the log has it at {event.at}"
    return None


def _spelled(event: Event) -> str:
    """Returns an intent in full, and a fact, which may be huge, by its name."""
    name = type(event).__name__
    if not isinstance(event, Intent):
        return name
    details = asdict(event, filter=filters.exclude("seq", "at"))
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in details.items())})"


def _otherwise(before: State, event: Event, after: State, retry: RetryPolicy) -> str | None:
    """Says how another retry policy would have treated this event, if it would differ."""
    other = reduce(evolve(before, settings=evolve(before.settings, retry=retry)), event)
    if other.connection.retry_at == after.connection.retry_at:
        return None
    return (
        f"{after.connection.last_failure}; the recorded policy chose to {_plan(after)}, "
        f"and this one would {_plan(other)}"
    )


def _plan(state: State) -> str:
    retry_at = state.connection.retry_at
    return "give up" if retry_at is None else f"retry after {retry_at - state.at:.3f} s"
