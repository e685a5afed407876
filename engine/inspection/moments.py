"""A log as a sequence of events, each with the states before and after it."""

from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event, Remedy, RequestSent, SteerSent
from turnfold.engine.policy import requests
from turnfold.engine.reducer import advance
from turnfold.engine.results import Failure
from turnfold.engine.state import State
from turnfold.engine.updates import Update


@frozen
class Moment:
    """An event, the states on either side of it, and what a reader was told."""

    before: State
    event: Event
    after: State
    updates: Sequence[Update] = ()

    @property
    def failure(self) -> Failure | None:
        """The failure that came to light here, if any."""
        before, after = self.before, self.after
        if after.turn.failure and after.turn.failure is not before.turn.failure:
            return after.turn.failure
        failure = after.connection.last_failure
        return None if failure is before.connection.last_failure else failure

    @property
    def remedy(self) -> Remedy | None:
        """The once-only remedy that was applied here, if any."""
        tried = self.after.turn.tried
        return tried[-1] if len(tried) > len(self.before.turn.tried) else None

    @property
    def mended(self) -> bool:
        """Whether a provider's rejection forced a rewrite of the history here."""
        rewrites = self.remedy in ("repair", "drop_reasoning")
        return rewrites and self.after.history != self.before.history

    def sent(self) -> str:
        """Returns the exact text that this `RequestSent` or `SteerSent` stands for."""
        state, event = self.before, self.event
        assert isinstance(event, (RequestSent, SteerSent))
        command = None
        if isinstance(event, RequestSent):
            command = requests.request(state, warm_up=event.warm_up)
        elif state.draft and state.conversation.inbox:
            command = requests.steer_request(state, state.draft)
        if command is None or command.intent.digest != event.digest:
            raise LogDamaged(
                f"the request of event {event.seq} cannot be rebuilt, because its digest differs: "
                "`turnfold verify` finds the first divergence"
            )
        return command.text


def moments(events: Iterable[Event]) -> Iterator[Moment]:
    """Yields the moment of each event of a whole log, as soon as the event comes."""
    state = State()
    for event in events:
        before, (state, updates) = state, advance(state, event)
        yield Moment(before, event, state, updates)
