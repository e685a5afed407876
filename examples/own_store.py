"""A store of one's own, on any mapping: a dict here, or a client of a key-value service.

Ownership is kept in this object, so it holds within one process. To share sessions between
processes, take it from the service, as a lock that ends when its holder dies.
"""

from collections.abc import Iterator, MutableMapping, Sequence
from threading import Lock

from turnfold import SessionBusy, SessionNotFound, StoreError, UsageError
from turnfold.blocking import open_session
from turnfold.stores import Snapshot
from turnfold.testing import SimulatedProvider


class MappingStore:
    """Keeps each session's records under its id."""

    blocking = False  # True for a mapping that waits on a disk or a network

    def __init__(self, logs: MutableMapping[str, tuple[str, ...]]) -> None:
        self.logs = logs
        self.owners: dict[str, MappingWriter] = {}
        self._lock = Lock()

    def open(self, session: str) -> "MappingWriter":
        """Take ownership of a session."""
        if not session:
            raise UsageError("a session's id cannot be empty")
        with self._lock:
            if session in self.owners:
                raise SessionBusy(f"session {session!r} is open elsewhere")
            self.owners[session] = writer = MappingWriter(self, session)
        return writer

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`."""
        if session not in self.logs:
            raise SessionNotFound(f"there is no session {session!r}")
        return iter(self.logs[session][after:])

    def sessions(self) -> list[str]:
        """The ids of the sessions that have records."""
        return sorted(self.logs)

    def delete(self, session: str) -> None:
        """Remove a session that nobody owns."""
        writer = self.open(session)
        try:
            self.read(session)
            del self.logs[session]
        finally:
            writer.close()

    def close(self) -> None:
        """There is no connection to release."""


class MappingWriter:
    """The ownership of one session."""

    set_aside = None  # an append here is never torn

    def __init__(self, store: MappingStore, session: str) -> None:
        self._store = store
        self._session = session
        self._usable = True

    def read(self, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`."""
        return iter(self._store.logs.get(self._session, ())[after:])

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        """Add all of the records or none. After a failure, refuse every other append."""
        usable, self._usable = self._usable, False
        log = self._store.logs.get(self._session, ())
        if not usable or first != len(log) + 1:
            raise StoreError(f"session {self._session!r} cannot go on: open it again")
        if records:
            self._store.logs[self._session] = (*log, *records)
        self._usable = True

    def load_snapshot(self) -> None:
        """Snapshots are only a cache, so a store may keep none."""

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Forget it."""

    def close(self) -> None:
        """Give up ownership."""
        self._usable = False
        if self._store.owners.get(self._session) is self:
            del self._store.owners[self._session]


if __name__ == "__main__":
    store = MappingStore({})
    with SimulatedProvider() as provider:
        for prompt in ("one", "two"):
            with open_session("notes", store=store, model="any", url=provider.url) as session:
                print(f"{session.send(prompt).text} ({len(session.state.history)} items)")
    print(store.sessions())
