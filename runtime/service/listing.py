"""Pages of sessions, and the checks on the host's metadata."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, cast, get_args

from attrs import frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import dump, plain
from turnfold.engine.results import Usage
from turnfold.engine.state import TurnStatus
from turnfold.stores.names import key_of
from turnfold.stores.serving import Entry

Status: TypeAlias = Literal[TurnStatus, "queued", "set_aside", "unreadable"]

MAX_PAGE = 1000
_MAX_NAMES = 64
_MAX_METADATA = 16 << 10
_CURSOR = re.compile(r"([0-9.e+-]{1,30}):([\w.%~-]{1,200})", re.ASCII)


@frozen
class SessionInfo:
    """What the index says of a session."""

    session: str
    status: Status
    """That of its latest turn, unless it waits for a worker, is set aside or cannot be read."""
    active_at: float
    """The time of its last real activity, in seconds since the epoch."""
    metadata: dict[str, Any]
    model: str
    usage: Usage
    reason: str | None = None
    """Why it is set aside or unreadable."""

    @property
    def cursor(self) -> str:
        """Its place in the list, for `sessions(after=...)`."""
        return f"{self.active_at!r}:{key_of(self.session)}"


class Page(list[SessionInfo]):
    """A list of sessions, newest activity first."""

    def __init__(self, sessions: Sequence[SessionInfo], next: str | None) -> None:
        super().__init__(sessions)
        self.next = next
        """The `after` that gives the next page, or `None` if this is the last."""


def page_of(entries: Sequence[Entry], limit: int) -> Page:
    """Returns the first `limit` entries as a page."""
    sessions = [_info(entry) for entry in entries[:limit]]
    return Page(sessions, sessions[-1].cursor if len(entries) > limit else None)


def place_of(cursor: str) -> tuple[float, str]:
    """Returns the activity and the key that a page's cursor names."""
    try:
        if isinstance(cursor, str) and (parts := _CURSOR.fullmatch(cursor)):
            return float(parts[1]), parts[2]
    except ValueError:
        pass
    raise UsageError(f"{cursor!r:.80} is not a cursor: pass the `next` of a page")


def check_filters(status: object, limit: object, **numbers: object) -> None:
    """Raises if a filter or the limit cannot be meant."""
    if status is not None and status not in get_args(Status):
        raise UsageError(f"status must be one of {', '.join(get_args(Status))}; not {status!r:.80}")
    if type(limit) is not int or not 0 < limit <= MAX_PAGE:
        raise UsageError(f"limit must be a whole number from 1 to {MAX_PAGE}, not {limit!r:.80}")
    for name, value in numbers.items():
        if value is not None and not (isinstance(value, (int, float)) and abs(value) < 2**63):
            raise UsageError(f"{name} must be a number, not {value!r:.80}")


def checked_metadata(metadata: Mapping[str, Any] | None, what: str = "metadata") -> dict[str, Any]:
    """Returns the metadata as plain data."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or not all(isinstance(name, str) for name in metadata):
        raise UsageError(f"{what} must be a dict whose names are strings")
    data: dict[str, Any] = plain(dict(metadata), what)
    if len(data) > _MAX_NAMES or len(dump(data)) > _MAX_METADATA:
        raise UsageError(f"{what} may have {_MAX_NAMES} names, and {_MAX_METADATA} bytes as JSON")
    return data


def _info(entry: Entry) -> SessionInfo:
    row, status = entry.summary, cast(Status, entry.status)
    reason = entry.reason or row.error
    return SessionInfo(
        row.session, status, entry.active_at, entry.metadata, row.model, row.usage, reason
    )
