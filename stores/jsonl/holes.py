"""Finds where a log ends, after a power cut has left a hole in the part that was never synced.

The disk may have kept any of that part's pages, so whole records can follow the hole. Nobody was
told that they were safe, and the log ends before them. All other damage is handed to the caller.
"""

import os
import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain

from turnfold.engine.checksum import is_whole
from turnfold.engine.events import DURABLE
from turnfold.stores.jsonl.lines import blocks, record_before, records_in

_DURABLE = re.compile("|".join(f'"type":"{kind.__name__}"' for kind in DURABLE))
_RECEIVED = re.compile(r'"type":"Received","attempt":(\d+)')
_RESPONSES_FRAME = re.compile(r'\\"type\\": ?\\"response\.')
_ITEM_ID = re.compile(r'\\"item(?:_id\\": ?|\\": ?{\\"id\\": ?)\\"([^\\]+)\\"')
_NOT_TEXT = re.compile("[^ -~]+")
_END_OF_RECORD = re.compile(r'"crc":"\w{8}"}$')


def blocks_before_hole(
    descriptor: int, seq: int, offset: int, synced: int | None, size: int | None = None
) -> Iterator[tuple[list[str], bytes]]:
    """Yields what `blocks` does from `offset`, which follows record `seq`, and stops at a hole.

    `synced` is the count of records in the log's mark, if it has one.
    """
    damaged = False
    for records, data in blocks(descriptor, offset, size):
        if not damaged and (bad := _first_suspect(records, data, seq, synced)) is not None:
            intact = _lines_before(bad, data, offset)
            if _is_hole(descriptor, offset + len(intact), records[bad], synced):
                yield records[:bad], intact
                return
            damaged = True
        yield records, data
        seq, offset = seq + len(records), offset + len(data)
    if synced is not None and seq < synced:
        # The rest was synced, so it is not torn but damaged. Its start is enough to show that.
        data = os.pread(descriptor, 1024, offset)
        yield records_in(data, offset)[:1], data


def _first_suspect(records: list[str], data: bytes, seq: int, synced: int | None) -> int | None:
    """Returns the index of the first record that may be the start of a hole."""
    if synced is None and data.isascii() and b"\0" not in data:
        return None  # With no mark to go by, only what is not text counts as a hole.
    unsynced = range(max((synced or 0) - seq, 0), len(records))
    return next((index for index in unsynced if not is_whole(records[index])), None)


def _lines_before(index: int, data: bytes, offset: int) -> bytes:
    """Returns the bytes that come before record `index` of a block."""
    end = 0
    for line in BytesIO(data):
        index -= len(records_in(line, offset + end))
        if index < 0:
            break
        end += len(line)
    return data[:end]


def _is_hole(descriptor: int, offset: int, line: str, synced: int | None) -> bool:
    """Returns whether the bad `line` at `offset` lies in a part that was never synced."""
    _, before = record_before(descriptor, offset)
    if before is None:
        return synced == 0 and not (line.isascii() and line.isprintable())
    if not is_whole(before):
        return False
    return synced is not None or _is_within_response(descriptor, offset, before, line)


def _is_within_response(descriptor: int, offset: int, before: str, damaged: str) -> bool:
    """Returns whether the damage at `offset` is amid one response, with no sync in sight after it.

    This is the best evidence that a log without a mark holds.
    """
    # A record of frames can be many pages long, so what is left of a damaged one counts too.
    start = _NOT_TEXT.split(damaged)[0]
    if not (streams := _streams(start) if _ITEM_ID.search(start) else _streams(before)):
        return False
    line, resumed = "", False
    for line in chain.from_iterable(records for records, _ in blocks(descriptor, offset)):
        if _DURABLE.search(line):
            return False
        if not resumed and is_whole(line):
            if streams.isdisjoint(_streams(line)):
                return False
            resumed = True
    if resumed or not _END_OF_RECORD.search(line):
        return True
    # A last record that lost its start may have been of any type, unless its end names an item.
    named = _ITEM_ID.findall(_NOT_TEXT.split(line)[-1])
    return any(item in named for _, item in streams)


def _streams(record: str) -> set[tuple[str, str]]:
    """Returns names for a record's frames that no other response's frames have."""
    if not (received := _RECEIVED.search(record)):
        return set()
    # An HTTP attempt is one response. A socket carries many, which only their items tell apart.
    items = _ITEM_ID.findall(record) if _RESPONSES_FRAME.search(record) else [""]
    return {(received[1], item) for item in items}
