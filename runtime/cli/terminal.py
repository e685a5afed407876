"""Recorded text on its way to a terminal."""

import re

# Control characters but for tab and line feed, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey or fail to encode."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
