"""The interface of a store, which keeps numbered lines of text for one writer at a time.

A record is one line of ASCII JSON. The first record of a session is number 1. Stores block, and
may be called from any thread, though a writer is called from only one at a time. Their failures
are `StoreError`s.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from attrs import frozen


@frozen
class Snapshot:
    """The state after record `seq`, as ASCII text. It is a cache: a store may forget it."""

    seq: int
    data: str


class Writer(Protocol):
    """The only writer of a session. It owns the session until `close`, or its process ends.

    One that can lose the session in some other way may add a method `check_ownership()`, which
    raises `StoreError` if it has. That is called twice a second while a tool runs.
    """

    @property
    def set_aside(self) -> str | None:
        """A sentence about a torn end that opening left out of the log, if any."""

    def load_snapshot(self) -> Snapshot | None:
        """Returns the last snapshot saved, if it still belongs to this log."""

    def read(self, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`."""

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        """Adds all of `records` or none. Fails unless `first` is the next free number.

        With `sync`, these and all earlier records survive a power cut once this returns.
        After a failure the writer accepts no other append. If the process dies during the call,
        a store may keep just the first few records, each of them whole.
        """

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Replaces the snapshot. Its `seq` is the number of the last record appended.

        A failure to save it is not an error.
        """

    def close(self) -> None:
        """Gives up ownership. Closing twice is harmless."""


@runtime_checkable
class ReplacingWriter(Writer, Protocol):
    """A writer that can also rewrite its whole log. A store need not offer this."""

    def replace(self, records: Iterable[str]) -> None:
        """Replaces all the session's records, numbering them from 1, and drops its snapshot.

        The change is atomic and durable: if `records` raises or the process dies, the old log
        stays whole. `records` is consumed lazily, and may be reading from this writer or its
        store. The writer keeps the session, and can append unless the call failed. A read that is
        under way either finishes with the old records or raises `StoreError`.
        """


class Store(Protocol):
    """A place for the logs of many sessions."""

    @property
    def blocking(self) -> bool:
        """Whether calls wait on a disk or network, and so belong in a worker thread."""

    def open(self, session: str) -> Writer:
        """Takes ownership of a new or existing session. Raises `SessionBusy` if it is owned."""

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`, without disturbing a writer.

        Raises `SessionNotFound` if the session has no records at all.
        """

    def sessions(self) -> list[str]:
        """Returns the ids of the sessions that have records, sorted."""

    def delete(self, session: str) -> None:
        """Removes a session and all its data. Raises `SessionBusy` or `SessionNotFound`."""

    def close(self) -> None:
        """Releases the store's own connections."""
