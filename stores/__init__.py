"""Where session logs are kept: in memory, JSONL files, SQLite or PostgreSQL."""

from turnfold.stores.jsonl import JsonlStore
from turnfold.stores.memory import MemoryStore
from turnfold.stores.protocol import Snapshot, Store, Writer
from turnfold.stores.spec import open_store

__all__ = ["JsonlStore", "MemoryStore", "Snapshot", "Store", "Writer", "open_store"]
