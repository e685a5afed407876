"""The result type, errors and helpers that the readers of all formats share."""

from typing import Any, TypeAlias, TypeVar

from attrs import frozen

from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.pairing import Fault
from turnfold.engine.settings import DialectName

_T = TypeVar("_T")
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number"}
_LISTED = 20

Numbered: TypeAlias = tuple[int, Any]
"""A value, and the line or row that it came from."""


@frozen
class Gap:
    """A part of a conversation that could not be read."""

    fault: Fault
    line: int
    remains: object
    """What the file has of it."""


@frozen
class Source:
    """A conversation as it was found, before repair."""

    format: str
    messages: list[tuple[int, Item]]
    dialect: DialectName | None = None
    model: str | None = None
    chained: bool = False
    stored: bool = True
    gaps: tuple[Gap, ...] = ()


class BadLine(TranscriptError):
    """A fault at one line. The loader adds the name of the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause


class SeveralSessions(TranscriptError):
    """The source holds several sessions, and none was named."""

    def __init__(self, message: str, sessions: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.sessions = sessions


def expect(value: object, kind: type[_T], line: int, what: str) -> _T:
    """Returns `value` if it is of type `kind`, and raises `BadLine` otherwise."""
    if not isinstance(value, kind):
        raise BadLine(line, f"{what} must be {_KINDS[kind]}")
    return value


def text_or_none(value: object) -> str | None:
    """Returns `value` if it is a non-empty string, and None otherwise."""
    return value if value and isinstance(value, str) else None


def choose_session(name: str, sessions: list[str], wanted: str | None) -> str:
    """Returns the session that was asked for, or the only one."""
    if wanted in sessions or (wanted is None and len(sessions) == 1):
        return wanted or sessions[0]
    if not sessions:
        raise TranscriptError(f"{name}: holds no sessions")
    more = f" and {len(sessions) - _LISTED} more" if len(sessions) > _LISTED else ""
    listing = ", ".join(sessions[:_LISTED]) + more
    if wanted is None:
        message = f"{name}: holds {len(sessions)} sessions, so name one of them: {listing}"
        raise SeveralSessions(message, tuple(sessions))
    raise TranscriptError(f"{name}: has no session {wanted!r}; it has {listing}")


def ancestry(parents: dict[str, str | None], leaf: str) -> list[str]:
    """Returns the ids from the root of a tree down to `leaf`. `parents` is in file order.

    Where a parent was never written, the previous entry is used, so that no history is lost.
    """
    previous = dict(zip(list(parents)[1:], parents, strict=False))
    branch: dict[str, None] = {}
    entry: str | None = leaf
    while entry is not None and entry not in branch:
        branch[entry] = None
        parent = parents[entry]
        entry = parent if parent is None or parent in parents else previous.get(entry)
    return list(reversed(branch))
