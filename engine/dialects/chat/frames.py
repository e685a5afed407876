"""Reads the chunks of the Chat Completions API."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from turnfold.engine.dialects.chat.fragments import Calls, ReasoningDetails
from turnfold.engine.dialects.chat.pairing import describe
from turnfold.engine.dialects.reading.endings import failure_in, outcome
from turnfold.engine.dialects.reading.errors import error_in
from turnfold.engine.dialects.reading.repeats import distinct
from turnfold.engine.dialects.reading.signals import (
    Assembled,
    Ended,
    Errored,
    Mark,
    Signal,
    billed,
    expect,
    word,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Response
from turnfold.engine.updates import ReasoningDelta


def read(frame: str) -> Sequence[Signal]:
    """Says what one chunk means. A plain JSON answer reads as a chunk that holds it all."""
    if frame == "[DONE]":
        return (Ended(None, {}),)
    chunk = parse(frame)
    if "choices" not in chunk:
        if error := error_in(chunk):
            return (error,)
        if "usage" not in expect(chunk, dict) or chunk.keys() & {"type", "output"}:
            return (Mark.UNKNOWN,)
    if chunk.get("error"):
        return (Errored(chunk),)
    choice = _first_choice(chunk)
    ending = "error" if choice.get("error") else choice.get("finish_reason")
    if ending and (failure := failure_in(ending, choice.get("error"))):
        return (failure,)
    signals: list[Signal] = [Mark.KEEP]
    for name, piece in _pieces(_delta(choice)):
        signals.append(piece if name in ("content", "refusal") else ReasoningDelta(piece))
    return signals


def is_last(chunk: Item) -> bool:
    """Says whether a chunk has the ending word, or the whole message."""
    choice = _first_choice(chunk)
    return bool(choice.get("finish_reason") or ("message" in choice and "delta" not in choice))


def assemble(kept: Iterable[Item], last: Item, streamed: str) -> Assembled:
    """Joins the deltas into one assistant message."""
    texts: defaultdict[str, list[str]] = defaultdict(list)
    calls, details = Calls(), ReasoningDetails()
    extra: Item = {}
    response_id, model, finish, usage, chunk = "", None, None, None, None
    for chunk in kept:
        choice = _first_choice(chunk)
        delta = _delta(choice)
        response_id = chunk.get("id") or response_id
        model = chunk.get("model") or model
        finish = choice.get("finish_reason") or finish
        usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage") or usage
        extra.update(delta.get("extra_content") or {})
        if delta.get("reasoning_content") == "":  # DeepSeek wants it back even so
            texts.setdefault("reasoning_content", [])
        for name, piece in _pieces(delta):
            texts[name].append(piece)
        for fragment in delta.get("tool_calls") or ():
            calls.add(fragment)
        for fragment in delta.get("reasoning_details") or ():
            details.add(fragment)
    if chunk is None:
        raise ValueError("no chat chunk came before [DONE]; is this a Chat Completions URL?")
    fields = {name: "".join(pieces) for name, pieces in texts.items()}
    lists = {"tool_calls": calls.joined(), "reasoning_details": details.joined()}
    text, thought = (
        fields.get("content", "") + fields.get("refusal", ""),
        fields.pop("thinking", ""),
    )
    message = {
        "role": "assistant",
        **fields,
        "content": _content(text, thought if text or lists["tool_calls"] else ""),
        **{name: value for name, value in {**lists, "extra_content": extra}.items() if value},
    }
    status, reason = outcome(finish and str(finish))
    summary = Response(
        expect(response_id, str),
        status,
        text,
        reason or ("refusal" if "refusal" in fields else None),
        billed(usage, "prompt_tokens", "completion_tokens"),
        word(model),
    )
    return Assembled(summary, [message], int(status == "incomplete"), has_ending=bool(finish))


def without_repeats(items: list[Item]) -> list[Item]:
    """Returns the message with each of its calls once."""
    [message] = items
    calls = distinct(message.get("tool_calls", []), lambda call: describe(call, str(call["id"])))
    return [{**message, "tool_calls": calls}] if calls else items


def _content(text: str, thought: str) -> str | list[Item] | None:
    """Returns a message's content. Mistral takes its thinking back as a block before the text."""
    if not thought:
        return text or None
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
    return [thinking, {"type": "text", "text": text}] if text else [thinking]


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
