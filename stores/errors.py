"""The errors that all stores raise, worded once."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnfold.engine.errors import FormatTooNew, SessionBusy, SessionNotFound, StoreError


def busy(session: str, place: object) -> SessionBusy:
    """Returns the error for a second writer."""
    return SessionBusy(
        f"Session {session!r:.80} in {place} already has a writer. "
        "Close it there first, or use another session id."
    )


def not_found(session: str, place: object) -> SessionNotFound:
    """Returns the error for a session without records."""
    return SessionNotFound(
        f"There is no session {session!r:.80} in {place}. `turnfold ls` lists a store's sessions."
    )


def vanished(session: str, place: object) -> StoreError:
    """Returns the error for a read that cannot be finished."""
    return StoreError(
        f"Session {session!r:.80} in {place} was deleted or rewritten while it was being read. "
        "Read it again from the start."
    )


def no_store(place: object) -> SessionNotFound:
    """Returns the error for reading from a path that does not exist."""
    return SessionNotFound(f"There is no store at {place}. Check the path.")


def too_new(place: object, found: int, known: int) -> FormatTooNew:
    """Returns the error for tables that a later release created."""
    return FormatTooNew(
        f"The tables in {place} have layout {found}, and this release reads up to {known}. "
        "Upgrade turnfold."
    )


@contextmanager
def reporting(place: object, *kinds: type[Exception]) -> Iterator[None]:
    """Turns an `OSError`, or an error of one of `kinds`, into a `StoreError`."""
    caught: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except caught as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise StoreError(
            f"The store at {place} failed: {cause}. Put that right, then open the session again."
        ) from error
