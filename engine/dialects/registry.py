"""The dialects, by name."""

from turnfold.engine.dialects.protocol import Dialect
from turnfold.engine.errors import UsageError

DIALECTS: dict[str, Dialect] = {}

PLAINEST = "chat"
"""The dialect in which a history that fits several is read."""


def register(dialect: Dialect) -> None:
    """Makes a dialect known to sessions, transports, repair and the command line."""
    DIALECTS[dialect.name] = dialect


def dialect_named(name: str) -> Dialect:
    """Returns the dialect with this name, or raises `UsageError`."""
    if isinstance(name, str) and name in DIALECTS:
        return DIALECTS[name]
    *others, last = map(repr, DIALECTS)
    raise UsageError(f"unknown dialect {name!r}: use {', '.join(others)} or {last}")
