"""A store that fails, and loses what was not synced, where a schedule says."""

from collections.abc import Iterator, Sequence

from turnfold.engine.errors import StoreError
from turnfold.properties.simulation.schedules import Crash, StoreFailure
from turnfold.stores import Snapshot, Store, Writer


class InjectedFailure(StoreError):
    """The failure of a store that a schedule has broken."""


class FaultyStore:
    """Wraps a store. It is called inline, because a mock clock jumps while a thread works."""

    blocking = False

    def __init__(self, inner: Store, faults: Sequence[StoreFailure | Crash]) -> None:
        self._inner = inner
        self._faults = {fault.append: fault for fault in faults}
        self._appends = 0
        self.read, self.sessions, self.delete = inner.read, inner.sessions, inner.delete

    def open(self, session: str) -> Writer:
        """Take ownership of a session."""
        return _FaultyWriter(self, self._inner.open(session))

    def close(self) -> None:
        """Leave the inner store to its owner."""

    def next_fault(self) -> StoreFailure | Crash | None:
        """The fault of the append that is beginning."""
        self._appends += 1
        return self._faults.get(self._appends)


class _FaultyWriter:
    """Holds unsynced records back, as a page cache does, so that a crash can lose them."""

    def __init__(self, store: FaultyStore, inner: Writer) -> None:
        self._store = store
        self._inner = inner
        self._cached: list[str] = []
        self._first_cached = 0

    @property
    def set_aside(self) -> str | None:
        return self._inner.set_aside

    def load_snapshot(self) -> Snapshot | None:
        return self._inner.load_snapshot()

    def read(self, after: int = 0) -> Iterator[str]:
        return self._inner.read(after)

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        fault = self._store.next_fault()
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
