"""Reduces the many spellings of a text to one, in which a credential can be looked for."""

import html
import json
import re
from base64 import b64encode, urlsafe_b64encode
from bisect import bisect_right
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus

# One ASCII character, escaped any number of times: for JSON or a repr, for a URL, or for HTML.
_ESCAPE = re.compile(
    r"\\(?<!\\\\)\\*+(?:u00|x)([0-7][0-9a-fA-F])"
    r"|%(?:25)*([0-7][0-9a-fA-F])"
    r"|&(?:amp;)*(#\d{2,3};|#[xX][0-7][0-9a-fA-F];|(?:amp|quot|apos|lt|gt|sol|plus|equals);)"
)
_ESCAPE_OR_BACKSLASHES = re.compile(rf"{_ESCAPE.pattern}|\\+")


def normalize(text: str) -> str:
    """Returns the text in lower case, with its escapes decoded and with no backslashes."""
    if "%" in text or "&" in text or ("\\" in text and ("\\u00" in text or "\\x" in text)):
        text = _ESCAPE.sub(_unescape, text)
    # U+0130 is the one letter that lower() would make two.
    return text.replace("\\", "").replace("\u0130", "i").lower()


def origins(text: str) -> Callable[[int], int]:
    """Returns a function from a position in `normalize(text)` to the same place in `text`."""
    positions, shifts = [0], [0]
    for escape in _ESCAPE_OR_BACKSLASHES.finditer(text):
        # A backslash belongs to the character after it, so no cut comes between the two.
        positions.append(escape.start() - shifts[-1] + 1)
        shifts.append(shifts[-1] + len(escape[0]) - len(normalize(escape[0])))
    return lambda position: position + shifts[bisect_right(positions, position) - 1]


def spellings(value: str) -> set[str]:
    """Returns what `normalize` can make of a value, however it was escaped or encoded."""
    data = value.encode(errors="replace")
    in_json = (json.dumps(each)[1:-1] for each in (value, value.upper(), value.lower()))
    written = (value, *in_json, quote(data), quote_plus(data))
    return {normalize(each) for each in (*written, *_in_base64(data))} - {""}


def _in_base64(data: bytes) -> Iterator[str]:
    """Yields the characters that `data` alone decides, wherever in a base64 text it begins."""
    for offset in range(3):
        start, end = (offset * 4 + 2) // 3, (offset + len(data)) * 4 // 3
        for encode in (b64encode, urlsafe_b64encode):
            yield encode(bytes(offset) + data)[start:end].decode()


def _unescape(escape: re.Match[str]) -> str:
    in_json, in_url, entity = escape.groups()
    return html.unescape(f"&{entity}") if entity else chr(int(in_json or in_url, 16))
