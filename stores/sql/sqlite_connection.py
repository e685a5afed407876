"""Connects to a SQLite file, after checking that it is a turnfold store or empty."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from turnfold.engine.errors import StoreError
from turnfold.stores import errors, files
from turnfold.stores.sql.pool import Slot, closed_on_error
from turnfold.stores.sql.serving import schema
from turnfold.stores.sql.sqlite_readonly import (
    Fingerprint,
    fingerprint,
    is_read_only,
    lockless_options,
)

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"tfld")
_LAYOUT = 1
_BUSY_TIMEOUT = 60  # Seconds to wait for other processes' transactions.
_READ_ATTEMPTS = 20
_WAL_LIMIT = 16 << 20  # Bytes of WAL that are kept for reuse after a large transaction.

# A record's id is its session's id in the high 32 bits and its number in the low. An append then
# touches one B-tree, whose keys never include the text.
_SCHEMA = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, name TEXT NOT NULL)""",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    """CREATE TABLE snapshots (
        session INTEGER PRIMARY KEY, seq INTEGER NOT NULL, data TEXT NOT NULL)""",
    *(
        f"""CREATE TRIGGER stale_after_{change} AFTER {change} ON records
            BEGIN DELETE FROM snapshots WHERE session = old.id >> 32; END"""
        for change in ("update", "delete")
    ),
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_LAYOUT}",
)


class SqliteSlot(Slot[sqlite3.Connection]):
    """Holds a connection to `path`. If the file is replaced, it reconnects and `inode` changes."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.inode: tuple[int, int] | None = None
        self._read_only = self._can_write = False
        self._lockless: Fingerprint | None = None  # The files, if they are read without locks.

    @contextmanager
    def use(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        """Locks and yields the connection. With `create`, missing tables are set up."""
        with self.lock, errors.reporting(self.path, sqlite3.Error):
            unready = create and not self._can_write
            stale = self._stat() != self.inode or self._has_changed() or unready
            if self._connection is None or not self.has_tables or stale:
                self._connection = self._connect(create)
            yield self._connection

    def query(self, statement: str, parameters: Mapping[str, object]) -> list[Any]:
        """Runs a read-only query. Returns no rows if the store's tables do not exist yet."""
        return self.read(
            lambda db: db.execute(statement, parameters).fetchall() if self.has_tables else []
        )

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Calls `work`, and again if a writer changed the files while it read without locks."""
        for _ in range(_READ_ATTEMPTS):
            try:
                with self.use() as connection:
                    result = work(connection)
                    if not self._has_changed():
                        return result
            except StoreError:
                if not self._has_changed():
                    raise
        raise StoreError(f"{self.path} is read-only here, and keeps changing. Read a copy of it.")

    def before_fork(self) -> None:
        """Disconnects, or the child's SQLite would believe that it holds the parent's locks."""
        self.disconnect()

    def _has_changed(self) -> bool:
        return self._lockless is not None and self._lockless != fingerprint(self.path)

    def _stat(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def _connect(self, create: bool) -> sqlite3.Connection:
        self.disconnect()
        self._lockless = None
        if create and not self.path.exists():
            files.make_folder(self.path.parent)
            # SQLite gives its WAL and SHM files the mode of this one.
            with suppress(FileExistsError):
                os.close(files.private(self.path, os.O_CREAT | os.O_EXCL))
            files.sync_folder(self.path.parent)
        if (inode := self._stat()) is None:
            raise errors.no_store(self.path)
        self._read_only = not create and is_read_only(self.path)
        connection = self._connect_to_read() if self._read_only else self._connect_to_write(create)
        self.inode, self._can_write = inode, create
        return connection

    def _connect_to_write(self, create: bool) -> sqlite3.Connection:
        if Path(f"{self.path}-wal").exists():
            # Merely closing a writable connection would merge another program's WAL into its file.
            with closing(self._open("ro")) as connection:
                self._inspect(connection)
        with closed_on_error(self._open("rw")) as connection:
            self.has_tables = self._inspect(connection)
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute(f"PRAGMA journal_size_limit = {_WAL_LIMIT}")
            if create and not self.path.stat().st_size:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Only a new file takes it.
            if create:
                _switch_to_wal(connection)  # A restored backup is in another mode, too.
            if create and not _has_index(connection):
                with transaction(connection, sync=True):  # Another process may have been faster.
                    logs = () if self._inspect(connection) else _SCHEMA
                    for statement in () if _has_index(connection) else (*logs, *schema.SQLITE):
                        connection.execute(statement)
                self.has_tables = True
        return connection

    def _connect_to_read(self) -> sqlite3.Connection:
        found = fingerprint(self.path)
        options = lockless_options(found)
        self._lockless = found if options else None
        with closed_on_error(self._open(f"ro&{options}" if options else "ro")) as connection:
            if options:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # Indexes a WAL in memory.
            self.has_tables = self._inspect(connection)
        return connection

    def _open(self, mode: str) -> sqlite3.Connection:
        address = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(
            address, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True
        )

    def _inspect(self, connection: sqlite3.Connection) -> bool:
        """Returns whether the file has our tables. Raises if it holds anything else."""
        try:
            application, layout, tables = connection.execute(
                """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
                FROM pragma_application_id, pragma_user_version"""
            ).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise self._not_ours("not a SQLite database") from None
            raise
        if application == _APPLICATION_ID:
            if layout > _LAYOUT:
                raise errors.too_new(self.path, layout, _LAYOUT)
            return True
        if application or layout or tables:
            raise self._not_ours("another program's SQLite database")
        if self.path.stat().st_size == 1:  # SQLite takes any file of one byte for an empty one.
            raise self._not_ours("not a SQLite database")
        return False

    def _not_ours(self, what: str) -> StoreError:
        return StoreError(f"{self.path} is {what}, and was left as it is. Choose another file.")


def transaction(connection: sqlite3.Connection, *, sync: bool) -> sqlite3.Connection:
    """Begins a write transaction, for a `with` block that commits it or rolls it back."""
    connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
    connection.execute("BEGIN IMMEDIATE")
    return connection


def _has_index(connection: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'turnfold_index'"
    return bool(connection.execute(query).fetchall())


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    # This statement ignores the busy timeout when two processes run it at once.
    deadline = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
