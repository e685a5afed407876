"""Drops the frames of finished responses from a log. Its states and its timeline stay the same."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from turnfold.engine.events import Conclusion, Event, Pruned, Received, ResponseAccepted, Summarised
from turnfold.engine.inspection.moments import Moment, moments_of
from turnfold.engine.state import State
from turnfold.engine.updates import OtherFrame


def pruned(log: Iterable[Event]) -> Iterator[Event]:
    """Yields a log's events, with `Pruned` for each run of a finished response's frames.

    The frames of a response that failed stay, since nothing else tells what it said.
    """
    state = State()
    held: list[list[Moment]] = []  # the events of the response in flight
    for event in log:
        moments = list(moments_of(state, event))
        in_flight, state = state.draft, moments[-1].after
        if not in_flight:
            yield event
            continue
        held.append(moments)
        if not state.draft:
            finished = (
                isinstance(moments[-1].event, (ResponseAccepted, Summarised)) and not state.inbound
            )
            yield from (
                _without_frames(held) if finished and all(map(_can_go, held)) else map(_own, held)
            )
            held = []
    yield from map(_own, held)


def _own(moments: list[Moment]) -> Event:
    """Returns the logged event among its moments. The others are conclusions that it implies."""
    return next((m.event for m in moments if not isinstance(m.event, Conclusion)), moments[0].event)


def _can_go(moments: list[Moment]) -> bool:
    """Says whether an event's frames, if it has any, matter only to the response's conclusion."""
    updates = (update for moment in moments for update in moment.updates)
    if any(isinstance(update, OtherFrame) and update.malformed for update in updates):
        return False
    first, *implied = (type(moment.event) for moment in moments)
    return first is not Received or implied in ([], [ResponseAccepted])


def _without_frames(held: list[list[Moment]]) -> Iterator[Event]:
    for are_frames, group in groupby(held, lambda moments: isinstance(moments[0].event, Received)):
        if not are_frames:
            yield from map(_own, group)
            continue
        count = 0
        for moments in group:
            count, last = count + 1, moments[-1].event
            if isinstance(last, ResponseAccepted):
                yield Pruned(count, last, seq=last.seq, at=last.at)
                count = 0
        if count:
            yield Pruned(count, seq=last.seq, at=last.at)
