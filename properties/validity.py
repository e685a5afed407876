"""Checks whether a provider would accept a history. It shares no code with repair, to test it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

_Messages = Sequence[dict[str, Any]]

_ANSWERS = {
    "function_call": {"function_call_output"},
    "custom_tool_call": {"custom_tool_call_output"},
    "shell_call": {"shell_call_output"},
    "local_shell_call": {"local_shell_call_output", "function_call_output"},
    "apply_patch_call": {"apply_patch_call_output"},
    "computer_call": {"computer_call_output"},
    "tool_search_call": {"tool_search_output", "function_call_output"},
    "mcp_approval_request": {"mcp_approval_response"},
}
_REQUIRED: dict[str, tuple[str, type | tuple[type, ...]]] = {
    "function_call_output": ("output", (str, list)),
    "custom_tool_call_output": ("output", (str, list)),
    "shell_call_output": ("output", list),
    "local_shell_call_output": ("output", str),
    "apply_patch_call_output": ("status", str),
    "computer_call_output": ("output", dict),
    "tool_search_output": ("tools", list),
    "mcp_approval_response": ("approve", bool),
}


def violations(messages: _Messages, dialect: str) -> list[str]:
    """Returns each reason why a strict host would refuse the history, as "index: reason".

    Calls that are still unanswered at the very end are pending, which is not a violation.
    """
    judge = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[dialect]
    faults = [*_encoding_faults(messages), *judge(messages)]
    return [f"{index}: {reason}" for index, reason in faults]


def _encoding_faults(messages: _Messages) -> Iterator[tuple[int, str]]:
    for index, message in enumerate(messages):
        try:
            json.dumps(message, ensure_ascii=False, default=str, skipkeys=True).encode()
        except UnicodeEncodeError:
            yield index, "lone surrogate"


def _is_id(value: object, pattern: str) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL) is not None


def _name_faults(holder: dict[str, Any], longest: int) -> Iterator[str]:
    if holder.get("name") and not _is_id(holder["name"], f"[a-zA-Z0-9_-]{{1,{longest}}}"):
        yield "illegal tool name"


def _function_faults(function: dict[str, Any]) -> Iterator[str]:
    if not function.get("name"):
        yield "call without a name"
    try:
        json.loads(function["arguments"])
    except (KeyError, TypeError, ValueError):
        yield "arguments are not JSON"


def _chat(messages: _Messages) -> Iterator[tuple[int, str]]:
    waiting: set[object] = set()
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                yield index, "result without a call"
            if not isinstance(message.get("content"), (str, list)):
                yield index, "result without content"
            yield from ((index, fault) for fault in _name_faults(message, 64))
            waiting.discard(message.get("tool_call_id"))
            continue
        if waiting:
            yield index, "call without a result"
        waiting = set()
        calls = message.get("tool_calls")
        if calls == []:
            yield index, "empty tool_calls"
        substitutes = (message.get(key) for key in ("refusal", "audio", "function_call"))
        if message.get("content") in (None, []) and not calls and not any(substitutes):
            yield index, "empty message"
        for call in calls or ():
            if not _is_id(call.get("id"), ".{1,40}|tool_.{0,59}"):
                yield index, "malformed call id"
            elif call["id"] in waiting:
                yield index, "repeated call id"
            waiting.add(call.get("id"))
            body = call.get("function") or call.get("custom") or {}
            yield from ((index, fault) for fault in _name_faults(body, 64))
            if "custom" not in call:
                yield from ((index, fault) for fault in _function_faults(call.get("function", {})))


def _responses(items: _Messages) -> Iterator[tuple[int, str]]:
    yield from _item_faults(items)
    waiting: dict[object, str] = {}
    any_time: dict[object, str] = {}
    aliases: dict[object, object] = {}
    interrupted = False  # whether anything but calls and outputs has followed the waiting calls
    answering = False
    for index, item in enumerate(items):
        kind = item.get("type") or "message"
        hosted = _is_hosted(item)
        if kind in _ANSWERS and item.get("execution") != "server":
            key = item.get("id" if kind == "mcp_approval_request" else "call_id")
            if waiting and answering:
                yield index, "call without an output"
                waiting.clear()
            if not _is_id(key, ".{1,64}"):
                yield index, "malformed call id"
            elif key in waiting:
                yield index, "repeated call id"
            any_time.pop(key, None)
            (any_time if item.get("async") or hosted else waiting)[key] = kind
            if kind == "local_shell_call":
                aliases[item.get("id")] = key
            answering = False
        elif kind in _REQUIRED and not hosted:
            key = item.get("approval_request_id") or item.get("call_id")
            if kind == "local_shell_call_output" and not key:
                key = aliases.get(item.get("id"), item.get("id"))
            if key in waiting and interrupted:
                yield index, "output does not directly follow its call"
            call_kind = waiting.pop(key, None) or any_time.get(key)
            if call_kind is None:
                if key is not None or "name" not in item:
                    yield index, "output without a call"
            elif kind not in _ANSWERS[call_kind]:
                yield index, "output of the wrong type"
            answering = True
        elif waiting and (answering or not _from_model(item) or _ends_on_answer(items, index)):
            yield index, "call without an output"
            waiting.clear()
        else:
            interrupted = True
        interrupted = interrupted and bool(waiting)


def _is_hosted(item: dict[str, Any]) -> bool:
    environment = item.get("environment") or {"type": "local"}
    return item.get("execution") == "server" or bool(environment["type"] != "local")


def _from_model(item: dict[str, Any]) -> bool:
    is_output = item.get("type") in _REQUIRED and not _is_hosted(item)
    return item.get("role", "assistant") == "assistant" and not is_output


def _ends_on_answer(items: _Messages, index: int) -> bool:
    return (
        index == len(items) - 1 and "role" in items[-1] and items[-1].get("phase") != "commentary"
    )


def _item_faults(items: _Messages) -> Iterator[tuple[int, str]]:
    seen = set()
    for index, item in enumerate(items):
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        if item.get("id") is not None and kind != "local_shell_call_output":
            prefix = {"function_call": "fc", "custom_tool_call": "ctc", "message": "msg"}.get(
                kind, ""
            )
            if not _is_id(item["id"], f"(?={prefix}).{{1,64}}"):
                yield index, "malformed item id"
            elif item["id"] in seen:
                yield index, "repeated item id"
            else:
                seen.add(item["id"])
        if kind == "reasoning" and not (index + 1 < len(items) and _from_model(items[index + 1])):
            yield index, "reasoning without its following item"
        if kind == "message" and item.get("content") in (None, []):
            yield index, "empty message"
        if kind in ("function_call", "custom_tool_call"):
            yield from ((index, fault) for fault in _name_faults(item, 128))
        if kind == "function_call":
            yield from ((index, fault) for fault in _function_faults(item))
        if kind in _REQUIRED and not isinstance(item.get(_REQUIRED[kind][0]), _REQUIRED[kind][1]):
            yield index, "malformed output"


def _anthropic(messages: _Messages) -> Iterator[tuple[int, str]]:
    yield from _server_tool_faults(messages)
    yield from _toolset_faults(messages)
    used: Counter[object] = Counter()
    waiting: set[object] = set()
    running: set[object] = set()
    for index, message in enumerate(messages):
        blocks = _blocks(message)
        if not blocks and message["role"] != "system":
            yield index, "empty message"
        if message["role"] == "assistant" and blocks and blocks[-1]["type"].endswith("thinking"):
            yield index, "message ends in thinking"
        leading = message["role"] == "user"
        for block in blocks:
            yield from ((index, fault) for fault in _block_faults(block))
            if block["type"] != "tool_result":
                leading = False
                continue
            key = block.get("tool_use_id")
            if key not in waiting and key not in running:
                yield index, "result without a call"
            elif not leading:
                yield index, "result is not first in a user message"
            waiting.discard(key)
            (running.add if block.get("status") == "running" else running.discard)(key)
        if waiting and not (leading and index == len(messages) - 1):
            yield index, "call without a result"
        calls = [block.get("id") for block in blocks if block["type"] == "tool_use"]
        used.update(calls)
        if any(used[key] > 1 for key in calls):
            yield index, "repeated call id"
        waiting = set(calls)


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _block_faults(block: dict[str, Any]) -> Iterator[str]:
    match block.get("type"):
        case "text" if not (block.get("text") or "").strip():
            yield "blank text"
        case "thinking" if not block.get("signature"):
            yield "unsigned thinking"
        case "tool_use":
            if not _is_id(block.get("id"), "[a-zA-Z0-9_-]+"):
                yield "malformed call id"
            if not isinstance(block.get("input"), dict):
                yield "input is not an object"
            if not block.get("name"):
                yield "call without a name"
            yield from _name_faults(block, 200)
        case "tool_result" if isinstance(block.get("content"), list):
            for inner in block["content"]:
                yield from _block_faults(inner)
        case "tool_result" if not isinstance(block.get("content") or "", str):
            yield "malformed result"


def _toolset_faults(messages: _Messages) -> Iterator[tuple[int, str]]:
    toolsets = {}
    for index, message in enumerate(messages):
        for block in _blocks(message):
            if block["type"] == "tool_use":
                toolsets[block.get("id")] = block.get("toolset_name")
            elif block["type"] == "tool_result":
                wanted = toolsets.get(block.get("tool_use_id"))
                if wanted and block.get("toolset_name") != wanted:
                    yield index, "result without its toolset's name"


def _server_tool_faults(messages: _Messages) -> Iterator[tuple[int, str]]:
    called, answered = {}, set()
    last_prompt = -1
    for index, message in enumerate(messages):
        for block in _blocks(message):
            if block["type"] in ("server_tool_use", "mcp_tool_use"):
                called[block.get("id")] = index
            elif block["type"].endswith("_tool_result"):
                answered.add(block.get("tool_use_id"))
                if block.get("tool_use_id") not in called:
                    yield index, "server result without a call"
                elif called[block.get("tool_use_id")] < last_prompt:
                    yield index, "server result parted from its call"
            elif message["role"] == "user" and block["type"] != "tool_result":
                last_prompt = index
    for key, index in called.items():
        if key not in answered and index < last_prompt:
            yield index, "server call without a result"
