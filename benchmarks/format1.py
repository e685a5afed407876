"""Writes a long log in format 1, as release 0.1.0 did."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.script import CHAT, MODEL, result_of
from benchmarks.server.responses import compact, events
from turnfold.engine.checksum import seal
from turnfold.stores import JsonlStore

_UID = "0123456789abcdef"


def write(folder: Path, turns: int) -> None:
    """Stores a session named "bench", with this many turns of `CHAT` and no snapshot."""
    records: list[str] = []
    for kind, fields in _events(turns, records):
        event = {"seq": len(records) + 1, "at": 1.8e9, "type": kind, **fields}
        records.append(seal(compact(event).decode()))
    with closing(JsonlStore(folder)) as store, closing(store.open("bench")) as writer:
        writer.append(1, records, sync=False)


def _events(turns: int, written: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    step = {"name": "step", "description": "", "parameters": {"type": "object"}}
    yield "Started", {"uid": _UID, "seed": 0, "format": 1}
    yield "Configured", {"settings": {"model": MODEL, "route": "websocket", "tools": [step]}}
    yield "Dialing", {"attempt": 1, "route": "websocket"}
    yield "Opened", {"attempt": 1}
    for turn in range(turns):
        yield "InputAdded", {"items": [{"role": "user", "content": CHAT.prompt(turn)}]}
        asking, answering = CHAT.cues(turn)
        yield from _exchange(asking)
        key = f"{_UID}-{len(written)}-{asking}-0"  # it names the event that ended the response
        yield "ToolStarted", {"key": key}
        yield "ToolFinished", {"key": key, "result": {"text": result_of(answering)}}
        yield from _exchange(answering)
        yield "TurnEnded", {"status": "completed"}
    yield "Stopped", {}


def _exchange(cue: int) -> Iterator[tuple[str, dict[str, Any]]]:
    sent = {"start": 0, "end": 2 * cue + 1, "parent": None, "digest": ""}
    yield "RequestSent", {"attempt": 1, **sent}
    for event in events(CHAT, cue):
        yield "Received", {"attempt": 1, "frames": [compact(event).decode()]}
