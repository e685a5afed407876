"""Reads another program's SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.jsontext import parse
from turnfold.stores.transcripts.source import BadLine

MAGIC = b"SQLite format 3\0"
_WAL_FLAG = slice(18, 19)


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Yields a connection that changes nothing on disk."""
    path = path.resolve()
    with path.open("rb") as file:
        uses_wal = file.read(100)[_WAL_FLAG] == b"\2"
    # Even a reader creates a write-ahead log, unless it is told that nobody is writing.
    at_rest = uses_wal and not path.with_name(f"{path.name}-wal").exists()
    try:
        uri = f"{path.as_uri()}?mode=ro&immutable={int(at_rest)}"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise TranscriptError(f"{path}: cannot read the database: {error}") from None


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    """Returns whether the database has this table."""
    query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?"
    return connection.execute(query, (name,)).fetchone() is not None


def parse_cell(cell: object, row: int, what: str) -> Any:
    """Parses the JSON in a cell. Raises `BadLine` if it is invalid."""
    try:
        return parse(cell.decode() if isinstance(cell, bytes) else str(cell))
    except ValueError as error:
        raise BadLine(row, f"{what} is not valid JSON: {error}") from None
