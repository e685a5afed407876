"""A state as text, so that opening a long log need not fold it."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, get_args
from zlib import crc32

import attrs

from turnfold.engine.checksum import SEAL_LENGTH
from turnfold.engine.events import REVISION
from turnfold.engine.history.items import History
from turnfold.engine.history.jsontext import dump
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.codec import converter
from turnfold.engine.state import State
from turnfold.engine.transitions.conversation import revise


def freeze(state: State, last_record: str = "", echoes: Sequence[str] = ()) -> str:
    """Returns the state as text: a header, the rest, and a line for each history item."""
    rest = converter.unstructure(revise(state, history=History()))
    content = "\n".join([dump([rest, echoes, state.history.weight]), *state.history.texts])
    return f"{_header(content.encode(), last_record)}\n{content}"


def thaw(data: str, last_record: str = "") -> tuple[State, list[str]] | None:
    """Returns the frozen state and the names of its log's echoes.

    It is `None` if the text is damaged, from another release, or was not taken after that record.
    """
    header, *lines = data.split("\n")
    if not data.isascii():
        return None
    if header != _header(memoryview(data.encode())[len(header) + 1 :], last_record):
        return None
    rest, echoes, weight = json.loads(lines[0])
    state = converter.structure(rest, State)
    history = History(Rope().plus(lines[1:]), sum(map(len, lines[1:])), weight)
    return revise(state, history=history), echoes


def _header(content: bytes | memoryview, last_record: str) -> str:
    return f"turnfold-state-{_version()} {crc32(content):08x} {last_record[-SEAL_LENGTH:]}"


@cache
def _version() -> str:
    """Returns a name that changes with the revision and the state's layout, so none can forget."""
    return f"{REVISION}.{crc32(' '.join(_layout(State)).encode()):08x}"


def _layout(kind: Any) -> Iterator[str]:
    for field in attrs.fields(kind) if attrs.has(kind) else ():
        yield field.name
        yield from _layout(field.type)
    for argument in get_args(kind):
        yield from (argument,) if isinstance(argument, str) else _layout(argument)
