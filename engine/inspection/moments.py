"""A log as a sequence of events, each with the states before and after it."""

from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event, RequestSent, SteerSent
from turnfold.engine.policy import requests
from turnfold.engine.reducer import steps
from turnfold.engine.state import State
from turnfold.engine.updates import Update


@frozen
class Moment:
    """An event, the states on either side of it, and what a reader was told."""

    before: State
    event: Event
    after: State
    updates: Sequence[Update] = ()

    def sent(self) -> str:
        """Returns the exact text that this `RequestSent` or `SteerSent` stands for."""
        state, event = self.before, self.event
        assert isinstance(event, (RequestSent, SteerSent))
        if isinstance(event, RequestSent):
            fields = self.after.conversation.request_fields or {}
            text = requests.request_text(state, fields, event, state.waived)
        else:
            text = (
                state.conversation.inbox and requests.steer_text(state, event.response or "")
            ) or ""
        if requests.digest(text) != event.digest:
            raise LogDamaged(
                f"the request of event {event.seq} cannot be rebuilt, because its digest differs: "
                "`turnfold verify` finds the first divergence"
            )
        return text


def moments(events: Iterable[Event]) -> Iterator[Moment]:
    """Yields the moments of a whole log, each as soon as its event comes."""
    state = State()
    for event in events:
        for moment in moments_of(state, event):
            state = moment.after
            yield moment


def moments_of(state: State, event: Event) -> Iterator[Moment]:
    """Yields the moment of one event, and one for each conclusion that its format implies."""
    for applied, after, updates in steps(state, event):
        yield Moment(state, applied, after, updates)
        state = after
