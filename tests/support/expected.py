"""What a recorded stream says, worked out without turnfold: by the official SDKs where they can."""

import json
from typing import NamedTuple


class Expected(NamedTuple):
    text: str
    reasoning: str
    calls: list
    """The id, name and arguments of each function call."""
    ending: str
    """One of "completed", "incomplete", "continued" and "failed"."""
    items: list | None = None
    """What the response adds to the history, where the dialect leaves no choice."""


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def arguments(text):
    """A call's arguments as data, or as they are if they were cut short."""
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def expected(dialect, frames):
    return {"responses": _responses, "chat": _chat, "anthropic": _anthropic}[dialect](frames)


def _responses(frames):
    # The SDK just hands over the ending's `output`, which ChatGPT leaves empty.
    response = frames[-1]["response"]
    done = [frame["item"] for frame in frames if frame["type"] == "response.output_item.done"]
    items = response.get("output") or done
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    thoughts = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
    return Expected(
        "".join(part.get("text", part.get("refusal")) for part in parts),
        "".join(frame["delta"] for frame in frames if frame["type"] in thoughts),
        [
            (item["call_id"], item["name"], arguments(item["arguments"]))
            for item in items
            if item["type"] == "function_call"
        ],
        response["status"],
        items,
    )


def _chat(frames):
    from openai.lib.streaming._deltas import accumulate_delta

    if any("error" in frame for frame in frames):
        return Expected("", "", [], "failed")
    choices = [c for frame in frames for c in frame.get("choices", ()) if c["index"] == 0]
    message = {}
    for choice in choices:
        # The accumulator insists on an index in every list, which reasoning details may lack.
        delta = {k: v for k, v in choice["delta"].items() if v and k != "reasoning_details"}
        accumulate_delta(message, json.loads(json.dumps(delta)))
    calls = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
    is_cut = any(choice.get("finish_reason") == "length" for choice in choices)
    return Expected(
        message.get("content") or message.get("refusal", ""),
        message.get("reasoning_content") or message.get("reasoning", ""),
        [(call_id, call["name"], arguments(call.get("arguments"))) for call_id, call in calls],
        "incomplete" if is_cut else "completed",
    )


def _anthropic(frames):
    from anthropic.lib.streaming._messages import accumulate_event

    message, buffers = None, {}
    for frame in frames:
        if frame["type"] != "ping":
            message = accumulate_event(event=frame, current_snapshot=message, json_bufs=buffers)
    blocks = [block.to_dict(mode="json", warnings=False) for block in message.content]
    kept = [block for block in blocks if block.get("text", "not text").strip()]  # blank is refused
    return Expected(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        "".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
        [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
        {"max_tokens": "incomplete", "pause_turn": "continued"}.get(
            message.stop_reason, "completed"
        ),
        [{"role": "assistant", "content": kept}] if kept else [],
    )


def sealed(value):
    """Every signature and piece of encrypted content in some JSON."""
    if isinstance(value, list):
        return {seal for entry in value for seal in sealed(entry)}
    if not isinstance(value, dict):
        return set()
    names = ("signature", "encrypted_content", "data")
    found = {value[name] for name in names if isinstance(value.get(name), str) and value[name]}
    return found | sealed(list(value.values()))
