"""Sessions in PostgreSQL, where any machine can take over one whose owner died.

To own a session is to hold an advisory lock, and an owner writes only through the connection that
holds it. So the server ends the ownership and the means to append in the same instant.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import TYPE_CHECKING, Any

from turnfold.engine.errors import StoreError, UsageError
from turnfold.stores import errors
from turnfold.stores.names import escape, key_of, unescape
from turnfold.stores.protocol import Snapshot, Writer
from turnfold.stores.sql.pool import PAGE_SIZE, Pool, pages, registry_lock, shared_pool
from turnfold.stores.writer import CheckedWriter

if TYPE_CHECKING:
    from turnfold.stores.sql.postgres_connection import Connection, PostgresLink

# With a stray @, / or ?, part of a password could be taken for a host and be quoted in errors.
_URL = re.compile(r"(postgres(?:ql)?://)(?:[^@/?]*@)?([^@?]*)(?:\?[^@]*)?")
# The server takes a moment to notice that an owner was killed.
_WAITS_FOR_LOCK = (0, 0.002, 0.008, 0.03, 0.06)

# The table's id keeps apart the locks of stores in different schemas.
_LOCK = "%s::bigint # 'turnfold_records'::regclass::oid::bigint"
_LAST_SEQ = """coalesce(
    (SELECT seq FROM turnfold_records WHERE session = s.id ORDER BY seq DESC LIMIT 1), 0)"""
_UNSYNCED = "set_config('synchronous_commit', 'off', true)"
_PAGE = f"""SELECT seq, record FROM turnfold_records
    WHERE session = %s AND seq > %s ORDER BY seq LIMIT {PAGE_SIZE}"""
_APPEND = """INSERT INTO turnfold_records SELECT %s::bigint, %s::bigint + n, record
    FROM unnest(string_to_array(%s, chr(10))) WITH ORDINALITY AS batch (record, n)"""
_APPEND_UNSYNCED = f"WITH appended AS ({_APPEND}) SELECT {_UNSYNCED}"


class PostgresStore:
    """Sessions in the database at `url`. Its tables are created when the first one is opened.

    However many sessions are open, a process keeps `connections` for them and one for readers.
    """

    blocking = True

    def __init__(self, url: str, *, connections: int = 8) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UsageError(
                "A PostgreSQL URL looks like postgresql://user:password@host:port/database. "
                "In a name or password, write @ as %40, / as %2F and ? as %3F."
            )
        if connections < 2:
            raise UsageError(f"`connections` must be at least 2, not {connections}.")
        self._url = url
        self._place = parts[1] + parts[2]
        self._connections = connections
        self._pool: Pool[PostgresLink] | None = None

    def __repr__(self) -> str:
        return f"PostgresStore({self._place!r})"

    def open(self, session: str) -> Writer:
        """Take ownership of a session, new or old."""
        return _PostgresWriter(session, self._join(), self._place)

    def read(self, session: str, after: int = 0) -> Iterator[str]:
        """The records that follow number `after`."""
        number, last = self._join().reader.run(partial(_find, key_of(session)))
        if not last:
            raise errors.not_found(session, self._place)
        if after >= last:
            return iter(())
        return chain.from_iterable(pages(partial(self._page, number), after))

    def sessions(self) -> list[str]:
        """The ids of the sessions that have records, sorted."""
        query = f"SELECT name FROM turnfold_sessions s WHERE {_LAST_SEQ} > 0"
        rows = self._join().reader.run(lambda to: to.execute(query) if to.has_tables else [])
        return sorted(unescape(name) for (name,) in rows)

    def delete(self, session: str) -> None:
        """Remove a session's records and snapshot."""
        pool = self._join()
        if not pool.reader.run(lambda connection: connection.has_tables):
            raise errors.not_found(session, self._place)
        writer = _PostgresWriter(session, pool, self._place)
        try:
            if not writer.delete():
                raise errors.not_found(session, self._place)
        finally:
            writer.close()

    def close(self) -> None:
        """Disconnect, once no writer or other store in this process is using the database."""
        if self._pool is not None:
            self._pool.leave(self)

    def _join(self) -> Pool[PostgresLink]:
        if self._pool is None:
            from turnfold.stores.sql.postgres_connection import PostgresLink

            link = partial(PostgresLink, self._url, self._place)
            self._pool = shared_pool(
                (self._url, self._connections),
                lambda: Pool(link(), [link() for _ in range(self._connections)]),
            )
        self._pool.join(self)
        return self._pool

    def _page(self, number: int, after: int) -> list[tuple[int, str]]:
        return self._join().reader.run(lambda to: to.execute(_PAGE, (number, after)))


