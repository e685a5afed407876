"""Simulates the events of the Responses API. `responses_rules` has the requests it refuses."""

from collections.abc import Iterator, Sequence

from turnfold.engine.history.items import Item
from turnfold.engine.settings import Route
from turnfold.testing.dialects.common import (
    CREATED_AT,
    Draft,
    Piece,
    openai_error,
    sign,
    split,
    text_of,
)
from turnfold.testing.faults import Error, Failed
from turnfold.testing.quirks import Done, NoOutput, Repeat
from turnfold.testing.request import ClientInput, Result
from turnfold.testing.steps import Call, Compact, Incomplete, Say

PATH = "/responses"
ROUTES: tuple[Route, ...] = ("websocket", "http")

error_body = openai_error


def items_of(body: Item) -> Sequence[Item]:
    """Returns the input items. A string counts as one user message."""
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def inputs_in(item: Item) -> Iterator[ClientInput]:
    """Yields the user's text or the tool result in an item."""
    if item.get("role") == "user":
        yield text_of(item.get("content"))
    elif item.get("type", "").endswith("_output"):
        yield Result(item.get("call_id", ""), text_of(item.get("output")))


def error_event(error: Error) -> Item:
    """Returns an error event, in the flat or the nested shape."""
    details = openai_error(error)["error"]
    if headers := error.all_headers:
        details["headers"] = headers
    event = {**details, "type": "error"} if error.flat else {"type": "error", "error": details}
    return event if error.status is None else {**event, "status": error.status}


def keep_alive(_draft: Draft) -> Item:
    """Returns a `keepalive` event."""
    return {"type": "keepalive"}


def failed_event(draft: Draft, failed: Failed) -> Item:
    """Returns the `response.failed` event."""
    error = {"code": failed.code, "message": failed.message}
    return {"type": "response.failed", "response": _response(draft, "failed") | {"error": error}}


def stream(draft: Draft) -> Iterator[Piece]:
    """Yields a response's events, from `response.created` to the last."""
    started = _response(draft, "in_progress")
    yield {"type": "response.created", "response": started}
    yield "created"
    yield {"type": "response.in_progress", "response": started}
    reason = draft.step.reason if isinstance(draft.step, Incomplete) else None
    called = False
    for index, part, cut in draft.parts():
        if isinstance(part, Compact):
            item_id = draft.id_for("cmp", index)
            item = {"id": item_id, "type": "compaction", "encrypted_content": sign(item_id)}
            yield _added(draft, item)
            yield _done(draft, item)
            continue
        if part.reasoning:
            yield from _reasoning(draft, index, part.reasoning)
        if isinstance(part, Call):
            called = True
            yield from _call(draft, index, part, cut)
        else:
            yield from _message(draft, index, part, cut)
        if draft.steered and not called:
            reason = "steered"
            break
    yield "terminal"
    yield _ending(draft, reason)


def _response(draft: Draft, status: str | None) -> Item:
    body = draft.request.body
    return {
        "id": draft.id,
        "object": "response",
        "created_at": CREATED_AT,
        "status": status,
        "error": None,
        "incomplete_details": None,
        "instructions": body.get("instructions"),
        "model": body["model"],
        "output": list(draft.output),
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "previous_response_id": draft.request.parent,
        "store": body.get("store", True),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools") or [],
        "usage": None,
    }


def _ending(draft: Draft, reason: str | None) -> Item:
    status = draft.ending("incomplete" if reason else "completed")
    tokens = draft.usage()
    response = draft.whole = _response(draft, status)
    response["incomplete_details"] = {"reason": reason} if reason else None
    cache = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    response["usage"] = {
        "input_tokens": tokens.all_input,
        "input_tokens_details": cache,
        "output_tokens": tokens.all_output,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.all_input + tokens.all_output,
    }
    match draft.fault(NoOutput):
        case NoOutput("missing"):
            del response["output"]
        case NoOutput(output):
            response["output"] = [] if output == "empty" else None
    # Only three statuses have an event of their own.
    name = status if status in ("incomplete", "failed") else "completed"
    return {"type": f"response.{'done' if draft.fault(Done) else name}", "response": response}


def _added(draft: Draft, item: Item) -> Item:
    return {"type": "response.output_item.added", "item": item, "output_index": len(draft.output)}


def _done(draft: Draft, item: Item) -> Item:
    event = _added(draft, item) | {"type": "response.output_item.done"}
    draft.output.append(item)
    return event


def _reasoning(draft: Draft, index: int, text: str) -> Iterator[Piece]:
    item_id = draft.id_for("rs", index)
    item = {"id": item_id, "type": "reasoning", "encrypted_content": sign(item_id)}
    where = {"item_id": item_id, "output_index": len(draft.output), "summary_index": 0}
    part = {"type": "summary_text", "text": text}
    # As with the real thing, only the finished item has all of its encrypted content.
    yield _added(draft, {**item, "summary": [], "encrypted_content": sign(item_id)[:12]})
    yield {"type": "response.reasoning_summary_part.added", **where, "part": part | {"text": ""}}
    for delta in split(text):
        yield {"type": "response.reasoning_summary_text.delta", **where, "delta": delta}
    yield {"type": "response.reasoning_summary_text.done", **where, "text": text}
    yield {"type": "response.reasoning_summary_part.done", **where, "part": part}
    yield _done(draft, {**item, "summary": [part]})


def _message(draft: Draft, index: int, say: Say, cut: bool) -> Iterator[Piece]:
    text, deltas = draft.content_of(say, cut)
    item_id = draft.id_for("msg", index, say.reasoning)
    item = {"id": item_id, "type": "message", "role": "assistant"}
    if say.phase:
        item["phase"] = say.phase
    where = {"item_id": item_id, "output_index": len(draft.output), "content_index": 0}
    part: Item = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
    yield _added(draft, {**item, "status": "in_progress", "content": []})
    yield {"type": "response.content_part.added", **where, "part": part | {"text": ""}}
    for delta in deltas:
        yield {"type": "response.output_text.delta", **where, "delta": delta, "logprobs": []}
        yield "text"
    yield {"type": "response.output_text.done", **where, "text": text, "logprobs": []}
    yield {"type": "response.content_part.done", **where, "part": part}
    yield _done(draft, {**item, "status": "incomplete" if cut else "completed", "content": [part]})


def _call(draft: Draft, index: int, call: Call, cut: bool) -> Iterator[Piece]:
    arguments, deltas = draft.content_of(call, cut)
    item_id = draft.id_for("fc", index, call.reasoning)
    call_id = draft.id_for("call", index) if call.id is None else call.id
    item = {"id": item_id, "type": "function_call", "call_id": call_id, "name": call.name}
    where = {"item_id": item_id, "output_index": len(draft.output)}
    yield "before_call"
    yield _added(draft, {**item, "status": "in_progress", "arguments": ""})
    for delta in deltas:
        yield {"type": "response.function_call_arguments.delta", **where, "delta": delta}
        yield "call"
    yield {"type": "response.function_call_arguments.done", **where, "arguments": arguments}
    status = "incomplete" if cut else "completed"
    yield _done(draft, {**item, "status": status, "arguments": arguments})
    if Repeat("whole") in draft.faults:
        yield _done(draft, draft.output.pop())
    yield "after_call"
