"""Saves a snapshot beside a JSONL log, and detects when an edit of the log has made it stale.

The file has three lines: a stamp, a header and the data. The header has a checksum of the log up
to the snapshot. The stamp has the log's inode, size and times as its last writer left them. While
those still match, the checksum need not be computed again.
"""

import os
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from zlib import crc32

from turnfold.stores.files import private
from turnfold.stores.jsonl import lines
from turnfold.stores.jsonl.lines import Position
from turnfold.stores.protocol import Snapshot

SUFFIX = ".snapshot"
DRAFT_SUFFIX = ".draft"
_VERSION = 1
_STAMP = b"%020d %020d %020d %020d\n"


def load(log: Path, descriptor: int) -> tuple[Position, Snapshot | None]:
    """Returns a log's snapshot and its position, or the log's start if it has no valid one."""
    with (
        suppress(OSError, ValueError),
        log.with_suffix(SUFFIX).open("rb", buffering=0) as file,
        mmap(file.fileno(), 0, access=ACCESS_READ) as mapped,  # Four times as fast as a copy.
    ):
        stamp, header = mapped.readline(), mapped.readline()
        seq, offset, crc = map(int, header.split()[1:4])
        position = Position(seq, offset, crc)
        with memoryview(mapped)[mapped.tell() :] as data:
            if header != _header(position, data):
                return Position(), None
            snapshot = Snapshot(seq, str(data, "ascii"))
        status = os.fstat(descriptor)
        if stamp == _stamp(status) or (
            offset <= status.st_size and crc == lines.checksum(descriptor, offset)
        ):
            return position, snapshot
    return Position(), None


def save(log: Path, position: Position, snapshot: Snapshot) -> None:
    """Replaces the snapshot of a log that ends at `position`. It has no stamp yet."""
    data = snapshot.data.encode()
    draft, path = log.with_suffix(DRAFT_SUFFIX), log.with_suffix(SUFFIX)
    try:
        with open(draft, "wb", opener=private) as file:
            file.writelines([_STAMP % (0, 0, 0, 0), _header(position, data), data])
        path.unlink(missing_ok=True)  # Renaming over a file makes ext4 write the new one out.
        draft.rename(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def restamp(log: Path, descriptor: int) -> None:
    """Updates the stamp, to record that the log has only been appended to since its snapshot."""
    with log.with_suffix(SUFFIX).open("r+b", buffering=0) as file:
        status = os.fstat(descriptor)
        if os.pread(file.fileno(), len(_stamp(status)), 0) != _stamp(status):
            # File times are coarse. Setting this one back a little makes even an edit within the
            # same tick of the clock change it.
            with suppress(PermissionError):
                os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns - 1))
            file.write(_stamp(os.fstat(descriptor)))


def _header(position: Position, data: bytes | memoryview) -> bytes:
    fields = b"%d %d %d %d" % (_VERSION, position.seq, position.offset, position.crc)
    return b"%b %d\n" % (fields, crc32(data, crc32(fields)))


def _stamp(status: os.stat_result) -> bytes:
    return _STAMP % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
