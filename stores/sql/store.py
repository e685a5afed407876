"""What the SQLite and PostgreSQL stores have in common.

Both keep three tables: sessions, records and snapshots. They differ in their SQL, and in how a
writer locks its session. A log that is replaced gets a new session id, so a reader that is between
two pages can never go on in the wrong log.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, Generic, Self, TypeAlias

from attrs import frozen

from turnfold.engine.errors import StoreError
from turnfold.engine.serving.summary import is_outdated, must_sync, needs_worker, summary
from turnfold.engine.state import State
from turnfold.stores import errors
from turnfold.stores.names import key_of, unescape
from turnfold.stores.protocol import Snapshot
from turnfold.stores.serving import ServedWriter
from turnfold.stores.sql.pool import Pool, SlotT
from turnfold.stores.sql.serving.database import Database
from turnfold.stores.sql.serving.index import SqlIndex, columns
from turnfold.stores.sql.serving.mailbox import SqlMailbox
from turnfold.stores.writer import CheckedWriter

PAGE_SIZE = 2000
PAGE_BYTES = 1 << 20

Page = list[tuple[int, str]]
"""Numbered records: at most `PAGE_SIZE`, and none after the one that reaches `PAGE_BYTES`."""

Row: TypeAlias = Mapping[str, object]
"""The values for a session's row of the index."""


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
    snapshot_by_key: str
    """Selects the number and data of the snapshot of the session with `key`."""


class SqlWriter(CheckedWriter):
    """A writer of one session's rows. `_id` is 0 until the session's first append."""

    def __init__(self, session: str, pool: Pool[Any], queries: Queries, place: str) -> None:
        self._place = place
        self._pool = pool
        self._queries = queries
        self._appending = Lock()
        self._early = 0  # how many of the last records its owner has yet to append itself
        self._served = False
        self._settled: deque[tuple[int, int]] = deque()
        self._next: State | None = None
        self._previous: State | None = None
        self._indexed: State | None = None
        pool.join(self)
        try:
            self._id, last = self._start()
        except BaseException:
            self._release()
            raise
        super().__init__(session, last)

    def describe(self, state: State) -> None:
        """Gives the state that the next append leads to."""
        self._next = state

    def serve(self) -> None:
        """Says that a turn is running for the service, so that any worker must finish it."""
        self._served = True

    def settle(self, seq: int, number: int) -> None:
        """Has the append of event `seq` take the mail up to `number` out of the mailbox."""
        self._settled.append((seq, number))

    def append(self, first: int, records: Sequence[str], *, sync: bool) -> None:
        """Adds all of `records` or none, but for those that `append_early` has added."""
        with self._appending:
            early = min(self._early, len(records))
            self._early -= early
            if early < len(records) or not early:
                super().append(first + early, records[early:], sync=sync)

    def close(self) -> None:
        """Gives up ownership. Closing twice is harmless."""
        if self._is_owner():  # In a forked child, the lock may be held for ever.
            with self._appending:
                super().close()

    @classmethod
    def append_early(cls, batches: Sequence[tuple[Self, int, Sequence[str]]]) -> None:
        """Makes the appends of writers on one connection in one transaction. None of them waits."""
        with ExitStack() as held:
            new = []
            for writer, first, records in batches:
                if writer._appending.acquire(blocking=False):
                    held.callback(writer._appending.release)
                    is_ready = writer._is_owner() and not (writer._failed or writer._settled)
                    if (
                        is_ready
                        and first <= writer._last + 1
                        and (rest := records[writer._last + 1 - first :])
                    ):
                        new.append((writer, rest))
                        writer._failed = True
            if new:
                cls._append_all(new)
            for writer, rest in new:
                writer._last += len(rest)
                writer._early += len(rest)
                writer._failed = False

    @property
    @abstractmethod
    def connection(self) -> object:
        """What the writers that can share a transaction have in common."""

    @abstractmethod
    def delete(self) -> bool:
        """Removes the session's rows, and returns whether it had any records or mail."""

    @classmethod
    @abstractmethod
    def _append_all(cls, batches: Sequence[tuple[Self, Sequence[str]]]) -> None:
        """Adds each writer's records, unsynced, and leaves the index as it is."""

    @abstractmethod
    def _write(self, records: Sequence[str], row: Row | None, sync: bool) -> None:
        """Adds records, and writes any row of the index, in one transaction."""

    @abstractmethod
    def _start(self) -> tuple[int, int]:
        """Connects as the session's owner, and returns its id and last record number, or zeros."""

    @abstractmethod
    def _execute(self, statement: str, **parameters: object) -> list[Any]:
        """Runs a statement as the session's owner, and returns its rows."""

    @abstractmethod
    def _swap(self, records: Iterator[str]) -> int:
        """Replaces the session's rows in one durable transaction, and returns its new id."""

    def _append(self, records: Sequence[str], sync: bool) -> None:
        state, row, applied = self._next, None, None
        if state is not None:
            while self._settled and self._settled[0][0] <= state.seq:
                applied = self._settled.popleft()[1]
            if applied or is_outdated(self._indexed, state):
                due = needs_worker(state, served=self._served)
                row = columns(summary(self._session, state), kept=not state.connection.stopped)
                row |= {"due": None if due is None else int(due), "applied": applied}
                self._indexed = state
            if self._served:
                sync, self._previous = sync or must_sync(self._previous, state), state
        self._write(records, row, sync)
        self._next = None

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

    @property
    def index(self) -> SqlIndex:
        """Its list of sessions."""
        return SqlIndex(self, self._database())

    @property
    def mailbox(self) -> SqlMailbox:
        """Its mail and queue."""
        return SqlMailbox(self._database())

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

    def snapshot(self, session: str) -> Snapshot | None:
        """Returns the last snapshot of a session, without disturbing a writer."""
        rows = self._query(self._queries.snapshot_by_key, key=key_of(session))
        return Snapshot(*rows[0]) if rows else None

    def append_early(self, batches: Sequence[tuple[ServedWriter, int, Sequence[str]]]) -> None:
        """Makes many writers' unsynced appends at once. A later append may repeat their records."""
        groups: dict[object, list[tuple[SqlWriter, int, Sequence[str]]]] = {}
        for writer, first, records in batches:
            assert isinstance(writer, SqlWriter)
            groups.setdefault(writer.connection, []).append((writer, first, records))
        for group in groups.values():
            with suppress(StoreError):  # Each of these writers fails at its own next append.
                group[0][0].append_early(group)

    def sessions(self) -> list[str]:
        """Returns the ids of the sessions that have records, sorted."""
        return sorted(unescape(name) for (name,) in self._query(self._queries.names))

    def delete(self, session: str) -> None:
        """Removes a session's records, snapshot, metadata and mail."""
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
    def _database(self) -> Database: ...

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
