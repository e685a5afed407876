"""Anthropic's Messages API, as the release that wrote format 1 spoke it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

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
from turnfold.engine.results import Response, Usage
from turnfold.engine.settings import Route, Settings
from turnfold.engine.updates import ReasoningDelta

essential = re.compile('"(content_block_(start|delta)|message_(start|delta|stop))"')

_STATUS: dict[str | None, Literal["completed", "incomplete", "continued"]] = {
    "max_tokens": "incomplete",
    "model_context_window_exceeded": "incomplete",
    "refusal": "incomplete",
    "pause_turn": "continued",
}


def default_fields(settings: Settings, route: Route) -> Item:
    """Returns our request fields, in the order in which they were sent."""
    functions = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in settings.tools
    ]
    schema = settings.output_schema
    return {
        "model": settings.model,
        "stream": True,
        "max_tokens": 8192,
        "system": settings.instructions,
        "tools": [*functions, *settings.hosted_tools] or None,
        "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
    }


def read(frame: str) -> Sequence[Signal]:
    """Says what one event means."""
    if frame == "[DONE]":
        return ()
    event = parse(frame)
    match event["type"]:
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
            return (Mark.KEEP,)
        case "message_stop":
            return (Ended(None, event),)
        case "error":
            return (Errored(event),)
        case "content_block_stop" | "ping":
            return ()
    return (Mark.UNKNOWN,)


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Joins the blocks into one assistant message."""
    message: Item = {}
    usage: Item = {}
    starts: dict[int, Item] = {}
    deltas: defaultdict[int, list[Item]] = defaultdict(list)
    for event in kept:
        if event["type"] == "content_block_delta":
            deltas[event["index"]].append(event["delta"])
        elif event["type"] == "content_block_start":
            starts[event["index"]] = event["content_block"]
        else:
            message.update(event.get("message") or event.get("delta") or {})
            counts = event.get("message", event).get("usage") or {}
            usage.update({name: value for name, value in counts.items() if value is not None})
    if deltas.keys() - starts.keys():
        raise ValueError("a block's deltas came without its start")
    blocks = [*(message.get("content") or ())]
    blocks += [_joined(starts[index], deltas[index]) for index in sorted(starts)]
    stop = message.get("stop_reason")
    status = _STATUS.get(stop, "completed")
    cut_in = blocks[-1]["type"] if status == "incomplete" and blocks else None
    if cut_in in ("server_tool_use", "mcp_tool_use"):
        blocks.pop()  # only the server could answer it, and it will not
    cached = count(usage, "cache_read_input_tokens")
    summary = Response(
        expect(message.get("id", ""), str),
        status,
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        stop if status == "incomplete" else None,
        Usage(
            count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens") + cached,
            count(usage, "output_tokens"),
            cached,
            count(usage, "output_tokens_details", "thinking_tokens"),
        ),
    )
    return Assembled(summary, [{"role": "assistant", "content": blocks}], int(cut_in == "tool_use"))


def _joined(block: Item, deltas: list[Item]) -> Item:
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for delta in deltas:
        if delta.get("type") == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            continue
        for name, piece in delta.items():
            if name != "type" and isinstance(piece, str):
                pieces[name].append(piece)
    if arguments := "".join(pieces.pop("partial_json", ())):
        block["input"] = arguments  # if it is not whole, pairing mends it
        with suppress(ValueError):
            block["input"] = parse(arguments)
    return block | {name: (block.get(name) or "") + "".join(more) for name, more in pieces.items()}
