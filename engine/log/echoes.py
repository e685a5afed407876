"""Keeps only once what frames repeat: the instructions and tool schemas that a server echoes.

In a record, such a frame is a list of pieces. An echo is `{"echo": name, "text": ...}` the first
time, and `{"echo": name}` after that.
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from hashlib import sha256

from turnfold.engine.dialects import DIALECTS
from turnfold.engine.history.items import Item

SHORTEST = 256
"""The length from which an echo is worth a name."""

_REMEMBERED = 32  # A record may name only the latest so many. This is part of the log format.
_value_at = json.JSONDecoder().raw_decode


class Echoes:
    """The latest echoes of one log, for its writer or for one reader."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        """Starts after records that hold these echoes, whose texts are not at hand."""
        self._known: dict[str, tuple[int, str]] = dict.fromkeys(names, (0, ""))

    def names(self, seq: int) -> list[str]:
        """Returns the names of the echoes that the log holds up to event number `seq`."""
        return [name for name, (since, _) in self._known.copy().items() if since <= seq]

    def split(self, frame: str, seq: int) -> str | list[str | Item]:
        """Returns a frame of event number `seq` in the form that its record holds."""
        pieces: list[str | Item] = []
        done = searched = 0
        while match := _echoed_field().search(frame, searched):
            start = match.end()
            name, text = self._identify(frame, start)
            searched = start + len(text)
            if len(text) >= SHORTEST:
                known = self._known.get(name)
                echo = {"echo": name} if known else {"echo": name, "text": text}
                self._remember(name, known[0] if known else seq, text)
                pieces += [frame[done:start], echo]
                done = searched
        return [*pieces, frame[done:]] if pieces else frame

    def join(self, pieces: Iterable[str | Item], seq: int) -> str:
        """Returns the frame that was split. An echo whose text is not at hand reads as `null`."""
        return "".join(p if isinstance(p, str) else self._text_of(p, seq) for p in pieces)

    def _text_of(self, echo: Item, seq: int) -> str:
        name = echo["echo"]
        if "text" in echo:
            self._known.pop(name, None)
            self._remember(name, seq, echo["text"])
        return self._known.get(name, (0, ""))[1] or "null"

    def _identify(self, frame: str, start: int) -> tuple[str, str]:
        """Returns the name and the text of the JSON value at `start`."""
        for name, (_, text) in self._known.items():
            if text and frame.startswith(text, start):
                return name, text
        try:
            text = frame[start : _value_at(frame, start)[1]]
        except (ValueError, RecursionError):
            text = frame[start:]  # the frame is malformed, and to look further would be quadratic
        return sha256(text.encode(errors="surrogatepass")).hexdigest()[:20], text

    def _remember(self, name: str, seq: int, text: str) -> None:
        self._known[name] = seq, text
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]


@cache
def _echoed_field() -> re.Pattern[str]:
    names = sorted({name for dialect in DIALECTS.values() for name in dialect.echoed_fields})
    return re.compile(f'"(?:{"|".join(names)})": ?')
