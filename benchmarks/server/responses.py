"""Responses events, with the fields and sizes of a real provider's."""

import json
from typing import Any

from benchmarks import agent
from benchmarks.script import MODEL, Script

Event = dict[str, Any]


def compact(value: object) -> bytes:
    """JSON without spaces, as providers send it."""
    return json.dumps(value, separators=(",", ":")).encode()


def is_call(script: Script, cue: int) -> bool:
    """Whether the answer to this cue is a tool call."""
    return cue % (script.calls + 1) < script.calls


def call_id(cue: int) -> str:
    """The id of the call that answers this cue."""
    return f"call_{cue:024}"


def argument_pieces(cue: int) -> list[str]:
    """The deltas of that call's arguments."""
    return ['{"', "n", '":', str(cue + 1), "}"]


def events(script: Script, cue: int) -> list[Event]:
    """The whole response to a cue."""
    item, middle = _call(cue) if is_call(script, cue) else _message(script, cue)
    empty: Event = {"arguments": ""} if "arguments" in item else {"content": []}
    started = {**item, "status": "in_progress", **empty}
    stream: list[Event] = [
        {"type": "response.created", "response": _response(cue, None)},
        {"type": "response.in_progress", "response": _response(cue, None)},
        {"type": "response.output_item.added", "item": started, "output_index": 0},
        *({**event, "item_id": item["id"], "output_index": 0} for event in middle),
        {"type": "response.output_item.done", "item": item, "output_index": 0},
        {"type": "response.completed", "response": _response(cue, item)},
    ]
    return [{**event, "sequence_number": number} for number, event in enumerate(stream)]


def _call(cue: int) -> tuple[Event, list[Event]]:
    pieces, kind = argument_pieces(cue), "response.function_call_arguments"
    item = {"id": f"fc_{cue:050}", "type": "function_call", "status": "completed"}
    item |= {"arguments": "".join(pieces), "call_id": call_id(cue), "name": "step"}
    return item, [
        *({"type": f"{kind}.delta", **_delta(piece)} for piece in pieces),
        {"type": f"{kind}.done", "arguments": item["arguments"]},
    ]


def _message(script: Script, cue: int) -> tuple[Event, list[Event]]:
    text, kind = script.text(), "response.output_text"
    part = {"type": "output_text", "annotations": [], "logprobs": [], "text": text}
    item = {"id": f"msg_{cue:050}", "type": "message", "status": "completed", "role": "assistant"}
    middle: list[Event] = [
        {"type": "response.content_part.added", "part": {**part, "text": ""}},
        *({"type": f"{kind}.delta", **_delta(piece), "logprobs": []} for piece in script.pieces()),
        {"type": f"{kind}.done", "logprobs": [], "text": text},
        {"type": "response.content_part.done", "part": part},
    ]
    return {**item, "content": [part]}, [{**event, "content_index": 0} for event in middle]


def _delta(piece: str) -> Event:
    return {"delta": piece, "obfuscation": "x" * (-len(piece) % 16)}


def _response(cue: int, item: Event | None) -> Event:
    usage = {
        "input_tokens": 60,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 80,
    }
    unset = (
        "error incomplete_details max_output_tokens max_tool_calls user "
        "previous_response_id prompt_cache_key prompt_cache_retention safety_identifier"
    )
    return {
        "id": f"resp_{cue:050}",
        "object": "response",
        "model": MODEL,
        "status": "completed" if item else "in_progress",
        "created_at": 1_800_000_000,
        "completed_at": 1_800_000_001 if item else None,
        "output": [item] if item else [],
        "usage": usage if item else None,
        **dict.fromkeys(unset.split()),
        **dict.fromkeys(["frequency_penalty", "presence_penalty"], 0.0),
        **dict.fromkeys(["temperature", "top_p"], 1.0),
        **dict.fromkeys(["background", "store"], False),
        "metadata": {},
        "parallel_tool_calls": True,
        "reasoning": {"effort": None, "summary": None},
        "service_tier": "default",
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tool_choice": "auto",
        **agent.FIELDS,
        "top_logprobs": 0,
        "truncation": "disabled",
    }
