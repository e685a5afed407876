"""One state as its difference from another, so that a page holds each piece of a log once."""

from collections.abc import Callable, Iterator
from itertools import compress, count
from operator import is_not
from typing import Any, TypeAlias

import attrs

from turnfold.engine.history.index import Index
from turnfold.engine.history.items import History
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.codec import converter
from turnfold.engine.state import State
from turnfold.engine.state.calls import Calls
from turnfold.engine.transitions.conversation import revise
from turnfold.replay.report.abridging import abridged, abridged_item

Path: TypeAlias = tuple[str | int, ...]
Patch: TypeAlias = tuple[Path, Any] | tuple[Path, list[Any], int]
"""Put a value at a path, or put values in place of the list's end from a position on."""

_NO_RECEIPTS = Index()


def patches(old: State | None, new: State) -> list[Patch]:
    """Returns what turns the data of `old` into that of `new`, with long texts cut.

    History items stay JSON text.
    """
    first: list[Patch] = [] if old else [((), _data(State()))]
    return [*first, *_between(_trimmed(old or State()), _trimmed(new), ())]


def _trimmed(state: State) -> State:
    """Removes what would swell the page and say nothing new, such as raw frames."""
    draft = state.draft and attrs.evolve(state.draft, frames=Rope())
    state = attrs.evolve(state, draft=draft, inbound=None)
    return revise(state, request_fields=None, original=None, receipts=_NO_RECEIPTS)


def _between(old: Any, new: Any, path: Path) -> Iterator[Patch]:
    if old is new:
        return
    if isinstance(new, History):
        yield from _end_of_rope(old.texts, new.texts, path, abridged_item)
    elif isinstance(new, Rope):
        yield from _end_of_rope(old, new, path, abridged)
    elif isinstance(new, Calls):
        yield from _between(tuple(old), tuple(new), path)
    elif attrs.has(type(new)) and type(old) is type(new):
        for name in attrs.fields_dict(type(new)):
            yield from _between(getattr(old, name), getattr(new, name), (*path, name))
    elif isinstance(new, tuple) and isinstance(old, tuple):
        for position in compress(count(), map(is_not, old, new)):  # a step may have 1,000s of calls
            yield from _between(old[position], new[position], (*path, position))
        if len(old) != len(new):
            yield path, _data(list(new[len(old) :])), min(len(old), len(new))
    elif old != new:
        yield path, _data(new)


def _end_of_rope(old: Rope, new: Rope, path: Path, cut: Callable[[str], str]) -> Iterator[Patch]:
    kept = _shared(old, new)
    if kept < max(len(old), len(new)):
        yield path, list(map(cut, new.since(kept))), kept


def _shared(old: Rope, new: Rope) -> int:
    """Measures the common start of two ropes."""
    if new.starts_with(old):
        return len(old)
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _data(value: object) -> Any:
    return abridged(converter.unstructure(value))
