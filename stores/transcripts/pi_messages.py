"""pi's messages, written as a provider takes them."""

from itertools import chain, groupby, repeat

from turnfold.engine.dialects import dialect_named
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.engine.results import Image, Result, ToolCall
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts.source import expect


def dialect_of(api: object) -> DialectName:
    """Returns the dialect nearest to the API that pi names."""
    if api is None or api == "anthropic-messages":
        return "anthropic"
    return "responses" if str(api).endswith("-responses") else "chat"


def translate(messages: list[tuple[int, Item]], dialect: DialectName) -> list[tuple[int, Item]]:
    """Returns the provider's messages, each with the line that it came from."""
    written: list[tuple[int, Item]] = []
    for role, run in groupby(messages, key=lambda numbered: numbered[1]["role"]):
        if role == "toolResult":
            written += _results(list(run), dialect)
            continue
        for line, message in run:
            blocks = _blocks(message, line)
            if role == "user":
                parts = map(dialect_named(dialect).part, _contents(blocks))
                written.append((line, {"role": "user", "content": list(parts)}))
                continue
            # Only the API that sealed a thought can read it.
            own = message.get("api") is not None and dialect_of(message["api"]) == dialect
            readable = [block for block in blocks if own or block.get("type") != "thinking"]
            written += [(line, item) for item in _REPLIES[dialect](readable)]
    return written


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


def _text(blocks: list[Item]) -> str:
    return "\n".join(
        str(block.get("text") or "") for block in blocks if block.get("type") == "text"
    )


def _contents(blocks: list[Item]) -> list[str | Image]:
    contents: list[str | Image] = []
    for block in blocks:
        if block.get("type") == "text":
            contents.append(str(block.get("text") or ""))
        elif block.get("type") == "image":
            contents.append(Image(str(block.get("mimeType")), str(block.get("data"))))
    return contents


def _results(messages: list[tuple[int, Item]], dialect: DialectName) -> list[tuple[int, Item]]:
    """Returns the provider's messages for results in a row, each with the nearest line."""
    answers = []
    for line, message in messages:
        blocks = _blocks(message, line)
        images = tuple(each for each in _contents(blocks) if isinstance(each, Image))
        result = Result(_text(blocks), is_error=bool(message.get("isError")), images=images)
        answers.append((ToolCall("function", _call_id(message.get("toolCallId")), "", ""), result))
    lines = chain((line for line, _ in messages), repeat(messages[-1][0]))
    return list(zip(lines, dialect_named(dialect).answer(answers), strict=False))


def _anthropic_reply(blocks: list[Item]) -> list[Item]:
    content: list[Item] = []
    for block in blocks:
        signature = block.get("thinkingSignature")
        match block.get("type"):
            case "text":
                content.append({"type": "text", "text": _text([block])})
            case "thinking" if block.get("redacted"):
                content.append({"type": "redacted_thinking", "data": signature})
            case "thinking":
                thought = block.get("thinking")
                content.append({"type": "thinking", "thinking": thought, "signature": signature})
            case "toolCall":
                call = {"id": _call_id(block.get("id")), "name": block.get("name")}
                content.append({"type": "tool_use", **call, "input": block.get("arguments", {})})
    return [{"role": "assistant", "content": content}]


def _function(block: Item) -> Item:
    return {"name": block.get("name"), "arguments": dump(block.get("arguments", {}))}


def _chat_reply(blocks: list[Item]) -> list[Item]:
    calls = [
        {"id": _call_id(block.get("id")), "type": "function", "function": _function(block)}
        for block in blocks
        if block.get("type") == "toolCall"
    ]
    message = {"role": "assistant", "content": _text(blocks) or None}
    return [{**message, "tool_calls": calls} if calls else message]


def _responses_reply(blocks: list[Item]) -> list[Item]:
    items: list[Item] = []
    for block in blocks:
        match block.get("type"):
            case "text":
                items.append({"role": "assistant", "content": _text([block])})
            case "thinking":
                items += _sealed_reasoning(block.get("thinkingSignature"))
            case "toolCall":
                call_id = _call_id(block.get("id"))
                items.append({"type": "function_call", "call_id": call_id, **_function(block)})
    return items


def _sealed_reasoning(signature: object) -> list[Item]:
    """pi keeps the whole reasoning item as the signature. Without its id, it binds no others."""
    try:
        item = parse(str(signature))
    except ValueError:  # the stream was cut before the item was whole
        return []
    if not (isinstance(item, dict) and item.get("encrypted_content")):
        return []
    return [{key: value for key, value in item.items() if key != "id"}]


_REPLIES = {"anthropic": _anthropic_reply, "chat": _chat_reply, "responses": _responses_reply}
