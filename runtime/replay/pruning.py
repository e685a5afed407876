"""Shrinks stored sessions, by dropping the frames of their finished responses."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from itertools import tee

from attrs import frozen

from turnfold.engine.errors import StoreError, UsageError
from turnfold.engine.events import FORMAT
from turnfold.engine.inspection.pruning import pruned
from turnfold.engine.log.codec import decode, decode_log, encode
from turnfold.engine.log.echoes import Echoes
from turnfold.replay.reading import StoreLike, opened
from turnfold.stores import Store
from turnfold.stores.protocol import ReplacingWriter, Writer


@frozen
class Pruning:
    """What `prune` did to one session."""

    session: str
    size_before: int = 0
    """The size of its records in bytes."""
    size_after: int = 0
    error: StoreError | None = None
    """Why it was left as it is: it is `SessionBusy` if someone owns it."""


def prune(
    store: StoreLike, session: str | None = None, *, older_than: timedelta | None = None
) -> list[Pruning]:
    """Drops the frames of finished responses from one session, or from all that nobody owns.

    Each log is replaced atomically, and keeps its conversation, timeline and event numbers. With
    `older_than`, sessions that have a later event are passed over. A session that cannot be pruned
    raises if it was named, and otherwise has an `error` in its result.
    """
    if not isinstance(older_than, timedelta | None) or (older_than and older_than.days < 0):
        raise UsageError(f"older_than must be a timedelta of 0 or more, not {older_than!r}")
    results = []
    with opened(store) as source:
        for name in source.sessions() if session is None else [session]:
            try:
                [last] = deque(source.read(name), maxlen=1)
                if (
                    older_than is None
                    or time.time() - decode(last).at >= older_than.total_seconds()
                ):
                    results.append(_prune(source, name))
            except StoreError as error:
                if session is not None:
                    raise
                results.append(Pruning(name, error=error))
    return results


def _prune(store: Store, session: str) -> Pruning:
    with closing(store.open(session)) as writer:
        if not isinstance(writer, ReplacingWriter):
            raise UsageError(f"{type(store).__name__} cannot prune: its writers have no replace()")
        before = _size(writer)
        log, copy = tee(decode_log(writer.read(), session))
        if all(type(old) is type(new) for old, new in zip(log, pruned(copy), strict=False)):
            return Pruning(session, before, before)
        writer.replace(_records(writer, session))
        return Pruning(session, before, _size(writer))


def _records(writer: Writer, session: str) -> Iterator[str]:
    echoes = None  # until a record names the format, which an earlier release can then refuse
    for event in pruned(decode_log(writer.read(), session)):
        if not echoes and getattr(event, "format", None) == FORMAT:
            echoes = Echoes()
        yield encode(event, echoes)


def _size(writer: Writer) -> int:
    return sum(map(len, writer.read()))
