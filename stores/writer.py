"""The base class of the built-in writers, with the checks that they all make."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from turnfold.engine.errors import StoreError
from turnfold.stores.protocol import Snapshot


class CheckedWriter(ABC):
    """A `ReplacingWriter` that checks each write and, once one has failed, accepts no other."""

    set_aside: str | None = None

    def __init__(self, session: str, last: int) -> None:
        self._session = session
        self._last = last
        self._process = os.getpid()
        self._closed = False
        self._failed = False

    def load_snapshot(self) -> Snapshot | None:
        """Returns the last snapshot saved, if it still belongs to this log."""
        self._require_ownership()
        return self._load_snapshot()

    def read(self, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`."""
        self._require_ownership()
        return self._read(max(after, 0)) if after < self._last else iter(())

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        """Adds all of `records` or none. Fails unless `first` is the next free number."""
        self._begin_write()
        if first != self._last + 1:
            raise self._error(f"the next record is number {self._last + 1}, not {first}")
        for record in records:
            self._checked(record)
        if records or (sync and self._last):
            self._append(records, sync)
        self._last += len(records)
        self._failed = False

    def replace(self, records: Iterable[str]) -> None:
        """Replaces all the session's records atomically and durably, and drops its snapshot."""
        self._begin_write()
        self._last = self._replace(map(self._checked, records))
        self._failed = False

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Replaces the snapshot. A failure to save it is ignored."""
        fits = 0 < snapshot.seq == self._last and snapshot.data.isascii()
        if fits and self._is_owner() and not self._failed:
            with suppress(StoreError, OSError):
                self._save_snapshot(snapshot)

    def close(self) -> None:
        """Gives up ownership. Closing twice is harmless."""
        if self._is_owner():
            self._closed = True
            self._release()

    def _begin_write(self) -> None:
        self._require_ownership()
        if self._failed:
            raise self._error("an earlier append failed")
        self._failed = True  # Until proved otherwise, so that an interrupt counts too.

    def _checked(self, record: str) -> str:
        if not record or not record.isascii() or "\n" in record:
            raise self._error("a record must be one line of ASCII")
        return record

    def _is_owner(self) -> bool:
        return not self._closed and self._process == os.getpid()

    def _require_ownership(self) -> None:
        if not self._is_owner():
            raise self._error("its writer is closed, or belongs to the parent of this process")

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"Session {self._session!r:.80} cannot go on: {cause}. Open it again.")

    @abstractmethod
    def _load_snapshot(self) -> Snapshot | None: ...

    @abstractmethod
    def _read(self, after: int) -> Iterator[str]: ...

    @abstractmethod
    def _append(self, records: Sequence[str], sync: bool) -> None: ...

    @abstractmethod
    def _replace(self, records: Iterator[str]) -> int:
        """Replaces the log, and returns the number of its last record."""

    @abstractmethod
    def _save_snapshot(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def _release(self) -> None: ...
