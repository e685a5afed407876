"""Where session logs are kept: in memory, JSONL files, SQLite or PostgreSQL."""

from turnfold.stores.jsonl.store import JsonlStore
from turnfold.stores.locations import open_store
from turnfold.stores.memory import MemoryStore
from turnfold.stores.protocol import ReplacingWriter, Snapshot, Store, Writer
from turnfold.stores.sql.postgres import PostgresStore
from turnfold.stores.sql.sqlite import SqliteStore

__all__ = [
    "JsonlStore",
    "MemoryStore",
    "PostgresStore",
    "ReplacingWriter",
    "Snapshot",
    "SqliteStore",
    "Store",
    "Writer",
    "open_store",
]
