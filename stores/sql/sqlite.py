"""The store that keeps all sessions in one SQLite file."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from turnfold.engine.errors import StoreError
from turnfold.stores import errors, files
from turnfold.stores.names import escape, key_of
from turnfold.stores.protocol import Snapshot
from turnfold.stores.sql.pool import Pool, shared_pool
from turnfold.stores.sql.serving.index import FORGET, KEEP_ROW
from turnfold.stores.sql.serving.sqlite import SqliteDatabase
from turnfold.stores.sql.sqlite_connection import SqliteSlot, transaction
from turnfold.stores.sql.store import PAGE_BYTES, PAGE_SIZE, Page, Queries, Row, SqlStore, SqlWriter

_MAX_SEQ = (1 << 32) - 1
_LAST_SEQ = f"""coalesce((
    SELECT r.id & {_MAX_SEQ} FROM records r
    WHERE r.id BETWEEN s.id << 32 AND (s.id << 32) + {_MAX_SEQ} ORDER BY r.id DESC LIMIT 1
), 0)"""
_RECORDS_AFTER = f"id > (:session << 32) + :after AND id <= (:session << 32) + {_MAX_SEQ}"
_QUERIES = Queries(
    find=f"SELECT id, {_LAST_SEQ} FROM sessions s WHERE key = :key",
    names=f"SELECT name FROM sessions s WHERE {_LAST_SEQ}",
    page=f"""SELECT id & {_MAX_SEQ}, record FROM records
        WHERE {_RECORDS_AFTER} ORDER BY id LIMIT {PAGE_SIZE}""",
    snapshot="SELECT seq, data FROM snapshots WHERE session = :session AND seq <= :last",
    snapshot_by_key="""SELECT seq, data FROM snapshots
        WHERE session = (SELECT id FROM sessions WHERE key = :key)""",
)


class SqliteStore(SqlStore[SqliteSlot]):
    """Keeps sessions in the SQLite file at `path`, which is created when the first is opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        files.require_posix()
        super().__init__(str(files.absolute(path)), _QUERIES)

    def open(self, session: str) -> SqlWriter:
        """Takes ownership of a new or existing session."""
        return _SqliteWriter(session, self._join_pool())

    def _page(self, session: int, after: int) -> Page:
        return self._join_pool().reader.read(lambda db: _fetch_page(db, session, after))

    def _database(self) -> SqliteDatabase:
        return SqliteDatabase(self._join_pool)

    def _find_pool(self) -> Pool[SqliteSlot]:
        path = Path(os.path.realpath(self._place))  # Every path to the file shares its locks.
        return shared_pool(path, lambda: SqliteSlot(path), writers=1)


