"""Writing a repaired history in the form that it came in."""

import json
import re
from collections import deque

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.document import Document
from turnfold.stores.transcripts.openworker import is_notice


def as_json_lines(messages: list[Item]) -> bytes:
    """One message a line."""
    return _encode("".join(_dump(message) + "\n" for message in messages), "utf-8")


def rewrite(document: Document, messages: list[Item]) -> bytes:
    """The document with these messages in place of its own. Untouched ones keep their text."""
    pieces = _arrange(document, messages)
    if pieces == list(range(len(document.records))) and not document.torn:
        return document.data
    if not document.records:
        return _encode(document.text, document.encoding)
    return _encode((_array if document.is_array else _lines)(document, pieces), document.encoding)


def _lines(document: Document, arranged: list[Item | int]) -> str:
    text, spans = document.text, document.spans
    newline = _newline(text)
    # A line takes its indentation, its ending and any blank lines after it along.
    starts, previous_end = [], 0
    for start, end in spans:
        starts.append(max(text.rfind("\n", previous_end, start) + 1, previous_end))
        previous_end = end
    ends = [*starts[1:], len(text)]
    lines = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    lines = [line if line.endswith("\n") else line + newline for line in lines]
    pieces = [
        _dump(piece) + newline if isinstance(piece, dict) else lines[piece] for piece in arranged
    ]
    whole = text[: starts[0]] + "".join(pieces)
    return whole if text.endswith("\n") else whole.removesuffix(newline)


def _array(document: Document, arranged: list[Item | int]) -> str:
    text, spans = document.text, document.spans
    head, tail = text[: spans[0][0]], text[spans[-1][1] :]
    margin = head[len(head.rstrip()) :]  # a line break and indentation, if there are any
    separator = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + (margin or " ")
    inner = re.match(r"\{(\r?\n[ \t]*)", text[slice(*spans[0])])
    indent = inner[1][len(margin) :] if inner and "\n" in margin else None
    pieces = [
        _dump(piece, indent).replace("\n", margin)
        if isinstance(piece, dict)
        else text[slice(*spans[piece])]
        for piece in arranged
    ]
    return head + separator.join(pieces) + tail


def _arrange(document: Document, messages: list[Item]) -> list[Item | int]:
    """The number of each record that is written as it was, and the other messages themselves."""
    numbers = {id(value): number for number, (_, value) in enumerate(document.records)}
    notices = deque(n for n, (_, value) in enumerate(document.records) if is_notice(value))
    pieces: list[Item | int] = []
    for message in messages:
        number = numbers.get(id(message))
        while notices and number is not None and notices[0] < number and not _is_result(message):
            pieces.append(notices.popleft())
        pieces.append(message if number is None else number)
    return [*pieces, *notices]


def _is_result(message: Item) -> bool:
    return message.get("role") == "tool"


def _newline(text: str) -> str:
    return "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"


def _dump(message: Item, indent: str | None = None) -> str:
    return json.dumps(message, ensure_ascii=False, indent=indent)


def _encode(text: str, encoding: str) -> bytes:
    # A lone surrogate can only be inside a string, where this escape is JSON's own.
    return text.encode(encoding, "backslashreplace")
