"""Chat's messages as typed ones, and back. See `turnfold.engine.dialects.view.protocol`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from turnfold.engine.dialects.chat import pairing
from turnfold.engine.dialects.view.fitting import ATTACHED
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
    Content,
    FilePart,
    ImagePart,
    Message,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
)
from turnfold.engine.pairing.mending import as_text

ABILITIES = Abilities(
    call_id=re.compile("[A-Za-z0-9_-]{1,40}"),
    system_messages=True,
    error_flag=False,
    attachments_in_results=False,
    file_urls=False,
)

_READ_FIELDS = ("content", "refusal", "audio", "annotations", "tool_calls", "function_call")


def read(items: Iterable[Item]) -> Iterator[Placed]:
    """Yields the parts of a history, in order."""
    results: list[tuple[int, Item]] = []
    for answers, run in groupby(enumerate(items), lambda numbered: _is_result(numbered[1])):
        if answers:
            results = list(run)
            continue
        for position, message in run:
            parts = _read_message(message)
            attached = _attachments(parts, results) if message.get("role") == "user" else {}
            yield from _read_results(results, attached)
            results = []
            if not attached:
                yield from ((position, role_of(message), part) for part in parts)
    yield from _read_results(results, {})


def _is_result(message: Item) -> bool:
    return message.get("role") in ("tool", "function")


def _attachments(parts: list[Part], results: list[tuple[int, Item]]) -> dict[str, list[Content]]:
    """Returns, by call id, what a message brings that these results could not hold."""
    ids = (as_text(result.get("tool_call_id")) for _, result in results)
    headings = {ATTACHED.format(call_id): call_id for call_id in ids}
    attached: dict[str, list[Content]] = {}
    current = None
    for part in parts:
        if isinstance(part, TextPart) and part.text in headings:
            current = attached.setdefault(headings[part.text], [])
        elif current is not None and isinstance(part, Content):
            current.append(part)
        else:
            return {}
    return attached if all(attached.values()) else {}


def _read_results(
    results: list[tuple[int, Item]], attached: dict[str, list[Content]]
) -> Iterator[Placed]:
    for position, result in results:
        call_id = as_text(result.get("tool_call_id"))
        content = *parts_of(result.get("content"), _read_content), *attached.get(call_id, ())
        extra = extra_of(result, "tool_call_id", "content", "name")
        yield position, "tool", ResultPart(call_id, content, extra=extra)


def _read_message(message: Item) -> list[Part]:
    parts: list[Part] = []
    if thought := {key: message[key] for key in pairing.REASONING if message.get(key)}:
        plain = (value for value in thought.values() if isinstance(value, str))
        parts.append(ReasoningPart(next(plain, ""), thought))
    content = message.get("content")
    if isinstance(content, str) and message.get("annotations"):
        content = [{"type": "text", "text": content, "annotations": message["annotations"]}]
    parts += parts_of(content, _read_part)
    if refusal := message.get("refusal"):
        parts.append(TextPart(as_text(refusal)))
    if audio := message.get("audio"):
        parts.append(OpaquePart("audio", {"audio": audio}))
    calls = list(message.get("tool_calls") or ())
    if message.get("function_call"):  # the older form, which has no id
        calls.append({"function": message["function_call"]})
    for call in calls:
        described = pairing.describe(call, as_text(call.get("id")))
        parts.append(call_part(described, extra_of(call, "function", "custom")))
    return with_extra(parts, extra_of(message, *_READ_FIELDS, *pairing.REASONING))


def _read_part(part: Item) -> Part:
    if part["type"] == "thinking":  # Mistral's form
        texts = parts_of(part.get("thinking"), _read_content)
        text = "".join(each.text for each in texts if isinstance(each, TextPart))
        return ReasoningPart(text, {"reasoning_content": text})
    return _read_content(part)


def _read_content(part: Item) -> Content:
    match part:
        case {"type": "text"}:
            return text_part(part, "annotations")
        case {"type": "refusal", "refusal": str(text)}:
            return TextPart(text)
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return ImagePart(url, extra=extra_of(dict(image), "url"))
        case {"type": "image_url", "image_url": str(url)}:
            return ImagePart(url)
        case {"type": "file", "file": dict(file)}:
            return file_part(file)
        case {"type": "document_url", "document_url": str(url)}:  # Mistral's form
            return FilePart(url, name=as_text(part.get("document_name")) or None)
    return opaque_part(part)


def write(message: Message) -> list[Item]:
    """Returns one message, or one for each result."""
    if message.role == "tool":
        results = (part for part in message.parts if isinstance(part, ResultPart))
        return [pairing.result("function", each.call_id, each.text, False) for each in results]
    if message.role != "assistant":
        return [{"role": message.role, "content": content_of(message.parts, _write_part)}]
    # Many hosts take nothing but a string from the assistant.
    text = "\n\n".join(part.text for part in message.parts if isinstance(part, TextPart))
    reply: Item = {"role": "assistant", "content": text or None}
    for part in message.parts:
        if isinstance(part, ReasoningPart):
            reply |= part.item
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    return [{**reply, "tool_calls": calls} if calls else reply]


def _write_part(part: Part) -> Item:
    match part:
        case TextPart(text):
            return {"type": "text", "text": text}
        case ImagePart(url):
            return {"type": "image_url", "image_url": {"url": url}}
        case FilePart():
            return {"type": "file", "file": inline_file(part)}
    raise unfitted(part)
