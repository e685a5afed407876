"""Describes a new history by the old one, so that the log need not repeat what stays."""

import json
from collections.abc import Iterable
from typing import TypeAlias

from turnfold.engine.errors import LogDamaged
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import sendable

Span: TypeAlias = tuple[int, int]
"""The items of the old history from one position up to another."""

Edit: TypeAlias = tuple[Item | Span, ...]
"""A whole history, as new items and spans of the old one."""


def edited(history: History, edit: Edit) -> History:
    """Returns the history that `edit` describes."""
    extends = edit[:1] == ((0, len(history)),)
    texts: list[str] = []
    for entry in edit[extends:]:
        if isinstance(entry, dict):
            texts.append(sendable(entry))
        elif 0 <= entry[0] <= entry[1] <= len(history):
            texts += (history.texts[position] for position in range(*entry))
        else:
            raise LogDamaged(f"the history has no items {entry[0]} to {entry[1]}")
    return (history if extends else History()).plus_texts(texts)


def appending(history: History, items: Iterable[Item]) -> Edit:
    """Returns the edit that adds `items` to the end of `history`."""
    return ((0, len(history)), *items)


def edit_between(history: History, items: Iterable[Item]) -> Edit:
    """Returns an edit that turns `history` into `items`, and repeats no item that it has."""
    old = list(history.texts)
    positions = {text: position for position, text in reversed(list(enumerate(old)))}
    edit: list[Item | Span] = []
    for text in items.texts if isinstance(items, History) else map(sendable, items):
        last = edit[-1] if edit else None
        if isinstance(last, tuple) and old[last[1] : last[1] + 1] == [text]:
            edit[-1] = (last[0], last[1] + 1)
        else:
            known = positions.get(text)
            edit.append(json.loads(text) if known is None else (known, known + 1))
    return tuple(edit)
