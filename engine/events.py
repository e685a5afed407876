"""Everything that can happen to a session. The log is a sequence of these.

A *fact* comes from outside. An *intent* records a command before its effect. A *conclusion* records
what the engine made of the facts, with all the data that the state needs of it.
"""

from typing import Literal, TypeAlias

from attrs import field, frozen

from turnfold.engine.close import Close
from turnfold.engine.history.edits import Edit
from turnfold.engine.history.items import Item
from turnfold.engine.results import Failure, Response, Result, ToolCall, Usage
from turnfold.engine.settings import Gate, Route, Settings

FORMAT = 2
"""The version of the stored format that this release writes."""

REVISION = 2
"""The version of the decisions. It grows with each release in which `decide` answers otherwise."""

HangUpReason: TypeAlias = Literal[
    "connect_timeout",
    "idle_timeout",
    "response_timeout",
    "warm_up_timeout",
    "failure",
    "rotation",
    "cancelled",
    "history_changed",
    "steer_in_doubt",
    "response_over",
    "probe_over",
    "target_changed",
    "closed",
    "stopped",
]
CloseReason: TypeAlias = Literal[
    "not_run", "cut_short", "no_such_tool", "unknown", "timeout", "crashed"
]
Remedy: TypeAlias = Literal[
    "back_off",  # wait, then send the full history on a new connection
    "resend",  # the parent is gone: send the full history at once
    "rotate",  # the socket is used up: take a new one at once
    "refresh_key",
    "drop_reasoning",
    "repair",
    "use_http",
    "waive",  # do without a default of ours that the provider refuses
    "search",  # find out what in the history the provider rejects
    "compact",  # the history has outgrown the context window
    "skip_summary",  # the provider refuses to summarise: send the history as it is
    "fail_over",
    "give_up",
]
Ending: TypeAlias = Literal["completed", "incomplete", "paused", "failed", "stopped"]
Form: TypeAlias = Literal["json", "events", "named_events"]
"""How an HTTP body carries its frames."""


@frozen
class Fallback:
    """Why, and for how long, HTTP stands in for the socket."""

    until: float = 0.0
    from_size: int | None = None
    """The size of history at which the socket refused a request as too large."""
    unproven: Failure | None = None
    """The socket's failure, until HTTP shows that it works. If it does not, we report this."""


@frozen
class Chain:
    """The response that this socket remembers, which covers `length` items of the history."""

    parent: str
    length: int
    announced: bool = True
    """Whether it began with `response.created`, as the next one then will."""


@frozen
class NewCall:
    """A call as it enters the session."""

    key: str
    request: ToolCall
    gate: Gate | None = None
    skip_reason: CloseReason | None = None
    unchecked: bool = False
    """Whether the host must check it before a person is asked."""


@frozen(slots=False)
class Event:
    """An entry of the log, with its number and its time in seconds since the epoch."""

    seq: int = field(default=0, kw_only=True)
    at: float = field(default=0.0, kw_only=True)

    @property
    def follows(self) -> int:
        """The number of the event before it."""
        return self.seq - 1


@frozen(slots=False)
class Intent(Event):
    """A decision of the engine, logged before its effect."""


@frozen(slots=False)
class Conclusion(Intent):
    """A decision that has no effect outside. The fold applies it, and never judges again."""


# The session's lifetime


@frozen(slots=False)
class Started(Event):
    """A new log. `uid` makes its calls' keys unique, and `seed` feeds its jitter."""

    uid: str
    seed: int
    format: int = FORMAT
    revision: int = REVISION


@frozen(slots=False)
class Resumed(Event):
    """A writer opened the log again. The last one's socket, timers and tools are gone."""

    seed: int
    format: int = FORMAT
    revision: int = REVISION


@frozen(slots=False)
class Forked(Event):
    """The events so far are a copy from `source`, where open calls may have run since."""

    uid: str
    source: str
    format: int = FORMAT
    revision: int = REVISION


@frozen(slots=False)
class Stopped(Event):
    """The writer closed the session."""


@frozen(slots=False)
class Woke(Event):
    """The time that the engine asked to be woken at has come."""


Opening = Started | Resumed | Forked
"""An event with which a writer begins. Its format and revision hold until the next one."""


# What the host does


@frozen(slots=False)
class Configured(Event):
    """These settings hold from here on."""

    settings: Settings


@frozen(slots=False)
class Imported(Event):
    """The session starts from these earlier items, already repaired."""

    items: tuple[Item, ...]
    calls: tuple[NewCall, ...] = ()
    """The calls at their end that have no result."""
    reply_due: bool = False


@frozen(slots=False)
class Compacted(Event):
    """From here on the model sees these items in place of the history so far."""

    items: Edit


@frozen(slots=False)
class InputAdded(Event):
    """The user said something. With `steer`, it may enter the response in flight."""

    items: tuple[Item, ...]
    steer: bool = False
    key: str | None = None
    """The host's name for this input, which no other input of the session has."""
    digest: str = ""
    """A fingerprint of keyed input as the host gave it, to know it again by."""


