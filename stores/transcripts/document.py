"""Parses a JSON or JSONL file, and notes where in the text each record is."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import MAX_DEPTH, check_depth
from turnfold.engine.pairing.spelling import find_surrogate
from turnfold.stores.transcripts.source import BadLine, Numbered
from turnfold.stores.transcripts.torn import salvage

_decode = json.JSONDecoder().raw_decode
_NOT_SPACE = re.compile(r"[^ \t\r\n]|\Z")
_NOT_PUNCTUATION = re.compile(r"[^ \t\r\n,:]|\Z")
_COMPRESSED = (b"\x28\xb5\x2f\xfd", b"\x1f\x8b")  # zstd, gzip
_NOT_UTF8 = "the text is not valid UTF-8; save the file as UTF-8"

_Span = tuple[Any, int, int]


@frozen
class Document:
    """The records of a file: its lines, the elements of its array, or its request's messages."""

    data: bytes
    """The file as it was read."""
    text: str
    """The decoded file, without its torn records."""
    encoding: str
    records: list[Numbered]
    spans: list[tuple[int, int]]
    """Where each record begins and ends in `text`."""
    is_array: bool
    request: Item | None
    """The whole body, if the file is a request."""
    torn: tuple[tuple[int, str], ...] = ()
    """The line number and the text of each record that was only half written."""


def parse_document(data: bytes) -> Document:
    """Parses JSONL, a JSON array or a request body. Raises `BadLine`."""
    if data.startswith(_COMPRESSED):
        raise BadLine(1, "the file is compressed; unpack it first, with zstd -d or gunzip")
    encoding = json.detect_encoding(data)
    try:
        # A torn line can end in the middle of a character, so bad bytes are judged later.
        text = codecs.getincrementaldecoder(encoding)("surrogateescape").decode(data)
    except UnicodeError as error:
        raise BadLine(data.count(b"\n", 0, getattr(error, "start", 0)) + 1, _NOT_UTF8) from None
    try:
        return _parse(data, text, encoding)
    except BadLine:
        rest = salvage(text)
        if rest is None:
            raise
    try:
        document = _parse(data, rest.text, encoding)
    except BadLine as error:
        raise BadLine(rest.lines[min(error.line, len(rest.lines)) - 1], error.cause) from None
    records = [(rest.lines[line - 1], value) for line, value in document.records]
    return evolve(document, records=records, torn=rest.torn)


def _parse(data: bytes, text: str, encoding: str) -> Document:
    if not text.isascii() and (bad_byte := find_surrogate(text)):
        raise BadLine(_line_at(text, bad_byte.start()), _NOT_UTF8)
    spans = _top_level(text)
    request, is_array = None, False
    if len(spans) == 1:
        value, start, _ = spans[0]
        if isinstance(value, list):
            spans, is_array = list(_members(text, start)), True
        elif field := history_field(value):
            spans, is_array, request = list(_history(text, start, field)), True, value
    return Document(
        data,
        text,
        encoding,
        list(_numbered(text, spans)),
        [(start, end) for _, start, end in spans],
        is_array,
        request,
    )


def history_field(value: object) -> str | None:
    """Returns the name of the field that holds the history, if `value` is a request body."""
    if not isinstance(value, dict) or "role" in value:
        return None
    if isinstance(value.get("messages"), list):
        return "messages"
    is_create = value.get("type", "response.create") == "response.create"
    return "input" if is_create and isinstance(value.get("input"), (list, str)) else None


def _top_level(text: str) -> list[_Span]:
    """Returns the top-level values in the text."""
    spans: list[_Span] = []
    start = _find(_NOT_SPACE, text, 0)
    while start < len(text):
        try:
            value, end = _decode(text, start)
            if text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH:
                check_depth(value)
        except json.JSONDecodeError as error:
            # A line that stops short is noticed only where the next one begins.
            overran = text.startswith("\n{", error.pos - 1) and text[start] == "{"
            line = _line_at(text, start) if overran else error.lineno
            raise BadLine(line, f"not valid JSON: {error.msg.removesuffix(' at')}") from None
        except RecursionError:
            cause = f"JSON is nested more than {MAX_DEPTH} levels deep"
            raise BadLine(_line_at(text, start), cause) from None
        except ValueError as error:
            raise BadLine(_line_at(text, start), str(error)) from None
        spans.append((value, start, end))
        start = _find(_NOT_SPACE, text, end)
    return spans


def _members(text: str, opening: int) -> Iterator[_Span]:
    """Yields the elements of a valid array, or the keys and values of a valid object in turn."""
    start = _find(_NOT_PUNCTUATION, text, opening + 1)
    while text[start] not in "]}":
        value, end = _decode(text, start)
        yield value, start, end
        start = _find(_NOT_PUNCTUATION, text, end)


def _history(text: str, opening: int, field: str) -> Iterator[_Span]:
    members = _members(text, opening)
    fields = {key: span for (key, _, _), span in zip(members, members, strict=True)}
    value, start, end = fields[field]
    if isinstance(value, str):
        yield {"role": "user", "content": value}, start, end
    else:
        yield from _members(text, start)


def _numbered(text: str, spans: list[_Span]) -> Iterator[Numbered]:
    line, counted = 1, 0
    for value, start, _ in spans:
        line += text.count("\n", counted, start)
        counted = start
        yield line, value


def _find(pattern: re.Pattern[str], text: str, start: int) -> int:
    return next(pattern.finditer(text, start)).start()


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
