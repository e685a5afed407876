"""Writes a repaired history back, in the form that it came in."""

import json
import os
import re
import shutil
import tempfile
from collections import deque
from itertools import count
from pathlib import Path

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.document import Document
from turnfold.stores.transcripts.openworker import is_notice


def as_json_lines(messages: list[Item]) -> bytes:
    """Returns the messages as JSONL."""
    return "".join(_dump(message) + "\n" for message in messages).encode()


def rewrite(document: Document, messages: list[Item]) -> bytes:
    """Returns the document with its messages replaced. Unchanged ones keep their exact text."""
    pieces = _arrange(document, messages)
    if pieces == list(range(len(document.records))) and not document.torn:
        return document.data
    if not document.records:
        return document.text.encode(document.encoding)
    return (_array if document.is_array else _lines)(document, pieces).encode(document.encoding)


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file atomically. An existing file keeps its permissions; a new one is private."""
    if path.exists() and not path.is_file():  # a pipe or a device
        path.write_bytes(data)
        return
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".turnfold-")
    draft = Path(name)
    try:
        _write(descriptor, data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def back_up(path: Path, data: bytes) -> Path:
    """Saves `data` beside `path`, under the first free name of `.bak`, `.bak2` and so on."""
    backups = (Path(f"{path}.bak{number if number > 1 else ''}") for number in count(1))
    while True:
        backup = next(backups)
        try:
            descriptor = os.open(backup, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            continue
        _write(descriptor, data)
        shutil.copymode(path, backup)
        return backup


def _write(descriptor: int, data: bytes) -> None:
    with os.fdopen(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)


def _lines(document: Document, arranged: list[Item | int]) -> str:
    text, spans = document.text, document.spans
    newline = "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"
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
    """Returns what to write, in order: the index of an unchanged record, or a new message."""
    numbers = {id(value): number for number, (_, value) in enumerate(document.records)}
    notices = deque(n for n, (_, value) in enumerate(document.records) if is_notice(value))
    pieces: list[Item | int] = []
    for message in messages:
        number = numbers.get(id(message))
        if number is not None and message.get("role") != "tool":
            while notices and notices[0] < number:
                pieces.append(notices.popleft())
        pieces.append(message if number is None else number)
    return [*pieces, *notices]


def _dump(message: Item, indent: str | None = None) -> str:
    return json.dumps(message, ensure_ascii=False, indent=indent)
