"""Anthropic's messages as typed ones, and back. See `turnfold.engine.dialects.view.protocol`."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator

from turnfold.engine.dialects.anthropic import pairing
from turnfold.engine.dialects.view.protocol import Abilities, Placed
from turnfold.engine.dialects.view.reading import (
    call_part,
    extra_of,
    opaque_part,
    parts_of,
    role_of,
    text_part,
    with_extra,
)
from turnfold.engine.dialects.view.writing import content_of, unfitted
from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import (
    Attachment,
    CallPart,
    Content,
    FilePart,
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
)
from turnfold.engine.pairing.mending import as_object, as_text

ABILITIES = Abilities(
    # No id may come twice in a history, and other hosts number their calls afresh in each
    # response. So an id stays only if it has a stretch that is long enough to be random.
    call_id=re.compile("(?=.*[A-Za-z0-9]{16})[A-Za-z0-9_-]{1,64}"),
    system_messages=False,  # only some models take them, and none as the first message
    error_flag=True,
    attachments_in_results=True,
    file_urls=True,
)


def read(items: Iterable[Item]) -> Iterator[Placed]:
    """Yields the parts of a history, in order."""
    for position, message in enumerate(items):
        parts = parts_of(message.get("content"), _read_block)
        for part in with_extra(parts, extra_of(message, "content")):
            yield position, "tool" if isinstance(part, ResultPart) else role_of(message), part


def _read_block(block: Item) -> Part:
    match block["type"]:
        case "thinking" | "redacted_thinking":
            return ReasoningPart(as_text(block.get("thinking")), block)
        case "tool_use":
            call = pairing.describe(block, as_text(block.get("id")))
            return call_part(call, extra_of(block, "name", "input"))
        case "tool_result":
            return ResultPart(
                as_text(block.get("tool_use_id")),
                tuple(parts_of(block.get("content"), _read_content)),
                bool(block.get("is_error")),
                extra=extra_of(block, "tool_use_id", "content", "is_error", "toolset_name"),
            )
    return _read_content(block)


def _read_content(block: Item) -> Content:
    if block["type"] == "text":
        return text_part(block, "citations")
    url, file_id = "", None
    match block.get("source"):
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            url = f"data:{media_type};base64,{data}"
        case {"type": "text", "data": str(text)}:
            url = f"data:text/plain;base64,{b64encode(text.encode(errors='replace')).decode()}"
        case {"type": "url", "url": str(address)}:
            url = address
        case {"type": "file", "file_id": str(upload)}:
            file_id = upload
        case _:
            return opaque_part(block)
    if block["type"] == "image":
        return ImagePart(url, file_id, extra=extra_of(block, "source"))
    title = as_text(block.get("title")) or None
    return FilePart(url, file_id, title, extra=extra_of(block, "source", "title"))


def write(message: Message) -> list[Item]:
    """Returns the one message that holds these parts."""
    if message.role == "assistant":
        return [{"role": "assistant", "content": [_write_block(part) for part in message.parts]}]
    role = "user" if message.role == "tool" else message.role
    return [{"role": role, "content": content_of(message.parts, _write_block)}]


def _write_block(part: Part) -> Item:
    match part:
        case TextPart(text):
            return {"type": "text", "text": text}
        case ImagePart():
            return {"type": "image", "source": _source(part)}
        case FilePart(name=name):
            return {
                "type": "document",
                "source": _source(part),
                **({"title": name} if name else {}),
            }
        case ReasoningPart(item=block):
            return block
        case CallPart(call_id, name, arguments):
            return {"type": "tool_use", "id": call_id, "name": name, "input": as_object(arguments)}
        case ResultPart(call_id, content, is_error):
            return pairing.result("function", call_id, content_of(content, _write_block), is_error)
    raise unfitted(part)


def _source(part: Attachment) -> Item:
    if part.media_type is None:
        return {"type": "url", "url": part.url}
    return {"type": "base64", "media_type": part.media_type, "data": part.base64}
