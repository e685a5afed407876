"""Reads pi's messages as typed ones, and has a dialect write them."""

from collections.abc import Iterator
from itertools import chain, groupby, repeat

from turnfold.engine.dialects import dialect_named
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.engine.history.messages import (
    CallPart,
    Content,
    ImagePart,
    Message,
    OpaquePart,
    Part,
    ReasoningPart,
    ResultPart,
    TextPart,
)
from turnfold.engine.pairing import Fault
from turnfold.engine.pairing.mending import as_text, without
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts.source import Gap, expect

# pi does the same for each request, so these are no faults of the file.
_ROUTINE = ("foreign_reasoning", "attachment_in_result", "text_after_call")


def dialect_of(api: object) -> DialectName:
    """Returns the dialect nearest to the API that pi names."""
    if api is None or api == "anthropic-messages":
        return "anthropic"
    return "responses" if str(api).endswith("-responses") else "chat"


def written(
    messages: list[tuple[int, Item]], dialect: DialectName
) -> tuple[list[tuple[int, Item]], list[Gap]]:
    """Returns the provider's messages, each with its line, and what could not be put in them."""
    target = dialect_named(dialect)
    items: list[tuple[int, Item]] = []
    gaps: list[Gap] = []

    def note(fault: Fault, line: int, _call_id: str, removed: object) -> None:
        if fault not in _ROUTINE:
            gaps.append(Gap(fault, line, removed))

    for lines, message in _typed(messages, target.required_view.ABILITIES.error_flag):
        nearest = chain(lines, repeat(lines[-1]))
        for line, item in zip(nearest, target.from_messages([message], note), strict=False):
            if message.role == "user" and isinstance(item["content"], str):
                item["content"] = [target.part(item["content"])]  # as pi sends it
            items.append((line, item))
    return items, gaps


def _typed(
    messages: list[tuple[int, Item]], error_flag: bool
) -> Iterator[tuple[list[int], Message]]:
    """Yields typed messages, each with the lines that it came from."""
    for role, group in groupby(messages, key=lambda numbered: numbered[1]["role"]):
        run = list(group)
        if role == "toolResult":
            results = tuple(_result(message, line, error_flag) for line, message in run)
            yield [line for line, _ in run], Message("tool", results, run[0][0])
            continue
        for line, message in run:
            blocks, api = _blocks(message, line), message.get("api")
            if role == "user":
                yield [line], Message("user", tuple(map(_content, blocks)), line)
            else:
                parts = tuple(part for block in blocks for part in _said(block, api))
                yield [line], Message("assistant", parts, line, dialect_of(api) if api else None)


def _blocks(message: Item, line: int) -> list[Item]:
    content = message.get("content") or []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [
        expect(block, dict, line, "a block") for block in expect(content, list, line, "content")
    ]


def _call_id(given: object) -> str:
    """pi joins a Responses call's id and its item's id with a bar."""
    return str(given or "").partition("|")[0]


def _content(block: Item) -> Content:
    match block.get("type"):
        case "text":
            return TextPart(as_text(block.get("text")))
        case "image":
            return ImagePart(f"data:{block.get('mimeType')};base64,{block.get('data')}")
    return OpaquePart(as_text(block.get("type")), block)


def _result(message: Item, line: int, error_flag: bool) -> ResultPart:
    content = tuple(map(_content, _blocks(message, line)))
    # Where the API has no flag, the model saw the text alone.
    failed = error_flag and bool(message.get("isError"))
    return ResultPart(_call_id(message.get("toolCallId")), content, failed)


def _said(block: Item, api: object) -> list[Part]:
    match block.get("type"):
        case "toolCall":
            name, arguments = as_text(block.get("name")), dump(block.get("arguments", {}))
            return [CallPart(_call_id(block.get("id")), name, arguments)]
        case "thinking":
            sealed = _sealed(block, api)
            return [ReasoningPart(as_text(block.get("thinking")), sealed)] if sealed else []
    return [_content(block)]


def _sealed(block: Item, api: object) -> Item | None:
    """Returns a thought in the form that its own API gave it, if that can be sent back."""
    signature = block.get("thinkingSignature")
    if api == "anthropic-messages":
        if block.get("redacted"):
            return {"type": "redacted_thinking", "data": signature}
        return {"type": "thinking", "thinking": block.get("thinking"), "signature": signature}
    try:
        item = parse(str(signature))  # of the Responses API, pi keeps the whole item here
    except ValueError:
        return None
    whole = isinstance(item, dict) and item.get("encrypted_content")
    return without(item, "id") if whole else None  # without its id, it binds no other items
