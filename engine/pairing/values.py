"""Mending the values inside calls and results, alike in every dialect."""

import json
from typing import Any

from turnfold.engine.jsontext import Item, parse

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def as_text(value: object) -> str:
    """A string as it is, nothing for `None`, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    try:
        return _encode(value)
    except (TypeError, ValueError):  # keys that JSON lacks, or a value that holds itself
        return repr(value)


def without(item: Item, *keys: str) -> Item:
    """A copy of `item` that lacks these keys."""
    return {key: value for key, value in item.items() if key not in keys}


def is_json(arguments: object) -> bool:
    """Whether this is text that a provider can parse."""
    if not isinstance(arguments, str):
        return False
    try:
        parse(arguments)
    except ValueError:
        return False
    return True


def as_object(arguments: object) -> Item:
    """Arguments as an object. Unreadable ones are kept whole, since a guess could do harm."""
    text = as_text(arguments)
    if not text.strip():
        return {}
    value = parse(text) if is_json(text) else None
    return value if isinstance(value, dict) else {"unparsed_arguments": text}


def joined(contents: list[Any], text_type: str) -> str | list[Any]:
    """Several results' contents as one: text if all are text, and content parts otherwise."""
    pieces = [piece if isinstance(piece, list) else as_text(piece) for piece in contents if piece]
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return "\n".join(texts)
    parts: list[Any] = []
    for piece in pieces:
        if isinstance(piece, list):
            parts += piece
        elif piece.strip():
            parts.append({"type": text_type, "text": piece})
    return parts
