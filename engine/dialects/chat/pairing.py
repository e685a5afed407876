"""Where Chat Completions keeps calls and results. See `turnfold.engine.pairing.rules`."""

from collections.abc import Iterable
from typing import Any

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.ledger import Block, Ledger
from turnfold.engine.pairing.mending import (
    BlockNote,
    CallIds,
    Note,
    as_text,
    ignore,
    joined,
    mend_function,
    without,
)
from turnfold.engine.pairing.spelling import legally_named
from turnfold.engine.results import ToolCall

_LONGEST_NAME = 64
_LONGEST_ID = 40
# OpenRouter makes longer ids from the tool's name, and ties Gemini's signatures to them.
_ROUTED_PREFIX, _LONGEST_ROUTED_ID = "tool_", 64
_PAYLOAD = ("content", "tool_calls", "refusal", "audio", "function_call")
REASONING = ("reasoning", "reasoning_content", "reasoning_details")


def scan(messages: list[Item], ledger: Ledger) -> None:
    """Enters a history into the ledger."""
    kept = ledger.kept
    block: Block | None = None
    for position, message in enumerate(messages):
        role = message["role"]
        if role == "tool":
            key = message.get("tool_call_id")
            if type(key) is not str:
                key = as_text(key)
                if block:
                    block.sound = False
            if type(message.get("content")) is not str:
                message = _mend_result(message, position, key, ledger.note)
            ledger.result(message, position, key, block)
            if block:
                kept.append(message)
                block.end += 1
            continue
        if role == "assistant":
            if calls := message.get("tool_calls"):
                if block and block.start == block.end and message == messages[position - 1]:
                    ledger.note("repeated_item", position, "", message)
                    continue
                block = ledger.open_block()
                kept.append(_enter_calls(message, calls, position, block, ledger))
                block.start = block.end = len(kept)
                continue
            # Empty text alone is accepted, so it is not a fault.
            if (calls is not None or message.get("content") != "") and _is_empty(message):
                ledger.note("empty_message", position, "", message)
                continue
            if calls is not None:
                ledger.note("empty_tool_calls", position)
                message = without(message, "tool_calls")
        block = None
        kept.append(message)


def _enter_calls(
    message: Item, calls: list[Item], position: int, block: Block, ledger: Ledger
) -> Item:
    for item in calls:
        given = item.get("id")
        key = given if type(given) is str else as_text(given)
        longest = _LONGEST_ROUTED_ID if key.startswith(_ROUTED_PREFIX) else _LONGEST_ID
        mended = _mend_call(item, position, key, ledger.note)
        well_formed = key is given and 0 < len(key) <= longest
        call = ledger.call(mended, position, key, block, "block", well_formed)
        if call.id is not key:
            call.item = {**mended, "id": call.id}
        elif mended is not item:
            block.sound = False
    if block.sound:
        return message
    return {**message, "tool_calls": [call.item for call in block.calls]}


def _mend_call(call: Item, position: int, key: str, note: Note) -> Item:
    function = call.get("function")
    if not isinstance(function, dict):
        if "custom" in call:
            return call
        function = {}
    mended = mend_function(function, position, key, note)
    return call if mended is function else {**call, "function": mended}


def _mend_result(message: Item, position: int, key: str, note: Note) -> Item:
    said = message.get("content")
    if said and isinstance(said, list) and all(isinstance(p, dict) and "type" in p for p in said):
        return message
    note("bad_result", position, key, message)
    return {**message, "content": as_text(said)}


def _is_empty(message: Item) -> bool:
    return not (message.get("content") or any(map(message.get, _PAYLOAD)))


def mend_names(message: Item, position: int, note: Note) -> Item:
    """Returns the message, with a legal name in each call, or in a result that names its tool."""
    if "name" in message and message["role"] == "tool":
        return legally_named(message, _LONGEST_NAME, position, message.get("tool_call_id"), note)
    given = message.get("tool_calls")
    if not given:
        return message
    calls = [_mend_name(call, position, note) for call in given]
    return message if calls == given else {**message, "tool_calls": calls}


def _mend_name(call: Item, position: int, note: Note) -> Item:
    field = "function" if call.get("function") else "custom"
    body = call.get(field)
    if not isinstance(body, dict):
        return call
    mended = legally_named(body, _LONGEST_NAME, position, call.get("id"), note)
    return call if mended is body else {**call, field: mended}


def arrange(messages: list[Item], note: BlockNote) -> list[Item]:
    """Returns the history as it is, since pairing leaves nothing out of place."""
    return messages


def admit(output: list[Item]) -> tuple[list[Item], tuple[ToolCall, ...]]:
    """Returns the messages of one response that are safe to keep, and the calls that they make."""
    kept, calls, ids = [], [], CallIds(output)
    for message in output:
        given = message.get("tool_calls")
        if given:
            mended = []
            for item in given:
                call = describe(item, ids.claim(item.get("id")))
                calls.append(call)
                item = _mend_call(item, 0, "", ignore)
                mended.append(item if item.get("id") == call.id else {**item, "id": call.id})
            kept.append(message if mended == given else {**message, "tool_calls": mended})
        elif not _is_empty(message):
            kept.append(message if given is None else without(message, "tool_calls"))
    return kept, tuple(calls)


def describe(call: Item, call_id: str) -> ToolCall:
    """Returns a call in the form that all dialects share."""
    body = call.get("function") or call.get("custom")
    if not isinstance(body, dict):
        body = {}
    if call.get("type") == "custom":
        return ToolCall(
            "custom_tool_call", call_id, as_text(body.get("name")), as_text(body.get("input"))
        )
    return ToolCall("function", call_id, as_text(body.get("name")), as_text(body.get("arguments")))


def result(kind: str, call_id: str, content: str | list[Item], is_error: bool) -> Item:
    """Returns a tool message. It has no field for errors, so the content must say so."""
    return {"role": "tool", "tool_call_id": call_id, "content": content or ""}


def content(result: Item) -> Any:
    """Returns what a tool message says."""
    return result["content"]


def addressed(result: Item, call: Item, call_id: str) -> Item:
    """Returns the tool message, naming this call."""
    return result if result.get("tool_call_id") == call_id else {**result, "tool_call_id": call_id}


def merged(results: list[Item]) -> Item | None:
    """Returns one tool message that says all that these do."""
    return {**results[0], "content": joined([content(each) for each in results], "text")}


def enclose(results: list[Item], replaced: list[Item]) -> list[Item]:
    """Returns the results as they are, since each is a message already."""
    return results


def same_turn(following: list[Item], last: bool) -> bool:
    """Says no, since a response is a single message."""
    return False


def links(message: Item) -> tuple[Iterable[str], Iterable[str]]:
    """Returns the ids of a message's calls, and of the call that it answers."""
    if message["role"] == "tool":
        return (), (message["tool_call_id"],)
    if message["role"] == "function":  # the older form, which has no ids
        return (), ("",)
    calls = message.get("tool_calls") if message["role"] == "assistant" else None
    return [call["id"] for call in calls or ()] + [""] * bool(message.get("function_call")), ()


def without_reasoning(messages: list[Item]) -> list[Item]:
    """Returns the history without the fields in which compatible hosts return reasoning."""
    kept = []
    for message in messages:
        if message["role"] != "assistant" or message.keys().isdisjoint(REASONING):
            kept.append(message)
        elif not _is_empty(message):
            kept.append(without(message, *REASONING))
    return kept
