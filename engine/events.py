"""Everything that can happen to a session. The log is a sequence of these."""

from typing import Literal, TypeAlias

from attrs import field, frozen

from turnfold.engine.close import Close
from turnfold.engine.history.items import Item
from turnfold.engine.results import Result
from turnfold.engine.settings import Route, Settings

FORMAT = 1
"""The version of the stored format that this release writes."""

HangUpReason: TypeAlias = Literal[
    "connect_timeout",
    "idle_timeout",
    "warm_up_timeout",
    "failure",
    "rotation",
    "cancelled",
    "history_changed",
    "steer_in_doubt",
    "response_over",
    "stopped",
]
CloseReason: TypeAlias = Literal["not_run", "cut_short", "no_such_tool", "unknown", "timeout"]
Remedy: TypeAlias = Literal[
    "back_off",  # wait, then send the full history on a new connection
    "resend",  # the parent is gone: send the full history at once
    "rotate",  # the socket is used up: take a new one at once
    "refresh_key",
    "drop_reasoning",
    "repair",
    "use_http",
    "give_up",
]
Ending: TypeAlias = Literal["completed", "incomplete", "paused", "failed"]


@frozen
class Event:
    """A fact, with its place in the log and its time in seconds since the epoch."""

    seq: int = field(default=0, kw_only=True)
    at: float = field(default=0.0, kw_only=True)


@frozen
class Intent(Event):
    """A decision of the engine, logged before its effect."""


# The session's lifetime


@frozen
class Started(Event):
    """A new log. `uid` makes its calls' keys unique, and `seed` feeds its jitter."""

    uid: str
    seed: int
    format: int = FORMAT


@frozen
class Resumed(Event):
    """A writer opened the log again. The last one's socket, timers and tools are gone."""

    seed: int
    format: int = FORMAT


@frozen
class Forked(Event):
    """The events so far are a copy from `source`, where open calls may have run since."""

    uid: str
    source: str
    format: int = FORMAT


@frozen
class Stopped(Event):
    """The writer closed the session."""


@frozen
class Woke(Event):
    """The time that the engine asked to be woken at has come."""


# What the host does


@frozen
class Configured(Event):
    """These settings hold from here on."""

    settings: Settings


@frozen
class Imported(Event):
    """The session starts from these earlier items, already repaired."""

    items: tuple[Item, ...]


@frozen
class Compacted(Event):
    """From here on the model sees these items in place of the history so far."""

    items: tuple[Item, ...]


@frozen
class InputAdded(Event):
    """The user said something. With `steer`, it may enter the response in flight."""

    items: tuple[Item, ...]
    steer: bool = False


@frozen
class TurnResumed(Event):
    """The host asked for the unfinished turn to go on."""

    run_open_calls: bool = False


@frozen
class Cancelled(Event):
    """Nobody waits for the turn any more."""


@frozen
class WarmUpAsked(Event):
    """The host wants the socket open and the prompt loaded before the next turn."""


@frozen
class CallApproved(Event):
    """The host allows a call to run."""

    key: str


@frozen
class CallDenied(Event):
    """The host forbids a call."""

    key: str
    reason: str = ""


# What the network and the tools do


@frozen
class Opened(Event):
    """The connection is open."""

    attempt: int


@frozen
class Received(Event):
    """Frames that arrived together, each as the text that came."""

    attempt: int
    frames: tuple[str, ...]


@frozen
class Closed(Event):
    """The connection ended, or never opened."""

    attempt: int
    close: Close


@frozen
class ToolFinished(Event):
    """A tool returned or raised, or the host supplied the result."""

    key: str
    result: Result


@frozen
class ToolStopped(Event):
    """A tool was cancelled before it finished, or so early that it never `began`."""

    key: str
    began: bool = True


# What the engine decides


@frozen
class Dialing(Intent):
    """A connection is about to be opened."""

    attempt: int
    route: Route = "websocket"


@frozen
class HungUp(Intent):
    """We are about to drop the connection."""

    attempt: int
    reason: HangUpReason


@frozen
class RequestSent(Intent):
    """History items `start` to `end` are about to be sent, and may reach the server."""

    attempt: int
    start: int
    end: int
    parent: str | None
    digest: str
    warm_up: bool = False


@frozen
class SteerSent(Intent):
    """The input that was logged as event `input` is about to be sent as a steer."""

    attempt: int
    input: int
    digest: str


@frozen
class ToolStarted(Intent):
    """A tool is about to run."""

    key: str


@frozen
class ToolStopping(Intent):
    """A running tool is about to be cancelled."""

    key: str


@frozen
class CallClosed(Intent):
    """A placeholder answers a call that has no real result."""

    key: str
    reason: CloseReason
    text: str


@frozen
class TurnEnded(Intent):
    """The turn's outcome is about to be returned."""

    status: Ending


DURABLE = frozenset(
    {
        Forked,
        Imported,
        Compacted,
        InputAdded,
        Cancelled,
        CallApproved,
        CallDenied,
        ToolStarted,
        ToolFinished,
        CallClosed,
        TurnEnded,
    }
)
"""The events that must be on disk before anything follows from them."""