class _SqliteWriter(SqlWriter):
    """Owns its session through a lock file, since SQLite can only lock a whole database."""

    def __init__(self, session: str, pool: Pool[SqliteSlot]) -> None:
        self._key = key_of(session)
        self._slot = slot = pool.writers[0]
        self._lock_file = Path(f"{slot.path}-locks", self._key)
        with errors.reporting(slot.path):
            if not self._lock_file.parent.exists():
                with slot.use(create=True):  # Nothing is put beside a file that is not ours.
                    self._lock_file.parent.mkdir(0o700, exist_ok=True)
            self._descriptor = files.lock(self._lock_file, if_busy=errors.busy(session, slot.path))
        super().__init__(session, pool, _QUERIES, str(slot.path))

    @property
    def connection(self) -> object:
        return self._connection

    def delete(self) -> bool:
        with self._transaction(sync=True) as connection:
            self._delete_rows(connection)
            removed = [connection.execute(sql, {"key": self._key}).rowcount for sql in FORGET]
        self._shrink()
        return self._last > 0 or removed[-1] > 0

    def _start(self) -> tuple[int, int]:
        with self._slot.use(create=True) as connection:
            self._inode, self._connection = self._slot.inode, connection
            return self._find(connection)

    def _find(self, connection: sqlite3.Connection) -> tuple[int, int]:
        return connection.execute(_QUERIES.find, {"key": self._key}).fetchone() or (0, 0)

    @contextmanager
    def _use(self) -> Iterator[sqlite3.Connection]:
        """Holds the connection, after checking that it leads to the file that we opened."""
        with self._slot.use() as connection:
            if connection is not self._connection:
                # The inode alone proves nothing: a new file is often given that of a removed one.
                found = self._find(connection) if self._slot.has_tables else None
                if self._slot.inode != self._inode or found != (self._id, self._last):
                    raise self._error(f"another program replaced {self._slot.path}")
                self._connection = connection
            yield connection

    @contextmanager
    def _transaction(self, *, sync: bool) -> Iterator[sqlite3.Connection]:
        with self._use() as connection, transaction(connection, sync=sync):
            yield connection

    def _execute(self, statement: str, **parameters: object) -> list[Any]:
        with self._use() as connection:
            return connection.execute(statement, parameters).fetchall()

    def _page(self, session: int, after: int) -> Page:
        self._require_ownership()
        with self._use() as connection:
            return _fetch_page(connection, session, after)

    def _load_snapshot(self) -> Snapshot | None:
        with suppress(StoreError):
            return super()._load_snapshot()
        return None

    @classmethod
    def _append_all(cls, batches: Sequence[tuple[Self, Sequence[str]]]) -> None:
        with batches[0][0]._transaction(sync=False) as connection:
            for writer, records in batches:
                _insert_records(connection, writer._id, writer._last + 1, records)

    def _write(self, records: Sequence[str], row: Row | None, sync: bool) -> None:
        with self._transaction(sync=sync) as connection:
            self._id = self._id or self._insert_session(connection)
            if self._next is None:  # The trigger passes over a row that a dead writer kept.
                disown = "UPDATE turnfold_index SET kept = 0 WHERE key = ? AND kept"
                connection.execute(disown, (self._key,))
            _insert_records(connection, self._id, self._last + 1, records)
            if row:
                connection.execute(KEEP_ROW, row)
            if not records:  # A commit that changed nothing would not sync.
                connection.execute("UPDATE sqlite_sequence SET seq = seq + 1")

    def _swap(self, records: Iterator[str]) -> int:
        with self._transaction(sync=True) as connection:
            self._delete_rows(connection)
            session = self._insert_session(connection)
            _insert_records(connection, session, 1, records)
        self._shrink()
        return session

    def _insert_session(self, connection: sqlite3.Connection) -> int:
        insert = "INSERT INTO sessions (key, name) VALUES (?, ?)"
        connection.execute(insert, (self._key, escape(self._session)))
        return self._find(connection)[0]

    def _delete_rows(self, connection: sqlite3.Connection) -> None:
        session = {"session": self._id, "after": -1}
        connection.execute(f"DELETE FROM records WHERE {_RECORDS_AFTER}", session)
        connection.execute("DELETE FROM sessions WHERE id = :session", session)

    def _shrink(self) -> None:
        """Gives free pages back to the file system. If that fails, later records reuse them."""
        with suppress(StoreError), self._use() as connection:
            # Only a script runs the vacuum to its end. A passive checkpoint waits for nobody.
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        with self._transaction(sync=False) as connection:
            row = self._id, snapshot.seq, snapshot.data
            connection.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", row)

    def _release(self) -> None:
        with suppress(OSError):
            self._lock_file.unlink()
        files.unlock(self._descriptor)
        self._pool.leave(self)


def _insert_records(
    connection: sqlite3.Connection, session: int, first: int, records: Iterable[str]
) -> None:
    rows = enumerate(records, (session << 32) + first)
    connection.executemany("INSERT INTO records VALUES (?, ?)", rows)


def _fetch_page(connection: sqlite3.Connection, session: int, after: int) -> Page:
    """Returns a page. Its bytes are counted here, as SQLite would read a text to measure it."""
    page, size = [], 0
    with closing(connection.execute(_QUERIES.page, {"session": session, "after": after})) as rows:
        for row in rows:
            page.append(row)
            size += len(row[1])
            if size >= PAGE_BYTES:
                break
    return page
