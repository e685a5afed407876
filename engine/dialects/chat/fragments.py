"""The lists in a chat message that arrive in fragments."""

from collections import defaultdict
from typing import Any

from attrs import Factory, define

from turnfold.engine.dialects.reading.repeats import is_object, joined_arguments
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import sendable


@define
class _Call:
    """One call, as far as it has come."""

    id: str = ""
    name: str = ""
    pieces: list[str] = Factory(list)
    extra: Item = Factory(dict)
    earlier_id: str = ""
    """The id of the call before it at its index, which a host that repeats one may leave out."""

    def is_over_at(self, call_id: Any, name: str, piece: str) -> bool:
        """Says whether a fragment that has a name begins another call."""
        if not self.name:
            return False
        if name != self.name or (call_id and self.id and call_id != self.id):
            return True
        if not piece.startswith("{") and (piece or call_id):
            return False
        closed = bool(self.pieces) and self.pieces[-1].rstrip()[-1:] in ("}", "")
        return closed and is_object(joined_arguments(self.pieces))


class Calls:
    """Joins fragments of calls. Clones omit `index`, hold it at 0, and repeat or blank ids."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[Any, _Call] = {}

    def add(self, fragment: Item) -> None:
        """Takes the next fragment."""
        function = fragment.get("function") or {}
        index, name, piece = fragment.get("index"), function.get("name"), function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else sendable(piece)
        call = self._calls[-1] if index is None and self._calls else self._by_index.get(index)
        if call is None or (name and call.is_over_at(fragment.get("id"), name, piece)):
            earlier_id = call.id or call.earlier_id if call and name == call.name else ""
            call = self._by_index[index] = _Call(earlier_id=earlier_id)
            self._calls.append(call)
        call.id = call.id or fragment.get("id") or ""
        call.name = call.name or name or ""
        if fragment.get("extra_content"):
            call.extra["extra_content"] = fragment["extra_content"]
        if piece:
            call.pieces.append(piece)

    def joined(self) -> list[Item]:
        """Returns the whole list, as a message holds it."""
        return [
            {
                "id": call.id or call.earlier_id,
                "type": "function",
                **call.extra,
                "function": {"name": call.name, "arguments": joined_arguments(call.pieces)},
            }
            for call in self._calls
        ]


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
