"""Turns what a user gives into messages that a provider accepts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from turnfold.engine import pairing
from turnfold.engine.dialects import Dialect
from turnfold.engine.errors import TranscriptError, UsageError
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import plain
from turnfold.engine.policy.requests import digest
from turnfold.engine.results import Image

UserInput: TypeAlias = str | Image | Mapping[str, Any] | Sequence[str | Image | Mapping[str, Any]]
"""Text, a picture, the provider's own messages or content parts, or a list of these."""


def to_messages(given: UserInput, dialect: Dialect) -> tuple[Item, ...]:
    """Returns the input as messages. Neighbouring texts, pictures and parts share one message."""
    if isinstance(given, str) and given.strip():
        return ({"role": "user", "content": given},)
    messages: list[Item] = []
    parts: list[Item] | None = None
    for piece in given if isinstance(given, (list, tuple)) else [given]:
        item = _to_item(piece, dialect)
        if not dialect.is_part(item):
            messages.append(item)
            parts = None
        elif parts is None:
            messages.append({"role": "user", "content": (parts := [item])})
        else:
            parts.append(item)
    _require_sound(messages, dialect)
    return tuple(messages)


def fingerprint(given: UserInput) -> str:
    """Returns a digest of valid input, which is the same in every dialect."""

    def spelled(piece: Image | Mapping[str, Any]) -> object:
        return piece.data_url if isinstance(piece, Image) else dict(piece)

    pieces = given if isinstance(given, (list, tuple)) else [given]
    return digest(json.dumps(pieces, sort_keys=True, default=spelled))


def _to_item(piece: object, dialect: Dialect) -> Item:
    if isinstance(piece, Image) or (isinstance(piece, str) and piece.strip()):
        return dialect.part(piece)
    if isinstance(piece, Mapping):
        return dict(plain(dict(piece), "the input"))
    kind = "blank text" if isinstance(piece, str) else type(piece).__name__
    raise UsageError(f"input must be text, an Image, or the provider's items, not {kind}")


def _require_sound(messages: list[Item], dialect: Dialect) -> None:
    try:
        repaired = pairing.pair(messages, dialect.name)
    except TranscriptError as error:
        raise UsageError(f"the input is not valid: {error}") from None
    if repaired.changes:
        raise UsageError(f"a provider would reject this input: {repaired.changes[0]}")
    if not messages or repaired.pending:
        raise UsageError("input must hold something, and no unanswered call")
