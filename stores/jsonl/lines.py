"""Finds the records in a file that may be growing, torn, or re-saved by an editor."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from io import BytesIO
from zlib import crc32

from attrs import frozen

from turnfold.engine.checksum import is_whole

_BLOCK_SIZE = 1 << 16


@frozen
class Position:
    """A position in a log: `seq` records, `offset` bytes, and the checksum of those bytes."""

    seq: int = 0
    offset: int = 0
    crc: int = 0

    def past(self, count: int, data: bytes) -> "Position":
        """Returns the position after a further `count` records, stored as `data`."""
        return Position(self.seq + count, self.offset + len(data), crc32(data, self.crc))


def blocks(
    descriptor: int, offset: int, size: int | None = None
) -> Iterator[tuple[list[str], bytes]]:
    """Yields batches of records from `offset` on, with their bytes. It omits a torn last record.

    Only a line without its newline counts as torn. Other bad lines are yielded as they are.
    """
    size = size or _BLOCK_SIZE
    # Each read starts at a line, so that halves of two different writes are never joined.
    while data := os.pread(descriptor, size, offset):
        if end := data.rfind(b"\n") + 1:
            data = data[:end]
            yield records_in(data, offset), data
            offset += end
            size = max(size // 2, _BLOCK_SIZE)
        elif len(data) == size:
            size *= 4
        else:
            records = records_in(data, offset)
            # No crash leaves a CR in a line. A log saved with bare CRs must not pass for torn.
            if all(map(is_whole, records)) or b"\r" in data.strip():
                yield records, data
            return


def record_before(descriptor: int, offset: int) -> tuple[int, str | None]:
    """Returns the offset and text of the last record before `offset`, or 0 and None."""
    size = 128
    while True:
        start = max(offset - size, 0)
        data = os.pread(descriptor, offset - start, start).rstrip()
        line = data.rfind(b"\n") + 1
        if line or not start:
            if records := records_in(data[line:], start + line):
                return start + line, records[0]
            if not line:
                return 0, None
            offset = start + line  # A line of separators, which only `str` takes for blank.
        size *= 4


def write_all(descriptor: int, records: Iterable[str]) -> Position:
    """Writes records to an empty file, and returns the position after the last."""
    end = Position()
    with open(descriptor, "ab", _BLOCK_SIZE, closefd=False) as file:
        for record in records:
            file.write(line := f"{record}\n".encode())
            end = end.past(1, line)
    return end


def checksum(descriptor: int, length: int) -> int:
    """Returns the checksum of a file's first `length` bytes."""
    crc = 0
    for offset in range(0, length, _BLOCK_SIZE):
        crc = crc32(os.pread(descriptor, min(_BLOCK_SIZE, length - offset), offset), crc)
    return crc


def records_in(data: bytes, offset: int) -> list[str]:
    """Returns the lines of `data`, which was read at `offset`, without the blank ones."""
    lines = BytesIO(data if offset else data.removeprefix(BOM_UTF8))  # twice as fast as `split`
    return [record for line in lines if (record := line.decode("ascii", "replace").strip())]
