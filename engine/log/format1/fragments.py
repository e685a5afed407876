"""The lists in a chat message that arrive in fragments, as format 1 joins them."""

from collections import defaultdict
from typing import Any

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse, sendable


class Calls:
    """Joins fragments of calls. Clones omit `index`, hold it at 0, and repeat or blank ids."""

    def __init__(self) -> None:
        self._calls: list[tuple[Item, list[str]]] = []
        self._by_index: dict[Any, tuple[Item, list[str]]] = {}

    def add(self, fragment: Item) -> None:
        """Takes the next fragment."""
        function = fragment.get("function") or {}
        index, name, piece = fragment.get("index"), function.get("name"), function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else sendable(piece)
        current = self._calls[-1] if index is None and self._calls else self._by_index.get(index)
        if current is None or (name and _starts_another(current, fragment.get("id"), name, piece)):
            current = self._by_index[index] = ({"id": "", "type": "function", "name": ""}, [])
            self._calls.append(current)
        call, arguments = current
        call["id"] = call["id"] or fragment.get("id") or ""
        call["name"] = call["name"] or name or ""
        if fragment.get("extra_content"):
            call["extra_content"] = fragment["extra_content"]
        if piece:
            arguments.append(piece)

    def joined(self) -> list[Item]:
        """Returns the whole list, as a message holds it."""
        return [
            {
                **{key: value for key, value in call.items() if key != "name"},
                "function": {"name": call["name"], "arguments": "".join(arguments)},
            }
            for call, arguments in self._calls
        ]


def _starts_another(current: tuple[Item, list[str]], call_id: Any, name: str, piece: str) -> bool:
    call, arguments = current
    if not call["name"]:
        return False
    if name != call["name"] or (call_id and call["id"] and call_id != call["id"]):
        return True
    if not piece.startswith("{") and (piece or call_id):
        return False
    try:
        parse("".join(arguments))
    except ValueError:
        return False
    return True


class ReasoningDetails:
    """Joins OpenRouter's reasoning blocks, whose signatures must go back with their text."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Item, defaultdict[str, list[str]]]] = []

    def add(self, fragment: Item) -> None:
        """Takes the next fragment."""
        last = self._blocks[-1][0] if self._blocks else None
        same = last and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if not same or "data" in fragment:
            self._blocks.append(({}, defaultdict(list)))
        block, texts = self._blocks[-1]
        for key, value in fragment.items():
            if key in ("text", "summary"):
                texts[key].append(value or "")
            elif value or key not in block:
                block[key] = value

    def joined(self) -> list[Item]:
        """Returns the whole list, as a message holds it."""
        return [
            {**block, **{key: "".join(pieces) for key, pieces in texts.items()}}
            for block, texts in self._blocks
        ]
