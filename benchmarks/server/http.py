"""Answers over HTTP, in each dialect."""

from functools import lru_cache

from benchmarks.script import MODEL, Script
from benchmarks.server import responses
from benchmarks.server.responses import Event, argument_pieces, call_id, compact, is_call


@lru_cache(maxsize=1024)
def answer(script: Script, cue: int, route: str, streamed: bool) -> bytes:
    """A whole HTTP response. The Messages route can only stream."""
    if script.down:
        error = {"error": {"code": "insufficient_quota", "message": "The quota is used up."}}
        return _response("application/json", compact(error), "429 Too Many Requests")
    if not streamed and route == "completions":
        return _response("application/json", compact(_completion(script, cue)))
    if not streamed:
        return _response("application/json", compact(responses.events(script, cue)[-1]["response"]))
    if route == "completions":
        lines = [b"data: " + compact(chunk) for chunk in _chat(script, cue)] + [b"data: [DONE]"]
    else:
        events = _messages(script, cue) if route == "messages" else responses.events(script, cue)
        lines = [b"event: %s\ndata: %s" % (e["type"].encode(), compact(e)) for e in events]
    return _response("text/event-stream", b"\n\n".join([*lines, b""]))


def _response(kind: str, body: bytes, status: str = "200 OK") -> bytes:
    head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def _completion(script: Script, cue: int) -> Event:
    """A closing text, in one piece."""
    message = {"role": "assistant", "content": script.text()}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    usage = {"prompt_tokens": 60, "completion_tokens": 20, "total_tokens": 80}
    return _chat(script, cue)[0] | {
        "object": "chat.completion",
        "choices": [choice],
        "usage": usage,
    }


def _chat(script: Script, cue: int) -> list[Event]:
    deltas: list[Event]
    if calling := is_call(script, cue):
        calls: list[Event] = [
            {"id": call_id(cue), "type": "function", "function": {"name": "step", "arguments": ""}},
            *({"function": {"arguments": piece}} for piece in argument_pieces(cue)),
        ]
        deltas = [{"tool_calls": [{"index": 0, **call}]} for call in calls]
    else:
        deltas = [{"content": piece} for piece in script.pieces()]
    choices: list[Event] = [
        *({"delta": delta, "finish_reason": None} for delta in [{"role": "assistant"}, *deltas]),
        {"delta": {}, "finish_reason": "tool_calls" if calling else "stop"},
    ]
    chunk = {"id": f"chatcmpl-{cue:029}", "object": "chat.completion.chunk", "model": MODEL}
    return [
        {**chunk, "created": 1_800_000_000, "choices": [{"index": 0, "logprobs": None, **choice}]}
        for choice in choices
    ]


def _messages(script: Script, cue: int) -> list[Event]:
    if is_call(script, cue):
        block = {"type": "tool_use", "id": call_id(cue), "name": "step", "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in argument_pieces(cue)]
        reason = "tool_use"
    else:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in script.pieces()]
        reason = "end_turn"
    usage = {"input_tokens": 60, "output_tokens": 20}
    message = {"id": f"msg_{cue:024}", "type": "message", "role": "assistant", "model": MODEL}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
