"""What the driver asks of a store: keep numbered lines of text, for one writer at a time.

A record is one line of ASCII JSON. The first record of a session is number 1. Stores block, and
may be called from any thread, though a writer is called from only one at a time. Their failures
are `StoreError`s.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

from attrs import frozen


@frozen
class Snapshot:
    """The state after record `seq`, as ASCII text. It is a cache: a store may forget it."""

    seq: int
    data: str


class Writer(Protocol):
    """The ownership of one session, which lasts until `close` or the owner's death."""

    @property
    def set_aside(self) -> str | None:
        """A sentence about a torn last record that opening left out of the log, if any."""

    def load_snapshot(self) -> Snapshot | None:
        """The last snapshot saved, if it still belongs to this log."""

    def read(self, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`."""

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        """Add all of `records` or none. Fail unless `first` is the next free number.

        With `sync`, these and all earlier records survive a power cut once this returns.
        After a failure the writer accepts no other append. If the process dies during the call,
        a store may keep just the first few records, each of them whole.
        """

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Replace the snapshot. Its `seq` is the number of the last record appended.

        A failure to save it is not an error.
        """

    def close(self) -> None:
        """Give up ownership. Closing twice is harmless."""


class Store(Protocol):
    """A place for the logs of many sessions."""

    @property
    def blocking(self) -> bool:
        """Whether calls wait on a disk or network, and so belong in a worker thread."""

    def open(self, session: str) -> Writer:
        """Take ownership of a session, new or old. Raise `SessionBusy` if it has an owner."""

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`, without disturbing a writer.

        Raise `SessionNotFound` if the session has no records at all.
        """

    def sessions(self) -> list[str]:
        """The ids of the sessions that have records, sorted."""

    def delete(self, session: str) -> None:
        """Remove a session and all kept for it. Raise `SessionBusy` or `SessionNotFound`."""

    def close(self) -> None:
        """Release the store's own connections."""
