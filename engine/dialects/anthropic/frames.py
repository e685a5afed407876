"""Reads the events of Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from turnfold.engine.dialects.anthropic.pairing import describe
from turnfold.engine.dialects.reading.endings import failure_in, outcome
from turnfold.engine.dialects.reading.errors import error_in
from turnfold.engine.dialects.reading.repeats import distinct, joined_arguments
from turnfold.engine.dialects.reading.signals import (
    Assembled,
    Begun,
    Ended,
    Mark,
    Signal,
    count,
    expect,
    word,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Response, ToolCall, Usage
from turnfold.engine.updates import ReasoningDelta

_PAUSES = ("pause_turn", "compaction")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def read(frame: str) -> Sequence[Signal]:
    """Says what one event means, or a plain JSON answer."""
    if frame == "[DONE]":
        return ()
    event = parse(frame)
    match event.get("type") if isinstance(event, dict) else None:
        case "content_block_delta" | "content_block_start":
            piece = event.get("delta") or event["content_block"]
            if piece.get("text"):
                return (Mark.KEEP, expect(piece["text"], str))
            if piece.get("thinking"):
                return (Mark.KEEP, ReasoningDelta(expect(piece["thinking"], str)))
            return (Mark.KEEP,)
        case "message_start":
            return (Mark.KEEP, Begun(expect(event["message"].get("id", ""), str)))
        case "message_delta":
            return (failure_in(_news(event).get("stop_reason")) or Mark.KEEP,)
        case "message_stop":
            return (Ended(None, event),)
        case "message" if isinstance(event.get("content"), list):
            failure = failure_in(event.get("stop_reason"))
            return (failure,) if failure else (Mark.KEEP, Ended(None, {}))
        case "content_block_stop" | "ping":
            return ()
    if error := error_in(event):
        return (error,)
    expect(event["type"], str)
    return (Mark.UNKNOWN,)


def is_last(event: Item) -> bool:
    """Says whether an event has the ending word."""
    return event["type"] == "message_delta" and bool(_news(event).get("stop_reason"))


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Joins the blocks into one assistant message."""
    message: Item = {}
    usage: Item = {}
    starts: list[tuple[int, Item, list[Item]]] = []
    deltas: dict[int, list[Item]] = {}
    for event in kept:
        if event["type"] == "content_block_delta":
            if event["index"] not in deltas:
                raise ValueError("a block's deltas came without its start")
            deltas[event["index"]].append(event["delta"])
        elif event["type"] == "content_block_start":  # some hosts use an index again
            deltas[event["index"]] = []
            starts.append((event["index"], event["content_block"], deltas[event["index"]]))
        else:
            message.update(_given(_news(event)))
            usage.update(_given(event.get("message", event).get("usage") or {}))
    starts.sort(key=lambda start: start[0])
    blocks = [*message.get("content", ()), *(_joined(block, more) for _, block, more in starts)]
    stop = word(message.get("stop_reason"))
    status, reason = outcome(None if stop in _PAUSES else stop)
    only_begun = not stop and starts and not (starts[-1][2] or starts[-1][1].get("input"))
    cut_in = blocks[-1]["type"] if blocks and (reason or only_begun) else None
    if cut_in in _SERVER_CALLS:
        blocks.pop()  # only the server could answer it, and it will not
    summary = Response(
        expect(message.get("id", ""), str),
        "continued" if stop in _PAUSES else status,
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        reason,
        _billed(usage),
        word(message.get("model")),
    )
    items, container = [{"role": "assistant", "content": blocks}], message.get("container")
    carried = {"container": container["id"]} if container and "id" in container else None
    return Assembled(summary, items, int(cut_in == "tool_use"), carried, has_ending=bool(stop))


def without_repeats(items: list[Item]) -> list[Item]:
    """Returns the message with each of its calls once."""
    return [{**message, "content": distinct(message["content"], _call_in)} for message in items]


def _call_in(block: Item) -> ToolCall | None:
    return describe(block, word(block.get("id")) or "") if block["type"] == "tool_use" else None


def _news(event: Item) -> Item:
    """Returns what an event says of the message as a whole."""
    if event["type"] == "message":
        return event
    return event.get("message") or event.get("delta") or {}


def _given(fields: Item) -> Item:
    return {name: value for name, value in fields.items() if value is not None}


def _billed(usage: Item) -> Usage:
    """Reads usage. Its own counts leave out some iterations, such as a compaction."""
    iterations = usage.get("iterations")

    def total(name: str) -> int:
        each = iterations if isinstance(iterations, list) else ()
        return max(count(usage, name), sum(count(iteration, name) for iteration in each))

    cached, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    reasoning = count(usage, "output_tokens_details", "thinking_tokens")
    given = total("input_tokens") + cached + written
    return Usage(given, total("output_tokens"), cached, reasoning, written)


def _joined(block: Item, deltas: list[Item]) -> Item:
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for delta in deltas:
        if delta.get("type") == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            continue
        for name, piece in delta.items():
            if name != "type" and isinstance(piece, str):
                pieces[name].append(piece)
    if arguments := joined_arguments([*filter(None, pieces.pop("partial_json", ()))]):
        block["input"] = arguments  # if it is not whole, pairing mends it
        with suppress(ValueError):
            block["input"] = parse(arguments)
    return block | {name: (block.get(name) or "") + "".join(more) for name, more in pieces.items()}
