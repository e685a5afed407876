"""Starts to read a session from its snapshot."""

from collections.abc import Callable, Iterator
from functools import partial

from turnfold.engine.events import Event
from turnfold.engine.log import snapshots
from turnfold.engine.log.codec import Cursor
from turnfold.engine.log.echoes import Echoes
from turnfold.engine.state import State
from turnfold.stores.protocol import Snapshot
from turnfold.stores.serving import ServingStore


class Log:
    """An iterator of a session's events, which knows how far it has read."""

    def __init__(self, cursor: Cursor, records: Iterator[str], last: str = "") -> None:
        self.cursor = cursor
        self.records = records
        self.last = last
        """The last record that was read."""

    def __iter__(self) -> "Log":
        return self

    def __next__(self) -> Event:
        self.last = next(self.records)
        return self.cursor.decode(self.last)


def read_from(
    snapshot: Snapshot | None,
    session: str,
    read: Callable[[int], Iterator[str]],
    accept: Callable[[State], bool] = lambda state: True,
) -> tuple[State, Log]:
    """Returns the snapshot's state and the log after it, or the whole log if that will not do."""
    if snapshot is not None:
        records = iter(read(snapshot.seq - 1))
        thawed = snapshots.thaw(snapshot.data, last := next(records, ""))
        if thawed and accept(state := thawed[0]):
            cursor = Cursor(session, snapshot.seq, state.seq, Echoes(thawed[1]))
            return state, Log(cursor, records, last)
    return State(), Log(Cursor(session), iter(read(0)))


def load(
    store: ServingStore, session: str, accept: Callable[[State], bool] = lambda state: True
) -> tuple[State, Log]:
    """Does the same for a session that someone else may own."""
    return read_from(store.snapshot(session), session, partial(store.read, session), accept)
