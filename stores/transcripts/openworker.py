"""Reads OpenWorker's folder: a file of chat messages for each session, and an index in SQLite."""

from pathlib import Path
from typing import Any

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.database import has_table, parse_cell, read_only
from turnfold.stores.transcripts.source import Numbered, Source, expect, text_or_none

INDEX = "coworker.db"
CONVERSATIONS = "conversations"
_PRIVATE = frozenset({"_display", "_openai", "_anthropic", "_gemini"})
_NEVER_SENT = _PRIVATE | {"ts", "source", "reasoning", "usage"}


def is_notice(record: object) -> bool:
    """Returns whether a record is only for display."""
    return isinstance(record, dict) and record.get("role") == "notice"


def recognises(records: list[Numbered]) -> bool:
    """Returns whether any record has what only OpenWorker writes."""
    return any(
        is_notice(record) or (isinstance(record, dict) and not _PRIVATE.isdisjoint(record))
        for _, record in records
    )


def as_sent(message: Item) -> Item:
    """Returns a message without the keys that OpenWorker never sends to a provider."""
    return {key: value for key, value in message.items() if key not in _NEVER_SENT}


def index(folder: Path) -> dict[str, dict[str, Any]]:
    """Returns each session's row in the index, by id. It is empty if there is only a file."""
    rows: dict[str, dict[str, Any]] = {
        file.stem: {} for file in (folder / CONVERSATIONS).glob("*.jsonl")
    }
    if (folder / INDEX).exists():
        with read_only(folder / INDEX) as connection:
            if has_table(connection, "sessions"):
                for row in map(dict, connection.execute("SELECT * FROM sessions")):
                    rows[str(row.get("session_id"))] = row
    return dict(sorted(rows.items()))


def file_of(folder: Path, session: str) -> Path | None:
    """Returns the session's file, if it has one."""
    file = folder / CONVERSATIONS / f"{session}.jsonl"
    return file if file.stem == session and file.exists() else None


def inline_records(row: dict[str, Any]) -> list[Numbered]:
    """Returns the messages of an old session, which were kept in its row."""
    messages = parse_cell(row.get("messages") or "[]", 1, "the messages column")
    return list(enumerate(expect(messages, list, 1, "the messages column"), 1))


def read(records: list[Numbered], row: dict[str, Any]) -> Source:
    """Returns the messages that OpenWorker would send next."""
    compaction = parse_cell(row.get("compaction") or "null", 1, "the compaction column")
    if compaction:
        records = _compacted(records, expect(compaction, dict, 1, "the compaction column"))
    messages = [(line, record) for line, record in records if not is_notice(record)]
    return Source("openworker", messages, "chat", text_or_none(row.get("model")))


def _compacted(records: list[Numbered], compaction: Item) -> list[Numbered]:
    """Puts the summary in place of the messages before the boundary, unless that is stale."""
    boundary, summary = compaction.get("boundary_index"), compaction.get("summary_text")
    if not (isinstance(boundary, int) and 0 < boundary < len(records) and text_or_none(summary)):
        return records
    first = records[0][1]
    head = records[:1] if isinstance(first, dict) and first.get("role") == "system" else []
    message = {"role": "user", "content": f"A summary of the conversation so far:\n\n{summary}"}
    return [*head, (records[boundary][0], message), *records[boundary:]]
