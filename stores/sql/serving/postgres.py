"""Serving from PostgreSQL: presence is an advisory lock, and signals are notifications."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from turnfold.stores.sql.pool import Pool, closed_on_error
from turnfold.stores.sql.serving.database import Statement, packed

if TYPE_CHECKING:
    import psycopg

    from turnfold.stores.sql.postgres_connection import PostgresSlot

UNSYNCED = "set_config('synchronous_commit', 'off', true)"
# The table's id keeps apart the channels of stores in different schemas.
_CHANNEL = "'turnfold_' || 'turnfold_records'::regclass::oid"
_PAYLOAD = 7900  # NOTIFY takes fewer than 8,000 bytes.
_WANTED = """SELECT n - 1 AS place, pair ->> 0 AS key, (pair ->> 1)::bigint AS first
    FROM json_array_elements(:wanted ::json) WITH ORDINALITY AS wanted (pair, n)"""


@cache
def native(statement: str) -> str:
    """Returns a statement with its parameters in psycopg's form."""
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", statement)


class PostgresDatabase:
    """Runs the statements of the index and the mailbox on a store's own connections."""

    now = "date_part('epoch', clock_timestamp())"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    among = "= ANY(ARRAY({}))"
    look_up = "CROSS JOIN LATERAL (SELECT * FROM turnfold_index WHERE key = {} OFFSET 0) AS i"
    concatenate = "string_agg"
    wanted = _WANTED
    tails = f"""SELECT place, seq, record FROM ({_WANTED}) AS w, LATERAL (
        SELECT seq, record FROM turnfold_records
        WHERE session = (SELECT id FROM turnfold_sessions WHERE key = w.key) AND seq >= w.first
        ORDER BY seq LIMIT :count) AS r"""

    def __init__(self, pool: Callable[[], Pool[PostgresSlot]]) -> None:
        self._pool = pool

    def has_index(self) -> bool:
        """Says whether the index's tables exist, and does not create them."""
        return bool(self.read("SELECT 1 WHERE to_regclass('turnfold_index') IS NOT NULL"))

    def read(self, statement: str, **parameters: object) -> list[Any]:
        """Returns the rows of a query."""
        return self._pool().reader.query(native(statement), parameters)

    def write(
        self, statements: Sequence[Statement], *, sync: bool = False, repeatable: bool = True
    ) -> list[Any]:
        """Runs statements as one transaction, and returns the rows of the last."""
        slot = min(self._pool().writers, key=lambda slot: slot.lock.locked())
        batch: list[Statement] = [] if sync else [(f"SELECT {UNSYNCED}", {})]
        batch += [(native(statement), values) for statement, values in statements]
        if repeatable:
            return slot.run(lambda db: slot.execute_all(db, batch), create=True)
        db = slot.run(lambda db: (slot.execute(db, "SELECT 1"), db)[1], create=True)
        with slot.lock:
            return slot.execute_all(db, batch)

    def connect(self, process: int) -> _Notifications:
        """Creates any missing tables, and makes a process present."""
        return _Notifications(self._pool().reader.another(), process)

    def send(self, signals: Collection[str]) -> None:
        """Sends signals to every process that is present."""
        # In a transaction of their own: a notifying commit holds a lock on the whole server.
        slot = min(self._pool().writers, key=lambda slot: slot.lock.locked())
        notify = f"SELECT pg_notify({_CHANNEL}, %(text)s), {UNSYNCED}"
        texts = packed(signals, _PAYLOAD)
        slot.run(lambda db: [slot.execute(db, notify, text=text) for text in texts])

    def absent(self, processes: Sequence[int]) -> list[int]:
        """Returns those of the processes that are not present."""
        query = """SELECT process FROM unnest(:processes ::bigint[]) AS process
            WHERE pg_try_advisory_xact_lock_shared(process)"""
        return [p for (p,) in self.read(query, processes=list(processes))] if processes else []


class _Notifications:
    """A connection that holds a process's lock, and listens."""

    def __init__(self, slot: PostgresSlot, process: int) -> None:
        self._slot = slot
        self._pool = Pool.of(slot)  # so that a forked child drops the connection

        def listen(db: psycopg.Connection[Any]) -> psycopg.Connection[Any]:
            with closed_on_error(db):
                query = f"SELECT {_CHANNEL}, pg_advisory_lock(%(process)s)"
                [(channel, _)] = slot.execute(db, query, process=process)
                slot.execute(db, f"LISTEN {channel}")
            return db

        self._db = slot.run(listen, create=True)
        self._descriptor = self._db.fileno()

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> set[str]:
        return {line for text in self._slot.notifications(self._db) for line in text.split()}

    def close(self) -> None:
        self._slot.disconnect()
