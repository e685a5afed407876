"""Responses items as typed messages, and back. See `turnfold.engine.dialects.view.protocol`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from turnfold.engine.dialects.responses import items as calls
from turnfold.engine.dialects.view.protocol import Abilities, Placed
from turnfold.engine.dialects.view.reading import (
    call_part,
    extra_of,
    file_part,
    opaque_part,
    parts_of,
    role_of,
    text_part,
    with_extra,
)
from turnfold.engine.dialects.view.writing import content_of, inline_file, unfitted
from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import (
    CallPart,
    Content,
    FilePart,
    ImagePart,
    Message,
    Part,
    ReasoningPart,
    ResultPart,
    Role,
    TextPart,
)
from turnfold.engine.pairing.mending import as_text

ABILITIES = Abilities(
    call_id=re.compile("[A-Za-z0-9_-]{1,64}"),
    system_messages=True,
    error_flag=False,
    attachments_in_results=True,
    file_urls=True,
)

_CALL_FIELDS = ("call_id", "name", "execution", "arguments", "input", "action", "operation")
_OUTPUT_FIELDS = ("call_id", "name", "execution", "output", "tools")
_VERDICT_FIELDS = ("approval_request_id", "approve", "reason")


def read(items: Iterable[Item]) -> Iterator[Placed]:
    """Yields the parts of a history, in order."""
    hosted: set[str] = set()
    call_ids: dict[str, str] = {}  # a local shell's output may name its call's item
    for position, (before, item) in enumerate(pairwise(chain([{"role": "user"}], items))):
        kind, call_id = as_text(item.get("type")) or "message", as_text(item.get("call_id"))
        if kind == "message" and "role" in item:
            parts = parts_of(item.get("content"), _read_content)
            for part in with_extra(parts, extra_of(item, "content")):
                yield position, role_of(item), part
        elif kind == "reasoning":
            yield position, "assistant", ReasoningPart(_thought(item), item)
        elif calls.is_hosted(item) or (kind in calls.OUTPUTS and call_id in hosted):
            hosted.update([call_id] if call_id else ())
            yield position, "assistant", opaque_part(item)
        elif kind in calls.OUTPUT_OF:
            hosted.discard(call_id)
            if kind == "local_shell_call" and item.get("id"):
                call_ids[as_text(item["id"])] = call_id
            call = calls.describe(item, as_text(item.get(calls.id_field(kind))))
            yield position, "assistant", call_part(call, extra_of(item, *_CALL_FIELDS))
        elif kind in calls.OUTPUTS:
            answered = as_text(calls.answered_id(item))
            yield position, "tool", _read_output(item, call_ids.get(answered, answered))
        else:
            yield position, _author(item, before), opaque_part(item)


def _author(item: Item, before: Item) -> Role:
    if "role" in item:
        return role_of(item)
    # A compaction stands for what the model was given, unless it comes in the midst of a response.
    given = item.get("type") == "compaction" and not calls.from_model(before)
    return "assistant" if calls.from_model(item) and not given else "user"


def _thought(item: Item) -> str:
    parts = parts_of(item.get("content") or item.get("summary"), lambda p: text_part(p, ""))
    return "\n\n".join(part.text for part in parts)


def _read_output(item: Item, call_id: str) -> ResultPart:
    said = calls.content(item)
    if item["type"] in ("shell_call_output", "tool_search_output"):  # lists, but not of parts
        said = as_text(said)
    return ResultPart(
        call_id,
        tuple(parts_of(said, _read_content)),
        item.get("status") == "failed" or item.get("approve") is False,
        extra=extra_of(item, *_OUTPUT_FIELDS, *_VERDICT_FIELDS),
    )


def _read_content(part: Item) -> Content:
    match part["type"]:
        case "input_text" | "output_text" | "text":
            return text_part(part, "annotations")
        case "refusal":
            return TextPart(as_text(part.get("refusal")))
        case "input_image" | "computer_screenshot":
            url, file_id = as_text(part.get("image_url")), as_text(part.get("file_id")) or None
            return ImagePart(url, file_id, extra=extra_of(part, "image_url", "file_id"))
        case "input_file":
            return file_part(part)
    return opaque_part(part)


def write(message: Message) -> list[Item]:
    """Returns one item for a prompt, or one for each part of a response and for each result."""
    if message.role in ("assistant", "tool"):
        return [_write_item(part) for part in message.parts]
    return [{"role": message.role, "content": content_of(message.parts, _write_part)}]


def _write_item(part: Part) -> Item:
    match part:
        case TextPart(text):
            return {"role": "assistant", "content": text}
        case ReasoningPart(item=item):
            return item
        case CallPart(call_id, name, text):
            return {"type": "function_call", "call_id": call_id, "name": name, "arguments": text}
        case ResultPart(call_id, content, is_error):
            return calls.result("function", call_id, content_of(content, _write_part), is_error)
    raise unfitted(part)


def _write_part(part: Part) -> Item:
    match part:
        case TextPart(text):
            return {"type": "input_text", "text": text}
        case ImagePart(url):
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        case FilePart(url):
            file = inline_file(part) if part.media_type else {"file_url": url}
            return {"type": "input_file", **file}
    raise unfitted(part)
