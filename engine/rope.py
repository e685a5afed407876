"""An immutable sequence of texts that is cheap to extend, however long it is."""

from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import frozen

_CHUNK = 64


@frozen(repr=False)
class Rope:
    """Full chunks are shared between versions, so adding copies only the short tail."""

    chunks: tuple[tuple[str, ...], ...] = ()
    tail: tuple[str, ...] = ()

    def plus(self, texts: Iterable[str]) -> "Rope":
        """This rope with `texts` at its end."""
        tail = (*self.tail, *texts)
        if len(tail) < _CHUNK:
            return Rope(self.chunks, tail)
        full = len(tail) - len(tail) % _CHUNK
        filled = (tail[start : start + _CHUNK] for start in range(0, full, _CHUNK))
        return Rope((*self.chunks, *filled), tail[full:])

    def since(self, start: int) -> list[str]:
        """The texts from position `start` on, found without walking those before."""
        skipped = min(start // _CHUNK, len(self.chunks))
        return list(chain(*self.chunks[skipped:], self.tail))[start - skipped * _CHUNK :]

    def __getitem__(self, position: int) -> str:
        chunk, offset = divmod(range(len(self))[position], _CHUNK)
        return (self.chunks[chunk] if chunk < len(self.chunks) else self.tail)[offset]

    def __len__(self) -> int:
        return len(self.chunks) * _CHUNK + len(self.tail)

    def __iter__(self) -> Iterator[str]:
        return chain(*self.chunks, self.tail)

    def __repr__(self) -> str:
        return f"Rope({list(self)!r})"
