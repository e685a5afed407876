"""The Chat Completions API, as the release that wrote format 1 spoke it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from turnfold.engine.dialects.reading.signals import (
    Assembled,
    Ended,
    Errored,
    Mark,
    Signal,
    count,
    expect,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.log.format1.fragments import Calls, ReasoningDetails
from turnfold.engine.results import Response, Usage
from turnfold.engine.settings import Route, Settings, ToolSpec
from turnfold.engine.updates import ReasoningDelta

essential = re.compile('"choices"')

_STOPPED_EARLY = ("length", "content_filter", "model_length")
_BROKE_OFF = ("error", "insufficient_system_resource")


def function_of(tool: ToolSpec) -> Item:
    """Returns a tool as OpenAI's two APIs describe it."""
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def default_fields(settings: Settings, route: Route) -> Item:
    """Returns our request fields, in the order in which they were sent."""
    functions = [{"type": "function", "function": function_of(tool)} for tool in settings.tools]
    schema, instructions = settings.output_schema, settings.instructions
    output = {"name": "output", "schema": schema, "strict": True}
    return {
        "model": settings.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [*functions, *settings.hosted_tools] or None,
        "response_format": schema and {"type": "json_schema", "json_schema": output},
        "messages": [{"role": "system", "content": instructions}] if instructions else [],
    }


def read(frame: str) -> Sequence[Signal]:
    """Says what one chunk means."""
    if frame == "[DONE]":
        return (Ended(None, {}),)
    chunk = parse(frame)
    if chunk.get("error"):
        return (Errored(chunk),)
    if "choices" not in chunk and "usage" not in chunk:
        return (Mark.UNKNOWN,)
    choice = _first_choice(chunk)
    if choice.get("finish_reason") in _BROKE_OFF:
        return (Errored({"message": "the model broke off", **choice}),)
    signals: list[Signal] = [Mark.KEEP]
    for name, piece in _pieces(_delta(choice)):
        signals.append(piece if name in ("content", "refusal") else ReasoningDelta(piece))
    return signals


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Joins the deltas into one assistant message."""
    texts: defaultdict[str, list[str]] = defaultdict(list)
    calls, details = Calls(), ReasoningDetails()
    extra: Item = {}
    response_id, finish, usage, chunk = "", None, None, None
    for chunk in kept:
        choice = _first_choice(chunk)
        delta = _delta(choice)
        response_id = chunk.get("id") or response_id
        finish = choice.get("finish_reason") or finish
        usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or usage
        extra.update(delta.get("extra_content") or {})
        for name, piece in _pieces(delta):
            texts[name].append(piece)
        for fragment in delta.get("tool_calls") or ():
            calls.add(fragment)
        for fragment in delta.get("reasoning_details") or ():
            details.add(fragment)
    if chunk is None:
        raise ValueError("no chat chunk came before [DONE]; is this a Chat Completions URL?")
    texts.pop("thinking", None)  # no message has a field to replay it in
    fields = {name: "".join(pieces) for name, pieces in texts.items()}
    lists = {"tool_calls": calls.joined(), "reasoning_details": details.joined()}
    text = fields.get("content", "") + fields.get("refusal", "")
    message = {
        "role": "assistant",
        **fields,
        "content": text or None,
        **{name: value for name, value in {**lists, "extra_content": extra}.items() if value},
    }
    incomplete = finish in _STOPPED_EARLY
    summary = Response(
        expect(response_id, str),
        "incomplete" if incomplete else "completed",
        text,
        finish if incomplete else "refusal" if "refusal" in fields else None,
        Usage(
            count(usage, "prompt_tokens"),
            count(usage, "completion_tokens"),
            count(usage, "prompt_tokens_details", "cached_tokens"),
            count(usage, "completion_tokens_details", "reasoning_tokens"),
        ),
    )
    return Assembled(summary, [message], cut_calls=int(incomplete))


def _first_choice(chunk: Item) -> Item:
    for choice in chunk.get("choices") or ():
        if not choice.get("index"):
            return expect(choice, dict)
    return {}


def _delta(choice: Item) -> Item:
    """Returns a choice's delta, or the whole message from hosts that send one."""
    return choice.get("delta", choice.get("message")) or {}


def _pieces(delta: Item) -> Iterator[tuple[str, str]]:
    """Returns each piece of text in a delta, with the field that it belongs to."""
    for name in ("reasoning_content", "reasoning"):
        if piece := delta.get(name):
            yield name, expect(piece, str)
            break  # some hosts send the same text under both names
    content = delta.get("content")
    if isinstance(content, list):  # Mistral's reasoning models
        for block in content:
            for thought in block.get("thinking") or ():
                yield "thinking", expect(thought.get("text", ""), str)
        content = "".join(block.get("text", "") for block in content)
    if content:
        yield "content", expect(content, str)
    if refusal := delta.get("refusal"):
        yield "refusal", expect(refusal, str)
