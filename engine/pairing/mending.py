"""Mending one call. Offline repair reports what these do, and a live session does it silently."""

from collections.abc import Callable
from typing import Any, TypeAlias
from zlib import crc32

from turnfold.engine.jsontext import Item
from turnfold.engine.pairing.changes import Fault
from turnfold.engine.pairing.values import as_object, as_text, is_json

Note: TypeAlias = Callable[[Fault, int, str, Any], None]
"""Takes a fault, its position, the call's id and what was removed."""


def ignore(fault: Fault, position: int, key: str, removed: Any) -> None:
    """The `Note` that reports nothing."""


def named(call: Item, position: int, key: str, note: Note) -> Item:
    """The call, with a name even if its stream was cut before it had one."""
    name = call.get("name")
    if name and isinstance(name, str):
        return call
    note("unnamed_call", position, key, name)
    return {**call, "name": "unknown_tool"}


def mend_function(call: Item, position: int, key: str, note: Note) -> Item:
    """The call, with a name and with `arguments` that are JSON text."""
    arguments = call.get("arguments")
    if not is_json(arguments):
        note("bad_arguments", position, key, arguments)
        call = {**call, "arguments": as_text(as_object(arguments))}
    return named(call, position, key, note)


class CallIds:
    """Gives each call of one response an id of its own."""

    __slots__ = ("_output", "_stem", "_taken")

    def __init__(self, output: list[Item]) -> None:
        self._output = output
        self._stem = ""
        self._taken: set[str] = set()

    def claim(self, given: object) -> str:
        """The given id, or a new one if it is missing or taken."""
        if not given or not isinstance(given, str) or given in self._taken:
            # Earlier responses are not in view, so a digest keeps clear of the ids made for them.
            self._stem = self._stem or f"call_{crc32(ascii(self._output).encode()):08x}"
            given = f"{self._stem}_{len(self._taken)}"
        self._taken.add(given)
        return given
