"""An immutable mapping of texts that is cheap to extend however large it is."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from zlib import crc32

from attrs import frozen

_BUCKETS = 256


@frozen(repr=False, eq=False)
class Index(Mapping[str, str]):
    """Buckets are shared between versions, so adding copies only those that change."""

    buckets: tuple[dict[str, str], ...] = ({},) * _BUCKETS
    size: int = 0
    """The length of all the keys and values together."""

    def plus(self, entries: Iterable[tuple[str, str]]) -> "Index":
        """Returns this index with more entries, whose keys are new."""
        buckets, size = list(self.buckets), self.size
        for key, value in entries:
            number = _bucket(key)
            if buckets[number] is self.buckets[number]:
                buckets[number] = buckets[number].copy()
            buckets[number][key] = value
            size += len(key) + len(value)
        return Index(tuple(buckets), size)

    def __getitem__(self, key: str) -> str:
        return self.buckets[_bucket(key)][key]

    def __iter__(self) -> Iterator[str]:
        return chain(*self.buckets)

    def __len__(self) -> int:
        return sum(map(len, self.buckets))

    def __repr__(self) -> str:
        return f"<Index of {len(self)}>"


def _bucket(key: str) -> int:
    return crc32(key.encode(errors="replace")) % _BUCKETS
