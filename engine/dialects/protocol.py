"""What a dialect tells the live engine: how to write a request, and how to read the answer."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Protocol, TypeAlias, TypeVar

from attrs import frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import sendable
from turnfold.engine.results import Image, Response, Result, ToolCall
from turnfold.engine.settings import Route, Settings
from turnfold.engine.updates import ReasoningDelta

T = TypeVar("T")

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a frame of the wrong shape raises."""


class Mark(Enum):
    """Signals that carry nothing."""

    KEEP = auto()  # `assemble` needs this frame
    UNKNOWN = auto()
    STEER_ACCEPTED = auto()
    STEER_FAILED = auto()


@frozen
class Begun:
    """The server has begun a response."""

    id: str


@frozen
class Ended:
    """The response is whole, and `frame` is its last."""

    id: str | None
    frame: Item


@frozen
class Errored:
    """The response failed, and `frame` says why."""

    frame: Item


Signal: TypeAlias = str | ReasoningDelta | Mark | Begun | Ended | Errored
"""A string is more of the answer. It is by far the commonest, so it has no class of its own."""


@frozen
class Assembled:
    """A finished response with its items, of whose calls the last `cut_calls` are not whole."""

    response: Response
    items: list[Item]
    cut_calls: int = 0


class Wire(Protocol):
    """The live half of a dialect. Its other half, `pairing`, says where calls and results are."""

    VITAL: re.Pattern[str]
    """Finds the signs of a frame without which the response has a hole, or no end."""

    def request(self, settings: Settings, route: Route, items: Iterable[str], extra: Item) -> str:
        """The request that carries `items`, which are JSON texts."""

    def read(self, text: str) -> Sequence[Signal]:
        """What one frame means. Raises one of `MALFORMED` if it has the wrong shape."""

    def assemble(self, kept: Iterable[Item], last: Item) -> Assembled:
        """Build the response from its kept frames. Raises as `read` does."""

    def part(self, content: str | Image) -> Item:
        """One part of a user's message."""

    def answer(self, results: Sequence[tuple[ToolCall, Result]]) -> list[Item]:
        """The items that answer one response's calls."""


def body(defaults: Item, fields: Item, name: str, items: Iterable[str]) -> str:
    """A request from our fields, the user's fields over them, and the items under `name`."""
    merged = {**defaults, **fields}
    for key in defaults.keys() & fields.keys():
        # `text={"verbosity": ...}` must not push out our `text.format`.
        if isinstance(defaults[key], dict) and isinstance(fields[key], dict):
            merged[key] = {**defaults[key], **fields[key]}
    head = sendable({key: value for key, value in merged.items() if value is not None})
    return f'{head[:-1]},"{name}":[{",".join(items)}]}}'


def content_of(result: Result, part: Callable[[str | Image], Item]) -> str | list[Item]:
    """A result as plain text if it can be, or else as parts."""
    if not result.images and not result.parts:
        return result.text
    return parts_of(result.text, result, part)


def parts_of(text: str, result: Result, part: Callable[[str | Image], Item]) -> list[Item]:
    """`text`, unless it is blank, and then the result's images and parts."""
    return [*([part(text)] if text.strip() else ()), *map(part, result.images), *result.parts]


def expect(value: object, kind: type[T]) -> T:
    """`value`, which a well-formed frame makes a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def count(usage: object, *path: str) -> int:
    """The token count at `path`. One that is missing or odd is 0, and costs no answer."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) else 0
