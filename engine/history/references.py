"""Refers to long values that the log already holds, in place of writing them again.

The text "$3" stands for the fourth of a list of held values, which writer and reader both know.
A real text that begins with "$" gets a second one.
"""

from collections.abc import Callable, Sequence
from typing import Any

from turnfold.engine.errors import LogDamaged
from turnfold.engine.history.jsontext import dump

_SHORTEST = 64  # characters; shorter values read better in place


def referring(data: Any, held: Sequence[object]) -> Any:
    """Returns JSON `data` with a reference for each long text or object that is in `held`."""
    texts: dict[str, str] = {}
    objects: dict[str, str] = {}
    for number, value in enumerate(held):
        table, key = (texts, value) if isinstance(value, str) else (objects, dump(value))
        if len(key) >= _SHORTEST:
            table.setdefault(key, f"${number}")

    def replace(value: object) -> object:
        if isinstance(value, str):
            return texts.get(value) or (f"${value}" if value.startswith("$") else None)
        return objects.get(dump(value)) if objects else None

    return _rebuilt(data, replace)


def resolved(data: Any, held: Sequence[object]) -> Any:
    """Returns the data that `referring` was given."""

    def replace(value: object) -> object:
        if not (isinstance(value, str) and value.startswith("$")):
            return None
        if value.startswith("$$"):
            return value[1:]
        if not (value[1:].isdecimal() and int(value[1:]) < len(held)):
            raise LogDamaged(f"{value!r:.40} refers to nothing that the log holds")
        return held[int(value[1:])]

    return _rebuilt(data, replace)


def texts_in(data: Any) -> list[object]:
    """Lists the long texts in JSON data, and the base64 of its data URLs, to be referred to."""
    texts: list[object] = []

    def collect(value: object) -> None:
        if isinstance(value, str) and len(value) >= _SHORTEST:
            texts.extend([value, value.partition(",")[2]] if value.startswith("data:") else [value])

    _rebuilt(data, collect)
    return texts


def _rebuilt(value: Any, replace: Callable[[object], object]) -> Any:
    """Copies JSON data, with each value for which `replace` gives another replaced."""
    if (replacement := replace(value)) is not None:
        return replacement
    if isinstance(value, dict):
        return {key: _rebuilt(inner, replace) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)([_rebuilt(inner, replace) for inner in value])
    return value
