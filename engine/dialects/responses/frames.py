"""Reads the frames of the Responses API."""

from collections.abc import Iterable, Sequence
from typing import Any

from turnfold.engine.dialects.reading.endings import failure_in, outcome
from turnfold.engine.dialects.reading.errors import error_in
from turnfold.engine.dialects.reading.repeats import distinct, without_copies
from turnfold.engine.dialects.reading.signals import (
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    Signal,
    billed,
    expect,
    word,
)
from turnfold.engine.dialects.responses.items import OUTPUT_OF, id_field
from turnfold.engine.dialects.responses.pairing import describe
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Response, ToolCall
from turnfold.engine.updates import ReasoningDelta

_TEXT = frozenset({"response.output_text.delta", "response.refusal.delta"})
_REASONING = frozenset({"response.reasoning_text.delta", "response.reasoning_summary_text.delta"})
_ENDINGS = {
    "response.completed": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "response.cancelled": "cancelled",
    "response.done": None,
}
_MARKS: dict[str, tuple[Mark, ...]] = {
    "response.output_item.done": (Mark.KEEP,),
    "response.steer.accepted": (Mark.STEER_ACCEPTED,),
    "response.steer.failed": (Mark.STEER_FAILED,),
    # These say nothing that the finished items do not.
    "response.queued": (),
    "response.in_progress": (),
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


def read(frame: str) -> Sequence[Signal]:
    """Says what one frame means, or a plain JSON answer."""
    if frame == "[DONE]":
        return ()
    event = parse(frame)
    kind: Any = event.get("type") if isinstance(event, dict) else None
    if kind in _TEXT:
        return (expect(event["delta"], str),)
    if kind in _REASONING:
        return (ReasoningDelta(expect(event["delta"], str)),)
    if (marks := _MARKS.get(kind)) is not None:
        return marks
    if kind == "response.created":
        return (Begun(expect(event["response"]["id"], str)),)
    if kind == "response.output_item.added":
        item = event.get("item") or {}
        if item.get("type") != "message":
            return ()
        return (Mark.COMMENTARY if _is_commentary(item) else Mark.ANSWER,)
    if kind in _ENDINGS:
        return (_last(event),)
    if kind is None and isinstance(event, dict) and isinstance(event.get("output"), list):
        return (_last({"type": "response.done", "response": event}),)
    if error := error_in(event):
        return (error,)
    expect(kind, str)
    return (Mark.UNKNOWN,)


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Takes the last frame's output, or the streamed items from hosts that leave it empty."""
    response = last["response"]
    items = without_copies(expect(response.get("output") or _streamed_items(kept), list))
    first_call = next((n for n, item in enumerate(items) if "call_id" in item), len(items))
    makes_calls = first_call < len(items)
    if streamed and not _text(_parts(items)):  # some hosts leave it out of their items
        message = {"role": "assistant", "content": streamed}
        items = [*items[:first_call], message, *items[first_call:]]
    parts = _parts(item for item in items if not _is_commentary(item))
    if not parts and makes_calls:  # as in any dialect, such a response's text introduces its calls
        parts = _parts(items)
    ending = _ending(last)
    status, reason = outcome(ending)
    if reason == "incomplete":
        reason = word((response.get("incomplete_details") or {}).get("reason"))
    if any(part.get("type") == "refusal" for part in parts):
        reason = reason or "refusal"
    summary = Response(
        expect(response.get("id") or "", str),
        status,
        _text(parts),
        reason,
        billed(response.get("usage"), "input_tokens", "output_tokens"),
        word(response.get("model")),
    )
    cut = [_is_cut(item, items, status == "incomplete") for item in items if "call_id" in item]
    return Assembled(summary, items, len(cut) - [*cut, True].index(True), has_ending=bool(ending))


def without_repeats(items: list[Item]) -> list[Item]:
    """Returns the items with each call once."""
    return distinct(items, _call_in)


def _call_in(item: Item) -> ToolCall | None:
    kind = str(item.get("type"))
    return describe(item, word(item.get(id_field(kind))) or "") if kind in OUTPUT_OF else None


def _last(event: Item) -> Ended | Errored:
    """Says what the frame that ends a response means."""
    response = event.get("response")
    if not isinstance(response, dict):
        return Errored(event)
    error = response.get("error")
    if error and (not isinstance(error, dict) or any(error.values())):
        return Errored({"error": error})
    ended = Ended(response.get("id"), event, may_repeat=event["type"] == "response.done")
    return failure_in(_ending(event)) or ended


def _ending(event: Item) -> str | None:
    """Returns the ending word. The frame's type and its status each have one: the worse wins."""
    by_type, status = _ENDINGS[event["type"]], word(event["response"].get("status"))
    if by_type in ("completed", None) or failure_in(status):
        return status or by_type
    return by_type


def _is_commentary(item: Item) -> bool:
    return word(item.get("phase")) not in (None, "final_answer")


def _streamed_items(kept: Iterable[Item]) -> list[Item]:
    by_index = {event.get("output_index", order): event["item"] for order, event in enumerate(kept)}
    return [by_index[index] for index in sorted(by_index)]


def _parts(items: Iterable[Item]) -> list[Item]:
    """Returns the content parts of the messages among `items`."""
    contents = (item.get("content") for item in items if item.get("type", "message") == "message")
    return [
        part
        for content in contents
        for part in ([{"text": content}] if isinstance(content, str) else content or ())
    ]


def _text(parts: Iterable[Item]) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _is_cut(call: Item, items: list[Item], incomplete: bool) -> bool:
    if (status := call.get("status")) is None:
        return incomplete and call is items[-1]
    return bool(status == "incomplete" or (incomplete and status != "completed"))