class _PostgresWriter(CheckedWriter):
    def __init__(self, session: str, pool: Pool[PostgresLink], place: str) -> None:
        self._key = key_of(session)
        self._lock_id = int.from_bytes(sha256(self._key.encode()).digest()[:8], signed=True)
        self._pool = pool
        self._connection: Connection | None = None
        with registry_lock:
            # A connection can take its own lock twice, so a rival must ask through another.
            links = [link for link in pool.writers if self._key not in link.claims]
            if not links:
                raise errors.busy(session, place)
            self._link = min(links, key=lambda link: len(link.claims))
            self._link.claims.add(self._key)
        pool.join(self)
        try:
            for wait in _WAITS_FOR_LOCK:
                if wait:
                    time.sleep(wait)
                if found := self._link.run(self._claim, create=True):
                    break
            else:
                raise errors.busy(session, place)
        except BaseException:
            self._release()
            raise
        self._number, last = found
        super().__init__(session, last)

    def delete(self) -> bool:
        self._execute(
            """WITH gone AS (DELETE FROM turnfold_sessions WHERE id = %s)
            DELETE FROM turnfold_records WHERE session = %s""",
            self._number,
            self._number,
        )
        return self._last > 0

    def _claim(self, connection: Connection) -> tuple[int, int] | None:
        self._connection = connection  # If the answer is interrupted, the lock may be ours.
        if connection.execute(f"SELECT pg_try_advisory_lock({_LOCK})", [self._lock_id])[0][0]:
            # A later statement, so that it sees all that the last owner wrote.
            return _find(self._key, connection)
        self._connection = None
        return None

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        assert self._connection is not None
        with self._link.lock:
            return self._connection.execute(statement, parameters)

    def _load_snapshot(self) -> Snapshot | None:
        query = "SELECT seq, data FROM turnfold_snapshots WHERE session = %s AND seq <= %s"
        rows = self._execute(query, self._number, self._last) if self._last else []
        return Snapshot(*rows[0]) if rows else None

    def _read(self, after: int) -> Iterator[str]:
        return chain.from_iterable(pages(self._page, after))

    def _page(self, after: int) -> list[tuple[int, str]]:
        self._require_ownership()
        return self._execute(_PAGE, self._number, after)

    def _append(self, records: Sequence[str], sync: bool) -> None:
        if not self._number:
            [(self._number, _)] = self._execute(
                f"INSERT INTO turnfold_sessions (key, name) VALUES (%s, %s) "
                f"RETURNING id, {_UNSYNCED}",
                self._key,
                escape(self._session),
            )
        if records:
            statement = _APPEND if sync else _APPEND_UNSYNCED
            self._execute(statement, self._number, self._last, "\n".join(records))
        else:  # A commit that changed nothing would not sync.
            self._execute("UPDATE turnfold_sessions SET name = name WHERE id = %s", self._number)

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        self._execute(
            f"""INSERT INTO turnfold_snapshots VALUES (%s, %s, %s) ON CONFLICT (session)
            DO UPDATE SET seq = excluded.seq, data = excluded.data RETURNING {_UNSYNCED}""",
            self._number,
            snapshot.seq,
            snapshot.data,
        )

    def _release(self) -> None:
        if (connection := self._connection) is not None:
            with self._link.lock, suppress(StoreError):
                try:
                    connection.execute(f"SELECT pg_advisory_unlock({_LOCK})", [self._lock_id])
                except BaseException:
                    connection.close()  # The only other way to give up the lock.
                    raise
        self._link.claims.discard(self._key)
        self._pool.leave(self)


def _find(key: str, connection: Connection) -> tuple[int, int]:
    """A session's id in the tables and the number of its last record, or zeros."""
    query = f"SELECT id, {_LAST_SEQ} FROM turnfold_sessions s WHERE key = %s"
    rows = connection.execute(query, [key]) if connection.has_tables else []
    return rows[0] if rows else (0, 0)
