"""What the SQLite and PostgreSQL stores have in common.

Both keep three tables: sessions, records and snapshots. They differ in their SQL, and in how a
writer locks its session. A log that is replaced gets a new session id, so a reader that is between
two pages can never go on in the wrong log.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from tempfile import TemporaryFile
from typing import Any, Generic

from attrs import frozen

from turnfold.engine.errors import StoreError
from turnfold.stores import errors
from turnfold.stores.names import key_of, unescape
from turnfold.stores.protocol import Snapshot
from turnfold.stores.sql.pool import Pool, SlotT
from turnfold.stores.writer import CheckedWriter

PAGE_SIZE = 2000
PAGE_BYTES = 1 << 20

Page = list[tuple[int, str]]
"""Numbered records: at most `PAGE_SIZE`, and none after the one that reaches `PAGE_BYTES`."""


@frozen
class Queries:
    """The queries that both stores need, in one database's SQL."""

    find: str
    """Selects the id and the last record number of the session with `key`."""
    names: str
    """Selects the name of each session that has records."""
    page: str
    """Selects the number and text of a page of the records of `session` that follow `after`."""
    snapshot: str
    """Selects the number and data of the snapshot of `session`, unless it is beyond `last`."""


class SqlWriter(CheckedWriter):
    """A writer of one session's rows. `_id` is 0 until the session's first append."""

    def __init__(self, session: str, pool: Pool[Any], queries: Queries, place: str) -> None:
        self._place = place
        self._pool = pool
        self._queries = queries
        pool.join(self)
        try:
            self._id, last = self._start()
        except BaseException:
            self._release()
            raise
        super().__init__(session, last)

    @abstractmethod
    def delete(self) -> bool:
        """Removes the session's rows, and returns whether it had any records."""

    @abstractmethod
    def _start(self) -> tuple[int, int]:
        """Connects as the session's owner, and returns its id and last record number, or zeros."""

    @abstractmethod
    def _execute(self, statement: str, **parameters: object) -> list[Any]:
        """Runs a statement as the session's owner, and returns its rows."""

    @abstractmethod
    def _swap(self, records: Iterator[str]) -> int:
        """Replaces the session's rows in one durable transaction, and returns its new id."""

    def _load_snapshot(self) -> Snapshot | None:
        query = self._queries.snapshot
        rows = self._execute(query, session=self._id, last=self._last) if self._last else []
        return Snapshot(*rows[0]) if rows else None

    def _read(self, after: int) -> Iterator[str]:
        gone = errors.vanished(self._session, self._place)
        return _read_pages(partial(self._page, self._id), after, self._last, if_gone=gone)

    def _page(self, session: int, after: int) -> Page:
        self._require_ownership()
        return self._execute(self._queries.page, session=session, after=after)

    def _replace(self, records: Iterator[str]) -> int:
        # The records wait in a file, since making them may need the connection, or take long.
        with errors.reporting(self._place), TemporaryFile("w+", newline="\n") as spool:
            count = 0
            for record in records:
                spool.write(f"{record}\n")
                count += 1
            spool.seek(0)
            self._id = self._swap(line[:-1] for line in spool)
        return count


class SqlStore(ABC, Generic[SlotT]):
    """A store in a database, which errors call `place`. It connects when it is first used."""

    blocking = True

    def __init__(self, place: str, queries: Queries) -> None:
        self._place = place
        self._queries = queries
        self._pool: Pool[SlotT] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._place!r})"

    @abstractmethod
    def open(self, session: str) -> SqlWriter:
        """Takes ownership of a new or existing session."""

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """Returns the records that follow number `after`."""
        [(number, last)] = self._query(self._queries.find, key=key_of(session)) or [(0, 0)]
        if not last:
            raise errors.not_found(session, self._place)
        gone = errors.vanished(session, self._place)
        return _read_pages(partial(self._page, number), max(after, 0), last, if_gone=gone)

    def sessions(self) -> list[str]:
        """Returns the ids of the sessions that have records, sorted."""
        return sorted(unescape(name) for (name,) in self._query(self._queries.names))

    def delete(self, session: str) -> None:
        """Removes a session's records and snapshot."""
        if self._query("SELECT 1"):  # No rows means no tables, and opening would create them.
            with closing(self.open(session)) as writer:
                if writer.delete():
                    return
        raise errors.not_found(session, self._place)

    def close(self) -> None:
        """Disconnects, once no writer or other store in this process is using the database."""
        if self._pool is not None:
            self._pool.leave(self)

    @abstractmethod
    def _find_pool(self) -> Pool[SlotT]: ...

    def _join_pool(self) -> Pool[SlotT]:
        if self._pool is None:
            self._pool = self._find_pool()
        self._pool.join(self)
        return self._pool

    def _page(self, session: int, after: int) -> Page:
        return self._query(self._queries.page, session=session, after=after)

    def _query(self, statement: str, **parameters: object) -> list[Any]:
        return self._join_pool().reader.query(statement, parameters)


def _read_pages(
    page: Callable[[int], Page], after: int, last: int, *, if_gone: StoreError
) -> Iterator[str]:
    """Yields records until `last` is among them. A page is one query, so a reader blocks nobody."""
    while after < last:
        if not (rows := page(after)):
            raise if_gone
        yield from (record for _, record in rows)
        after = rows[-1][0]
