"""Connects to PostgreSQL. This module alone imports psycopg, and is loaded on first use."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from turnfold.engine.errors import StoreError, UsageError
from turnfold.stores import errors
from turnfold.stores.sql.pool import Slot, closed_on_error
from turnfold.stores.sql.serving import schema
from turnfold.stores.sql.serving.database import Statement

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError as error:
    raise StoreError(
        "The PostgreSQL store needs psycopg. Install it with: pip install 'turnfold[postgres]'"
    ) from error

T = TypeVar("T")

_LAYOUT = 1
_SETUP_LOCK = int.from_bytes(b"turnfold")
_SCHEMA = f"""
CREATE TABLE turnfold_layout (version integer NOT NULL);
INSERT INTO turnfold_layout VALUES ({_LAYOUT});
CREATE TABLE turnfold_sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key text NOT NULL UNIQUE,
    name text NOT NULL);
CREATE TABLE turnfold_records (
    session bigint, seq bigint, record text NOT NULL, PRIMARY KEY (session, seq));
CREATE TABLE turnfold_snapshots (
    session bigint PRIMARY KEY, seq bigint NOT NULL, data text NOT NULL);
ALTER TABLE turnfold_snapshots ALTER data SET STORAGE EXTERNAL;

CREATE FUNCTION turnfold_drop_stale_snapshots() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM turnfold_snapshots;
    ELSE
        DELETE FROM turnfold_snapshots WHERE session IN (SELECT session FROM changed);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER stale_after_update AFTER UPDATE ON turnfold_records
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION turnfold_drop_stale_snapshots();
CREATE TRIGGER stale_after_delete AFTER DELETE ON turnfold_records
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION turnfold_drop_stale_snapshots();
CREATE TRIGGER stale_after_truncate AFTER TRUNCATE ON turnfold_records
    EXECUTE FUNCTION turnfold_drop_stale_snapshots();
"""

# Each end gives up on a silent peer after about 30 s. The URL may overrule the client's side.
_CLIENT_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "turnfold",
    "client_encoding": "utf8",
}
# Every query follows an index, which the planner misses while its statistics lag behind the log.
_SERVER_SETTINGS = """
SET tcp_keepalives_idle = 15;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 30000;
SET idle_session_timeout = 0;
SET enable_seqscan = off;
SET enable_sort = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET jit = off;
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgresSlot(Slot[psycopg.Connection[Any]]):
    """Holds a connection, and replaces it when lost. `sessions` has the keys of its writers.

    Advisory locks end with their connection, so a writer keeps to the one that took its lock.
    """

    def __init__(self, url: str, place: str) -> None:
        super().__init__()
        self.sessions: set[str] = set()
        self._url = url
        self._place = place
        self._can_write = False

    def another(self) -> "PostgresSlot":
        """Returns a new slot for the same database."""
        return PostgresSlot(self._url, self._place)

    def run(self, work: Callable[[psycopg.Connection[Any]], T], *, create: bool = False) -> T:
        """Calls `work`, which must be safe to repeat, and reconnects if the connection is lost."""
        with self.lock:
            if (old := self._connection) is not None and not old.closed:
                try:
                    self._find_tables(old, create)
                    return work(old)
                except StoreError:
                    if not old.closed:
                        raise
            self._connection = self._connect()
            self._find_tables(self._connection, create)
            return work(self._connection)

    def execute(self, db: psycopg.Connection[Any], statement: str, **values: object) -> list[Any]:
        """Runs one statement, by default as a transaction of its own, and returns its rows."""
        with errors.reporting(self._place, psycopg.Error, UnicodeError):
            cursor = db.execute(statement, values)
            return [] if cursor.rownumber is None else cursor.fetchall()

    def execute_all(self, db: psycopg.Connection[Any], batch: Sequence[Statement]) -> list[Any]:
        """Runs statements as one transaction and one round trip. Returns the rows of the last."""
        with errors.reporting(self._place, psycopg.Error, UnicodeError):
            with db.pipeline():
                cursor = [db.execute(statement, values) for statement, values in batch][-1]
            return [] if cursor.rownumber is None else cursor.fetchall()

    def notifications(self, db: psycopg.Connection[Any]) -> list[str]:
        """Returns the payloads of the notifications that have come, without blocking."""
        with errors.reporting(self._place, psycopg.Error):
            db.pgconn.consume_input()
            return [note.extra.decode() for note in iter(db.pgconn.notifies, None)]

    @contextmanager
    def transaction(self, db: psycopg.Connection[Any]) -> Iterator[None]:
        """Makes the statements of a `with` block one transaction."""
        with errors.reporting(self._place, psycopg.Error), db.transaction():
            yield

    def query(self, statement: str, parameters: Mapping[str, object]) -> list[Any]:
        """Runs a read-only query. Returns no rows if the store's tables do not exist yet."""
        return self.run(
            lambda db: self.execute(db, statement, **parameters) if self.has_tables else []
        )

    def after_fork_in_child(self) -> None:
        """Drops the socket, which would keep a dead parent's sessions locked."""
        self.sessions.clear()
        if self._connection is not None and not self._connection.closed:
            # Closing sends a terminate message, which must not reach the server.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._connection.fileno(), inheritable=False)
            self.disconnect()

    def _connect(self) -> psycopg.Connection[Any]:
        self.disconnect()
        self.has_tables = self._can_write = False
        options: dict[str, Any] = _CLIENT_DEFAULTS | _parse(self._url)
        with errors.reporting(self._place, psycopg.Error, UnicodeError):
            db = psycopg.connect(**options, autocommit=True)
        with closed_on_error(db):
            self.execute(db, _SERVER_SETTINGS)
        return db

    def _find_tables(self, db: psycopg.Connection[Any], create: bool) -> None:
        """Sets `has_tables`. With `create`, it first makes the tables if they are missing."""
        self.has_tables = self.has_tables or self._inspect(db)
        if create and not self._can_write and not self._has_index(db):
            with closed_on_error(db):
                self.execute(db, f"SELECT pg_advisory_lock({_SETUP_LOCK})")
                # Another process may have been faster. Each script is one transaction.
                if not self._inspect(db):
                    self.execute(db, _SCHEMA)
                if not self._has_index(db):
                    self.execute(db, ";".join(schema.POSTGRES))
                self.execute(db, f"SELECT pg_advisory_unlock({_SETUP_LOCK})")
        if create:
            self.has_tables = self._can_write = True

    def _has_index(self, db: psycopg.Connection[Any]) -> bool:
        return self.execute(db, "SELECT to_regclass('turnfold_index')") != [(None,)]

    def _inspect(self, db: psycopg.Connection[Any]) -> bool:
        """Returns whether the tables exist. Raises if a later release made them."""
        if self.execute(db, "SELECT to_regclass('turnfold_layout')") == [(None,)]:
            return False
        [(layout,)] = self.execute(db, "SELECT coalesce(max(version), 0) FROM turnfold_layout")
        if layout > _LAYOUT:
            raise errors.too_new(self._place, layout, _LAYOUT)
        return True


def _parse(url: str) -> dict[str, Any]:
    try:
        return conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        pass  # The error quotes the URL, so it must not even become the context of ours.
    raise UsageError(
        "The PostgreSQL URL is malformed or has an unknown parameter. "
        "Write postgresql://user:password@host:port/database, with special characters "
        "percent-encoded."
    )
