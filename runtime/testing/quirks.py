"""The faults that change how a response is written, without interrupting it."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

from attrs import field, frozen
from attrs.validators import optional

from turnfold.testing.value import Value, instance_of, not_negative, one_of

Repetition: TypeAlias = Literal[
    "frames",  # all of the call's frames are sent again
    "whole",  # after its fragments, the call comes again in one piece
    "item",  # the call comes again at the next index, with the same id
    "cumulative",  # each delta holds all of the arguments so far
]


@frozen(repr=False)
class Done(Value):
    """Names the last event `response.done`, as some hosts do."""


@frozen(repr=False)
class NoOutput(Value):
    """Leaves the streamed items out of the last event of a Responses stream."""

    output: Literal["empty", "missing", "null"] = field(
        default="empty", validator=one_of("empty", "missing", "null")
    )


@frozen(repr=False)
class Repeat(Value):
    """Sends each call of a response twice."""

    how: Repetition = field(default="frames", validator=one_of(*get_args(Repetition)))


@frozen(repr=False)
class EndWith(Value):
    """Gives this `finish_reason`, `stop_reason` or `status`, or with None gives none."""

    word: str | None = field(validator=optional(instance_of(str, "a string or None")))


@frozen(repr=False)
class Omit(Value):
    """Leaves out every event of this type, or the `[DONE]` of Chat Completions."""

    event: str = field(default="[DONE]", validator=instance_of(str, "an event's type"))


@frozen(repr=False)
class Rewrite(Value):
    """Passes a copy of each event to a function, and sends the list of events that it returns."""

    function: Callable[[dict[str, Any]], list[dict[str, Any]]] = field(
        validator=instance_of(Callable, "a function")
    )


@frozen(repr=False)
class PlainJson(Value):
    """Answers an HTTP request with one JSON body, although it asked for a stream."""


@frozen(repr=False, kw_only=True)
class Tokens(Value):
    """Bills these tokens, which each dialect reports in its own way. No count includes another.

    With `reasoning_apart`, Chat's `completion_tokens` leaves out reasoning, as Gemini's does.
    """

    input: int = field(default=0, validator=not_negative)
    cache_read: int = field(default=0, validator=not_negative)
    cache_write: int = field(default=0, validator=not_negative)
    output: int = field(default=0, validator=not_negative)
    reasoning: int = field(default=0, validator=not_negative)
    reasoning_apart: bool = False

    @property
    def all_input(self) -> int:
        """The input tokens, with those read from and written to the cache."""
        return self.input + self.cache_read + self.cache_write

    @property
    def all_output(self) -> int:
        """The output tokens, with those of reasoning."""
        return self.output + self.reasoning


Quirk: TypeAlias = Done | NoOutput | Repeat | EndWith | Omit | Rewrite | PlainJson | Tokens
