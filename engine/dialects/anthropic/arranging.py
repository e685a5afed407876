"""Mends what Anthropic refuses in a history whose calls and results are already paired."""

from collections import defaultdict

from turnfold.engine.dialects.anthropic.scan import SERVER_CALLS, blocks_of
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.mending import BlockNote, as_text

THINKING = ("thinking", "redacted_thinking")


def arrange(messages: list[Item], note: BlockNote) -> list[Item]:
    """Returns the history with each block where, and as, the API takes it."""
    blocks = [
        block
        for message in messages
        if type(content := message.get("content")) is list
        for block in content
    ]
    kinds = {block["type"] for block in blocks}
    if any("toolset_name" in block for block in blocks):
        messages = _with_toolset_names(messages, note)
    if not kinds.isdisjoint(SERVER_CALLS):
        messages = _with_server_results_in_place(messages, note)
    if not kinds.isdisjoint(THINKING):
        messages = _without_final_thinking(messages, note)
    return messages


def _with_toolset_names(messages: list[Item], note: BlockNote) -> list[Item]:
    """Gives each result the `toolset_name` of its call."""
    toolsets: dict[str, object] = {}

    def fitted(block: Item) -> Item:
        if block["type"] == "tool_use":
            toolsets[block["id"]] = block.get("toolset_name")
        elif block["type"] == "tool_result":
            toolset = toolsets.get(block["tool_use_id"])
            if toolset and block.get("toolset_name") != toolset:
                note("bad_result", block, block["tool_use_id"], block)
                return {**block, "toolset_name": toolset}
        return block

    return [
        message
        if message["role"] == "system"
        else _holding(message, list(map(fitted, blocks_of(message))))
        for message in messages
    ]


def _with_server_results_in_place(messages: list[Item], note: BlockNote) -> list[Item]:
    """Moves the result of a server's tool behind its call, if the user spoke between them."""
    calls: dict[str, tuple[int, int]] = {}
    arriving: dict[tuple[int, int], list[Item]] = defaultdict(list)
    leaving: set[tuple[int, int]] = set()
    last_prompt = -1
    for position, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if message["role"] != "assistant":
                if message["role"] == "user" and block["type"] != "tool_result":
                    last_prompt = position
            elif block["type"] in SERVER_CALLS:
                calls[as_text(block.get("id"))] = position, index
            elif "tool_use_id" in block:
                key = as_text(block["tool_use_id"])
                if key in calls and calls[key][0] < last_prompt:
                    note("misplaced_result", block, key, None)
                    arriving[calls[key]].append(block)
                    leaving.add((position, index))
    if not leaving:
        return messages

    arranged = []
    for position, message in enumerate(messages):
        given, blocks = blocks_of(message), []
        for index, block in enumerate(given):
            if (position, index) not in leaving:
                blocks += [block, *arriving.get((position, index), ())]
        if blocks or not given:
            arranged.append(_holding(message, blocks))
    return arranged


def _without_final_thinking(messages: list[Item], note: BlockNote) -> list[Item]:
    """Hands the thinking that ends a message on to the rest of its reply, or else removes it."""
    arranged = []
    thoughts: list[Item] = []
    for position, message in enumerate(messages):
        if message["role"] != "assistant":
            arranged.append(message)
            continue
        given = blocks_of(message)
        end = len(given)
        while end and given[end - 1]["type"] in THINKING:
            end -= 1
        if end:
            for thought in thoughts:
                note("final_thinking", thought, "", None)
            arranged.append(_holding(message, thoughts + given[:end]))
            thoughts = []
        thoughts += given[end:]
        if position + 1 == len(messages) or messages[position + 1]["role"] != "assistant":
            for thought in thoughts:
                note("stranded_reasoning", thought, "", thought)
            thoughts = []
    return arranged


def _holding(message: Item, blocks: list[Item]) -> Item:
    """Returns the message with these blocks: the same object if it has them already."""
    return message if blocks == blocks_of(message) else {**message, "content": blocks}
