"""The checksum that ends each stored record, so that damage never passes for data."""

from zlib import crc32

_SEAL_LENGTH = len(',"crc":"00000000"}')


def seal(json_object: str) -> str:
    """Add a last field, `crc`, that covers all the text before it."""
    return _sealed(json_object[:-1])


def is_whole(record: str) -> bool:
    """Whether `record` is exactly as `seal` returned it."""
    return record.isascii() and record == _sealed(record[:-_SEAL_LENGTH])


def _sealed(body: str) -> str:
    return f'{body},"crc":"{crc32(body.encode()):08x}"}}'
