"""The errors that all stores raise, worded once."""

from turnfold.engine.errors import FormatTooNew, SessionBusy, SessionNotFound, StoreError


def busy(session: str, place: object) -> SessionBusy:
    """The error for a second writer."""
    return SessionBusy(
        f"Session {session!r:.80} in {place} already has a writer. "
        "Close it there first, or use another session id."
    )


def not_found(session: str, place: object) -> SessionNotFound:
    """The error for a session without records."""
    return SessionNotFound(
        f"There is no session {session!r:.80} in {place}. `turnfold ls` lists a store's sessions."
    )


def no_store(place: object) -> SessionNotFound:
    """The error for reading from a path that does not exist."""
    return SessionNotFound(f"There is no store at {place}. Check the path.")


def too_new(place: object, found: int, known: int) -> FormatTooNew:
    """The error for tables that a later release laid out."""
    return FormatTooNew(
        f"The tables in {place} have layout {found}, and this release reads up to {known}. "
        "Upgrade turnfold."
    )


class reporting:
    """Turns the system's errors, and those of `kinds`, into a `StoreError`.

    Every append enters it, and as a generator it would cost several times as much.
    """

    def __init__(self, place: object, *kinds: type[Exception]) -> None:
        self._place = place
        self._kinds: tuple[type[Exception], ...] = (OSError, *kinds)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self._kinds):
            cause = " ".join(str(error).split()).rstrip(".")
            raise StoreError(
                f"The store at {self._place} failed: {cause}. "
                "Put that right, then open the session again."
            ) from error
