"""Checks a log by deciding again at each event."""

from collections import deque
from collections.abc import Iterable

from attrs import asdict, evolve, filters, frozen

from turnfold.engine.commands import Wake
from turnfold.engine.decisions import decide
from turnfold.engine.dialects import dialect_named
from turnfold.engine.errors import LogDamaged, TranscriptError
from turnfold.engine.events import (
    REVISION,
    AttemptFailed,
    Event,
    Intent,
    Opening,
    Pruned,
)
from turnfold.engine.inspection.invariants import Invariants
from turnfold.engine.inspection.moments import Moment, moments_of
from turnfold.engine.log.codec import encode
from turnfold.engine.policy.recovery.remedies import next_retry, remedy_for
from turnfold.engine.results import Failure
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state import State
from turnfold.engine.transitions.table import apply


@frozen
class Divergence:
    """The first place where a log is not what the engine would have written."""

    seq: int
    message: str

    def __str__(self) -> str:
        return f"event {self.seq}: {self.message}"


def verify(
    events: Iterable[Event], *, retry: RetryPolicy | None = None, today: bool = False
) -> Divergence | None:
    """Returns the first divergence in a whole log, or `None` if there is none.

    Everywhere, records must be whole, each event must fit the state, and the invariants must hold.
    Where this revision wrote the log, each intent must also be the one that `decide` gives, and
    none that is due may be missing. With `today`, that goes for other revisions too. With `retry`,
    the first thing that this policy would have done differently is a divergence.
    """
    state, invariants, decisions = State(), Invariants(), _Decisions(today)
    try:
        for event in events:
            if message := invariants.broken_by(state, event):
                return Divergence(state.seq + 1, message)
            try:
                found = list(moments_of(state, event))
            except LogDamaged:  # what was due instead says more than that it does not fit
                if message := decisions.departure(event):
                    return Divergence(event.seq, message)
                raise
            for moment in found:
                message = decisions.departure(moment.event) or _otherwise(moment, retry)
                if message:
                    return Divergence(event.seq, message)
                decisions.follow(moment)
                state = moment.after
    except LogDamaged as error:
        return Divergence(state.seq + 1, str(error))
    except TranscriptError as error:
        return Divergence(state.seq + 1, f"the history is unreadable: {error}")
    return None


class _Decisions:
    """Decides again beside a log, wherever the log holds what the decisions were made from."""

    def __init__(self, today: bool) -> None:
        self._today = today
        self._state = State()
        self._due: deque[Intent] = deque()
        self._own_revision = True
        self._frames_pruned = False

    def departure(self, event: Event) -> str | None:
        """Says how the next event departs from the decisions, if it does."""
        state, due = self._state, self._due
        checks = (self._own_revision or self._today) and not self._frames_pruned
        if isinstance(event, Opening) or not checks:  # a crash or a fork can cut a batch anywhere
            due.clear()
            return None
        if not due:
            due += (command.intent for command in decide(state) if not isinstance(command, Wake))
        if not due:
            unasked = isinstance(event, Intent)
            return f"the log has {_spelled(event)}, but nothing is due" if unasked else None
        decided = evolve(due.popleft(), seq=event.seq, at=event.at)
        if event != decided and encode(event) != encode(decided):  # an item may hold a NaN
            return f"the log has {_spelled(event)}, but the engine decides {_spelled(decided)}"
        if event.at != state.at:
            return f"{_spelled(event)} was due at {state.at}, but the log has it at {event.at}"
        return None

    def follow(self, moment: Moment) -> None:
        """Moves past an event."""
        event = moment.event
        if isinstance(event, Opening):
            self._own_revision = event.revision == REVISION
        self._frames_pruned |= isinstance(event, Pruned)
        self._frames_pruned &= moment.after.draft is not None
        if self._today and not self._own_revision:  # its frames too are read as they would be now
            self._state = apply(self._state, event, dialect_named, [])
        else:
            self._state = moment.after


def _spelled(event: Event) -> str:
    """Returns an intent with the start of each field, and a fact by its name."""
    name = type(event).__name__
    if not isinstance(event, Intent):
        return name
    details = asdict(event, recurse=False, filter=filters.exclude("seq", "at"))
    shown = (f"{key}={value!r:.300}" for key, value in details.items() if value is not None)
    return f"{name}({', '.join(shown)})"


def _otherwise(moment: Moment, retry: RetryPolicy | None) -> str | None:
    """Says how another retry policy would have treated this event, if it would differ."""
    event = moment.event
    if not retry or not isinstance(event, AttemptFailed):
        return None
    if event.remedy != "back_off" and event.remedy != "give_up":
        return None
    failure = event.failure
    if (
        event.remedy == "give_up"
        and failure.kind != "retries"
        and remedy_for(failure) != "back_off"
    ):
        return None
    planned = next_retry(moment.before.connection, failure, retry, event.at)
    other = None if isinstance(planned, Failure) else planned
    if other == event.retry_at:
        return None
    return (
        f"{failure}; the recorded policy chose to {_plan(event.retry_at, event.at)}, "
        f"and this one would {_plan(other, event.at)}"
    )


def _plan(retry_at: float | None, now: float) -> str:
    return "give up" if retry_at is None else f"retry after {retry_at - now:.3f} s"
