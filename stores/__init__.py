"""Where session logs are kept: in memory, JSONL files, SQLite or PostgreSQL."""

from turnfold.stores.jsonl import JsonlStore
from turnfold.stores.memory import MemoryStore
from turnfold.stores.postgres import PostgresStore
from turnfold.stores.protocol import Snapshot, Store, Writer
from turnfold.stores.spec import open_store
from turnfold.stores.sqlite import SqliteStore

__all__ = [
    "JsonlStore",
    "MemoryStore",
    "PostgresStore",
    "Snapshot",
    "SqliteStore",
    "Store",
    "Writer",
    "open_store",
]
