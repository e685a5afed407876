"""The requests that Anthropic's Messages API refuses."""

import re
from collections.abc import Mapping
from itertools import groupby, takewhile

from turnfold.engine.history.items import Item
from turnfold.testing.dialect import Invalid, forged
from turnfold.testing.messages import blocks_of

_ID = re.compile("[a-zA-Z0-9_-]+")
_WITHOUT_SAMPLING = "2026-10-21"

_Located = list[tuple[str, Item]]
"""Blocks, each with its place in the request."""


def check(body: Item, headers: Mapping[str, str]) -> None:
    """Raise `Invalid` for a missing field, a bad block, or calls and results that do not pair."""
    for name in ("model", "max_tokens", "messages"):
        if body.get(name) is None:
            raise Invalid(f"{name}: Field required")
    if not body["messages"]:
        raise Invalid("messages: at least one message is required")
    if headers.get("anthropic-version") == _WITHOUT_SAMPLING:
        for name in sorted(body.keys() & {"temperature", "top_p", "top_k"}):
            raise Invalid(f"{name}: Extra inputs are not permitted")
    _check_pairing(_turns(body["messages"]))


def _turns(messages: list[Item]) -> list[tuple[str, _Located]]:
    """The API joins neighbouring messages of one role."""
    turns = []
    for role, group in groupby(enumerate(messages), lambda entry: entry[1].get("role")):
        blocks: _Located = []
        for index, message in group:
            if role not in ("user", "assistant", "system"):
                raise Invalid(f"messages.{index}.role: Input should be 'user' or 'assistant'")
            if not message.get("content") and (role, index + 1) != ("assistant", len(messages)):
                raise Invalid(
                    f"messages.{index}: all messages must have non-empty content except for the"
                    " optional final assistant message"
                )
            for position, block in enumerate(blocks_of(message)):
                blocks.append((f"messages.{index}.content.{position}", block))
                _check_block(*blocks[-1])
        turns.append((str(role), blocks))
    return turns


def _check_block(where: str, block: Item) -> None:
    match block["type"]:
        case "text" if not block["text"]:
            raise Invalid("messages: text content blocks must be non-empty")
        case "text" if block["text"].isspace():
            raise Invalid("messages: text content blocks must contain non-whitespace text")
        case "thinking" if not block.get("signature"):
            raise Invalid(f"{where}.thinking.signature: Field required")
        case "thinking" if forged(block["signature"], block["thinking"]):
            raise Invalid(f"{where}: Invalid `signature` in `thinking` block")
        case "tool_use" if not _ID.fullmatch(block["id"]):
            raise Invalid(f"{where}.tool_use.id: String should match pattern '^{_ID.pattern}$'")
        case "tool_use" if not isinstance(block.get("input"), dict):
            raise Invalid(f"{where}.tool_use.input: Input should be an object")


def _check_pairing(turns: list[tuple[str, _Located]]) -> None:
    used: set[str] = set()
    running: set[str] = set()
    asked: dict[str, str] = {}
    searches: dict[str, str] = {}
    for role, blocks in turns:
        _check_results(blocks, asked, running)
        asked = {}
        for where, block in blocks:
            if block["type"] == "tool_use":
                if block["id"] in used:
                    raise Invalid(f"{where}: `tool_use` ids must be unique")
                used.add(block["id"])
                asked[block["id"]] = where
            elif block["type"] == "server_tool_use":
                searches[block["id"]] = block["name"]
            elif block["type"].endswith("_tool_result"):
                searches.pop(block["tool_use_id"], None)
            elif role == "user" and block["type"] == "text":
                for call_id, name in searches.items():
                    raise Invalid(
                        f"{where}: `{name}` tool use with id `{call_id}` was found without a"
                        f" corresponding `{name}_tool_result` block"
                    )
    _check_results([], asked, running)


def _check_results(blocks: _Located, asked: dict[str, str], running: set[str]) -> None:
    leading = takewhile(lambda entry: entry[1]["type"] == "tool_result", blocks)
    in_time = {block["tool_use_id"] for _, block in leading}
    if missing := [call_id for call_id in asked if call_id not in in_time]:
        raise Invalid(
            f"{asked[missing[0]].partition('.content')[0]}: `tool_use` ids were found without"
            f" `tool_result` blocks immediately after: {', '.join(missing)}. Each `tool_use` block"
            " must have a corresponding `tool_result` block in the next message."
        )
    answered: set[str] = set()
    for where, block in blocks:
        if block["type"] != "tool_result":
            continue
        call_id = block["tool_use_id"]
        if call_id not in asked and call_id not in running:
            raise Invalid(
                f"{where}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each"
                " `tool_result` block must have a corresponding `tool_use` block in the previous"
                " message."
            )
        if call_id in answered:
            raise Invalid(
                f"{where}: each tool_use must have a single result. Found multiple `tool_result`"
                f" blocks with id: {call_id}"
            )
        if block.get("status") == "running":
            running.add(call_id)
        else:
            running.discard(call_id)
            answered.add(call_id)
