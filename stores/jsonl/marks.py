"""Notes beside a JSONL log how much of it has been synced.

A mark is written after the sync that it reports, and is not synced itself. So it costs no wait for
the disk, and after a power cut it may say too little but never too much.
"""

import os
from pathlib import Path
from zlib import crc32

from turnfold.stores import files
from turnfold.stores.jsonl.lines import Position

SUFFIX = ".synced"


def load(log: Path, descriptor: int) -> int | None:
    """Returns how many records are known to be synced, or None if no mark fits the log."""
    try:
        if not (mark := log.with_suffix(SUFFIX).read_bytes().strip(b"\0")):
            return 0  # Only its name reached the disk.
        seq, offset, _ = map(int, mark.split())
    except (OSError, ValueError):
        return None
    return seq if mark == _format(seq, offset) and offset <= os.fstat(descriptor).st_size else None


def create(log: Path, descriptor: int, synced: Position) -> None:
    """Makes a new mark, which lasts once the folder is synced. An empty file means no records."""
    path = log.with_suffix(SUFFIX)
    path.unlink(missing_ok=True)
    with open(path, "xb", buffering=0, opener=files.private) as file:
        files.copy_access(os.fstat(descriptor), file.fileno())
        if synced.seq:
            file.write(_format(synced.seq, synced.offset))
            files.sync_file(file.fileno())  # Left empty, it would disown the earlier records.


def advance(path: Path, synced: Position) -> None:
    """Overwrites the mark at `path`. It is opened each time, to spare a session a descriptor."""
    descriptor = files.private(path, os.O_WRONLY | os.O_CREAT)
    try:
        os.write(descriptor, _format(synced.seq, synced.offset))
    finally:
        os.close(descriptor)


def _format(seq: int, offset: int) -> bytes:
    fields = b"%020d %020d" % (seq, offset)
    return b"%b %010d\n" % (fields, crc32(fields))