@frozen(slots=False)
class TurnResumed(Event):
    """The host asked for the unfinished turn to go on."""

    run_open_calls: bool = False


@frozen(slots=False)
class Cancelled(Event):
    """Nobody waits for the turn any more."""


@frozen(slots=False)
class StopAsked(Event):
    """The host wants the unfinished turn to end for good."""


@frozen(slots=False)
class WarmUpAsked(Event):
    """The host wants the socket open and the prompt loaded before the next turn."""


@frozen(slots=False)
class CallApproved(Event):
    """The host allows a call to run."""

    key: str


@frozen(slots=False)
class CallDenied(Event):
    """The host forbids a call."""

    key: str
    reason: str = ""


@frozen(slots=False)
class Consulted(Event):
    """The host has answered the `Consulting` that was logged as event `question`."""

    question: int
    objection: str | None = None
    """Why the reply does not fit."""


@frozen(slots=False)
class RequestMade(Event):
    """Another runtime asks for one response to this history."""

    history: Edit
    """Its new items hold references to the last response and to its calls' results."""
    fields: Item | None = None
    """The rest of the request, with references to the last one's, unless it is as that was."""
    within: str | None = None
    """The key of the call whose tool made the request."""


@frozen(slots=False)
class CallClaimed(Event):
    """Another runtime is about to run a call's tool, and asks whether it may."""

    key: str
    idempotent: bool = False


# What the network and the tools do


@frozen(slots=False)
class Opened(Event):
    """The connection is open."""

    attempt: int


@frozen(slots=False)
class ResponseBegan(Event):
    """The head of an HTTP response, which is kept for a host that may ask for it again."""

    attempt: int
    status: int
    headers: Item
    form: Form


@frozen(slots=False)
class Received(Event):
    """Frames that arrived together, each as the text that came. With none, a sign of life."""

    attempt: int
    frames: tuple[str, ...]


@frozen(slots=False)
class Closed(Event):
    """The connection ended, or never opened."""

    attempt: int
    close: Close


@frozen(slots=False)
class CallChecked(Event):
    """A call's arguments are valid. Invalid ones get `ToolFinished` with an error instead."""

    key: str
    waived: bool = False
    """Whether the host's rule found that they need no approval."""
    error: str | None = None
    """The kind of exception that the rule raised, if it gave no answer."""


@frozen(slots=False)
class ToolBegan(Event):
    """A tool that has a timeout is now at work, having waited for the store and a thread."""

    key: str


@frozen(slots=False)
class ToolProgressed(Event):
    """A running tool said how it is getting on. The model is not told."""

    key: str
    text: str


@frozen(slots=False)
class ToolFinished(Event):
    """A tool returned or raised, or the host supplied the result."""

    key: str
    result: Result


@frozen(slots=False)
class ToolStopped(Event):
    """A tool was cancelled before it finished, or so early that it never `began`."""

    key: str
    began: bool = True


# What the engine decides


@frozen(slots=False)
class Dialing(Intent):
    """A connection is about to be opened."""

    attempt: int
    route: Route = "websocket"
    target: int = 0
    """The number of the fallback to dial, from 1, or 0 for the session's own provider."""


@frozen(slots=False)
class HungUp(Intent):
    """We are about to drop the connection."""

    attempt: int
    reason: HangUpReason


@frozen(slots=False)
class RequestSent(Intent):
    """History items `start` to `end` are about to be sent, and may reach the server."""

    attempt: int
    start: int
    end: int
    parent: str | None
    digest: str
    warm_up: bool = False
    fields: Item | None = None
    """The rest of the request, with references to the settings, if these are new."""
    probe: Edit | None = None
    """The history that a probe sends in place of the real one."""
    changed: Item | None = None
    """Otherwise the fields that differ from the last request's. A null is a field left out."""
    summary: Edit | None = None
    """The history that a request for a summary sends in place of the real one."""


@frozen(slots=False)
class SteerSent(Intent):
    """The input that was logged as event `input` is about to be sent as a steer."""

    attempt: int
    input: int
    digest: str
    response: str | None = None
    """The id of the response that it steers."""


@frozen(slots=False)
class CheckStarted(Intent):
    """The host is about to check a call."""

    key: str


@frozen(slots=False)
class ToolStarted(Intent):
    """A tool is about to run."""

    key: str


@frozen(slots=False)
class ToolStopping(Intent):
    """A running tool is about to be cancelled."""

    key: str


@frozen(slots=False)
class CallClosed(Intent):
    """A placeholder answers a call that has no real result."""

    key: str
    reason: CloseReason
    text: str


@frozen(slots=False)
class TurnEnded(Intent):
    """The turn's outcome is about to be returned."""

    status: Ending
    failure: Failure | None = None
    """Why it fails, if that is for a limit and not for a failed attempt."""


@frozen(slots=False)
class Consulting(Intent):
    """The host is about to be asked whether the next step may begin, or whether a reply fits."""

    about: Literal["step", "reply"]


# What the engine concludes


