"""Mends the values inside one call or result, alike in every dialect."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias
from zlib import crc32

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.pairing.changes import Fault

Note: TypeAlias = Callable[[Fault, int, str, Any], None]
"""Takes a fault, its position, the call's id and what was removed."""

BlockNote: TypeAlias = Callable[[Fault, Item, str, Any], None]
"""As `Note`, with the content block at fault in place of a position."""


def ignore(fault: Fault, position: int, key: str, removed: Any) -> None:
    """Reports nothing. A live session mends its calls silently."""


def named(call: Item, position: int, key: str, note: Note) -> Item:
    """Returns the call, with a name even if its stream was cut before it had one."""
    name = call.get("name")
    if name and isinstance(name, str):
        return call
    note("unnamed_call", position, key, name)
    return {**call, "name": "unknown_tool"}


def mend_function(call: Item, position: int, key: str, note: Note) -> Item:
    """Returns the call, with a name and with `arguments` that are JSON text."""
    arguments = call.get("arguments")
    if not is_json(arguments):
        note("bad_arguments", position, key, arguments)
        call = {**call, "arguments": as_text(as_object(arguments))}
    return named(call, position, key, note)


class CallIds:
    """Gives each call of one response an id of its own."""

    __slots__ = ("_output", "_stem", "_taken")

    def __init__(self, output: list[Item]) -> None:
        self._output = output
        self._stem = ""
        self._taken: set[str] = set()

    def claim(self, given: object) -> str:
        """Returns the given id, or a new one if it is missing or taken."""
        if not given or not isinstance(given, str) or given in self._taken:
            # Earlier responses are not in view, so a digest keeps clear of the ids made for them.
            self._stem = self._stem or f"call_{crc32(ascii(self._output).encode()):08x}"
            given = f"{self._stem}_{len(self._taken)}"
        self._taken.add(given)
        return given


_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def as_text(value: object) -> str:
    """Returns a string as it is, nothing for `None`, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    try:
        return _encode(value)
    except (TypeError, ValueError):  # keys that JSON lacks, or a value that holds itself
        return repr(value)


def without(item: Item, *keys: str) -> Item:
    """Returns a copy of `item` that lacks these keys."""
    return {key: value for key, value in item.items() if key not in keys}


def is_json(arguments: object) -> bool:
    """Says whether this is text that a provider can parse."""
    if not isinstance(arguments, str):
        return False
    try:
        parse(arguments)
    except ValueError:
        return False
    return True


def as_object(arguments: object) -> Item:
    """Returns arguments as an object. Unreadable ones are kept whole, as a guess may do harm."""
    text = as_text(arguments)
    if not text.strip():
        return {}
    value = parse(text) if is_json(text) else None
    return value if isinstance(value, dict) else {"unparsed_arguments": text}


def joined(contents: list[Any], text_type: str) -> str | list[Any]:
    """Joins several results' contents: as text if all are text, and else as content parts."""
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


UNKNOWN_OUTCOME = (
    "error: this tool call was interrupted and its outcome is unknown. "
    "It may or may not have taken effect, so check before repeating it."
)

# Real results replace these, so each pattern must be one that no tool would write.
_PLACEHOLDER = re.compile(
    "|".join(
        [
            re.escape(UNKNOWN_OUTCOME),
            "aborted",  # Codex
            "No result provided",  # pi
            r"\[openclaw\] missing tool result.*",
            "Error: this tool call was not executed, or its result was lost.*",  # turnsafe
            # OpenWorker, and the many that word it their own way.
            r'\{"error": ?"(?=[^"]*interrupted)[^"]*result (is|was) (lost|missing)[^"]*"\}',
        ]
    )
)
_LONGEST = 300


def is_placeholder(content: object) -> bool:
    """Says whether a result's content is what this or another repair writes for a lost result."""
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        content = content[0].get("text")
    return (
        isinstance(content, str)
        and len(content) < _LONGEST
        and bool(_PLACEHOLDER.fullmatch(content))
    )
