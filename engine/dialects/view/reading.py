"""Helps a dialect to read its items as parts, and gathers parts into messages."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from attrs import evolve

from turnfold.engine.dialects.view.protocol import Placed
from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import (
    CallPart,
    Content,
    FilePart,
    Message,
    OpaquePart,
    Part,
    ResultPart,
    Role,
    TextPart,
)
from turnfold.engine.pairing.mending import as_text
from turnfold.engine.results import ToolCall

P = TypeVar("P", bound=Part)

BOOKKEEPING = frozenset(
    {"type", "role", "id", "status", "index", "phase", "caller", "cache_control", "logprobs"}
)
"""Fields that tell the model nothing."""


def gathered(parts: Iterable[Placed], dialect: str) -> tuple[Message, ...]:
    """Returns the messages that these parts make up, and links each call to its result."""
    groups: list[tuple[int, Role, list[Part]]] = []
    waiting: dict[str, tuple[CallPart, list[Part], int]] = {}
    for position, role, part in parts:
        goes_on = groups and groups[-1][1] == role
        # A response or its results may take several items. A prompt is always one.
        if not goes_on or (role in ("user", "system") and groups[-1][0] != position):
            groups.append((position, role, []))
        group = groups[-1][2]
        if isinstance(part, CallPart):
            waiting[part.id] = part, group, len(group)
        elif isinstance(part, ResultPart) and part.call_id in waiting:
            call, siblings, index = waiting.pop(part.call_id)
            siblings[index] = evolve(call, result=part)
        group.append(part)
    return tuple(Message(role, tuple(group), position, dialect) for position, role, group in groups)


def role_of(item: Item) -> Role:
    """Returns the role of a message that is not a result."""
    if item.get("role") in ("system", "developer"):
        return "system"
    return "assistant" if item.get("role") == "assistant" else "user"


def parts_of(content: object, read: Callable[[Item], P]) -> list[P | TextPart]:
    """Returns the parts of a message's or a result's content, which is text or a list."""
    if content is None or content == "":
        return []
    values = content if isinstance(content, list) else [content]
    return [
        read(value) if isinstance(value, dict) and "type" in value else TextPart(as_text(value))
        for value in values
    ]


def extra_of(item: Item, *known: str) -> Item | None:
    """Returns the fields that say something and are not among the `known`, if there are any."""
    extra = {
        key: value
        for key, value in item.items()
        if key not in BOOKKEEPING and key not in known and value and value != "auto"
    }
    return extra or None


def with_extra(parts: list[P], extra: Item | None) -> list[P | TextPart]:
    """Returns a message's parts, at least one, with the message's own `extra` on the first."""
    first: P | TextPart = parts[0] if parts else TextPart("")
    if extra:
        first = evolve(first, extra=extra | (first.extra or {}))
    return [first, *parts[1:]]


def text_part(part: Item, citations: str) -> TextPart:
    """Returns a text part whose sources are in the field named `citations`."""
    cited = part.get(citations)
    sources = tuple(cited) if isinstance(cited, list) else ()
    return TextPart(as_text(part.get("text")), sources, extra=extra_of(part, "text", citations))


def file_part(file: Item) -> Content:
    """Returns a file as both of OpenAI's APIs describe it."""
    url = as_text(file.get("file_data"))
    if url and not url.startswith("data:"):  # bare base64, in which "%PDF" begins like this
        url = (
            f"data:application/{'pdf' if url.startswith('JVBER') else 'octet-stream'};base64,{url}"
        )
    return FilePart(
        url or as_text(file.get("file_url")),
        as_text(file.get("file_id")) or None,
        as_text(file.get("filename")) or None,
        extra=extra_of(file, "file_data", "file_url", "file_id", "filename"),
    )


def call_part(call: ToolCall, extra: Item | None) -> CallPart:
    """Returns a call as a part."""
    return CallPart(call.id, call.name, call.arguments, call.kind, extra=extra)


def opaque_part(item: Item) -> OpaquePart:
    """Returns an item or a block that the view has no type for."""
    return OpaquePart(as_text(item.get("type")) or "item_reference", item)
