"""What is true of a session after some event. All of it is immutable."""

from typing import Literal, TypeAlias

from attrs import Factory, frozen

from turnfold.engine.events import CallClaimed, Chain, Remedy
from turnfold.engine.history.index import Index
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.messages import Message
from turnfold.engine.history.rope import Rope, Text
from turnfold.engine.results import Failure, Response, Usage
from turnfold.engine.settings import DialectName, Settings
from turnfold.engine.state.calls import Call as Call
from turnfold.engine.state.calls import Calls
from turnfold.engine.state.connection import ConnectionState

TurnStatus: TypeAlias = Literal["idle", "running", "paused", "interrupted", "failed", "stopped"]
Purpose: TypeAlias = Literal["answer", "warm_up", "successor", "probe", "summary"]


@frozen
class Ticket:
    """What an input is known by: its event's number, and the host's key if it gave one."""

    seq: int
    key: str | None = None
    digest: str = ""


@frozen
class Input:
    """Input that is logged, and waits for its place in the history."""

    seq: int
    items: tuple[Item, ...]
    stage: Literal["queued", "note", "to_steer", "steer_sent", "steer_accepted"] = "queued"
    """A "note" tells of a late result, and does not start a turn by itself."""
    ticket: Ticket | None = None

    @property
    def with_server(self) -> bool:
        """Whether the server may hold it, so that it must not be sent again on this socket."""
        return self.stage == "steer_sent" or self.stage == "steer_accepted"


Origin: TypeAlias = tuple[DialectName, str]
"""The dialect and the model for which a history is written."""


@frozen
class Original:
    """A history as it was before translation, kept for a return to its provider."""

    origin: Origin
    history: History
    length: int
    """How many items at the start of the current history stand for it."""
    digest: str
    """A digest of those items. Once they have changed, the original is of no more use."""


@frozen
class Waiver:
    """A default of ours that one endpoint has refused."""

    name: str
    url: str
    model: str
    responses: int
    """How many responses the session had had by then."""
    revoked: bool = False

    def is_for(self, settings: Settings) -> bool:
        """Says whether these settings lead to its endpoint."""
        return (self.url, self.model) == (settings.url, settings.model)


@frozen(slots=False)
class Conversation:
    """The history, and what is waiting to enter it."""

    uid: str = ""
    history: History = Factory(History)
    calls: Calls = Calls()
    """The last response's calls, until all of them have results."""
    inbox: tuple[Input, ...] = ()
    chain: Chain | None = None
    usage: Usage = Usage()
    responses: int = 0
    late_calls: tuple[Call, ...] = ()
    """Calls that have a placeholder, but whose real result may still come."""
    untold: tuple[Call, ...] = ()
    """Calls whose real result has come late, until a note for the model is made of it."""
    accepted: int = 0
    """How many items of the history this model has accepted in a request."""
    input_from: int = 0
    """Where this turn's input begins, as far as the model has yet to answer it."""
    needs_repair: bool = False
    """Whether the history may hold a call that will never be answered in the usual way."""
    request_fields: Item | None = None
    """The last request under these settings, without its history."""
    carried: Item = Factory(dict)
    """The fields that this URL's responses have asked to get back."""
    waivers: tuple[Waiver, ...] = ()
    warm_up_wanted: bool = False
    requested_at: int | None = None
    """The number of the event with which another runtime made its latest request."""
    claim: CallClaimed | None = None
    """That runtime's latest claim of a call."""
    tickets: tuple[Ticket, ...] = ()
    """The inputs in the history that the latest turn's reply answers."""
    receipts: Index = Index()
    """For each key whose turn is over, its reply."""
    measured: tuple[int, int] | None = None
    """The tokens that the provider last counted, and how many items the history had then."""
    window: int | None = None
    """The context window that an overflow under these settings has shown."""
    changed_in_flight: bool = False
    """Whether the history was compacted after the latest request, which then cannot be chained."""
    foreign: Origin | None = None
    """Set while the history is still written for another provider than the settings name."""
    original: Original | None = None
    covered: History = Factory(History)
    """What the server's own summary, at the start of the history, stands for."""

    @property
    def covered_and_history(self) -> History:
        """The items that the spans of `ResponseAccepted.covered` count."""
        return self.covered.plus_texts(list(self.history.texts))

    @property
    def steered(self) -> bool:
        """Whether the server may hold a steer."""
        return any(entry.with_server for entry in self.inbox)


@frozen
class Search:
    """A search, by probes, for what in the history the provider rejects."""

    failure: Failure | None
    """The rejection, or `None` if it came as an empty response."""
    answers: tuple[bool, ...] = ()
    """Whether each probe so far was accepted."""


