"""One pass over a history of Anthropic messages, which mends the faults within single blocks."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.changes import Fault
from turnfold.engine.pairing.ledger import Block, Ledger
from turnfold.engine.pairing.mending import Note, as_object, as_text, named
from turnfold.engine.pairing.validation import BadMessage

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def blocks_of(message: Item) -> list[Item]:
    """Returns a message's content as blocks, even where it is written as a string."""
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def is_blank(block: object) -> bool:
    """Says whether this is a text block with nothing to read in it."""
    return isinstance(block, dict) and flaw(block) == "blank_text"


def flaw(block: Item) -> Fault | None:
    """Says why a block must go, whatever surrounds it."""
    kind = block.get("type")
    if kind == "text":
        text = block.get("text")
        return "blank_text" if not text or (isinstance(text, str) and text.isspace()) else None
    if kind == "thinking" and not block.get("signature"):
        return "unsigned_reasoning"
    return None


def mend_call(block: Item, position: int, key: str, note: Note) -> Item:
    """Returns a `tool_use` block with a name, and with an object for its input."""
    arguments = block.get("input")
    if not isinstance(arguments, dict):
        note("bad_arguments", position, key, arguments)
        block = {**block, "input": as_object(arguments)}
    return named(block, position, key, note)


def mend_result(block: Item, position: int, key: str, note: Note) -> Item:
    """Returns a `tool_result` block whose content is text, or blocks of which none is blank."""
    content = block.get("content")
    if content is None or isinstance(content, str):
        return block
    if not (
        isinstance(content, list) and all(isinstance(p, dict) and "type" in p for p in content)
    ):
        note("bad_result", position, key, block)
        return {**block, "content": as_text(content)}
    blanks = [part for part in content if is_blank(part)]
    for blank in blanks:
        note("blank_text", position, key, blank)
    return {**block, "content": [p for p in content if not is_blank(p)]} if blanks else block


_well_formed_id = re.compile("[a-zA-Z0-9_-]+").fullmatch


def scan(messages: list[Item], ledger: Ledger) -> None:
    """Enters a history into the ledger."""
    _Scan(messages, ledger).run()


