"""Simulates Chat Completions: the chunks that it streams, and the requests that it refuses."""

from collections.abc import Iterator, Sequence

from turnfold.engine.history.items import Item
from turnfold.engine.settings import Route
from turnfold.testing.dialects.common import (
    CREATED_AT,
    BadRequest,
    Draft,
    Frame,
    Piece,
    check_length,
    messages_of,
    needs_reasoning,
    openai_error,
    require,
    split,
    text_of,
)
from turnfold.testing.quirks import Repeat, Tokens
from turnfold.testing.request import ClientInput, Result
from turnfold.testing.steps import Compact, Incomplete, Say

PATH = "/chat/completions"
ROUTES: tuple[Route, ...] = ("http",)
DONE = Frame("[DONE]")

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")

items_of = messages_of
error_body = error_event = openai_error


def inputs_in(item: Item) -> Iterator[ClientInput]:
    """Yields the user's text or the tool result in a message."""
    if item.get("role") == "user":
        yield text_of(item.get("content"))
    elif item.get("role") == "tool":
        yield Result(item.get("tool_call_id", ""), text_of(item.get("content")))


def check(body: Item) -> None:
    """Raises `BadRequest` unless every call has exactly one result, straight after it."""
    require(body, "model", "messages")
    _check_not_empty(body["messages"], "messages")
    if not isinstance(body.get("stream_options") or {}, dict):
        raise BadRequest("Invalid type for 'stream_options': expected an object.")
    asked: list[str] = []
    waiting: set[str] = set()
    for index, message in enumerate(body["messages"]):
        where = f"messages[{index}]."
        if message.get("role") not in _ROLES:
            raise BadRequest(f"Invalid value: {message.get('role')!r}.", param=f"{where}role")
        if message["role"] != "tool":
            _check_answered(asked, waiting)
            asked = _calls_in(message, where)
            waiting = set(asked)
            continue
        require(message, "tool_call_id", "content", within=where)
        if (call_id := message["tool_call_id"]) in waiting:
            waiting.remove(call_id)
        elif call_id in asked:
            raise _duplicate(call_id, where)
        else:
            raise BadRequest(
                "Invalid parameter: messages with role 'tool' must be a response to a preceeding"
                " message with 'tool_calls'.",
                param=f"{where}role",
            )
    _check_answered(asked, waiting)


def _calls_in(message: Item, where: str) -> list[str]:
    if (calls := message.get("tool_calls")) is None:
        if message["role"] != "assistant":
            require(message, "content", within=where)
        return []
    _check_not_empty(calls, f"{where}tool_calls")
    ids: dict[str, None] = {}
    for index, call in enumerate(calls):
        require(call, "id", within=f"{where}tool_calls[{index}].")
        check_length(call["id"], 64, f"{where}tool_calls[{index}].id")
        if call["id"] in ids:
            raise _duplicate(call["id"], where)
        if needs_reasoning(call["id"]) and not message.get("reasoning_content"):
            raise BadRequest("The `reasoning_content` in the thinking mode must be passed back.")
        ids[call["id"]] = None
    return list(ids)


def _duplicate(call_id: str, where: str) -> BadRequest:
    return BadRequest(f"Duplicate value for 'tool_call_id' of {call_id} in {where[:-1]}.")


def _check_not_empty(array: Sequence[Item], param: str) -> None:
    if not array:
        raise BadRequest(
            f"Invalid '{param}': empty array. Expected an array with minimum length 1, but got an"
            " empty array instead.",
            param=param,
            code="empty_array",
        )


def _check_answered(asked: list[str], waiting: set[str]) -> None:
    if waiting:
        raise BadRequest(
            "An assistant message with 'tool_calls' must be followed by tool messages responding"
            " to each 'tool_call_id'. The following tool_call_ids did not have response messages: "
            + ", ".join(call_id for call_id in asked if call_id in waiting),
            param="messages",
        )


def stream(draft: Draft) -> Iterator[Piece]:
    """Yields the chunks of a completion, and then `[DONE]`."""
    message: Item = {"role": "assistant", "content": None}
    yield _chunk(draft, dict(message))
    yield "created"
    for piece in _deltas(draft, message):
        yield _chunk(draft, piece) if isinstance(piece, dict) else piece
    finish = "tool_calls" if "tool_calls" in message else "stop"
    if isinstance(draft.step, Incomplete):
        finish = "content_filter" if draft.step.reason == "content_filter" else "length"
    usage = _usage(draft.usage())
    choice = {"index": 0, "message": message, "finish_reason": draft.ending(finish)}
    whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
    draft.whole = _chunk(draft, {}) | whole
    yield "terminal"
    yield _chunk(draft, {}, draft.ending(finish))
    if (draft.request.body.get("stream_options") or {}).get("include_usage"):
        yield _chunk(draft, {}) | {"choices": [], "usage": usage}
    yield DONE


def keep_alive(draft: Draft) -> Item:
    """Returns a chunk with an empty delta."""
    return _chunk(draft, {})


def _chunk(draft: Draft, delta: Item, finish_reason: str | None = None) -> Item:
    return {
        "id": f"chatcmpl-{draft.token}",
        "created": CREATED_AT,
        "model": draft.request.body["model"],
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
    }


def _usage(tokens: Tokens) -> Item:
    usage: Item = {
        "prompt_tokens": tokens.all_input,
        "completion_tokens": tokens.output if tokens.reasoning_apart else tokens.all_output,
        "total_tokens": tokens.all_input + tokens.all_output,
    }
    if tokens.cache_read or tokens.cache_write:
        cache = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
        usage["prompt_tokens_details"] = cache
    if tokens.reasoning and not tokens.reasoning_apart:
        usage["completion_tokens_details"] = {"reasoning_tokens": tokens.reasoning}
    return usage


def _deltas(draft: Draft, message: Item) -> Iterator[Piece]:
    """Yields the deltas of each part, and accumulates them in `message`."""
    for index, part, cut in draft.parts():
        if isinstance(part, Compact):
            continue
        if part.reasoning:
            message["reasoning_content"] = message.get("reasoning_content", "") + part.reasoning
            yield from ({"reasoning_content": delta} for delta in split(part.reasoning))
        content, deltas = draft.content_of(part, cut)
        if isinstance(part, Say):
            message["content"] = (message["content"] or "") + content
            for delta in deltas:
                yield {"content": delta}
                yield "text"
            continue
        calls = message.setdefault("tool_calls", [])
        call_id = draft.id_for("call", index, part.reasoning) if part.id is None else part.id
        call = {"id": call_id, "type": "function"}
        function = {"name": part.name, "arguments": ""}
        yield "before_call"
        yield {"tool_calls": [{"index": len(calls), **call, "function": function}]}
        for delta in deltas:
            yield {"tool_calls": [{"index": len(calls), "function": {"arguments": delta}}]}
            yield "call"
        calls.append({**call, "function": function | {"arguments": content}})
        if Repeat("whole") in draft.faults:
            yield {"tool_calls": [{"index": len(calls) - 1, **calls[-1]}]}
        yield "after_call"
