"""All sessions in one SQLite file."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from turnfold.engine.errors import StoreError
from turnfold.stores import errors, files
from turnfold.stores.names import escape, key_of, unescape
from turnfold.stores.protocol import Snapshot, Writer
from turnfold.stores.sql.pool import PAGE_SIZE, Pool, pages, shared_pool
from turnfold.stores.sql.sqlite_connection import SqliteLink, transaction
from turnfold.stores.writer import CheckedWriter

_HIGHEST_SEQ = (1 << 32) - 1
_LAST_SEQ = f"""coalesce((
    SELECT r.id & {_HIGHEST_SEQ} FROM records r
    WHERE r.id BETWEEN s.id << 32 AND (s.id << 32) + {_HIGHEST_SEQ} ORDER BY r.id DESC LIMIT 1
), 0)"""


class SqliteStore:
    """Sessions in the SQLite file at `path`, which is created when the first one is opened."""

    blocking = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        files.require_posix()
        self._path = files.absolute(path)
        self._pool: Pool[SqliteLink] | None = None

    def __repr__(self) -> str:
        return f"SqliteStore({str(self._path)!r})"

    def open(self, session: str) -> Writer:
        """Take ownership of a session, new or old."""
        return _SqliteWriter(session, self._join())

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`."""
        key, link = key_of(session), self._join().reader
        with link.use() as connection:
            number, last = _find(connection, key) if link.has_tables else (0, 0)
        if not last:
            raise errors.not_found(session, self._path)
        return chain.from_iterable(pages(partial(self._page, number), max(after, 0)))

    def sessions(self) -> list[str]:
        """The ids of the sessions that have records, sorted."""
        link = self._join().reader
        with link.use() as connection:
            query = f"SELECT name FROM sessions s WHERE {_LAST_SEQ}"
            rows = connection.execute(query).fetchall() if link.has_tables else []
        return sorted(unescape(name) for (name,) in rows)

    def delete(self, session: str) -> None:
        """Remove a session's records and snapshot."""
        pool = self._join()
        with pool.reader.use():
            if not pool.reader.has_tables:
                raise errors.not_found(session, self._path)
        writer = _SqliteWriter(session, pool)
        try:
            writer.delete()
        finally:
            writer.close()

    def close(self) -> None:
        """Close the file, once no writer or other store in this process is using it."""
        if self._pool is not None:
            self._pool.leave(self)

    def _join(self) -> Pool[SqliteLink]:
        if self._pool is None:
            # Every route to the file must lead to the same locks.
            path = Path(os.path.realpath(self._path))
            self._pool = shared_pool(path, lambda: Pool(SqliteLink(path), [SqliteLink(path)]))
        self._pool.join(self)
        return self._pool

    def _page(self, number: int, after: int) -> list[tuple[int, str]]:
        with self._join().reader.use() as connection:
            return _page(connection, number, after)


class _SqliteWriter(CheckedWriter):
    """Owns its session through a lock file, since SQLite can only lock a whole database."""

    def __init__(self, session: str, pool: Pool[SqliteLink]) -> None:
        self._key = key_of(session)
        self._pool = pool
        self._link = link = pool.writers[0]
        self._lock_file = Path(f"{link.path}-locks", self._key)
        with errors.reporting(link.path):
            if not self._lock_file.parent.exists():
                with link.use(create=True):  # Nothing is put beside a file that is not ours.
                    self._lock_file.parent.mkdir(0o700, exist_ok=True)
            if (descriptor := files.lock(self._lock_file)) is None:
                raise errors.busy(session, link.path)
        self._descriptor = descriptor
        pool.join(self)
        try:
            with link.use(create=True) as connection:
                self._file, self._connection = link.file, connection
                self._number, last = _find(connection, self._key)
        except BaseException:
            self._release()
            raise
        super().__init__(session, last)

    def delete(self) -> None:
        if not self._last:
            raise errors.not_found(self._session, self._link.path)
        with self._use() as connection:
            self._link.set_sync(connection, True)
            with transaction(connection):
                ends = self._number << 32, self._number << 32 | _HIGHEST_SEQ
                connection.execute("DELETE FROM records WHERE id BETWEEN ? AND ?", ends)
                connection.execute("DELETE FROM sessions WHERE id = ?", [self._number])

    @contextmanager
    def _use(self) -> Iterator[sqlite3.Connection]:
        with self._link.use() as connection:
            yield self._checked(connection)

    def _checked(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        if connection is not self._connection:
            # The inode alone proves nothing: a new file is often given that of a removed one.
            found = _find(connection, self._key) if self._link.has_tables else None
            if self._link.file != self._file or found != (self._number, self._last):
                raise self._refusal(f"another program replaced {self._link.path}")
            self._connection = connection
        return connection

    def _load_snapshot(self) -> Snapshot | None:
        if self._last:
            with suppress(StoreError), self._use() as connection:
                query = "SELECT seq, data FROM snapshots WHERE session = ? AND seq <= ?"
                for row in connection.execute(query, (self._number, self._last)).fetchall():
                    return Snapshot(*row)
        return None

    def _read(self, after: int) -> Iterator[str]:
        return chain.from_iterable(pages(self._page, after))

    def _page(self, after: int) -> list[tuple[int, str]]:
        self._require_ownership()
        with self._use() as connection:
            return _page(connection, self._number, after)

    def _append(self, records: Sequence[str], sync: bool) -> None:
        with self._link.lock, self._link.reporting:  # `_use` would add 2% to a tool step
            connection = self._checked(self._link.connection())
            self._link.set_sync(connection, sync)
            with transaction(connection):
                if not self._number:
                    insert = "INSERT INTO sessions (key, name) VALUES (?, ?)"
                    connection.execute(insert, (self._key, escape(self._session)))
                    self._number, _ = _find(connection, self._key)
                rows = enumerate(records, (self._number << 32) + self._last + 1)
                connection.executemany("INSERT INTO records VALUES (?, ?)", rows)
                if not records:  # A commit that changed nothing would not sync.
                    connection.execute("UPDATE sqlite_sequence SET seq = seq + 1")

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        with self._use() as connection:
            self._link.set_sync(connection, False)
            row = self._number, snapshot.seq, snapshot.data
            connection.execute("REPLACE INTO snapshots VALUES (?, ?, ?)", row)

    def _release(self) -> None:
        with suppress(OSError):
            self._lock_file.unlink()
        files.unlock(self._descriptor)
        self._pool.leave(self)


def _find(connection: sqlite3.Connection, key: str) -> tuple[int, int]:
    """A session's id in the tables and the number of its last record, or zeros."""
    query = f"SELECT id, {_LAST_SEQ} FROM sessions s WHERE key = ?"
    return connection.execute(query, [key]).fetchone() or (0, 0)


def _page(connection: sqlite3.Connection, number: int, after: int) -> list[tuple[int, str]]:
    return connection.execute(
        f"""SELECT id & {_HIGHEST_SEQ}, record FROM records
        WHERE id > ? AND id <= ? ORDER BY id LIMIT {PAGE_SIZE}""",
        (number << 32 | min(after, _HIGHEST_SEQ), number << 32 | _HIGHEST_SEQ),
    ).fetchall()
