"""Reads and writes JSON, with one nesting limit that does not depend on the caller's stack."""

import json
import re
from typing import Any

from turnfold.engine.errors import UsageError

MAX_DEPTH = 200

# ASCII output carries lone surrogates and NUL through every store and socket.
dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
strict_dump = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


_decode = json.JSONDecoder().raw_decode

_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep"


def parse(text: str, max_depth: int = MAX_DEPTH) -> Any:
    """Parses JSON. Nesting past the limit is a `ValueError`, as bad syntax is."""
    text = text.strip(" \t\r\n")
    try:
        value, end = _decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if end != len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    if end > 2 * max_depth and may_be_too_deep(text, max_depth):
        check_depth(value, max_depth)
    return value


def may_be_too_deep(text: str, max_depth: int = MAX_DEPTH) -> bool:
    """Says whether a JSON text has enough brackets to pass the limit. It is quicker than a walk."""
    return text.count("{") + text.count("[") > max_depth


def check_depth(value: object, max_depth: int = MAX_DEPTH) -> None:
    """Raises `ValueError` if `value` nests past the limit, as one that holds itself does."""
    level: list[Any] = [[value]]
    for _ in range(max_depth + 1):
        inner = {
            id(child): child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        }
        if not inner:
            return
        level = list(inner.values())
    raise ValueError(_TOO_DEEP)


# In `dump`'s output: an escaped backslash, a surrogate pair, or (captured) half of one.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")


def sendable(value: object) -> str:
    """Returns JSON that every provider parses: NaN is null, and a lone surrogate is spelled out."""
    try:
        text = strict_dump(value)
    except ValueError:
        text = dump(json.loads(dump(value), parse_constant=lambda _: None))
    if "\\ud" not in text:
        return text
    return _ESCAPE.sub(lambda match: "\\" + match[1] if match[1] else match[0], text)


def plain(value: object, what: str) -> Any:
    """Returns a private copy of `value` that is certain to be JSON."""
    try:
        check_depth(value)
        return parse(strict_dump(value))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} cannot be sent as JSON: {error}") from None
