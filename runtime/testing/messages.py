"""The frames of Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.testing.dialect import Draft, Piece, content_of, sign, split, text_of
from turnfold.testing.faults import Error, Mark
from turnfold.testing.request import Result, Said
from turnfold.testing.steps import Call, Compact, Incomplete, PauseTurn, Say

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def items_of(body: Item) -> Sequence[Item]:
    """The messages."""
    return body.get("messages") or []


def blocks_of(message: Item) -> list[Item]:
    """A message's content, where a string is one text block."""
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def said_in(item: Item) -> Iterator[Said]:
    """The tool results and text blocks of a user message."""
    if item.get("role") == "user":
        for block in blocks_of(item):
            if block["type"] == "tool_result":
                yield Result(block["tool_use_id"], text_of(block.get("content")))
            elif block["type"] == "text":
                yield block["text"]


def error_body(error: Error) -> Item:
    """An error, which has a type but no code."""
    status = error.status or 500
    usual = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": error.type or usual, "message": error.message}}


error_event = error_body


def stream(draft: Draft) -> Iterator[Piece]:
    """The response, from `message_start` to `message_stop`."""
    tokens_in, tokens_out = draft.usage()
    message = {
        "id": f"msg_{draft.token}",
        "type": "message",
        "role": "assistant",
        "model": draft.request.body["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": tokens_in, "output_tokens": 0},
    }
    yield {"type": "message_start", "message": message}
    yield "created"
    yield {"type": "ping"}
    yield from _finish_search(draft)
    for index, part, cut in draft.parts():
        if isinstance(part, Compact):
            block = {"type": "compaction", "content": part.summary}
            delta = {"type": "compaction_delta", "content": part.summary}
            yield from _block(draft, block, {"content": None}, [delta])
            continue
        if part.reasoning:
            yield from _thinking(draft, part.reasoning)
        if isinstance(part, Say):
            yield from _text(draft, part, cut)
        else:
            yield from _call(draft, index, part, cut)
    if isinstance(draft.step, PauseTurn):
        search = {"id": f"srvtoolu_{draft.token}", "name": "web_search", "input": {}}
        yield from _block(draft, {"type": "server_tool_use", **search}, {}, [])
    stop = {"stop_reason": _stop_reason(draft), "stop_sequence": None}
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    draft.whole = {**message, **stop, "content": draft.output, "usage": usage}
    yield "terminal"
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def _stop_reason(draft: Draft) -> str:
    if isinstance(draft.step, Incomplete):
        return "refusal" if draft.step.reason == "content_filter" else "max_tokens"
    if isinstance(draft.step, PauseTurn):
        return "pause_turn"
    return "tool_use" if any(block["type"] == "tool_use" for block in draft.output) else "end_turn"


def _block(
    draft: Draft, block: Item, at_first: Item, deltas: list[Item], mark: Mark | None = None
) -> Iterator[Piece]:
    index = len(draft.output)
    yield {"type": "content_block_start", "index": index, "content_block": block | at_first}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        if mark:
            yield mark
    draft.output.append(block)
    yield {"type": "content_block_stop", "index": index}


def _finish_search(draft: Draft) -> Iterator[Piece]:
    """The server itself answers the search on which a turn paused."""
    for last in blocks_of(draft.request.resolved.items[-1])[-1:]:
        if last["type"] == "server_tool_use":
            result = {"type": "web_search_tool_result", "tool_use_id": last["id"], "content": []}
            yield from _block(draft, result, {}, [])


def _thinking(draft: Draft, text: str) -> Iterator[Piece]:
    block = {"type": "thinking", "thinking": text, "signature": sign(text)}
    deltas = [{"type": "thinking_delta", "thinking": delta} for delta in split(text)]
    deltas.append({"type": "signature_delta", "signature": sign(text)})
    return _block(draft, block, {"thinking": "", "signature": ""}, deltas)


def _text(draft: Draft, say: Say, cut: bool) -> Iterator[Piece]:
    text, pieces = content_of(say, cut)
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return _block(draft, {"type": "text", "text": text}, {"text": ""}, deltas, "text")


def _call(draft: Draft, index: int, call: Call, cut: bool) -> Iterator[Piece]:
    arguments, pieces = content_of(call, cut)
    call_id = draft.id_for("toolu", index) if call.id is None else call.id
    block: Item = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
    with suppress(ValueError):  # broken arguments show only in the deltas
        block["input"] = parse(arguments)
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    yield "before_call"
    yield from _block(draft, block, {"input": {}}, deltas, "call")
    yield "after_call"
