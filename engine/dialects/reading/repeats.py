"""Undoes what hosts repeat within one response: an item, a call, or the text of its arguments."""

import json
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import ToolCall

_decode = json.JSONDecoder().raw_decode


def without_copies(items: list[Item]) -> list[Item]:
    """Returns the items without those that are exactly the last earlier one of the same id."""
    latest: dict[str, Item] = {}
    kept = []
    for item in items:
        name = item.get("id")
        if name and isinstance(name, str):
            if latest.get(name) == item:
                continue
            latest[name] = item
        kept.append(item)
    return kept


def distinct(entries: list[Item], call_in: Callable[[Item], ToolCall | None]) -> list[Item]:
    """Returns the entries without those that repeat a call's id, name and arguments.

    Calls with no id cannot be told from twins that the model meant, so they all stay.
    """
    if len(entries) < 2:
        return entries
    calls = [call_in(entry) for entry in entries]
    filled = {(call.id, call.name) for call in calls if call and call.arguments}
    kept: dict[Hashable, Item] = {}
    for position, (entry, call) in enumerate(zip(entries, calls, strict=True)):
        if not (call and call.id):
            kept[position] = entry
        elif call.arguments or (call.id, call.name) not in filled:  # else it only announced one
            kept.setdefault((call.id, call.name, _canonical(call.arguments)), entry)
    return list(kept.values())


def joined_arguments(pieces: Sequence[str]) -> str:
    """Joins a call's arguments, even if they come twice or each piece holds all before it."""
    text = "".join(pieces)
    if len(pieces) < 2 or is_object(text):
        return text
    if pieces[-1].startswith(pieces[-2]) and pieces[-1].startswith(pieces[0]):
        return pieces[-1]
    copies, end = [], 0
    with suppress(ValueError, RecursionError):
        while (start := text.find("{", end)) >= 0 and not text[end:start].strip():
            end = _decode(text, start)[1]
            copies.append(text[start:end])
    same = len(set(map(_canonical, copies))) == 1 and not text[end:].strip()
    return copies[0] if same else text


def is_object(text: str) -> bool:
    """Says whether `text` is one whole JSON object."""
    try:
        return isinstance(parse(text), dict)
    except ValueError:
        return False


def _canonical(arguments: str) -> str:
    """Returns one spelling for arguments that differ only in spacing, escapes or order."""
    try:
        return json.dumps(parse(arguments), sort_keys=True)
    except ValueError:
        return arguments
