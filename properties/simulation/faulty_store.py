"""A store that fails, or loses records that were not synced, when a schedule says so."""

from collections.abc import Callable, Sequence

from turnfold.engine.errors import StoreError
from turnfold.engine.events import ToolFinished
from turnfold.engine.log.codec import decode
from turnfold.properties.simulation.schedules import Crash, CrashAfterTool, DiskFault, StoreFailure
from turnfold.stores import Snapshot, Store, Writer


class InjectedFailure(StoreError):
    """Raised by an append that the schedule makes fail."""


class FaultyStore:
    """Wraps a store. It is called inline, because a mock clock jumps while a thread works."""

    blocking = False

    def __init__(self, inner: Store, faults: Sequence[DiskFault]) -> None:
        self.struck = 0
        """How many of the faults have struck."""
        self._inner = inner
        self._by_append = {f.append: f for f in faults if not isinstance(f, CrashAfterTool)}
        self._by_call = {f.call for f in faults if isinstance(f, CrashAfterTool)}
        self._appends = 0
        self._finished: dict[str, int] = {}  # the number of each call that has had a result
        self.read, self.sessions, self.delete = inner.read, inner.sessions, inner.delete

    def open(self, session: str) -> Writer:
        """Opens a session, with a writer that injects the faults."""
        return _FaultyWriter(self._inner.open(session), self._fault_for)

    def close(self) -> None:
        """Does nothing, because the inner store belongs to the caller."""

    def _fault_for(self, records: Sequence[str]) -> StoreFailure | Crash | None:
        self._appends += 1
        fault = self._by_append.get(self._appends)
        for event in map(decode, records) if self._by_call else ():
            if isinstance(event, ToolFinished):
                number = self._finished.setdefault(event.key, len(self._finished) + 1)
                if number in self._by_call:
                    self._by_call.remove(number)
                    fault = Crash(self._appends)
        self.struck += fault is not None
        return fault


class _FaultyWriter:
    """Holds unsynced records back, as a page cache does, so that a crash can lose them."""

    def __init__(
        self, inner: Writer, fault_for: Callable[[Sequence[str]], StoreFailure | Crash | None]
    ) -> None:
        self._inner = inner
        self._fault_for = fault_for
        self._cached: list[str] = []
        self._first_cached = 0
        self.set_aside = inner.set_aside
        self.read, self.load_snapshot = inner.read, inner.load_snapshot

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        fault = self._fault_for(records)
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
