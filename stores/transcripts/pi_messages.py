"""pi's messages, written as a provider takes them."""

from turnfold.engine.dialects import dialect_named
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.engine.results import Image
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts.source import expect


def dialect_of(api: object) -> DialectName:
    """The dialect nearest to the API that pi names."""
    if api is None or api == "anthropic-messages":
        return "anthropic"
    return "responses" if str(api).endswith("-responses") else "chat"


def translate(messages: list[tuple[int, Item]], dialect: DialectName) -> list[tuple[int, Item]]:
    """The provider's messages, each with the line that it came from."""
    written: list[tuple[int, Item]] = []
    after_result = False
    for line, message in messages:
        blocks, role = _blocks(message, line), message["role"]
        if role == "assistant":
            # Only the API that sealed a thought can read it.
            own = message.get("api") is not None and dialect_of(message["api"]) == dialect
            items = _REPLIES[dialect]([b for b in blocks if own or b.get("type") != "thinking"])
        elif role == "user":
            items = [{"role": "user", "content": _parts(blocks, dialect)}]
        else:
            items = _result(message, blocks, dialect)
            if after_result and dialect == "anthropic":
                written[-1][1]["content"] += items.pop()["content"]
        written += [(line, item) for item in items]
        after_result = role == "toolResult"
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


def _parts(blocks: list[Item], dialect: DialectName) -> list[Item]:
    contents: list[str | Image] = []
    for block in blocks:
        if block.get("type") == "text":
            contents.append(str(block.get("text") or ""))
        elif block.get("type") == "image":
            contents.append(Image(str(block.get("mimeType")), str(block.get("data"))))
    return list(map(dialect_named(dialect).part, contents))


def _result(message: Item, blocks: list[Item], dialect: DialectName) -> list[Item]:
    call_id = _call_id(message.get("toolCallId"))
    has_image = any(block.get("type") == "image" for block in blocks)
    content: str | list[Item] = _text(blocks)
    if has_image and dialect == "chat":
        content = f"{content}\n(an image, which a tool message cannot hold)".lstrip()
    elif has_image:
        content = _parts(blocks, dialect)
    rules, failed = dialect_named(dialect).pairing, bool(message.get("isError"))
    return rules.enclose([rules.result("function", call_id, content, failed)], [])


def _anthropic_reply(blocks: list[Item]) -> list[Item]:
    content: list[Item] = []
    for block in blocks:
        signature = block.get("thinkingSignature")
        match block.get("type"):
            case "text":
                content += _parts([block], "anthropic")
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
