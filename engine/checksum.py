"""The checksum that ends each stored record, so that damage never passes for data."""

from zlib import crc32

_SEAL = ',"crc":"%08x"}'
_SEAL_LENGTH = len(_SEAL % 0)


def seal(json_object: str) -> str:
    """Add a last field, `crc`, that covers all the text before it."""
    body = json_object[:-1]
    return body + _SEAL % crc32(body.encode())


def is_whole(record: str) -> bool:
    """Whether `record` is exactly as `seal` returned it."""
    return record.isascii() and record.endswith(_SEAL % crc32(record[:-_SEAL_LENGTH].encode()))
