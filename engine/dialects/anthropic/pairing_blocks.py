"""Faults that lie within one Anthropic content block."""

from turnfold.engine.jsontext import Item
from turnfold.engine.pairing.changes import Fault
from turnfold.engine.pairing.mending import Note, named
from turnfold.engine.pairing.values import as_object, as_text

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


def blocks_of(message: Item) -> list[Item]:
    """A message's content as blocks, even where it is written as a string."""
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def is_blank(block: object) -> bool:
    """Whether this is a text block with nothing to read in it."""
    return isinstance(block, dict) and flaw(block) == "blank_text"


def flaw(block: Item) -> Fault | None:
    """Why a block must go, whatever surrounds it."""
    kind = block.get("type")
    if kind == "text":
        text = block.get("text")
        return "blank_text" if not text or (isinstance(text, str) and text.isspace()) else None
    if kind == "thinking" and not block.get("signature"):
        return "unsigned_reasoning"
    return None


def mend_call(block: Item, position: int, key: str, note: Note) -> Item:
    """A `tool_use` block with a name, and with an object for its input."""
    arguments = block.get("input")
    if not isinstance(arguments, dict):
        note("bad_arguments", position, key, arguments)
        block = {**block, "input": as_object(arguments)}
    return named(block, position, key, note)


def mend_result(block: Item, position: int, key: str, note: Note) -> Item:
    """A `tool_result` block whose content is text, or blocks of which none is blank."""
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
