"""Reads the frames of the Responses API."""

from collections.abc import Iterable, Sequence

from attrs import evolve

from turnfold.engine.dialects.signals import (
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    Signal,
    count,
    expect,
    word,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Response, Usage
from turnfold.engine.updates import ReasoningDelta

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
            count(usage, "input_tokens_details", "cache_write_tokens"),
        ),
        word(response.get("model")),
    )
    cut = [_is_cut(item, items, incomplete) for item in items if "call_id" in item]
    if streamed and not summary.text:  # some hosts leave the streamed text out of their items
        first_call = next((n for n, item in enumerate(items) if "call_id" in item), len(items))
        message = {"role": "assistant", "content": streamed}
        items = [*items[:first_call], message, *items[first_call:]]
        summary = evolve(summary, text=streamed)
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
