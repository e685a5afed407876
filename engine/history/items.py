"""The items that the model sees."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from attrs import Factory, frozen

from turnfold.engine.history.jsontext import sendable
from turnfold.engine.history.rope import Rope

Item: TypeAlias = dict[str, Any]
"""One message or item of a history, in its provider's own form."""


_BLOB = re.compile(r'(?:"(?:data|file_data|encrypted_content|signature)":"|;base64,)([^"]*)')
_BLOB_WEIGHT = 6000


def weight_of(texts: Iterable[str]) -> int:
    """Returns the length of JSON texts, in which no picture, file or sealed thought counts as more
    than 6,000 characters. The length of their base64 says little of what a model makes of them.
    """
    weight = 0
    for text in texts:
        weight += len(text)
        if len(text) > _BLOB_WEIGHT:
            lengths = (blob.end() - blob.start(1) for blob in _BLOB.finditer(text))
            weight -= sum(max(length - _BLOB_WEIGHT, 0) for length in lengths)
    return weight


@frozen(repr=False)
class History(Sequence[Item]):
    """The provider's own items, each kept as JSON text.

    Text cannot be changed from outside, and goes into requests and snapshots as it is.
    Reading an item parses a fresh copy.
    """

    texts: Rope = Factory(Rope)
    size: int = 0
    """The length of all the texts together."""
    weight: int = 0
    """The same by `weight_of`."""

    def plus(self, items: Iterable[Item]) -> "History":
        """Returns this history with `items` at its end."""
        return self.plus_texts([sendable(item) for item in items])

    def plus_texts(self, texts: Sequence[str]) -> "History":
        """Returns this history with more items, which are JSON already."""
        size, weight = self.size + sum(map(len, texts)), self.weight + weight_of(texts)
        return History(self.texts.plus(texts), size, weight)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        item: Item = json.loads(self.texts[index])
        return item

    def __iter__(self) -> Iterator[Item]:
        for chunk in (*self.texts.chunks, self.texts.tail):
            yield from json.loads(f"[{','.join(chunk)}]")

    def __len__(self) -> int:
        return len(self.texts)

    def __repr__(self) -> str:
        return f"History({list(self)!r})"
