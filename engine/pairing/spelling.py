"""Mends the characters that providers refuse: lone surrogates, and some in a tool's name."""

import re
from itertools import chain
from typing import Any

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.mending import Note, as_text

find_surrogate = re.compile("[\ud800-\udfff]").search
_ILLEGAL_IN_NAME = re.compile("[^a-zA-Z0-9_-]")
_CONTAINERS = (dict, list, tuple)


def holds_surrogate(container: Any) -> bool:
    """Says whether any key or value in a dict or list, at any depth, cannot be encoded."""
    is_dict = isinstance(container, dict)
    for value in chain(container, container.values()) if is_dict else container:
        if isinstance(value, str):
            if not value.isascii() and find_surrogate(value):
                return True
        elif isinstance(value, _CONTAINERS) and holds_surrogate(value):
            return True
    return False


def without_surrogates(value: Any) -> Any:
    """Returns a copy with U+FFFD for each lone surrogate. Two that form a pair are joined."""
    if isinstance(value, str):
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, dict):
        return {without_surrogates(key): without_surrogates(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [without_surrogates(each) for each in value]
    return value


def legally_named(call: Item, longest: int, position: int, key: object, note: Note) -> Item:
    """Returns the call with its name cut to `longest`, and `_` for each illegal character."""
    name = call.get("name")
    if not isinstance(name, str) or (len(name) <= longest and not _ILLEGAL_IN_NAME.search(name)):
        return call
    note("bad_tool_name", position, as_text(key), name)
    return {**call, "name": _ILLEGAL_IN_NAME.sub("_", name[:longest])}
