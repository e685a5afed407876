"""The pieces of a history that can be set aside one by one, each with what takes its place."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from attrs import frozen

from turnfold.engine.history.items import Item

Kind: TypeAlias = Literal["item", "prompt", "reply", "call", "reasoning", "result", "attachment"]
Path: TypeAlias = tuple[int | str, ...]
"""The way to a value in a history. It begins with the item's position."""

REMOVED: Any = object()

NOTES: dict[Kind, str] = {
    "prompt": "[This text was removed, because the provider rejected it.]",
    "reply": "[This text was removed, because the provider rejected it.]",
    "call": "The arguments were removed, because the provider rejected them.",
    "result": "Error: the tool ran, but the provider rejected its result, so it is not shown.",
    "attachment": "[An attachment was removed here, because the provider rejected it.]",
}


@frozen
class Piece:
    """A value in a history, and how to do without it."""

    kind: Kind
    path: Path
    stand_in: Any = REMOVED
    also_remove: tuple[Path, ...] = ()
    """Other values that are valid only beside this one."""


def content_pieces(
    content: object, path: Path, kind: Kind, text_part: Callable[[str], Item]
) -> Iterator[Piece]:
    """Yields the pieces of a message's or a result's content, which is text or a list of parts."""
    if isinstance(content, str) and content != NOTES[kind]:
        yield Piece(kind, path, NOTES[kind])
    for position, part in enumerate(content if isinstance(content, list) else ()):
        yield from part_pieces(part, (*path, position), kind, text_part)


def part_pieces(
    part: Item, path: Path, kind: Kind, text_part: Callable[[str], Item]
) -> Iterator[Piece]:
    """Yields one content part as a piece, unless it is a note that stands for an earlier one."""
    if isinstance(part.get("text"), str):
        if part["text"] not in NOTES.values():
            yield Piece(kind, path, {"type": part.get("type"), "text": NOTES[kind]})
    elif kind == "reply":
        yield Piece(kind, path)
    else:
        yield Piece("attachment", path, text_part(NOTES["attachment"]))


def call_pieces(path: Path, field: str, encode: Callable[[Item], object]) -> Iterator[Piece]:
    """Yields the name and the arguments of the call at `path`."""
    yield Piece("call", (*path, "name"), "unknown_tool")
    yield Piece("call", (*path, field), encode({"note": NOTES["call"]}))


def value_at(items: list[Item], path: Path) -> Any:
    """Returns the value that `path` leads to in a history."""
    value: Any = items
    for step in path:
        value = value.get(step) if isinstance(value, dict) else value[step]
    return value
