"""The agent that every contender runs: 2 kB of instructions, and ten tools of about 300 bytes each.

A Responses server repeats all of this in three events of each response. The model only ever calls
`step`, which `Round.tool` makes.
"""

from collections.abc import Awaitable, Callable
from typing import Any

_RULE = "Rule {}: look a thing up before you change it, and tell the user what came of each change."
INSTRUCTIONS = "\n".join(map(_RULE.format, range(1, 23)))


def _spare(verb: str, noun: str) -> Callable[..., Awaitable[str]]:
    async def function(key: str, note: str) -> str:
        raise AssertionError("the model never calls this tool")

    function.__name__ = function.__qualname__ = f"{verb}_{noun}"
    function.__doc__ = f"{verb.title()} the {noun} with this key, and keep a note of the reason."
    return function


SPARE_TOOLS = [
    _spare(verb, noun)
    for verb in ("find", "update", "close")
    for noun in ("order", "ticket", "account")
]


def _schema(name: str, description: str | None, **types: str) -> dict[str, Any]:
    parameters = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in types.items()},
        "required": list(types),
        "additionalProperties": False,
    }
    fields = {"name": name, "description": description, "parameters": parameters, "strict": True}
    return {"type": "function", **fields}


TOOL_SCHEMAS = [
    _schema("step", "Do step n.", n="integer"),
    *(_schema(tool.__name__, tool.__doc__, key="string", note="string") for tool in SPARE_TOOLS),
]

FIELDS: dict[str, Any] = {"instructions": INSTRUCTIONS, "tools": TOOL_SCHEMAS}
"""The agent as request fields, for contenders that write their own requests."""

_MARKS = [text.encode() for text in (INSTRUCTIONS.splitlines()[-1], SPARE_TOOLS[-1].__name__)]


def is_in(request: bytes) -> bool:
    """Returns whether a request holds the last line of the instructions, and the last tool."""
    ends = request[:16_000] + request[-16_000:]  # a long history lies between
    return all(mark in ends for mark in _MARKS)
