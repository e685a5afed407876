"""Where Anthropic Messages keeps calls and results. See `turnfold.engine.pairing.rules`."""

from collections.abc import Iterable
from operator import is_
from typing import Any

from turnfold.engine.dialects.anthropic.arranging import THINKING
from turnfold.engine.dialects.anthropic.arranging import arrange as arrange
from turnfold.engine.dialects.anthropic.scan import (
    SERVER_CALLS,
    blocks_of,
    flaw,
    is_blank,
    mend_call,
)
from turnfold.engine.dialects.anthropic.scan import scan as scan
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.mending import CallIds, Note, as_text, ignore, joined
from turnfold.engine.pairing.spelling import legally_named
from turnfold.engine.results import ToolCall

_LONGEST_NAME = 200


def mend_names(message: Item, position: int, note: Note) -> Item:
    """Returns the message, with a legal name in each `tool_use` block."""
    given = message.get("content")
    if message["role"] != "assistant" or type(given) is not list:
        return message
    blocks = [
        legally_named(block, _LONGEST_NAME, position, block.get("id"), note)
        if block["type"] == "tool_use"
        else block
        for block in given
    ]
    return message if blocks == given else {**message, "content": blocks}


def admit(output: list[Item]) -> tuple[list[Item], tuple[ToolCall, ...]]:
    """Returns the messages of one response that are safe to keep, and the calls that they make."""
    kept, calls, ids = [], [], CallIds(output)
    for message in output:
        given = blocks_of(message)
        blocks = []
        for block in given:
            if block.get("type") == "tool_use":
                call = describe(block, ids.claim(block.get("id")))
                calls.append(call)
                block = mend_call(block, 0, "", ignore)
                blocks.append(block if block.get("id") == call.id else {**block, "id": call.id})
            elif not flaw(block):
                blocks.append(block)
        if blocks:
            kept.append(message if blocks == given else {**message, "content": blocks})
    return kept, tuple(calls)


def describe(call: Item, call_id: str) -> ToolCall:
    """Returns a `tool_use` block in the form that all dialects share."""
    return ToolCall("function", call_id, as_text(call.get("name")), as_text(call.get("input")))


def result(kind: str, call_id: str, content: str | list[Item], is_error: bool) -> Item:
    """Returns a `tool_result` block."""
    if not isinstance(content, str):
        content = [part for part in content if not is_blank(part)]
    if not is_error:
        return {"type": "tool_result", "tool_use_id": call_id, "content": content}
    said = content or "error"  # an error must not be empty
    return {"type": "tool_result", "tool_use_id": call_id, "content": said, "is_error": True}


def content(result: Item) -> Any:
    """Returns what a `tool_result` block says."""
    return result.get("content")


def addressed(result: Item, call: Item, call_id: str) -> Item:
    """Returns the `tool_result` block, naming this call."""
    return result if result.get("tool_use_id") == call_id else {**result, "tool_use_id": call_id}


def merged(results: list[Item]) -> Item | None:
    """Returns one block that says all that these do, and is an error if any is."""
    whole = {**results[0], "content": joined([content(each) for each in results], "text")}
    if "status" not in whole and any(each.get("is_error") for each in results):
        whole["is_error"] = True
    return whole


def enclose(results: list[Item], replaced: list[Item]) -> list[Item]:
    """Returns the one user message that holds these blocks."""
    if not results:
        return []
    if not replaced:
        return [{"role": "user", "content": results}]
    before = replaced[0]["content"]
    if len(before) == len(results) and all(map(is_, before, results)):
        return replaced
    return [{**replaced[0], "content": results}]


def same_turn(following: list[Item], last: bool) -> bool:
    """Says no, since a response is a single message."""
    return False


def links(message: Item) -> tuple[Iterable[str], Iterable[str]]:
    """Returns the ids that a message calls and answers, those of the server's tools included."""
    blocks = blocks_of(message)
    calls = [b for b in blocks if b["type"] == "tool_use" or b["type"] in SERVER_CALLS]
    return (
        [as_text(block.get("id")) for block in calls],
        [as_text(block["tool_use_id"]) for block in blocks if "tool_use_id" in block],
    )


def without_reasoning(messages: list[Item]) -> list[Item]:
    """Returns the history without thinking blocks, or the messages that held nothing else."""
    kept = []
    for message in messages:
        given = blocks_of(message)
        blocks = [b for b in given if b["type"] not in THINKING]
        if len(blocks) == len(given):
            kept.append(message)
        elif blocks:
            kept.append({**message, "content": blocks})
    return kept
