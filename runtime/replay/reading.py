"""Reads stored sessions. Nothing here changes a log, takes its lock, dials or runs a tool."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

from attrs import evolve

from turnfold.engine.errors import LogDamaged, TurnfoldError, UsageError
from turnfold.engine.events import Event, Pruned, RequestSent, SteerSent
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.moments import Moment, moments
from turnfold.engine.inspection.overview import Overview
from turnfold.engine.log.codec import Cursor, decode_log
from turnfold.engine.reducer import fold
from turnfold.engine.serving.summary import Summary, summary
from turnfold.engine.state import State
from turnfold.engine.updates import Update
from turnfold.stores import Store, open_store
from turnfold.stores.serving import ServingStore
from turnfold.transports.secrets.fields import withhold_request

if TYPE_CHECKING:
    from turnfold.transports.replay import ReplayTransport

StoreLike: TypeAlias = str | PathLike[str] | Store

_POLL = 0.2


@contextmanager
def opened(store: StoreLike) -> Iterator[Store]:
    """Opens the store that `store` names. One that the caller made stays open afterwards."""
    if isinstance(store, (str, PathLike)):
        with closing(open_store(store)) as own:
            yield own
    else:
        yield store


def list_sessions(store: StoreLike) -> Iterator[Overview]:
    """Yields each session of a store, by id. An unreadable one has an `error`, and no status."""
    return (row.overview for row in summaries(store))


def summaries(store: StoreLike) -> Iterator[Summary]:
    """Yields the same with activity and usage, from the store's index if it has one."""
    with opened(store) as source:
        if isinstance(source, ServingStore):
            yield from source.index.summaries()
            return
        for session in source.sessions():
            try:
                yield summary(session, fold(decode_log(source.read(session), session)))
            except TurnfoldError as error:
                yield Summary(session, error=str(error))


def read_log(
    store: StoreLike, session: str, *, until: int | None = None, follow: bool = False
) -> Iterator[Event]:
    """Yields a session's events, up to number `until`. With `follow`, it waits for more.

    Records after `until` are not looked at, so the sound start of a damaged log can be read.
    """
    with opened(store) as source:
        for _, event in read_records(source, session, until=until, follow=follow):
            yield event


def read_records(
    store: Store, session: str, *, until: int | None = None, follow: bool = False
) -> Iterator[tuple[str, Event]]:
    """Yields a session's records, each with its event, as `read_log` describes."""
    if until is not None and until < 1:
        raise UsageError(f"there is no event {until}: events count from 1")
    cursor, last, seen = Cursor(session), "", 0
    while True:
        records = iter(store.read(session, max(cursor.records - 1, 0)))
        if last and next(records, None) != last:  # it was pruned meanwhile
            cursor, records = Cursor(session), iter(store.read(session, 0))
        for last in records:
            event = cursor.decode(last)
            if until and event.seq > until:  # that event was pruned
                return
            if event.seq > seen:
                yield last, event if event.follows == seen else _rest_of(event, seen)
                seen = event.seq
            if seen == until:
                return
        if not follow:
            break
        time.sleep(_POLL)
    if until:
        raise UsageError(f"there is no event {until}: session {session!r} ends at event {seen}")


def _rest_of(event: Event, seen: int) -> Event:
    """Shortens a pruned run whose first events a follower has already seen."""
    if not isinstance(event, Pruned):
        raise LogDamaged(f"event {event.seq} cannot follow event {seen}")
    return evolve(event, count=event.seq - seen)


def state_at(log: Iterable[Event], seq: int | None = None) -> State:
    """Returns the state after event number `seq`, or after the last."""
    return fold(_until(log, seq))


def request_at(log: Iterable[Event], seq: int | None = None) -> str:
    """Returns the exact text of the last request that was sent at or before event number `seq`.

    Credentials in request fields were never logged, and appear as markers.
    """
    sendings = (m for m in moments(_until(log, seq)) if type(m.event) in (RequestSent, SteerSent))
    for moment in deque(sendings, maxlen=1):
        return moment.sent()
    raise UsageError("no request had been sent by then: `turnfold show` lists the requests")


def play(log: Iterable[Event], *, speed: float = 1) -> Iterator[Update]:
    """Yields the updates that readers got, at `speed` times the recorded pace. It blocks."""
    for moment in paced(log, speed):
        yield from moment.updates


def paced(log: Iterable[Event], speed: float) -> Iterator[Moment]:
    """Yields each moment at its time. Time between turns, or with no live writer, is skipped."""
    if not speed > 0:
        raise UsageError(f"speed must be above 0, such as 2, or inf for no waiting; not {speed}")
    due = time.monotonic()
    for moment in moments(log):
        if moment.before.turn.status == "running" and moment.after.turn.status != "interrupted":
            due += (moment.after.at - moment.before.at) / speed
        if 0 < (wait := due - time.monotonic()) < math.inf:
            time.sleep(min(wait, 86_400))
        yield moment


def replay_transport(
    log: Iterable[Event],
    *,
    after: int = 0,
    normalize: Callable[[Item], Item] | None = None,
    patience: float = 2,
) -> "ReplayTransport":
    """Makes a transport that answers from the log, and checks each request against it.

    It starts behind event number `after`. `normalize` gets the recorded request and the new one,
    and removes what may differ, such as a date. Where the recording was cancelled or steered, it
    waits `patience` seconds for the same to happen.
    """
    from turnfold.engine.inspection.exchanges import exchanges
    from turnfold.transports.replay import ReplayTransport

    def prepared(request: Item) -> Item:
        request, _ = withhold_request(request)
        return normalize(request) if normalize else request

    wanted = (exchange for exchange in exchanges(log) if exchange.sending.event.seq > after)
    return ReplayTransport(wanted, prepared, patience)


def _until(log: Iterable[Event], seq: int | None) -> Iterator[Event]:
    for event in log:
        if seq is not None and event.follows < seq < event.seq:  # it was pruned
            return
        yield event
        if event.seq == seq:
            return
    if seq is not None:
        raise UsageError(f"there is no event {seq} in this log")
