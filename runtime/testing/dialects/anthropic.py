"""Simulates Anthropic's Messages API: the events it streams, and the requests it refuses."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby, takewhile

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.settings import Route
from turnfold.testing.dialects.common import (
    BadRequest,
    Draft,
    Piece,
    forged,
    messages_of,
    sign,
    split,
    text_of,
)
from turnfold.testing.faults import Error, Mark
from turnfold.testing.quirks import Repeat
from turnfold.testing.request import ClientInput, Result
from turnfold.testing.steps import Call, Compact, Incomplete, PauseTurn, Say

PATH = "/messages"
ROUTES: tuple[Route, ...] = ("http",)

_ID = re.compile("[a-zA-Z0-9_-]+")
_VERSION_WITHOUT_SAMPLING = "2026-10-21"
_Located = list[tuple[str, Item]]
"""Blocks, each with its place in the request."""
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


def blocks_of(message: Item) -> list[Item]:
    """Returns a message's content blocks. A string counts as one text block."""
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def inputs_in(item: Item) -> Iterator[ClientInput]:
    """Yields the tool results and texts of a user message."""
    if item.get("role") == "user":
        for block in blocks_of(item):
            if block["type"] == "tool_result":
                yield Result(block["tool_use_id"], text_of(block.get("content")))
            elif block["type"] == "text":
                yield block["text"]


def error_body(error: Error) -> Item:
    """Returns the body of an error, which has a type but no code."""
    status = error.status or 500
    usual = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": error.type or usual, "message": error.message}}


items_of = messages_of
error_event = error_body


def stream(draft: Draft) -> Iterator[Piece]:
    """Yields a response's events, from `message_start` to `message_stop`."""
    tokens = draft.usage()
    usage = {"input_tokens": tokens.input, "output_tokens": tokens.all_output}
    if tokens.cache_read or tokens.cache_write:
        usage["cache_read_input_tokens"] = tokens.cache_read
        usage["cache_creation_input_tokens"] = tokens.cache_write
    message = {
        "id": f"msg_{draft.token}",
        "type": "message",
        "role": "assistant",
        "model": draft.request.body["model"],
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 0},
    }
    yield {"type": "message_start", "message": message}
    yield "created"
    yield keep_alive(draft)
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
    stop = {"stop_reason": draft.ending(_stop_reason(draft)), "stop_sequence": None}
    draft.whole = {**message, **stop, "content": draft.output, "usage": usage}
    yield "terminal"
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def keep_alive(_draft: Draft) -> Item:
    """Returns a `ping` event."""
    return {"type": "ping"}


def _stop_reason(draft: Draft) -> str:
    if isinstance(draft.step, Incomplete):
        return "refusal" if draft.step.reason == "content_filter" else "max_tokens"
    if isinstance(draft.step, PauseTurn):
        return "pause_turn"
    return "tool_use" if any(block["type"] == "tool_use" for block in draft.output) else "end_turn"


def _block(
    draft: Draft, block: Item, initial: Item, deltas: list[Item], mark: Mark | None = None
) -> Iterator[Piece]:
    index = len(draft.output)
    yield {"type": "content_block_start", "index": index, "content_block": block | initial}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        if mark:
            yield mark
    draft.output.append(block)
    yield {"type": "content_block_stop", "index": index}


def _finish_search(draft: Draft) -> Iterator[Piece]:
    """Yields the result of the web search on which the previous response paused, if any."""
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
    text, pieces = draft.content_of(say, cut)
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return _block(draft, {"type": "text", "text": text}, {"text": ""}, deltas, "text")


def _call(draft: Draft, index: int, call: Call, cut: bool) -> Iterator[Piece]:
    arguments, pieces = draft.content_of(call, cut)
    call_id = draft.id_for("toolu", index) if call.id is None else call.id
    block: Item = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
    with suppress(ValueError):  # broken arguments show only in the deltas
        block["input"] = parse(arguments)
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    yield "before_call"
    yield from _block(draft, block, {"input": {}}, deltas, "call")
    if Repeat("whole") in draft.faults:
        yield from _block(draft, draft.output.pop(), {}, [])
    yield "after_call"


def check(body: Item, headers: Mapping[str, str]) -> None:
    """Raises `BadRequest` for a missing field, a bad block, or unpaired calls and results."""
    for name in ("model", "max_tokens", "messages"):
        if body.get(name) is None:
            raise BadRequest(f"{name}: Field required")
    if not body["messages"]:
        raise BadRequest("messages: at least one message is required")
    if headers.get("anthropic-version") == _VERSION_WITHOUT_SAMPLING:
        for name in sorted(body.keys() & {"temperature", "top_p", "top_k"}):
            raise BadRequest(f"{name}: Extra inputs are not permitted")
    if body["max_tokens"] <= (body.get("thinking") or {}).get("budget_tokens", -1):
        raise BadRequest("`max_tokens` must be greater than `thinking.budget_tokens`.")
    _check_pairing(_turns(body["messages"]))


