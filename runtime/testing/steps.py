"""The steps of a script. Each describes one response of the model, in no particular dialect."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from attrs import field, frozen

from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import check_depth, dump
from turnfold.testing.value import Value


def _check_text(_step: object, _field: object, text: Any) -> None:
    if not isinstance(text, str):
        raise UsageError(f"Say takes a string, not {text!r}")


def _check_json(_step: object, _field: object, arguments: Any) -> None:
    try:
        if not isinstance(arguments, str):
            check_depth(fields := dict(arguments))
            dump(fields)
    except (TypeError, ValueError) as error:
        raise UsageError(f"a call's arguments must be a JSON object or a string: {error}") from None


@frozen(repr=False)
class Say(Value):
    """Text, streamed in up to `deltas` pieces, after signed `reasoning` if there is any.

    Only Responses has a `phase`, such as "commentary" or "final_answer".
    """

    text: str = field(validator=_check_text)
    reasoning: str | None = field(default=None, kw_only=True)
    deltas: int = field(default=3, kw_only=True)
    phase: str | None = field(default=None, kw_only=True)


@frozen(repr=False)
class Call(Value):
    """A tool call. A string for `arguments` is sent as it is, valid JSON or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(factory=dict, hash=False, validator=_check_json)
    id: str | None = field(default=None, kw_only=True)
    reasoning: str | None = field(default=None, kw_only=True)


@frozen(repr=False)
class Compact(Value):
    """The server's compaction item. Chat Completions has none and leaves it out."""

    summary: str = "Summary of the conversation."


Part: TypeAlias = Say | Call | Compact


def _parts(parts: Sequence[Part]) -> tuple[Part, ...]:
    for part in parts:
        if not isinstance(part, Part):
            raise UsageError(f"{part!r} cannot be part of a response; use Say, Call or Compact")
    return tuple(parts)


@frozen(repr=False, init=False)
class Answer(Value):
    """One response of several parts, or of none."""

    parts: tuple[Part, ...] = field(converter=_parts)

    def __init__(self, *parts: Part) -> None:
        self.__attrs_init__(parts)


@frozen(repr=False, init=False)
class Incomplete(Answer):
    """A response that stops early. With `cut`, half of its last text or arguments is missing."""

    reason: str = field(default="max_output_tokens", kw_only=True)
    cut: bool = field(default=False, kw_only=True)

    def __init__(self, *parts: Part, reason: str = "max_output_tokens", cut: bool = False) -> None:
        self.__attrs_init__(parts, reason=reason, cut=cut)


@frozen(repr=False, init=False)
class PauseTurn(Answer):
    """Anthropic's `pause_turn`, on an open web search. In other dialects, an `Answer`."""


@frozen(repr=False)
class Frames(Value):
    """A response given frame by frame, as text or as dicts, such as one that was recorded."""

    frames: Sequence[str | Mapping[str, Any]] = field(hash=False)


Step: TypeAlias = Part | Answer | Frames
