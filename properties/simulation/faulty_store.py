"""A store that fails, or loses records that were not synced, when a schedule says so."""

from collections.abc import Iterator, Sequence
from itertools import count

from turnfold.engine.errors import StoreError
from turnfold.properties.simulation.schedules import Crash, StoreFailure
from turnfold.stores import Snapshot, Store, Writer


class InjectedFailure(StoreError):
    """Raised by an append that the schedule makes fail."""


class FaultyStore:
    """Wraps a store. It is called inline, because a mock clock jumps while a thread works."""

    blocking = False

    def __init__(self, inner: Store, faults: Sequence[StoreFailure | Crash]) -> None:
        self._inner = inner
        by_append = {fault.append: fault for fault in faults}
        self._faults = map(by_append.get, count(1))
        self.read, self.sessions, self.delete = inner.read, inner.sessions, inner.delete

    def open(self, session: str) -> Writer:
        """Opens a session, with a writer that injects the faults."""
        return _FaultyWriter(self._inner.open(session), self._faults)

    def close(self) -> None:
        """Does nothing, because the inner store belongs to the caller."""


class _FaultyWriter:
    """Holds unsynced records back, as a page cache does, so that a crash can lose them."""

    def __init__(self, inner: Writer, faults: Iterator[StoreFailure | Crash | None]) -> None:
        self._inner = inner
        self._faults = faults
        self._cached: list[str] = []
        self._first_cached = 0
        self.set_aside = inner.set_aside
        self.read, self.load_snapshot = inner.read, inner.load_snapshot

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        fault = next(self._faults)
        self._first_cached = first - len(self._cached)
        if not isinstance(fault, StoreFailure) or fault.stored:
            self._cached += records
        if isinstance(fault, Crash):
            del self._cached[fault.kept :]
        if fault or sync:
            self._flush()
        if fault:
            raise InjectedFailure(repr(fault))

    def save_snapshot(self, snapshot: Snapshot) -> None:
        self._flush()
        self._inner.save_snapshot(snapshot)

    def close(self) -> None:
        self._flush()
        self._inner.close()

    def _flush(self) -> None:
        records, self._cached = self._cached, []
        if records:
            self._inner.append(self._first_cached, records, sync=True)
