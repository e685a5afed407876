"""Checks that a value is a list of messages, and detects its dialect."""

from collections.abc import Iterable, Mapping
from typing import Any

from turnfold.engine.dialects.registry import DIALECTS
from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.settings import DialectName


class BadMessage(TranscriptError):
    """A message that repair cannot make sense of."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(position, cause)
        self.position = position
        self.cause = cause

    def __str__(self) -> str:
        return f"message {self.position}: {self.cause}"


def detect(messages: Iterable[object]) -> DialectName | None:
    """Returns the dialect of a history, or `None` if it is plain enough to fit several."""
    return validated(messages, None)[1]


def validated(
    messages: Iterable[object], dialect: DialectName | None
) -> tuple[list[Item], DialectName | None]:
    """Returns the messages as dicts, and their dialect, or raises `TranscriptError`."""
    if isinstance(messages, (str, bytes, Mapping)) or not isinstance(messages, Iterable):
        raise TranscriptError(f"expected a list of messages, not {type(messages).__name__}")
    items: list[Any] = list(messages)
    marks: dict[str, int] = {}
    for position, message in enumerate(items):
        if not _mark(message, position, marks):
            message = items[position] = _plain(message)
            if not _mark(message, position, marks):
                raise BadMessage(position, _why_not(message))

    for mark, position in marks.items():
        proven = next((each.name for each in DIALECTS.values() if mark in each.proofs), None)
        if proven and dialect and proven != dialect:
            raise BadMessage(
                position,
                f"this is in the {proven} dialect, but the history is read as {dialect}; "
                "repair does not translate between dialects",
            )
        dialect = dialect or proven
    if dialect is None:
        likeliest = max(DIALECTS.values(), key=lambda each: each.resemblance(marks))
        dialect = likeliest.name if likeliest.resemblance(marks) else None
    return items, dialect


def _mark(message: Any, position: int, marks: dict[str, int]) -> bool:
    """Notes where each role and type is first seen. False if this is not a plain message."""
    if type(message) is not dict:
        return False
    if "type" in message and (kind := message["type"]) is not None:
        if type(kind) is not str:
            return False
        if kind != "message":
            if "item" not in marks:
                marks["item"] = position
            return True
        marks[kind] = position
    role = message.get("role")
    if type(role) is not str:
        if message.keys() - {"type"} != {"id"}:
            return False
        role = "item"  # a reference to a stored item
    if role not in marks:
        marks[role] = position

    content = message.get("content")
    if type(content) is list and role != "tool":
        for part in content:
            if type(part) is not dict or type(kind := part.get("type")) is not str:
                return False
            if kind not in marks:
                marks[kind] = position
    elif type(content) is not str and content is not None and role != "tool":
        return False

    calls = message.get("tool_calls")
    if calls is None:
        return True
    if type(calls) is not list:
        return False
    for call in calls:
        if type(call) is not dict:
            return False
    if "tool_calls" not in marks:
        marks["tool_calls"] = position
    return True


def _plain(message: object) -> Any:
    """Returns a message with SDK objects, other mappings and tuples replaced by dicts and lists."""
    plain = _as_dict(message)
    if not isinstance(plain, dict):
        return plain
    if "stop_reason" in plain and not isinstance(message, Mapping):
        # Anthropic's reply object carries usage and more, which a request must not.
        plain = {"role": plain.get("role"), "content": plain.get("content")}
    for key in ("type", "role", "content"):
        if isinstance(plain.get(key), str):
            plain[key] = str.__str__(plain[key])  # enum members
    for key in ("content", "tool_calls"):
        if isinstance(plain.get(key), (list, tuple)):
            plain[key] = [_as_dict(part) for part in plain[key]]
    return plain


def _as_dict(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        # These are the settings with which the SDKs send their own objects back.
        unsent = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=unsent)
    return dict(value) if isinstance(value, Mapping) else value


def _why_not(message: object) -> str:
    if not isinstance(message, dict):
        return f"a message must be an object, not {type(message).__name__}"
    if not isinstance(message.get("role"), str) or not isinstance(message.get("type") or "", str):
        return "a message needs a 'role' or a 'type' that is text"
    if message.get("tool_calls") is not None:
        return "'tool_calls' must be a list of objects, and 'content' text or a list of parts"
    return "'content' must be text, or a list of objects that each have a 'type'"