@frozen(slots=False)
class ResponseAccepted(Conclusion):
    """The response in flight has finished, and these items of it enter the history."""

    response: Response
    items: tuple[Item, ...] = ()
    calls: tuple[NewCall, ...] = ()
    reply_due: bool = False
    """Whether the model has more to say in this turn."""
    chain: Chain | None = None
    replaces_history: bool = False
    """Whether the items begin with the server's summary of all before them."""
    refused: bool = False
    """Whether the model refused with no output. With `reply_due`, a search for the cause begins."""
    carried: Item | None = None
    """Fields that the provider wants back in later requests, such as the id of its container."""
    covered: Edit = ()
    """What that summary stands for. Spans count the earlier such items, and then the history."""


@frozen(slots=False)
class AttemptFailed(Conclusion):
    """The latest connection attempt, or the request on it, has failed."""

    failure: Failure
    remedy: Remedy | None
    """What is done about it. `None` means that no turn was waiting for it."""
    hang_up: HangUpReason = "failure"
    """Why the link has to go, if it is still there."""
    retry_at: float | None = None
    fallback: Fallback | None = None
    """The state of the fallback to HTTP from here on, if that changes."""
    history: Edit | None = None
    """The history from here on, if the remedy mends it."""
    set_aside: tuple[str, ...] = ()
    """What the mending took out, in words."""
    waived: str | None = None
    """The default that this URL and model do without from here on."""
    revoked: tuple[str, ...] = ()
    """Defaults that come back, since waiving them did not help."""
    window: int | None = None
    """The context window that an overflow has shown, in tokens."""
    target: int | None = None
    """Who takes over, numbered as in `Dialing`."""
    back_at: float = 0.0
    """When the session's own provider is due to be tried again."""
    usage: Usage | None = None
    """What a response used that was whole, but of no use."""


@frozen(slots=False)
class SteerAnswered(Conclusion):
    """The server has queued a steer, refused it, or taken it into a response that has begun."""

    answer: Literal["queued", "refused", "taken"]
    cancels_successor: bool = False
    """Whether the response that the server would have begun for the steer is not coming."""


@frozen(slots=False)
class ResultsAdded(Conclusion):
    """Every open call has its result, and these enter the history."""

    history: Edit
    """Its new items hold references to the results."""


@frozen(slots=False)
class LateResultNoted(Conclusion):
    """A call's real result came after its placeholder, and these items will tell the model."""

    key: str
    items: tuple[Item, ...]
    """They hold references to the result."""


@frozen(slots=False)
class HistoryRewritten(Conclusion):
    """The history is replaced, since the provider would reject it or it has grown too long."""

    history: Edit
    reason: Literal["repaired", "rejected", "shortened"]


@frozen(slots=False)
class ProbeAnswered(Conclusion):
    """The provider has accepted or refused a request with some of the history left out."""

    accepted: bool
    usage: Usage = Usage()


@frozen(slots=False)
class SearchEnded(Conclusion):
    """The search for what the provider rejects is over."""

    solved: bool
    """Whether the provider accepts the history now. If not, the rejection stands."""
    history: Edit | None = None
    set_aside: tuple[str, ...] = ()
    """What was taken out of the history, in words."""


@frozen(slots=False)
class Summarised(Conclusion):
    """The history is replaced by one in which a summary stands for its older part."""

    history: Edit
    usage: Usage = Usage()


@frozen(slots=False)
class ReplyRejected(Conclusion):
    """The reply does not fit the host's output type, and these items ask the model for another."""

    items: tuple[Item, ...]


@frozen(slots=False)
class WentBack(Conclusion):
    """The cool-down is over, and the session's own provider takes over from a fallback."""


@frozen(slots=False)
class HistoryTranslated(Conclusion):
    """The conversation is rewritten for the provider that the settings now name."""

    history: Edit
    """Its new items hold references to the texts of the old history."""
    restores: bool = False
    """Whether it begins with the original that was put by, to which its spans then refer."""
    original: tuple[int, int, str] | None = None
    """How many items are put by, how many new ones stand for them, and a digest of those."""
    calls: tuple[ToolCall, ...] = ()
    """The open calls, as the new history has them."""
    inbox: tuple[tuple[Item, ...], ...] = ()
    changes: tuple[str, ...] = ()
    """What could not cross as it was, in words."""


# What pruning leaves


@frozen(slots=False)
class Pruned(Event):
    """A stand-in for `count` events, up to this number, that held a finished response's frames."""

    count: int
    accepted: ResponseAccepted | None = None
    """What the frames came to, in a log whose format did not record that."""
    format: int = FORMAT

    @property
    def follows(self) -> int:
        """The number of the event before those that it stands for."""
        return self.seq - self.count


DURABLE = frozenset(
    {
        Forked,
        Imported,
        Compacted,
        InputAdded,
        Cancelled,
        StopAsked,
        CallApproved,
        CallDenied,
        ToolStarted,
        ToolFinished,
        CallClosed,
        TurnEnded,
    }
)
"""The events that must be on disk before anything follows from them."""
