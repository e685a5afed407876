"""What a dialect makes of frames: a signal for each one, and a response from them all."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Protocol, TypeAlias, TypeVar

from attrs import frozen

from turnfold.engine.history.items import Item
from turnfold.engine.results import Response, Usage
from turnfold.engine.updates import ReasoningDelta

T = TypeVar("T")

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a frame of the wrong shape raises."""


class Mark(Enum):
    """Signals that carry nothing."""

    KEEP = auto()  # `assemble` needs this frame
    UNKNOWN = auto()
    MALFORMED = auto()
    COMMENTARY = auto()  # the text that follows is not the answer
    ANSWER = auto()  # the text that follows is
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
    may_repeat: bool = False
    """Whether some servers send such a frame after another ending of the same response."""


@frozen
class Errored:
    """The response failed, and `frame` says why."""

    frame: Item


Signal: TypeAlias = str | ReasoningDelta | Mark | Begun | Ended | Errored
"""A string is more of the answer. It is by far the commonest, so it has no class of its own."""


@frozen
class Assembled:
    """A finished response with its items, as the provider sent them."""

    response: Response
    items: list[Item]
    cut_calls: int = 0
    """How many of its calls, counted from the last, were cut short."""
    carried: Item | None = None
    """Fields that later requests must bring back."""
    has_ending: bool = True
    """Whether the provider gave any word for how it ended."""


class Reader(Protocol):
    """The part of a dialect that reads frames. `Dialect` describes its members."""

    @property
    def essential(self) -> re.Pattern[str]: ...
    def read(self, frame: str, /) -> Sequence[Signal]: ...
    def assemble(self, kept: Iterable[Item], last: Item, streamed: str, /) -> Assembled: ...


def expect(value: object, kind: type[T]) -> T:
    """Returns `value`, or raises `TypeError` if it is not a `kind`."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def word(value: object) -> str | None:
    """Returns `value` if it is text that is not empty. An odd one fails no response."""
    return value if isinstance(value, str) and value else None


def count(usage: object, *path: str) -> int:
    """Returns the token count at `path`. A missing or odd one is 0, and fails no response."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if isinstance(usage, int) else 0


def billed(usage: object, input_name: str, output_name: str) -> Usage:
    """Reads usage in OpenAI's form, where each of the two counts has its "_details"."""
    given, written = count(usage, input_name), count(usage, output_name)
    details = f"{input_name}_details"
    # Gemini and xAI leave reasoning out of the output, but bill it and have it in the total.
    apart = max(count(usage, "total_tokens") - given - written, 0)
    return Usage(
        given,
        written + apart,
        count(usage, details, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "cached_tokens"),
        count(usage, f"{output_name}_details", "reasoning_tokens") or apart,
        count(usage, details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
    )
