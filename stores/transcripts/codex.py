"""Reads Codex rollouts, which hold Responses items among records of other kinds."""

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.source import Numbered, Source, expect, text_or_none

_RECORDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
_NEVER_SENT = ("ghost_snapshot", "other")
_PRIVATE_PREFIX = "internal_"
# Codex writes these as the user, but they do not begin a turn.
_INJECTED = (
    "# AGENTS.md instructions",
    "<environment_context>",
    "<user_instructions>",
    "<user_shell_command>",
    "<turn_aborted>",
    "<skill>",
    "<subagent_notification>",
)


def recognises(records: list[Numbered]) -> bool:
    """Returns whether the records begin as a rollout does."""
    first = records[0][1]
    enveloped = isinstance(first, dict) and first.get("type") in _RECORDS and "payload" in first
    return enveloped or _is_early(first)


def _is_early(record: object) -> bool:
    """Says whether this is a header or state from before envelopes, which bare items follow."""
    if not isinstance(record, dict) or "type" in record or "role" in record:
        return False
    return record.keys() >= {"id", "timestamp"} or "record_type" in record


def read(records: list[Numbered]) -> Source:
    """Returns the history as it stands after the last compaction and rollback."""
    items: list[tuple[int, Item]] = []
    model = None
    early = False
    for line, record in records:
        kind = expect(record, dict, line, "a line").get("type")
        early = early or _is_early(record)
        if kind not in _RECORDS:
            if early and kind and "payload" not in record:
                items.append((line, record))
            continue
        payload = expect(record.get("payload"), dict, line, "the payload")
        if kind == "response_item":
            items.append((line, payload))
        elif kind == "turn_context":
            model = text_or_none(payload.get("model")) or model
        elif kind == "compacted":
            items = _compacted(items, payload, line)
        elif payload.get("type") == "thread_rolled_back":
            _roll_back(items, expect(payload.get("num_turns"), int, line, "num_turns"))
    sent = [(line, _as_sent(item)) for line, item in items if item.get("type") not in _NEVER_SENT]
    return Source("codex", sent, "responses", model)


def _as_sent(item: Item) -> Item:
    return {key: value for key, value in item.items() if not key.startswith(_PRIVATE_PREFIX)}


def _compacted(items: list[tuple[int, Item]], payload: Item, line: int) -> list[tuple[int, Item]]:
    if payload.get("replacement_history") is not None:
        replacement = expect(payload["replacement_history"], list, line, "replacement_history")
        return [(line, expect(item, dict, line, "an item")) for item in replacement]
    # Older releases stored just the summary, and put it behind the user's own messages.
    text = expect(payload.get("message"), str, line, "the summary")
    summary = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return [*(entry for entry in items if _begins_turn(entry[1])), (line, summary)]


def _roll_back(items: list[tuple[int, Item]], turns: int) -> None:
    starts = (index for index in reversed(range(len(items))) if _begins_turn(items[index][1]))
    undone = [start for _, start in zip(range(turns), starts, strict=False)]
    del items[min(undone, default=len(items)) :]


def _begins_turn(item: Item) -> bool:
    match item:
        case {"role": "user", "content": [{"text": str(text)}, *_]}:
            return not text.lstrip().startswith(_INJECTED)
    return item.get("role") == "user"
