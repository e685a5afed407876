"""The store that keeps sessions in memory."""

from collections.abc import Iterator, Sequence
from threading import Lock

from turnfold.stores import errors
from turnfold.stores.names import escape
from turnfold.stores.protocol import Snapshot, Writer
from turnfold.stores.writer import CheckedWriter

_PLACE = "memory"


class MemoryStore:
    """Keeps sessions in memory, for as long as the store object lives."""

    blocking = False

    def __init__(self) -> None:
        self._logs: dict[str, list[str]] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._owned: set[str] = set()
        self._lock = Lock()

    def __repr__(self) -> str:
        return "MemoryStore()"

    def open(self, session: str) -> Writer:
        """Takes ownership of a new or existing session."""
        escape(session)  # Refuses the ids that the other stores refuse.
        with self._lock:
            self._require_free(session)
            self._owned.add(session)
            return _MemoryWriter(self, session)

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`."""
        escape(session)
        if (log := self._logs.get(session)) is None:
            raise errors.not_found(session, _PLACE)
        return iter(log[max(after, 0) :])

    def sessions(self) -> list[str]:
        """Returns the ids of the sessions that have records, sorted."""
        return sorted(self._logs)

    def delete(self, session: str) -> None:
        """Removes a session and its snapshot."""
        escape(session)
        with self._lock:
            self._require_free(session)
            if self._logs.pop(session, None) is None:
                raise errors.not_found(session, _PLACE)
            self._snapshots.pop(session, None)

    def close(self) -> None:
        """Does nothing: the sessions stay readable."""

    def _require_free(self, session: str) -> None:
        if session in self._owned:
            raise errors.busy(session, _PLACE)


class _MemoryWriter(CheckedWriter):
    def __init__(self, store: MemoryStore, session: str) -> None:
        self._store = store
        self._log = store._logs.get(session, [])
        super().__init__(session, len(self._log))

    def _load_snapshot(self) -> Snapshot | None:
        return self._store._snapshots.get(self._session)

    def _read(self, after: int) -> Iterator[str]:
        return iter(self._log[after:])

    def _append(self, records: Sequence[str], sync: bool) -> None:
        self._log.extend(records)
        self._store._logs[self._session] = self._log

    def _replace(self, records: Iterator[str]) -> int:
        self._log = list(records)
        self._store._snapshots.pop(self._session, None)
        if self._log:
            self._store._logs[self._session] = self._log
        else:
            self._store._logs.pop(self._session, None)
        return len(self._log)

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        self._store._snapshots[self._session] = snapshot

    def _release(self) -> None:
        self._store._owned.discard(self._session)
