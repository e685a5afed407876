"""Chooses how to open a SQLite file that this process may not write to, or create files beside.

SQLite's readers coordinate with its writers through the `-wal` and `-shm` files. If those are
missing and must not be created, nobody is writing, and the database is read without locks. Such a
read counts only if the files are the same afterwards.
"""

import os
from contextlib import suppress
from pathlib import Path

Fingerprint = dict[str, tuple[int, int, int]]


def is_read_only(path: Path) -> bool:
    """Returns whether the file or its folder is closed to this process's writes."""
    return not all(os.access(place, os.W_OK, effective_ids=True) for place in (path, path.parent))


def fingerprint(path: Path) -> Fingerprint:
    """Returns the inode, size and change time of each of a database's files, by suffix."""
    found = {}
    for suffix in ("", "-wal", "-shm", "-journal"):
        with suppress(FileNotFoundError):
            status = Path(f"{path}{suffix}").stat()
            found[suffix] = status.st_ino, status.st_size, status.st_ctime_ns
    return found


def lockless_options(files: Fingerprint) -> str | None:
    """Returns the URI options for reading without locks, or None if SQLite's own will work."""
    if "-journal" in files or {"-wal", "-shm"} <= files.keys():
        return None
    _, wal_size, _ = files.get("-wal", (0, 0, 0))
    return "vfs=unix-none" if wal_size else "immutable=1"  # An immutable file's WAL is ignored.
