"""The Responses API, as the release that wrote format 1 spoke it."""

import re
from collections.abc import Iterable, Sequence

from turnfold.engine.dialects.reading.signals import (
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    Signal,
    count,
    expect,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.log.format1.chat import function_of
from turnfold.engine.results import Response, Usage
from turnfold.engine.settings import Route, Settings
from turnfold.engine.updates import ReasoningDelta

essential = re.compile(r'"response\.(completed|incomplete|failed|done|output_item\.done)"')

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


def default_fields(settings: Settings, route: Route) -> Item:
    """Returns our request fields, in the order in which they were sent."""
    functions = [
        {"type": "function", **function_of(tool), "strict": False} for tool in settings.tools
    ]
    schema = settings.output_schema
    output = {"type": "json_schema", "name": "output", "schema": schema, "strict": True}
    return {
        **({"type": "response.create"} if route == "websocket" else {"stream": True}),
        "model": settings.model,
        "store": False,
        "instructions": settings.instructions,
        "tools": [*functions, *settings.hosted_tools] or None,
        "text": schema and {"format": output},
        "previous_response_id": None,
        "generate": None,
    }


def read(frame: str) -> Sequence[Signal]:
    """Says what one frame means."""
    if frame == "[DONE]":
        return ()
    event = parse(frame)
    kind = event.get("type")
    if kind in _TEXT:
        return (expect(event["delta"], str),)
    if kind in _REASONING:
        return (ReasoningDelta(expect(event["delta"], str)),)
    if (marks := _MARKS.get(kind)) is not None:
        return marks
    if kind == "response.created":
        return (Begun(expect(event["response"]["id"], str)),)
    if kind in _ENDINGS or kind == "response.failed":
        response = event.get("response")
        if not isinstance(response, dict):
            return (Errored(event),)
        if kind == "response.failed" or response.get("status") in ("failed", "cancelled"):
            return (Errored({"error": response.get("error")}),)
        return (Ended(response.get("id"), event, may_repeat=kind == "response.done"),)
    if kind in ("error", "response.error") or (kind is None and event.get("error")):
        return (Errored(event),)
    expect(kind, str)
    return (Mark.UNKNOWN,)


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Takes the last frame's output, or the streamed items from hosts that leave it empty."""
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


def _streamed_items(kept: Iterable[Item]) -> list[Item]:
    by_index = {event.get("output_index", order): event["item"] for order, event in enumerate(kept)}
    return [by_index[index] for index in sorted(by_index)]


def _parts(content: list[Item] | str | None) -> list[Item]:
    return [{"text": content}] if isinstance(content, str) else content or []


def _is_cut(call: Item, items: list[Item], incomplete: bool) -> bool:
    if (status := call.get("status")) is None:
        return incomplete and call is items[-1]
    return bool(status == "incomplete" or (incomplete and status != "completed"))
