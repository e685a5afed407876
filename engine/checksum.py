"""The checksum that ends each stored record, so that damage never passes for data."""

from zlib import crc32

_SEAL = b',"crc":"%08x"}'
SEAL_LENGTH = len(_SEAL % 0)


def seal(json_object: str) -> str:
    """Adds a last field, `crc`, that covers all the text before it."""
    body = json_object[:-1]
    return body + (_SEAL % crc32(body.encode())).decode()


def is_whole(record: str) -> bool:
    """Says whether `record` is exactly as `seal` returned it."""
    if not record.isascii():
        return False
    data = record.encode()
    return data[-SEAL_LENGTH:] == _SEAL % crc32(data[:-SEAL_LENGTH])