class _Scan:
    def __init__(self, messages: list[Item], ledger: Ledger) -> None:
        self._messages = messages
        self._ledger = ledger
        self._open: Block | None = None
        """The calls of the message just before."""
        self._server_calls: set[str] = set()
        self._any_running = False

    def run(self) -> None:
        ledger = self._ledger
        for position, message in _whole_turns(self._messages, ledger):
            content, role = message.get("content"), message["role"]
            if role == "system" or (content and type(content) is str and not content.isspace()):
                self._open = None
                ledger.kept.append(message)
            elif not content or type(content) is str:
                ledger.note("empty_message", position, "", message)
            elif role == "assistant":
                self._reply(message, content, position)
            else:
                self._prompt(message, content, position)

    def _reply(self, message: Item, content: list[Item], position: int) -> None:
        ledger = self._ledger
        calls: Block | None = None
        blocks = []
        for block in content:
            kind = block["type"]
            if kind == "tool_use":
                given = block.get("id")
                key = given if type(given) is str else as_text(given)
                calls = calls or ledger.open_block()
                block = mend_call(block, position, key, ledger.note)
                well_formed = key is given and _well_formed_id(key)
                call = ledger.call(block, position, key, calls, "history", well_formed)
                blocks.append(block if call.id is key else {**block, "id": call.id})
            elif kind == "tool_result":
                key = as_text(block.get("tool_use_id"))
                ledger.result(mend_result(block, position, key, ledger.note), position, key, None)
            elif fault := flaw(block) or (kind != "text" and self._server_flaw(block, position)):
                ledger.note(fault, position, "", block)
            else:
                blocks.append(block)
        intact = blocks == content
        if blocks:
            ledger.kept.append(message if intact else {**message, "content": blocks})
            self._open = calls
        if calls:
            calls.start = calls.end = len(ledger.kept)
            calls.sound = calls.sound and intact

    def _prompt(self, message: Item, content: list[Item], position: int) -> None:
        ledger, behind = self._ledger, self._open
        results: list[Item] = []
        others: list[Item] = []
        for block in content:
            kind = block["type"]
            if kind == "tool_result":
                self._result(block, position, results, bool(others))
            elif kind == "tool_use":
                raise BadMessage(position, "only an assistant message can hold a tool_use block")
            elif fault := flaw(block):
                ledger.note(fault, position, "", block)
            else:
                others.append(block)
        blocks = results + others
        if not blocks:
            return
        intact = blocks == content
        ledger.kept.append(message if intact else {**message, "content": blocks})
        self._open = None
        if behind and results:
            behind.end += 1
            behind.tail = others or None
            behind.sound = behind.sound and intact

    def _result(self, block: Item, position: int, staying: list[Item], after_text: bool) -> None:
        """Records a result, and adds it to `staying` unless it is sure to leave its message."""
        ledger, behind = self._ledger, self._open
        given = block.get("tool_use_id")
        key = given if type(given) is str else as_text(given)
        if type(block.get("content")) is not str:
            block = mend_result(block, position, key, ledger.note)
        if self._any_running and (call := ledger.running_call(key)):
            block = {**block, "tool_use_id": call.id} if call.id != given else block
            if call.id == key and key is not given:
                ledger.note("bad_result", position, key, block)
            ledger.late_result(block, call, behind)
            in_place = True
            staying.append(block)
        else:
            call = ledger.result(block, position, key, behind)
            in_place = call is not None and call.block is behind
            if behind:
                staying.append(block)
                behind.sound = behind.sound and key is given
        if after_text and in_place:
            ledger.note("misplaced_result", position, key)
        if call:
            call.running = block.get("status") == "running"
            self._any_running |= call.running

    def _server_flaw(self, block: Item, position: int) -> Fault | None:
        """Finds a call or result of the server's own tools that lacks its other half."""
        if block["type"] in SERVER_CALLS:
            key = as_text(block.get("id"))
            last_result, last_prompt = self._server_outlook
            if last_result.get(key, -1) < position < last_prompt:
                return "unfinished_server_call"
            self._server_calls.add(key)
        elif "tool_use_id" in block and as_text(block["tool_use_id"]) not in self._server_calls:
            return "orphan_result"
        return None

    @cached_property
    def _server_outlook(self) -> tuple[dict[str, int], int]:
        """Where each server call is last answered, and where the user last says anything."""
        called, last_result, last_prompt = set(), {}, -1
        for position, message in enumerate(self._messages):
            for block in blocks_of(message):
                if block["type"] == "tool_result":
                    continue
                if message["role"] == "user" and not flaw(block):
                    last_prompt = position
                elif block["type"] in SERVER_CALLS:
                    called.add(as_text(block.get("id")))
                elif "tool_use_id" in block and as_text(block["tool_use_id"]) in called:
                    last_result[as_text(block["tool_use_id"])] = position
        return last_result, last_prompt


def _whole_turns(messages: list[Item], ledger: Ledger) -> Iterator[tuple[int, Item]]:
    """Yields each message with its position, and joins a reply that was stored in pieces."""
    start = 0  # of the assistant messages that have not been passed on
    for position, message in enumerate(messages):
        if message["role"] != "assistant":
            if position - start == 1:
                yield start, messages[start]
            elif position > start:
                yield from _join(messages, start, position, ledger)
            yield position, message
            start = position + 1
    yield from _join(messages, start, len(messages), ledger)


def _join(messages: list[Item], start: int, end: int, ledger: Ledger) -> list[tuple[int, Item]]:
    """Joins assistant messages in a row, from the first whose calls the next message answers."""
    pieces = []
    for position in range(start, end):
        message = messages[position]
        if position > start and message == messages[position - 1] and _call_ids(message):
            ledger.note("repeated_item", position, "", message)
        else:
            pieces.append((position, message))
    if end < len(messages):
        results = [b for b in blocks_of(messages[end]) if b["type"] == "tool_result"]
        awaited = Counter(as_text(block.get("tool_use_id")) for block in results)
    elif pieces and _call_ids(pieces[-1][1]):  # all of them are pending
        awaited = Counter(key for _, message in pieces for key in _call_ids(message))
    else:
        return pieces
    first = len(pieces)
    for index in reversed(range(len(pieces))):
        for key in _call_ids(pieces[index][1]):
            if awaited[key]:
                awaited[key] -= 1
                first = index
    if first >= len(pieces) - 1:
        return pieces
    for position, _ in pieces[first + 1 :]:
        ledger.note("split_turn", position)
    position, message = pieces[first]
    content = [block for _, piece in pieces[first:] for block in blocks_of(piece)]
    return [*pieces[:first], (position, {**message, "content": content})]


def _call_ids(message: Item) -> list[str]:
    return [as_text(b.get("id")) for b in blocks_of(message) if b["type"] == "tool_use"]