@frozen
class Question:
    """What the host was asked since the last response, in event `seq`, and what it said."""

    about: Literal["step", "reply"]
    seq: int
    answered: bool = False
    objection: str | None = None


@frozen(slots=False)
class Turn:
    """The work between the user's input and the reply."""

    number: int = 0
    status: TurnStatus = "idle"
    reply_due: bool = False
    """The model has yet to answer what was last said."""
    steps: int = 0
    has_called: bool = False
    """Whether the model has called a tool in this turn."""
    usage: Usage = Usage()
    response: Response | None = None
    """The turn's latest finished response."""
    tried: tuple[Remedy, ...] = ()
    """The once-only remedies that the current request has used."""
    failure: Failure | None = None
    search: Search | None = None
    set_aside: tuple[str, ...] = ()
    """What this turn has taken out of the history, in words."""
    question: Question | None = None
    rejected_replies: int = 0
    budget_from: Usage = Usage()
    """What the turn had used when it was last given a fresh budget."""
    stopping: bool = False
    """Set from the host's stop until the turn has ended, which not even a crash prevents."""

    @property
    def unfinished(self) -> bool:
        """Whether it is running, or can be resumed."""
        return self.status not in ("idle", "stopped")


@frozen
class Draft:
    """The response in flight. Nothing of it enters the history before it finishes."""

    purpose: Purpose
    """A "successor" is one that the server starts by itself after a steer."""
    heard_at: float
    id: str | None = None
    size: int = 0
    said: Text = Text()
    reasoned: bool = False
    frames: Rope = Rope()
    """The frames that its dialect needs to assemble it."""
    began_at: float = 0.0
    heard: int = 0
    """How many frames and bare signs of life have come."""
    in_commentary: bool = False
    """Whether the text that is coming now is not the answer."""
    stray: str = ""
    """The first frame, if its dialect did not know it."""

    @property
    def text(self) -> str:
        """The text so far."""
        return str(self.said)


@frozen
class Inbound:
    """A frame that the engine has yet to draw a conclusion from, and those that wait behind it."""

    signal: Literal["begun", "ended", "errored", "steer_accepted", "steer_failed"] | None
    """What the frame means, or `None` once it has been dealt with."""
    frame: Item = Factory(dict)
    unread: tuple[str, ...] = ()


@frozen
class Failover:
    """Which fallback stands in for the session's own provider, and until when."""

    target: int
    back_at: float
    home: Settings
    """The settings as the host gave them."""


@frozen
class Format1Marks:
    """What the reader of format 1 remembers between events."""

    results_from: int = 0
    input_from: int = 0
    rejections: int = 0


@frozen(slots=False)
class State:
    """A session after event number `seq`, which happened at time `at`."""

    seq: int = 0
    at: float = 0.0
    settings: Settings = Factory(Settings)
    connection: ConnectionState = Factory(ConnectionState)
    conversation: Conversation = Factory(Conversation)
    turn: Turn = Factory(Turn)
    draft: Draft | None = None
    inbound: Inbound | None = None
    failover: Failover | None = None
    next_settings: Settings | None = None
    """Settings that the host gave during a step, which hold from the next."""
    format1: Format1Marks | None = None
    active_at: float = 0.0
    """The time of the last real activity. Opening or closing the session is none."""
    active_seq: int = 0
    """The number of that event."""

    @property
    def configured(self) -> Settings:
        """The settings as the host last gave them. `settings` are those in force now."""
        return self.next_settings or (self.failover.home if self.failover else self.settings)

    @property
    def target(self) -> int:
        """The number of the fallback in use, from 1, or 0 for the session's own provider."""
        return self.failover.target if self.failover else 0

    @property
    def history(self) -> History:
        """What the model sees."""
        return self.conversation.history

    @property
    def messages(self) -> tuple[Message, ...]:
        """The history as typed messages, which read alike in every dialect. Built on each use."""
        from turnfold.engine.dialects import dialect_named  # dialects are a layer above

        return dialect_named(self.history_dialect).to_messages(self.history)

    @property
    def history_dialect(self) -> DialectName:
        """The history's dialect. It is that of the settings, unless a translation is due."""
        return self.conversation.foreign[0] if self.conversation.foreign else self.settings.dialect

    @property
    def usage(self) -> Usage:
        """The tokens of all finished responses."""
        return self.conversation.usage

    @property
    def waived(self) -> tuple[str, ...]:
        """The names of the defaults that requests to the present URL and model do without."""
        waivers = self.conversation.waivers
        return tuple(w.name for w in waivers if w.is_for(self.settings) and not w.revoked)

    @property
    def warming_up(self) -> bool:
        """Whether a warm-up is due or in flight."""
        in_flight = self.draft is not None and self.draft.purpose == "warm_up"
        return in_flight or self.conversation.warm_up_wanted
