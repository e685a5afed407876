"""The store that keeps sessions in PostgreSQL, where any machine can take over from a dead owner.

To own a session is to hold an advisory lock, and an owner writes only through the connection that
holds it. So the server ends the ownership and the means to append in the same instant.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from turnfold.engine.errors import StoreError, UsageError
from turnfold.stores import errors
from turnfold.stores.names import escape, key_of
from turnfold.stores.protocol import Snapshot
from turnfold.stores.sql.pool import Pool, closed_on_error, registry_lock, shared_pool
from turnfold.stores.sql.serving.index import FORGET, KEEP_ROW
from turnfold.stores.sql.serving.postgres import UNSYNCED, PostgresDatabase, native
from turnfold.stores.sql.serving.schema import KEEPING
from turnfold.stores.sql.store import PAGE_BYTES, PAGE_SIZE, Queries, Row, SqlStore, SqlWriter

if TYPE_CHECKING:
    import psycopg

    from turnfold.stores.sql.postgres_connection import PostgresSlot

# With a stray @, / or ?, part of a password could be taken for a host and be quoted in errors.
_URL = re.compile(r"(postgres(?:ql)?://)(?:[^@/?]*@)?([^@?]*)(?:\?[^@]*)?")
# The server takes a moment to notice that an owner was killed.
_WAITS_FOR_LOCK = (0, 0.002, 0.008, 0.03, 0.06)

# The table's id keeps apart the locks of stores in different schemas.
_LOCK = "%(lock)s::bigint # 'turnfold_records'::regclass::oid::bigint"
_TRY_LOCK = f"SELECT pg_try_advisory_lock({_LOCK})"
_UNLOCK = f"SELECT pg_advisory_unlock({_LOCK})"
_LAST_SEQ = """coalesce(
    (SELECT seq FROM turnfold_records WHERE session = s.id ORDER BY seq DESC LIMIT 1), 0)"""
_QUERIES = Queries(
    find=f"SELECT id, {_LAST_SEQ} FROM turnfold_sessions s WHERE key = %(key)s",
    names=f"SELECT name FROM turnfold_sessions s WHERE {_LAST_SEQ} > 0",
    page=f"""SELECT seq, record FROM (
            SELECT seq, record,
                sum(octet_length(record)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS total
            FROM turnfold_records
            WHERE session = %(session)s AND seq > %(after)s ORDER BY seq LIMIT {PAGE_SIZE}
        ) AS page WHERE total - octet_length(record) < {PAGE_BYTES} ORDER BY seq""",
    snapshot="""SELECT seq, data FROM turnfold_snapshots
        WHERE session = %(session)s AND seq <= %(last)s""",
    snapshot_by_key="""SELECT seq, data FROM turnfold_snapshots
        WHERE session = (SELECT id FROM turnfold_sessions WHERE key = %(key)s)""",
)
_APPEND = """INSERT INTO turnfold_records SELECT %(session)s::bigint, %(last)s::bigint + n, record
    FROM unnest(string_to_array(%(lines)s, chr(10))) WITH ORDINALITY AS batch (record, n)"""
_APPEND_ALL = f"""WITH appended AS (
        INSERT INTO turnfold_records SELECT * FROM unnest(
            string_to_array(%(sessions)s, ' ')::bigint[],
            string_to_array(%(numbers)s, ' ')::bigint[],
            string_to_array(%(lines)s, chr(10))) WHERE {KEEPING})
    SELECT {UNSYNCED}"""
_INSERT_SESSION = "INSERT INTO turnfold_sessions (key, name) VALUES (%(key)s, %(name)s)"
_DELETE = """WITH gone AS (DELETE FROM turnfold_sessions WHERE id = %(session)s)
    DELETE FROM turnfold_records WHERE session = %(session)s"""


class PostgresStore(SqlStore["PostgresSlot"]):
    """Keeps sessions in the database at `url`. Its tables are created when the first is opened.

    However many sessions are open, a process keeps `connections` for them and one for readers.
    """

    def __init__(self, url: str, *, connections: int = 8) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise UsageError(
                "A PostgreSQL URL looks like postgresql://user:password@host:port/database. "
                "In a name or password, write @ as %40, / as %2F and ? as %3F."
            )
        if connections < 2:
            raise UsageError(f"`connections` must be at least 2, not {connections}.")
        super().__init__(parts[1] + parts[2], _QUERIES)
        self._url = url
        self._connections = connections

    def open(self, session: str) -> SqlWriter:
        """Takes ownership of a new or existing session."""
        return _PostgresWriter(session, self._join_pool(), self._place)

    def _database(self) -> PostgresDatabase:
        return PostgresDatabase(self._join_pool)

    def _find_pool(self) -> Pool[PostgresSlot]:
        from turnfold.stores.sql.postgres_connection import PostgresSlot

        make_slot = partial(PostgresSlot, self._url, self._place)
        return shared_pool((self._url, self._connections), make_slot, writers=self._connections)


class _PostgresWriter(SqlWriter):
    def __init__(self, session: str, pool: Pool[PostgresSlot], place: str) -> None:
        self._key = key_of(session)
        self._lock_id = int.from_bytes(sha256(self._key.encode()).digest()[:8], signed=True)
        self._busy = partial(errors.busy, session, place)
        self._connection: psycopg.Connection[Any] | None = None
        with registry_lock:
            # A connection can take its own lock twice, so a second writer must use another.
            slots = [slot for slot in pool.writers if self._key not in slot.sessions]
            if not slots:
                raise self._busy()
            self._slot = min(slots, key=lambda slot: len(slot.sessions))
            self._slot.sessions.add(self._key)
        super().__init__(session, pool, _QUERIES, place)

    @property
    def connection(self) -> object:
        return self._connection

    def delete(self) -> bool:
        assert self._connection is not None
        values = {"session": self._id, "key": self._key}
        *first, last = [_DELETE, *map(native, FORGET)]
        batch = [(statement, values) for statement in (*first, f"{last} RETURNING 1")]
        with self._slot.lock:
            return bool(self._slot.execute_all(self._connection, batch) or self._last)

    def check_ownership(self) -> None:
        """Raises `StoreError` if the connection that holds the lock is lost."""
        self._execute("SELECT 1")

    def _start(self) -> tuple[int, int]:
        for wait in _WAITS_FOR_LOCK:
            if wait:
                time.sleep(wait)
            if found := self._slot.run(self._try_lock, create=True):
                return found
        raise self._busy()

    def _try_lock(self, connection: psycopg.Connection[Any]) -> tuple[int, int] | None:
        self._connection = connection  # If the answer is interrupted, the lock may be ours.
        if self._slot.execute(connection, _TRY_LOCK, lock=self._lock_id)[0][0]:
            # A later statement, so that it sees all that the last owner wrote.
            rows = self._slot.execute(connection, _QUERIES.find, key=self._key)
            return rows[0] if rows else (0, 0)
        self._connection = None
        return None

    def _execute(self, statement: str, **parameters: object) -> list[Any]:
        assert self._connection is not None
        with self._slot.lock:
            return self._slot.execute(self._connection, statement, **parameters)

    @classmethod
    def _append_all(cls, batches: Sequence[tuple[Self, Sequence[str]]]) -> None:
        rows = [
            (str(writer._id), str(number), record)
            for writer, records in batches
            for number, record in enumerate(records, writer._last + 1)
        ]
        sessions, numbers, lines = zip(*rows, strict=True)
        batches[0][0]._execute(
            _APPEND_ALL,
            sessions=" ".join(sessions),
            numbers=" ".join(numbers),
            lines="\n".join(lines),
        )

    def _write(self, records: Sequence[str], row: Row | None, sync: bool) -> None:
        if not self._id:
            insert = f"{_INSERT_SESSION} RETURNING id, {UNSYNCED}"
            [(self._id, _)] = self._execute(insert, key=self._key, name=escape(self._session))
        if records:
            statement = _appending(self._next is not None, row is not None, sync)
            lines = "\n".join(records)
            self._execute(statement, session=self._id, last=self._last, lines=lines, **(row or {}))
        else:  # A commit that changed nothing would not sync.
            self._execute("UPDATE turnfold_sessions SET name = name WHERE id = %(id)s", id=self._id)

    def _swap(self, records: Iterator[str]) -> int:
        db = self._connection
        assert db is not None
        insert, name = f"{_INSERT_SESSION} RETURNING id", escape(self._session)
        with self._slot.lock, self._slot.transaction(db):
            self._slot.execute(db, _DELETE, session=self._id)
            session: int = self._slot.execute(db, insert, key=self._key, name=name)[0][0]
            for last, batch in _batches(records):
                self._slot.execute(db, _APPEND, session=session, last=last, lines="\n".join(batch))
        return session

    def _save_snapshot(self, snapshot: Snapshot) -> None:
        upsert = f"""INSERT INTO turnfold_snapshots VALUES (%(session)s, %(seq)s, %(data)s)
            ON CONFLICT (session) DO UPDATE SET seq = excluded.seq, data = excluded.data
            RETURNING {UNSYNCED}"""
        self._execute(upsert, session=self._id, seq=snapshot.seq, data=snapshot.data)

    def _release(self) -> None:
        if (connection := self._connection) is not None:
            with self._slot.lock, suppress(StoreError), closed_on_error(connection):
                self._slot.execute(connection, _UNLOCK, lock=self._lock_id)
        self._slot.sessions.discard(self._key)
        self._pool.leave(self)


@cache
def _appending(keeps_index: bool, with_row: bool, sync: bool) -> str:
    """Returns the one statement that makes an append."""
    changes = [f"{_APPEND} WHERE {KEEPING}" if keeps_index else _APPEND]
    changes += [native(KEEP_ROW)] * with_row
    last = changes.pop() if sync else f"SELECT {UNSYNCED}"
    earlier = ", ".join(f"change_{n} AS ({change})" for n, change in enumerate(changes))
    return f"WITH {earlier} {last}" if earlier else last


def _batches(records: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """Yields the records about `PAGE_BYTES` at a time, each batch with the count before it."""
    before, batch, size = 0, [], 0
    for record in records:
        batch.append(record)
        size += len(record)
        if size >= PAGE_BYTES:
            yield before, batch
            before, batch, size = before + len(batch), [], 0
    if batch:
        yield before, batch
