"""Requests and frames of the Responses API, over a WebSocket or HTTP."""

import re
from collections.abc import Iterable, Sequence

from turnfold.engine import pairing
from turnfold.engine.dialects.protocol import (
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    Signal,
    body,
    content_of,
    count,
    expect,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse, sendable
from turnfold.engine.results import Image, Response, Result, ToolCall, Usage
from turnfold.engine.settings import Route, Settings
from turnfold.engine.updates import ReasoningDelta

VITAL = re.compile(r'"response\.(completed|incomplete|failed|done|output_item\.done)"')

_TEXT = frozenset({"response.output_text.delta", "response.refusal.delta"})
_REASONING = frozenset({"response.reasoning_text.delta", "response.reasoning_summary_text.delta"})
_ENDINGS = frozenset({"response.completed", "response.incomplete", "response.done"})
_MARKS: dict[str, tuple[Mark, ...]] = {
    "response.output_item.done": (Mark.KEEP,),
    "response.steer.accepted": (Mark.STEER_ACCEPTED,),
    "response.steer.failed": (Mark.STEER_FAILED,),
    # These say nothing that the finished items do not.
    "response.queued": (),
    "response.in_progress": (),
    "response.output_item.added": (),
    "response.content_part.added": (),
    "response.content_part.done": (),
    "response.output_text.done": (),
    "response.refusal.done": (),
    "response.reasoning_text.done": (),
    "response.reasoning_summary_part.added": (),
    "response.reasoning_summary_part.done": (),
    "response.reasoning_summary_text.done": (),
    "response.function_call_arguments.delta": (),
    "response.function_call_arguments.done": (),
    "response.steer.pending": (),
    "keepalive": (),
}


def request(settings: Settings, route: Route, items: Iterable[str], extra: Item) -> str:
    """A `response.create` frame, or the body of a POST."""
    functions = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }
        for tool in settings.tools
    ]
    schema = settings.output_schema
    output = {"type": "json_schema", "name": "output", "schema": schema, "strict": True}
    defaults = {
        **({"type": "response.create"} if route == "websocket" else {"stream": True}),
        "model": settings.model,
        "store": False,
        "instructions": settings.instructions,
        "tools": [*functions, *settings.hosted_tools] or None,
        "text": schema and {"format": output},
        **extra,
    }
    return body(defaults, settings.fields, "input", items)


def steer(response_id: str, items: Sequence[Item]) -> str:
    """The frame that adds the user's messages to a response in flight."""
    return sendable({"type": "response.steer", "previous_response_id": response_id, "input": items})


def read(text: str) -> Sequence[Signal]:
    """What one frame means."""
    if text == "[DONE]":
        return ()
    frame = parse(text)
    kind = frame.get("type")
    if kind in _TEXT:
        return (expect(frame["delta"], str),)
    if kind in _REASONING:
        return (ReasoningDelta(expect(frame["delta"], str)),)
    if (marks := _MARKS.get(kind)) is not None:
        return marks
    if kind == "response.created":
        return (Begun(expect(frame["response"]["id"], str)),)
    if kind in _ENDINGS or kind == "response.failed":
        response = frame.get("response")
        if not isinstance(response, dict):
            return (Errored(frame),)
        if kind == "response.failed" or response.get("status") in ("failed", "cancelled"):
            return (Errored({"error": response.get("error")}),)
        return (Ended(response.get("id"), frame),)
    if kind in ("error", "response.error") or (kind is None and frame.get("error")):
        return (Errored(frame),)
    expect(kind, str)
    return (Mark.UNKNOWN,)


def assemble(kept: Iterable[Item], last: Item) -> Assembled:
    """Take the last frame's output, or the streamed items from hosts that leave it empty."""
    response = last["response"]
    items = response.get("output") or _streamed_items(kept)
    parts = [
        part
        for item in items
        if item.get("type", "message") == "message"
        for part in _parts(item.get("content"))
    ]
    incomplete = last["type"] == "response.incomplete" or response.get("status") == "incomplete"
    reason = (response.get("incomplete_details") or {}).get("reason")
    if any(part.get("type") == "refusal" for part in parts):
        reason = reason or "refusal"
    usage = response.get("usage")
    summary = Response(
        expect(response.get("id") or "", str),
        "incomplete" if incomplete else "completed",
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        reason and expect(reason, str),
        Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "output_tokens_details", "reasoning_tokens"),
        ),
    )
    cut = [_is_cut(item, items, incomplete) for item in items if "call_id" in item]
    return Assembled(summary, expect(items, list), len(cut) - [*cut, True].index(True))


def part(content: str | Image) -> Item:
    """One part of a user's message or of a result."""
    if isinstance(content, str):
        return {"type": "input_text", "text": content}
    return {"type": "input_image", "image_url": content.data_url, "detail": "auto"}


def answer(results: Sequence[tuple[ToolCall, Result]]) -> list[Item]:
    """One output item for each call."""
    answers = [(call, content_of(result, part), result.is_error) for call, result in results]
    return pairing.answer(answers, "responses")


def _streamed_items(kept: Iterable[Item]) -> list[Item]:
    by_index = {frame.get("output_index", order): frame["item"] for order, frame in enumerate(kept)}
    return [by_index[index] for index in sorted(by_index)]


def _parts(content: list[Item] | str | None) -> list[Item]:
    return [{"text": content}] if isinstance(content, str) else content or []


def _is_cut(call: Item, items: list[Item], incomplete: bool) -> bool:
    if (status := call.get("status")) is None:
        return incomplete and call is items[-1]
    return bool(status == "incomplete" or (incomplete and status != "completed"))
