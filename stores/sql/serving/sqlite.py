"""Serving from SQLite: presence is a file lock, and signals go through a named pipe beside it."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnfold.stores import errors, files
from turnfold.stores.sql.pool import Pool
from turnfold.stores.sql.serving.database import Statement, packed
from turnfold.stores.sql.sqlite_connection import SqliteSlot, transaction

_ATOMIC_WRITE = 512  # POSIX promises that a pipe takes so many bytes in one piece.
_WANTED = """SELECT key AS place, json_extract(value, '$[0]') AS key,
    json_extract(value, '$[1]') AS first FROM json_each(:wanted)"""


class SqliteDatabase:
    """Runs the statements of the index and the mailbox on a store's own connections."""

    now = ":now"  # All its processes have one clock.
    skip_locked = ""
    among = "IN ({})"
    look_up = "CROSS JOIN turnfold_index i ON i.key = {}"
    concatenate = "group_concat"
    wanted = _WANTED
    tails = f"""SELECT place, r.id & 0xFFFFFFFF, record
        FROM ({_WANTED}) AS w CROSS JOIN sessions s CROSS JOIN records r
        WHERE s.key = w.key
            AND r.id >= (s.id << 32) + first AND r.id < (s.id << 32) + first + :count"""

    def __init__(self, pool: Callable[[], Pool[SqliteSlot]]) -> None:
        self._pool = pool

    def has_index(self) -> bool:
        """Says whether the index's tables exist, and does not create them."""
        return bool(self.read("SELECT 1 FROM sqlite_master WHERE name = 'turnfold_index'"))

    def read(self, statement: str, **parameters: object) -> list[Any]:
        """Returns the rows of a query."""
        return self._pool().reader.query(statement, parameters)

    def write(
        self, statements: Sequence[Statement], *, sync: bool = False, repeatable: bool = True
    ) -> list[Any]:
        """Runs statements as one transaction, and returns the rows of the last."""
        with self._pool().writers[0].use() as db, transaction(db, sync=sync):
            now = {"now": time.time()}
            return [db.execute(sql, {**values, **now}).fetchall() for sql, values in statements][-1]

    def connect(self, process: int) -> "_Pipe":
        """Creates any missing tables, and makes a process present."""
        with self._pool().writers[0].use(create=True):
            files.make_folder(self._folder)
            self.absent([int(path.stem) for path in self._folder.glob("[0-9]*.lock")])
            return _Pipe(self._folder, process)

    def send(self, signals: Collection[str]) -> None:
        """Sends signals to every process that is present."""
        texts = packed(signals, _ATOMIC_WRITE)
        for path in self._folder.glob("*.pipe"):
            with suppress(OSError):  # Its process has gone, or has enough to read.
                pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    for text in texts:
                        os.write(pipe, text.encode())
                finally:
                    os.close(pipe)

    def absent(self, processes: Sequence[int]) -> list[int]:
        """Returns those of the processes that are not present, and removes their files."""
        found = []
        for process in processes:
            with errors.reporting(self._folder), suppress(BlockingIOError):
                _Pipe(self._folder, process).close()
                found.append(process)
        return found

    @property
    def _folder(self) -> Path:
        return Path(f"{self._pool().reader.path}-locks", ".present")  # No key starts with a dot.


class _Pipe:
    """A process's lock and pipe. Raises `BlockingIOError` if the process has them already."""

    def __init__(self, folder: Path, process: int) -> None:
        self._lock_file, self._path = folder / f"{process}.lock", folder / f"{process}.pipe"
        self._lock = files.lock(self._lock_file, if_busy=BlockingIOError())
        try:
            with suppress(FileExistsError):
                os.mkfifo(self._path, 0o600)
            # Open for writing too, or it would be readable for ever once a sender has closed it.
            self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
        except BaseException:
            files.unlock(self._lock)
            raise

    def fileno(self) -> int:
        return self._pipe

    def receive(self) -> set[str]:
        with suppress(BlockingIOError):
            return set(os.read(self._pipe, 1 << 16).decode(errors="replace").split())
        return set()

    def close(self) -> None:
        for path in (self._path, self._lock_file):
            with suppress(OSError):
                path.unlink()
        os.close(self._pipe)
        files.unlock(self._lock)
