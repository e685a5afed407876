"""What a reader of a turn is told. Updates are derived from events, and are never stored."""

from typing import Any, Literal, TypeAlias

from attrs import frozen

from turnfold.engine.results import Failure, Response, Usage
from turnfold.engine.state import Call
from turnfold.engine.state.connection import ConnectionState


@frozen
class Reply:
    """How a turn ended."""

    text: str
    """The text of the turn's last response."""
    status: Literal["completed", "incomplete", "paused", "stopped"]
    reason: str | None = None
    """Why the model stopped early, in the provider's word, or "refusal"."""
    usage: Usage = Usage()
    """The tokens of all the turn's responses."""
    pending: tuple[Call, ...] = ()
    """The calls that a paused turn waits for. Each one's `gate` says what it needs."""
    output: Any = None
    """The text as the session's `output` type, once the turn has completed."""
    set_aside: tuple[str, ...] = ()
    """What the turn took out of the history because the provider rejected it, in words."""


@frozen
class TextDelta:
    """More of the answer."""

    text: str


@frozen
class ReasoningDelta:
    """More of the model's reasoning, or of its summary."""

    text: str


@frozen
class Discard:
    """The response in flight was lost. Take back its reasoning, and `text`, its text so far."""

    text: str


@frozen
class ResponseFinished:
    """A response entered the history, so its text will not be discarded."""

    response: Response


@frozen
class CallStarted:
    """A tool has begun to run."""

    call: Call


@frozen
class CallProgress:
    """A running tool says how it is getting on."""

    call: Call
    text: str


@frozen
class CallFinished:
    """A call has its `result`: the tool's own, or a placeholder."""

    call: Call


@frozen
class ConnectionChanged:
    """The connection has a new `status`."""

    connection: ConnectionState


@frozen
class CompactionStarted:
    """The model is summarising the history, so the next step will take a while."""


@frozen
class CompactionFinished:
    """The history has been made shorter, to fit the context window."""

    summarised: bool
    """Whether a summary took the place of older items. If not, long ones were shortened."""


@frozen
class ProviderChanged:
    """Another provider answers from here on: a fallback, or the session's own again."""

    model: str
    url: str
    failure: Failure | None = None
    """Why the last one was left. `None` when the session goes back."""


@frozen
class InputPlaced:
    """The input that was logged as event `seq` entered the history."""

    seq: int


@frozen
class OtherFrame:
    """A frame that the engine has no use for: a hosted tool's progress, or an unknown event."""

    text: str
    malformed: bool = False


@frozen
class TurnFinished:
    """The last update of a turn."""

    outcome: Reply | Failure


Update: TypeAlias = (
    TextDelta
    | ReasoningDelta
    | Discard
    | ResponseFinished
    | CallStarted
    | CallProgress
    | CallFinished
    | ConnectionChanged
    | CompactionStarted
    | CompactionFinished
    | ProviderChanged
    | InputPlaced
    | OtherFrame
    | TurnFinished
)
