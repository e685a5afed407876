"""One state as its difference from another, so that a page holds each piece of a log once."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import attrs

from turnfold.engine.history.items import History
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.codec import converter
from turnfold.engine.state import State
from turnfold.engine.transitions.conversation import revise

Path: TypeAlias = tuple[str | int, ...]
Patch: TypeAlias = tuple[Path, Any] | tuple[Path, list[Any], int]
"""Put a value at a path, or put values in place of the list's end from a position on."""


def patches(old: State | None, new: State) -> list[Patch]:
    """Returns what turns the data of `old` into that of `new`. History items stay JSON text."""
    first: list[Patch] = [] if old else [((), _data(State()))]
    return [*first, *_between(_trimmed(old or State()), _trimmed(new), ())]


def _trimmed(state: State) -> State:
    """Removes raw frames and request fields, which would double the page and say nothing new."""
    draft = state.draft and attrs.evolve(state.draft, frames=Rope())
    return revise(attrs.evolve(state, draft=draft, inbound=None), request_fields=None)


def _between(old: Any, new: Any, path: Path) -> Iterator[Patch]:
    if old is new:
        return
    if isinstance(new, History):
        yield from _between(old.texts, new.texts, path)
    elif isinstance(new, Rope):
        kept = _shared(old, new)
        if kept < max(len(old), len(new)):
            yield path, new.since(kept), kept
    elif attrs.has(type(new)) and type(old) is type(new):
        for name in attrs.fields_dict(type(new)):
            yield from _between(getattr(old, name), getattr(new, name), (*path, name))
    elif isinstance(new, tuple) and isinstance(old, tuple):
        for position, pair in enumerate(zip(old, new, strict=False)):
            yield from _between(pair[0], pair[1], (*path, position))
        if len(old) != len(new):
            yield path, _data(list(new[len(old) :])), min(len(old), len(new))
    elif old != new:
        yield path, _data(new)


def _shared(old: Rope, new: Rope) -> int:
    """Measures the common start of two ropes."""
    if new.starts_with(old):
        return len(old)
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _data(value: object) -> Any:
    return converter.unstructure(value)
