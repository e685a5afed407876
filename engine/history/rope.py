"""Immutable texts, and sequences of them, that are cheap to extend however long they are."""

from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import frozen

_CHUNK = 64
_BLOCK = 256


@frozen(repr=False)
class Rope:
    """Full chunks are shared between versions, so adding copies only the short tail."""

    chunks: tuple[tuple[str, ...], ...] = ()
    tail: tuple[str, ...] = ()

    def plus(self, texts: Iterable[str]) -> "Rope":
        """Returns this rope with `texts` at its end."""
        tail = (*self.tail, *texts)
        if len(tail) < _CHUNK:
            return Rope(self.chunks, tail)
        full = len(tail) - len(tail) % _CHUNK
        filled = (tail[start : start + _CHUNK] for start in range(0, full, _CHUNK))
        return Rope((*self.chunks, *filled), tail[full:])

    def since(self, start: int) -> list[str]:
        """Returns the texts from position `start` on, found without walking those before."""
        skipped = min(start // _CHUNK, len(self.chunks))
        return list(chain(*self.chunks[skipped:], self.tail))[start - skipped * _CHUNK :]

    def starts_with(self, other: "Rope") -> bool:
        """Says whether this rope has only grown since `other`. Shared chunks compare at once."""
        full = len(other.chunks)
        following = self.chunks[full] if full < len(self.chunks) else self.tail
        return self.chunks[:full] == other.chunks and following[: len(other.tail)] == other.tail

    def __getitem__(self, position: int) -> str:
        chunk, offset = divmod(range(len(self))[position], _CHUNK)
        return (self.chunks[chunk] if chunk < len(self.chunks) else self.tail)[offset]

    def __len__(self) -> int:
        return len(self.chunks) * _CHUNK + len(self.tail)

    def __iter__(self) -> Iterator[str]:
        return chain(*self.chunks, self.tail)

    def __repr__(self) -> str:
        return f"Rope({list(self)!r})"


@frozen
class Text:
    """A text that grows by small pieces, and weighs little more than its characters.

    Blocks have one length, so equal texts are equal however they were cut.
    """

    blocks: Rope = Rope()
    tail: str = ""

    def plus(self, more: str) -> "Text":
        """Returns this text with `more` at its end."""
        tail = self.tail + more
        if len(tail) < _BLOCK:
            return Text(self.blocks, tail)
        full = len(tail) - len(tail) % _BLOCK
        filled = (tail[start : start + _BLOCK] for start in range(0, full, _BLOCK))
        return Text(self.blocks.plus(filled), tail[full:])

    def __bool__(self) -> bool:
        return bool(self.tail or self.blocks)

    def __len__(self) -> int:
        return len(self.blocks) * _BLOCK + len(self.tail)

    def __str__(self) -> str:
        return "".join([*self.blocks, self.tail])