def _turns(messages: list[Item]) -> list[tuple[str, _Located]]:
    """Joins neighbouring messages of one role, as the API does, and checks each block."""
    turns = []
    for role, group in groupby(enumerate(messages), lambda entry: entry[1].get("role")):
        blocks: _Located = []
        for index, message in group:
            if role not in ("user", "assistant", "system"):
                raise BadRequest(f"messages.{index}.role: Input should be 'user' or 'assistant'")
            if not message.get("content") and (role, index + 1) != ("assistant", len(messages)):
                raise BadRequest(
                    f"messages.{index}: all messages must have non-empty content except for the"
                    " optional final assistant message"
                )
            for position, block in enumerate(blocks_of(message)):
                blocks.append((f"messages.{index}.content.{position}", block))
                _check_block(*blocks[-1])
        if role == "assistant" and blocks and blocks[-1][1]["type"] == "thinking":
            where = blocks[-1][0].partition(".content")[0]
            raise BadRequest(
                f"{where}: The final block in an assistant message cannot be `thinking`."
            )
        turns.append((str(role), blocks))
    return turns


def _check_block(where: str, block: Item) -> None:
    match block["type"]:
        case "text" if not block["text"]:
            raise BadRequest("messages: text content blocks must be non-empty")
        case "text" if block["text"].isspace():
            raise BadRequest("messages: text content blocks must contain non-whitespace text")
        case "thinking" if not block.get("signature"):
            raise BadRequest(f"{where}.thinking.signature: Field required")
        case "thinking" if forged(block["signature"], block["thinking"]):
            raise BadRequest(f"{where}: Invalid `signature` in `thinking` block")
        case "tool_use" if not _ID.fullmatch(block["id"]):
            raise BadRequest(f"{where}.tool_use.id: String should match pattern '^{_ID.pattern}$'")
        case "tool_use" if len(block["name"]) > 200:
            raise BadRequest(f"{where}.tool_use.name: String should have at most 200 characters")
        case "tool_use" if not isinstance(block.get("input"), dict):
            raise BadRequest(f"{where}.tool_use.input: Input should be an object")


def _check_pairing(turns: list[tuple[str, _Located]]) -> None:
    used: set[str] = set()
    running: set[str] = set()
    asked: dict[str, str] = {}
    searches: dict[str, str] = {}
    for role, blocks in turns:
        _check_results(blocks, asked, running)
        asked = {}
        for where, block in blocks:
            if block["type"] == "tool_use":
                if block["id"] in used:
                    raise BadRequest(f"{where}: `tool_use` ids must be unique")
                used.add(block["id"])
                asked[block["id"]] = where
            elif block["type"] == "server_tool_use":
                searches[block["id"]] = block["name"]
            elif block["type"].endswith("_tool_result"):
                searches.pop(block["tool_use_id"], None)
            elif role == "user" and block["type"] == "text":
                for call_id, name in searches.items():
                    raise BadRequest(
                        f"{where}: `{name}` tool use with id `{call_id}` was found without a"
                        f" corresponding `{name}_tool_result` block"
                    )
    _check_results([], asked, running)


def _check_results(blocks: _Located, asked: dict[str, str], running: set[str]) -> None:
    leading = takewhile(lambda entry: entry[1]["type"] == "tool_result", blocks)
    leading_ids = {block["tool_use_id"] for _, block in leading}
    if missing := [call_id for call_id in asked if call_id not in leading_ids]:
        raise BadRequest(
            f"{asked[missing[0]].partition('.content')[0]}: `tool_use` ids were found without"
            f" `tool_result` blocks immediately after: {', '.join(missing)}. Each `tool_use` block"
            " must have a corresponding `tool_result` block in the next message."
        )
    answered: set[str] = set()
    for where, block in blocks:
        if block["type"] != "tool_result":
            continue
        call_id = block["tool_use_id"]
        if call_id not in asked and call_id not in running:
            raise BadRequest(
                f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each"
                " `tool_result` block must have a corresponding `tool_use` block in the previous"
                " message."
            )
        if call_id in answered:
            raise BadRequest(
                f"{where}: each tool_use must have a single result. Found multiple `tool_result`"
                f" blocks with id: {call_id}"
            )
        if block.get("status") == "running":
            running.add(call_id)
        else:
            running.discard(call_id)
            answered.add(call_id)
