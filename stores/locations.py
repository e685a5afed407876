"""Chooses the store for a path or URL."""

import os
import re

from turnfold.engine.errors import UsageError
from turnfold.stores.jsonl.store import JsonlStore
from turnfold.stores.protocol import Store
from turnfold.stores.sql.postgres import PostgresStore
from turnfold.stores.sql.sqlite import SqliteStore

_CHOICES = "Give a folder, a file that ends in .db, .sqlite or .sqlite3, or a postgresql:// URL."
# One slash is enough, because `Path` turns two into one.
_URL = re.compile(r"\s*([a-z][a-z0-9+.:-]+):/", re.IGNORECASE)
_CONNECTION_STRING = re.compile(r"^:memory:$|^(host|dbname|user)=\S* |(^|\s)password\s*=")


def open_store(spec: str | os.PathLike[str]) -> Store:
    """Returns the store at a folder (JSONL), a `*.db` file (SQLite) or a `postgresql://` URL.

    Nothing is created or connected to until the store is used.
    """
    text = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise UsageError(f"The store's location is empty, or is not a path or URL. {_CHOICES}")
    if text.startswith(("postgresql://", "postgres://")):
        return PostgresStore(text)
    # These errors do not repeat the text, which may hold a password.
    if url := _URL.match(text):
        raise UsageError(f"No store has a location that starts with {url[0]!r}. {_CHOICES}")
    if _CONNECTION_STRING.search(text):
        raise UsageError(f"The store's location looks like a connection string. {_CHOICES}")
    if text.lower().endswith((".db", ".sqlite", ".sqlite3")):
        return SqliteStore(text)
    return JsonlStore(text)
