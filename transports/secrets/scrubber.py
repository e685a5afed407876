"""Removes credentials from whatever a server sends back.

How much it takes for a piece of text to count as an echo depends on where it stands:

- In an error, any credential but a dummy counts, even if it is cut short.
- In the model's own words and calls, nothing does. It was not shown the request's credentials, and
  a change could corrupt a tool's arguments or void a signature.
- Anywhere else, a credential counts if it is distinctive, or if it follows its own name.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os.path import commonprefix
from typing import Any, Literal, TypeAlias

from attrs import evolve

from turnfold.engine.close import Close
from turnfold.engine.history.jsontext import parse
from turnfold.transports.secrets.credentials import Credential
from turnfold.transports.secrets.spellings import normalize, origins, spellings

REDACTED = "[redacted]"

_Place: TypeAlias = Literal["error", "speech", "echo", "other"]

# A server may cut a key short, as a close reason's 123 bytes force it to. This much identifies it.
_PREFIX_LENGTH = 16
_NAME_REACH = 100
"""How many characters before a string are searched for its name."""

_STRING = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
# As in `name=value`, `"name": "value"` and `{"name": "name", "value": "value"}`.
_NAME_TO_VALUE = r"""["']?(?:,\s*["']value["'])? ?[:=,]\s*["']?"""
_ERROR_TYPES = ("error", "response.error", "response.failed")
_ERROR_KEYS = frozenset({"error", "errors", "detail", "message"})
_SPEECH_KEYS = frozenset(
    {"delta", "text", "content", "refusal", "arguments", "partial_json", "input"}
    | {"thinking", "reasoning", "reasoning_content"}
)
# Responses are built of these, so a header of the same name says nothing about them.
_PROTOCOL_NAMES = frozenset({"", "id", "model", "name", "role", "status", "type"})

_active: "ContextVar[tuple[Scrubber, ...]]" = ContextVar("turnfold_scrubbers", default=())


class Scrubber:
    """Replaces some credentials, in any spelling, with "[redacted]"."""

    def __init__(self, credentials: Iterable[Credential] = ()) -> None:
        self._anywhere: set[str] = set()
        self._in_errors: set[str] = set()
        self._named: set[tuple[str, str]] = set()
        for each in {credential for credential in credentials if normalize(credential.value)}:
            if each.is_distinctive:
                self._anywhere |= spellings(each.value)
                continue
            if each.certain and not each.is_dummy:
                self._in_errors |= spellings(each.value)
            if (name := normalize(each.name)) not in _PROTOCOL_NAMES:
                self._named.add((name, normalize(each.value)))
        self._in_errors |= self._anywhere
        prefixes = {spelling[:_PREFIX_LENGTH] for spelling in self._in_errors}
        self._clues = tuple(prefixes | {name for name, _ in self._named})

    def text(self, text: str) -> str:
        """Scrubs the text of an error."""
        return self._scrub(text, in_error=True)

    def close(self, close: Close) -> Close:
        """Scrubs the reason, body and hints of a close."""
        hints = tuple((name, self.text(value)) for name, value in close.hints)
        return evolve(
            close, reason=self.text(close.reason), body=self.text(close.body), hints=hints
        )

    def frames(self, frames: Sequence[str]) -> Sequence[str]:
        """Scrubs a batch of frames. All but the credentials stays byte for byte."""
        if not (self._clues and self._has_clue("\n".join(frames))):
            return frames
        return [self._frame(frame) if self._has_clue(frame) else frame for frame in frames]

    @contextmanager
    def filtering_logs(self) -> Iterator[None]:
        """Scrubs the HTTP library's debug log, which quotes responses, during this task's block."""
        logging.getLogger("httpcore2.http11").addFilter(_scrub_record)
        token = _active.set((*_active.get(), self))
        try:
            yield
        finally:
            _active.reset(token)

    def _has_clue(self, text: str) -> bool:
        return any(map(normalize(text).__contains__, self._clues))

    def _frame(self, frame: str) -> str:
        try:
            event = parse(frame)
        except ValueError:
            return self.text(frame)
        places: dict[str, _Place] = {}
        _locate(event, "other" if isinstance(event, dict) else "error", "", places)

        def scrubbed(string: re.Match[str]) -> str:
            place = places.get(parse(string[0]))
            if place == "speech":
                return string[0]
            before = frame[max(string.start() - _NAME_REACH, 0) : string.start(1)]
            return f'"{self._scrub(string[1], before, in_error=place == "error")}"'

        return _STRING.sub(scrubbed, frame)

    def _scrub(self, text: str, before: str = "", *, in_error: bool) -> str:
        plain = normalize(text)
        spans = sorted([*self._by_value(plain, in_error), *self._by_name(plain, normalize(before))])
        if not spans:
            return text
        origin = origins(text)
        kept: list[str] = []
        position = 0
        for start, end in spans:
            if start >= position:
                kept.append(text[origin(position) : origin(start)])
            position = max(position, end)
        return REDACTED.join([*kept, text[origin(position) :]])

    def _by_value(self, plain: str, in_error: bool) -> Iterator[tuple[int, int]]:
        for spelling in self._in_errors if in_error else self._anywhere:
            needed, end = spelling[:_PREFIX_LENGTH] if in_error else spelling, 0
            while (start := plain.find(needed, end)) >= 0:
                found = plain[start : start + len(spelling)]
                end = start + len(commonprefix([spelling, found]))  # noqa: RUF071
                yield start, end

    def _by_name(self, plain: str, before: str) -> Iterator[tuple[int, int]]:
        for name, value in self._named:
            if value in plain:
                link = " " if name in ("bearer", "basic") else _NAME_TO_VALUE
                pair = rf"{re.escape(name)}{link}({re.escape(value)})(?!\w)"
                for match in re.finditer(pair, before + plain):
                    if match.start(1) >= len(before):
                        yield match.start(1) - len(before), match.end(1) - len(before)


def _locate(value: Any, place: _Place, key: str, places: dict[str, _Place]) -> None:
    """Notes the place of each string in a JSON value, which stands in `place` under `key`."""
    if isinstance(value, str):
        if key in _ERROR_KEYS and place != "speech":
            place = "error"
        elif key in _SPEECH_KEYS and place == "other":
            place = "speech"
        if place == "error" or places.get(value, "speech") == "speech":  # the strictest counts
            places[value] = place
    elif isinstance(value, list):
        for inner in value:
            _locate(inner, place, key, places)
    elif isinstance(value, dict):
        place = _place_of(value, place, key)
        for name, inner in value.items():
            _locate(inner, place, name, places)


def _place_of(value: dict[str, Any], outer: _Place, key: str) -> _Place:
    kind = str(value.get("type") or value.get("object"))
    if outer in ("error", "speech"):
        return outer
    if kind in _ERROR_TYPES or value.get("is_error") or key in _ERROR_KEYS - {"message"}:
        return "error"
    if kind.endswith("tool_use"):
        return "speech"
    # A hosted tool's definition or result may have a "text" that the model did not write.
    return "echo" if key == "tools" or kind.endswith("_result") else outer


def _scrub_record(record: logging.LogRecord) -> bool:
    for scrubber in _active.get():
        record.msg, record.args = scrubber.text(record.getMessage()), ()
    return True
